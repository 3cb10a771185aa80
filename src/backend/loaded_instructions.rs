//! Refusing a launch, or a call, after which a CLI's own loading of instruction files would send a secret file to its model.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

use super::Launch;
use crate::domain::Failure;
use crate::files::destination;
use crate::instructions::{imports_of, is_secret, matching_any, name_of, top_of};
use crate::policy::{self, SecretPaths};
use crate::repository::folders_to_top;

const MAX_FOLLOWED_FILES: usize = 1000;
const MAX_WALKED_FOLDERS: usize = 20_000;

/// The instruction files that a CLI loads by itself.
pub struct LoadedInstructions {
    /// Paths from a folder, which may have wildcards.
    patterns: Vec<String>,
    folders: Folders,
    imports: Imports,
    /// Those that it loads in every project.
    users_files: Vec<PathBuf>,
}

/// Where a CLI looks for instruction files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folders {
    /// As in a project that it does not trust.
    None,
    WorkspaceAndAbove,
    /// It also loads a folder's instructions when the agent reads a file there.
    Any,
}

/// What a CLI does with an `@PATH` in an instruction file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Imports {
    Followed,
    Ignored,
}

impl Folders {
    pub fn any_if(is_trusted: bool) -> Self {
        if is_trusted { Self::Any } else { Self::None }
    }
}

impl LoadedInstructions {
    pub(super) fn new(patterns: &[impl AsRef<str>], folders: Folders, imports: Imports) -> Self {
        let patterns = patterns.iter().map(|it| it.as_ref().to_owned()).collect();
        Self { patterns, folders, imports, users_files: Vec::new() }
    }

    pub(super) fn and_users(mut self, files: Vec<PathBuf>) -> Self {
        self.users_files = files;
        self
    }

    /// For a conversation that is about to open.
    pub fn check(&self, launch: &Launch) -> Result<(), Failure> {
        let Some(secrets) = launch.secrets() else { return Ok(()) };
        let mut files = BTreeSet::from_iter(self.users_files.iter().cloned());
        if self.folders != Folders::None {
            files.extend(folders_to_top(&launch.cwd).flat_map(|folder| matching_any(folder, &self.patterns)));
        }
        if self.folders == Folders::Any {
            // The agent reads nothing in a secret folder.
            let top = top_of(&launch.cwd);
            let is_readable = |file: &PathBuf| file.strip_prefix(top).is_ok_and(|path| !secrets.covers(path));
            files.extend(self.files_below(top).into_iter().filter(is_readable));
        }
        self.check_files(files, launch, &secrets)
    }

    /// For a call that reads or edits `path`, which makes the CLI load the instructions in the folders above that.
    /// This covers the files that are new since [`Self::check`], and those in the folders that it leaves out.
    pub fn check_around(&self, path: &Path, launch: &Launch) -> Result<(), Failure> {
        let Some(secrets) = launch.secrets().filter(|_| self.folders == Folders::Any) else { return Ok(()) };
        let as_written = launch.cwd.join(path);
        let real = policy::real_path(&as_written);
        let folders = as_written.ancestors().chain(real.iter().flat_map(|real| real.ancestors()));
        let is_loaded_late =
            |folder: &&Path| folder.starts_with(top_of(&launch.cwd)) && !launch.cwd.starts_with(folder);
        let files = folders.filter(is_loaded_late).flat_map(|folder| matching_any(folder, &self.patterns));
        self.check_files(files.collect(), launch, &secrets)
    }

    fn check_files(
        &self,
        files: BTreeSet<PathBuf>,
        launch: &Launch,
        secrets: &SecretPaths,
    ) -> Result<(), Failure> {
        let cwd = &launch.cwd;
        for start in files {
            let reached = self.reached_from(start.clone());
            if let Some(secret) = reached.iter().find(|file| is_secret(file, cwd, secrets)) {
                let cause = format!(
                    "{} leads to the secret file {}, which {} would send to its model.",
                    name_of(&start, cwd).display(),
                    name_of(secret, cwd).display(),
                    launch.backend.name
                );
                let remedy =
                    "Remove that link or `@` import. If the file is no secret, exempt it in secret_paths.";
                return Err(Failure::invalid(cause, remedy));
            }
        }
        Ok(())
    }

    /// Folders that git ignores are left out.
    fn files_below(&self, top: &Path) -> Vec<PathBuf> {
        let mut wanted = OverrideBuilder::new(top);
        for pattern in &self.patterns {
            // A name from the user's settings may be no valid pattern. No file is found by it then.
            wanted.add(&format!("**/{pattern}")).ok();
        }
        let Ok(wanted) = wanted.build() else { return Vec::new() };
        let mut walk = WalkBuilder::new(top);
        walk.standard_filters(false).git_ignore(true).require_git(false).overrides(wanted);
        walk.filter_entry(|entry| !matches!(entry.file_name().to_str(), Some(".git" | "node_modules")));
        let entries = walk.build().take(MAX_WALKED_FOLDERS).flatten();
        let files = entries.filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        files.map(ignore::DirEntry::into_path).collect()
    }

    /// The file and all that it imports, with each step of the links on the way.
    fn reached_from(&self, start: PathBuf) -> BTreeSet<PathBuf> {
        let mut reached = BTreeSet::new();
        let mut waiting = vec![start];
        while let Some(file) = waiting.pop().filter(|_| reached.len() < MAX_FOLLOWED_FILES) {
            if !file.is_file() || !reached.insert(file.clone()) {
                continue;
            }
            waiting.extend(file.read_link().map(|content| destination(&file, &content)));
            if self.imports == Imports::Followed {
                waiting.extend(imports_of(&file));
            }
        }
        reached
    }
}
