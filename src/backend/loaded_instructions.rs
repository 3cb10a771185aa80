//! Refusing a launch in which a CLI's own loading of instruction files would send a secret file to its model.

use std::collections::HashSet;
use std::path::PathBuf;

use super::Launch;
use crate::domain::Failure;
use crate::instructions::{imports_of, is_secret, matching, name_of};
use crate::repository::folders_to_top;

const MAX_FOLLOWED_FILES: usize = 1000;

/// What a CLI does with an `@PATH` in an instruction file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Imports {
    /// It reads the file, whatever that is.
    Followed,
    /// It ignores the path, or can be told to leave secret files out.
    Harmless,
}

/// `patterns` are the instruction files that the CLI reads in each folder from the workspace up.
pub fn check(launch: &Launch, patterns: &[impl AsRef<str>], imports: Imports) -> Result<(), Failure> {
    let Some(secrets) = launch.secrets() else { return Ok(()) };
    let cwd = &launch.cwd;
    let in_folder = |folder| patterns.iter().flat_map(move |pattern| matching(folder, pattern.as_ref()));
    for start in folders_to_top(cwd).flat_map(in_folder) {
        let reached = reached_from(start.clone(), imports);
        if let Some(secret) = reached.iter().find(|file| is_secret(file, cwd, &secrets)) {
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

/// The real paths of the file, and of all that it imports.
fn reached_from(start: PathBuf, imports: Imports) -> HashSet<PathBuf> {
    let mut reached = HashSet::new();
    let mut waiting = vec![start];
    while let Some(file) = waiting.pop().filter(|_| reached.len() < MAX_FOLLOWED_FILES) {
        let Some(real) = dunce::canonicalize(&file).ok().filter(|real| real.is_file()) else { continue };
        if reached.insert(real) && imports == Imports::Followed {
            waiting.extend(imports_of(&file));
        }
    }
    reached
}
