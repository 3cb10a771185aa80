//! The tools that walk a folder. None follows a link, enters `.git` or shows a secret file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::overrides::{Override, OverrideBuilder};
use ignore::{DirEntry, WalkBuilder, WalkState};
use tokio_util::sync::CancellationToken;

use super::output::ToolOutput;
use crate::domain::text::head;
use crate::policy::Rules;
use crate::repository::Repository;

const MAX_MATCHES: usize = 200;
const MAX_SHOWN_LINE_BYTES: usize = 300;
const MAX_SEARCHED_LINE_BYTES: usize = 16 << 20;
const MAX_LISTED_FILES: usize = 1000;
const MAX_MAP_LINES: usize = 300;
const MAX_MAPPED_FILES: usize = 200_000;
/// Files that say what a project is, or where it starts. Those without a dot may have any extension.
const LANDMARKS: &[&str] = &[
    "README",
    "AGENTS.md",
    "Makefile",
    "Dockerfile",
    "justfile",
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
    "setup.py",
    "go.mod",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "CMakeLists.txt",
    "Gemfile",
    "composer.json",
    "mix.exs",
    "main",
    "__main__.py",
    "lib.rs",
    "index.js",
    "index.ts",
    "app.py",
    "manage.py",
];
const MAX_LANDMARK_LEVEL: usize = 3;
const MAX_LANDMARKS: usize = 30;
const MAX_EXTENSIONS: usize = 12;

pub struct SearchScope {
    /// The workspace, and the folder or file to look at. Both are real paths.
    pub root: PathBuf,
    pub start: PathBuf,
    pub rules: Rules,
    pub max_bytes: usize,
    pub stop: CancellationToken,
}

impl SearchScope {
    pub fn exists(&self) -> Result<(), String> {
        self.start
            .metadata()
            .map(drop)
            .map_err(|error| format!("Cannot read {}: {error}.", self.shown(&self.start)))
    }

