//! Whether a file is a person's own, or is shared with everyone who has the project.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::disposable::is_usual_output_name;
use crate::repository::Repository;

/// A source with one of these words in its path is a test's or an example's, so its keys are made up.
const FIXTURE_WORDS: &[&str] = &[
    "test",
    "tests",
    "testdata",
    "spec",
    "fixture",
    "fixtures",
    "mock",
    "mocks",
    "examples",
    "samples",
    "docs",
    "e2e",
    "cypress",
    "snapshots",
    "gitleaks",
    "openapi",
    "swagger",
];
/// The most that is searched for the sources of a build.
const MAX_ENTRIES: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
pub enum FileRole {
    /// It is ignored by git.
    Private,
    /// It lies in no repository, so it may be private or a source.
    Unknown,
    /// It is one of a project's sources.
    Source,
    /// It belongs to a test, an example or the docs.
    Fixture,
}

impl FileRole {
    pub fn may_be_private(self) -> bool {
        matches!(self, Self::Private | Self::Unknown)
    }
}

/// Files by their names without the ending.
type FilesByStem = HashMap<OsString, Vec<PathBuf>>;

/// It reads each list of ignored files once, so it does not see later changes to one. All paths are absolute.
pub struct FileRoles {
    workspace: PathBuf,
    /// `None` for a folder that is in no repository.
    rules_by_folder: HashMap<PathBuf, Option<IgnoreRules>>,
    files_below: HashMap<PathBuf, FilesByStem>,
}

/// What decides which files of one folder git ignores.
#[derive(Clone)]
struct IgnoreRules {
    top: PathBuf,
    /// The user's global list, `info/exclude`, and each `.gitignore` from the top down. The last with a rule decides.
    lists: Vec<Arc<Gitignore>>,
}

impl FileRoles {
    pub fn new(workspace: &Path) -> Self {
        Self { workspace: workspace.to_owned(), rules_by_folder: HashMap::new(), files_below: HashMap::new() }
    }

    pub fn of(&mut self, file: &Path) -> FileRole {
        let rules = file.parent().and_then(|folder| self.rules_in(folder));
        let top = rules.as_ref().map_or(&self.workspace, |rules| &rules.top);
        let Ok(relative) = file.strip_prefix(top) else { return FileRole::Unknown };
        let is_fixture = has_word(relative, FIXTURE_WORDS);
        let is_built = relative.iter().any(is_usual_output_name);
        let is_ignored = rules.as_ref().is_some_and(|rules| rules.ignores(file, false));
        if is_fixture && (is_built || !is_ignored) {
            FileRole::Fixture
        } else if is_ignored {
            FileRole::Private
        } else if rules.is_none() {
            FileRole::Unknown
        } else {
            FileRole::Source
        }
    }

    /// The sources that a file in an ignored folder may have been built from. They have its name, and lie beside that
    /// folder or further down, as `src/main/resources/app.yml` does for `target/classes/app.yml`.
    pub fn sources_of(&mut self, file: &Path) -> Vec<PathBuf> {
        let is_ignored = |folder: &&Path| {
            let rules = folder.parent().and_then(|parent| self.rules_in(parent));
            rules.is_some_and(|rules| rules.ignores(folder, true))
        };
        let topmost_ignored = file.ancestors().skip(1).take_while(is_ignored).last();
        let Some(module) = topmost_ignored.and_then(Path::parent) else { return Vec::new() };
        let files = self.files_below.entry(module.to_owned()).or_insert_with(|| files_not_ignored(module));
        file.file_stem().and_then(|stem| files.get(stem)).cloned().unwrap_or_default()
    }

    fn rules_in(&mut self, folder: &Path) -> Option<IgnoreRules> {
        if let Some(known) = self.rules_by_folder.get(folder) {
            return known.clone();
        }
        let mut rules = match Repository::at(folder) {
            Some(repository) => Some(IgnoreRules::of(&repository)),
            None => folder.parent().and_then(|parent| self.rules_in(parent)),
        };
        if let Some(rules) = &mut rules {
            rules.add_list(folder, &folder.join(".gitignore"));
        }
        self.rules_by_folder.insert(folder.to_owned(), rules.clone());
        rules
    }
}

impl IgnoreRules {
    fn of(repository: &Repository) -> Self {
        let mut rules = Self { top: repository.top.clone(), lists: Vec::new() };
        let users_list = ignore::gitignore::gitconfig_excludes_path();
        for list in users_list.into_iter().chain([repository.common_dir.join("info/exclude")]) {
            rules.add_list(&repository.top, &list);
        }
        rules
    }

    fn add_list(&mut self, folder: &Path, list: &Path) {
        let mut builder = GitignoreBuilder::new(folder);
        builder.add(list);
        self.lists.extend(builder.build().ok().filter(|list| !list.is_empty()).map(Arc::new));
    }

    fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts =
            self.lists.iter().rev().map(|list| list.matched_path_or_any_parents(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

fn files_not_ignored(folder: &Path) -> FilesByStem {
    let mut files = FilesByStem::new();
    let entries = WalkBuilder::new(folder).build().flatten().take(MAX_ENTRIES);
    for file in entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())) {
        files
            .entry(file.path().file_stem().unwrap_or_default().to_owned())
            .or_default()
            .push(file.into_path());
    }
    files
}

/// Whether the path has one of these words, between any marks.
pub fn has_word(path: &Path, words: &[&str]) -> bool {
    let path = path.to_string_lossy().to_lowercase();
    path.split(|character: char| !character.is_alphanumeric()).any(|word| words.contains(&word))
}
