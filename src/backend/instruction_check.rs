//! Refusing a launch, or a call, after which a CLI's own loading of instruction files would send a secret file to its model.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use serde_json::Value;

use super::Launch;
use super::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::domain::{Action, Failure};
use crate::files::{destination, names_in};
use crate::instructions::{imports_in_text, imports_of, is_secret, matching_any, name_of, top_of};
use crate::policy::{self, SecretPaths};

const MAX_FOLLOWED_FILES: usize = 1000;
const MAX_WALKED_FOLDERS: usize = 20_000;

pub struct InstructionCheck {
    loaded: LoadedInstructions,
    secrets: SecretPaths,
    cwd: PathBuf,
    backend: String,
}

#[derive(Clone, Copy, PartialEq)]
enum IgnoredFolders {
    Searched,
    LeftOut,
}

impl InstructionCheck {
    /// `None` if the backend loads nothing by itself, or the level may read secrets.
    pub fn of(launch: &Launch) -> Option<Self> {
        Some(Self {
            secrets: launch.secrets()?,
            loaded: launch.backend.driver.loaded_instructions(launch)?,
            cwd: launch.cwd.clone(),
            backend: launch.backend.name.clone(),
        })
    }

    pub fn before_opening(&self) -> Result<(), Failure> {
        let mut files = self.loaded.users_files.clone();
        if self.loaded.folders != Folders::None {
            files.extend(self.cwd.ancestors().flat_map(|folder| matching_any(folder, &self.loaded.patterns)));
        }
        if self.loaded.folders == Folders::Any {
            files.extend(self.files_below(top_of(&self.cwd), IgnoredFolders::LeftOut));
        }
        self.check_files(files)
    }

    /// A call on a path makes the CLI load the instructions in the folders above it. These may be new since the
    /// conversation opened, or lie in an ignored folder.
    pub fn before_call(&self, action: &Action) -> Result<(), Failure> {
        if self.loaded.folders != Folders::Any {
            return Ok(());
        }
        self.check_files(match action {
            Action::Read { path } | Action::Edit { path } => self.files_above(path),
            Action::Search { query } => self.files_for_listing(query),
            _ => Vec::new(),
        })
    }

    /// The CLI may load Markdown as soon as it has written it. `content` is the new text, or a call's JSON with that.
    pub fn before_writing(&self, path: &Path, content: &str) -> Result<(), Failure> {
        let is_markdown = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
        if !is_markdown || self.loaded.folders != Folders::Any || self.loaded.imports == Imports::Ignored {
            return Ok(());
        }
        let file = self.cwd.join(path);
        let texts = serde_json::from_str(content).map_or_else(|_| vec![content.to_owned()], strings_in);
        let imports = texts.iter().flat_map(|text| imports_in_text(text, &file));
        let remedy = "To mention that file, put its name in backticks.";
        self.check_reached(&file, imports.collect()).map_err(|cause| Failure::invalid(cause, remedy))
    }

    fn check_files(&self, files: Vec<PathBuf>) -> Result<(), Failure> {
        let remedy = "Remove that link or `@` import. If the file is no secret, exempt it in secret_paths.";
        let mut files = BTreeSet::from_iter(files).into_iter();
        let checked = files.try_for_each(|file| self.check_reached(&file, vec![file.clone()]));
        checked.map_err(|cause| Failure::invalid(cause, remedy))
    }

    /// `source` is the instruction file that leads to `starts`.
    fn check_reached(&self, source: &Path, starts: Vec<PathBuf>) -> Result<(), String> {
        let reached = self.reached_from(starts);
        let Some(secret) = reached.iter().find(|file| is_secret(file, &self.cwd, &self.secrets)) else {
            return Ok(());
        };
        Err(format!(
            "{} leads to the secret file {}, which {} would send to its model.",
            name_of(source, &self.cwd).display(),
            name_of(secret, &self.cwd).display(),
            self.backend
        ))
    }

    /// Those of the workspace's own folder and above are left out, as they were loaded at the start.
    fn files_above(&self, path: &Path) -> Vec<PathBuf> {
        let as_written = self.cwd.join(path);
        let real = policy::real_path(&as_written);
        let folders = as_written.ancestors().chain(real.iter().flat_map(|real| real.ancestors()));
        let top = top_of(&self.cwd);
        let folders = folders.filter(|folder| folder.starts_with(top) && !self.cwd.starts_with(folder));
        folders.flat_map(|folder| matching_any(folder, &self.loaded.patterns)).collect()
    }

    /// A CLI may tell of listing a folder only by a title. That is the folder's path, with `...` in a long one.
    fn files_for_listing(&self, title: &str) -> Vec<PathBuf> {
        let Some((start, _)) = title.split_once("...").filter(|(start, _)| !start.is_empty()) else {
            let is_folder = self.cwd.join(title).is_dir();
            return if is_folder { self.files_above(Path::new(title)) } else { Vec::new() };
        };
        let (parent, start_of_name) = start.rsplit_once('/').unwrap_or(("", start));
        let parent = self.cwd.join(parent);
        let names = names_in(&parent).into_iter().filter(|name| name.starts_with(start_of_name));
        let below = names.flat_map(|name| self.files_below(&parent.join(name), IgnoredFolders::Searched));
        below.chain(self.files_above(&parent)).collect()
    }

    /// The agent reads nothing in a secret folder, so those are left out.
    fn files_below(&self, start: &Path, ignored: IgnoredFolders) -> Vec<PathBuf> {
        let top = top_of(&self.cwd);
        let mut wanted = OverrideBuilder::new(start);
        for pattern in &self.loaded.patterns {
            // A name from the user's settings may be no valid pattern. No file is found by it then.
            wanted.add(&format!("**/{pattern}")).ok();
        }
        let Some(wanted) = wanted.build().ok().filter(|_| start.starts_with(top)) else { return Vec::new() };
        let skips_ignored = ignored == IgnoredFolders::LeftOut;
        let mut walk = WalkBuilder::new(start);
        walk.standard_filters(false).git_ignore(skips_ignored).require_git(false).overrides(wanted);
        walk.filter_entry(move |entry| {
            entry.file_name() != ".git" && !(skips_ignored && entry.file_name() == "node_modules")
        });
        let entries = walk.build().take(MAX_WALKED_FOLDERS).flatten();
        let files = entries.filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        let is_readable =
            |file: &PathBuf| file.strip_prefix(top).is_ok_and(|path| !self.secrets.covers(path));
        files.map(ignore::DirEntry::into_path).filter(is_readable).collect()
    }

    /// The files and all that they import, with each step of the links on the way.
    fn reached_from(&self, mut waiting: Vec<PathBuf>) -> BTreeSet<PathBuf> {
        let mut reached = BTreeSet::new();
        while let Some(file) = waiting.pop().filter(|_| reached.len() < MAX_FOLLOWED_FILES) {
            if !file.is_file() || !reached.insert(file.clone()) {
                continue;
            }
            waiting.extend(file.read_link().map(|content| destination(&file, &content)));
            if self.loaded.imports == Imports::Followed {
                waiting.extend(imports_of(&file));
            }
        }
        reached
    }
}

fn strings_in(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(strings_in).collect(),
        Value::Object(fields) => fields.into_values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}