    pub fn search(&self, query: &str, glob: Option<&str>) -> ToolOutput {
        let (matcher, preface) = matcher(query)?;
        let found = Mutex::new(Vec::new());
        let count = AtomicUsize::new(0);
        let unread = AtomicUsize::new(0);
        self.walk(glob)?.build_parallel().run(|| {
            let mut searcher = SearcherBuilder::new();
            searcher.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_SEARCHED_LINE_BYTES));
            let mut searcher = searcher.build();
            let matcher = matcher.clone();
            let (found, count, unread) = (&found, &count, &unread);
            Box::new(move |entry| {
                if count.load(Relaxed) > MAX_MATCHES || self.stop.is_cancelled() {
                    return WalkState::Quit;
                }
                let Some(entry) = entry.ok().filter(is_file) else { return WalkState::Continue };
                let mut lines = Vec::new();
                let sink = sinks::Lossy(|number, line| {
                    lines.push((number, head(line.trim_end(), MAX_SHOWN_LINE_BYTES).to_owned()));
                    Ok(lines.len() <= MAX_MATCHES)
                });
                if searcher.search_path(&matcher, entry.path(), sink).is_err() {
                    unread.fetch_add(1, Relaxed);
                }
                // Judging a path costs about as much as searching a small file, so it waits for a match.
                if !lines.is_empty() && self.may_show(entry.path()) {
                    count.fetch_add(lines.len(), Relaxed);
                    found.lock().unwrap().push((self.shown(entry.path()), lines));
                }
                WalkState::Continue
            })
        });
        let mut found = found.into_inner().unwrap();
        found.sort();
        let lines = found
            .iter()
            .flat_map(|(path, lines)| lines.iter().map(move |(at, line)| format!("{path}:{at}:{line}")));
        let unread = match unread.into_inner() {
            0 => String::new(),
            count => format!("\n[{count} files could not be searched.]"),
        };
        Ok(format!("{preface}{}{unread}", self.page(lines, MAX_MATCHES, "No matches.")))
    }

    pub fn list(&self, glob: Option<&str>) -> ToolOutput {
        let files = self.files(glob)?.filter(|path| self.may_show(path));
        Ok(self.page(files.map(|path| self.shown(&path)), MAX_LISTED_FILES, "No files."))
    }

    /// An overview of the files, which lists the folders down to `depth` levels.
    pub fn map(&self, depth: usize) -> ToolOutput {
        let mut files_by_folder = BTreeMap::<PathBuf, usize>::new();
        let mut files_by_extension = BTreeMap::<String, usize>::new();
        let mut landmarks = Vec::new();
        let mut total = 0;
        for path in self.files(None)?.take(MAX_MAPPED_FILES) {
            // A file that is directly in the folder has level 1.
            let level = path.strip_prefix(&self.start).unwrap_or(&path).iter().count();
            let folders_between = level.saturating_sub(1);
            let too_deep = folders_between.saturating_sub(depth);
            for folder in path.ancestors().skip(1).take(folders_between).skip(too_deep) {
                *files_by_folder.entry(folder.to_owned()).or_default() += 1;
            }
            if let Some(extension) = path.extension() {
                *files_by_extension.entry(extension.to_string_lossy().into_owned()).or_default() += 1;
            }
            if level <= MAX_LANDMARK_LEVEL && is_landmark(&path) && self.may_show(&path) {
                landmarks.push((level, self.shown(&path)));
            }
            total += 1;
        }
        landmarks.sort();
        let landmarks: Vec<_> = landmarks.into_iter().take(MAX_LANDMARKS).map(|(_, path)| path).collect();
        let more = if total == MAX_MAPPED_FILES { " or more" } else { "" };
        let summary = [
            format!("{total} files{more}: {}", commonest(files_by_extension)),
            format!("Start with: {}", landmarks.join(", ")),
        ];
        // The upper levels come first, so that a cut loses only detail.
        let mut folders = Vec::from_iter(files_by_folder);
        folders.sort_by_key(|(folder, _)| folder.iter().count());
        let folders = folders.iter().filter(|(folder, _)| self.may_show(folder));
        let folders = folders.map(|(folder, count)| format!("{}/ ({count})", self.shown(folder)));
        Ok(self.page(summary.into_iter().chain(folders), MAX_MAP_LINES, ""))
    }

    /// The path as the model should name it.
    pub fn shown(&self, path: &Path) -> String {
        let path = path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy();
        path.replace(std::path::MAIN_SEPARATOR, "/")
    }

    fn may_show(&self, path: &Path) -> bool {
        self.rules.readable(path).is_ok()
    }

    fn files(&self, glob: Option<&str>) -> Result<impl Iterator<Item = PathBuf>, String> {
        let entries = self.walk(glob)?.sort_by_file_name(Ord::cmp).build().flatten();
        let entries = entries.take_while(|_| !self.stop.is_cancelled());
        Ok(entries.filter(|entry| is_file(entry) || entry.path_is_symlink()).map(DirEntry::into_path))
    }

    fn walk(&self, glob: Option<&str>) -> Result<WalkBuilder, String> {
        let mut walk = WalkBuilder::new(&self.start);
        walk.hidden(false).current_dir(&self.root);
        // The rules of a folder above the repository, such as a home with `*` in its own, do not apply.
        walk.require_git(Repository::around(&self.start).is_some());
        let wanted = self.name_filter(glob).map_err(|error| format!("Bad glob: {error}."))?;
        // As an override, the pattern would bring back files that git ignores.
        walk.filter_entry(move |entry| {
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            entry.file_name() != ".git" && !wanted.matched(entry.path(), is_folder).is_ignore()
        });
        Ok(walk)
    }

    fn name_filter(&self, glob: Option<&str>) -> Result<Override, ignore::Error> {
        let mut filter = OverrideBuilder::new(&self.start);
        if let Some(glob) = glob {
            // Models write a pattern from the workspace as often as from the folder that they name.
            let prefix = format!("{}/", self.shown(&self.start));
            filter.add(glob.strip_prefix(&prefix).unwrap_or(glob))?;
        }
        filter.build()
    }

    /// As many of the lines as there is room for.
    fn page(&self, lines: impl Iterator<Item = String>, max_lines: usize, if_none: &str) -> String {
        let mut page = String::new();
        for (count, line) in lines.enumerate() {
            if count == max_lines || page.len() + line.len() >= self.max_bytes {
                return page + "[There is more. Narrow it with a path or a glob.]";
            }
            page += &(line + "\n");
        }
        if page.is_empty() { if_none.to_owned() } else { page }
    }
}

/// With a line for the model if its query, such as `main(`, had to be taken as plain text.
fn matcher(query: &str) -> Result<(RegexMatcher, &'static str), String> {
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).line_terminator(Some(b'\n'));
    builder.build(query).map(|matcher| (matcher, "")).or_else(|error| {
        let plain = builder.fixed_strings(true).build(query).map_err(|_| format!("Bad query: {error}."))?;
        Ok((plain, "[That is not a one-line regular expression, so it was searched for as plain text.]\n"))
    })
}

fn is_landmark(path: &Path) -> bool {
    let mut names = [path.file_name(), path.file_stem()].into_iter().flatten();
    names.any(|name| LANDMARKS.iter().any(|landmark| name == *landmark))
}

/// The most frequent extensions, as in `12 .rs, 3 .md`.
fn commonest(files_by_extension: BTreeMap<String, usize>) -> String {
    let mut counts = Vec::from_iter(files_by_extension);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let shown = counts.iter().take(MAX_EXTENSIONS).map(|(extension, count)| format!("{count} .{extension}"));
    shown.collect::<Vec<_>>().join(", ")
}

fn is_file(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_file())
}
