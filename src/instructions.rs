//! A project's instruction files, for the built-in agent and for a CLI that drops them with the project's settings.

use std::path::{Path, PathBuf};

use crate::repository::folders_to_top;
use crate::text_file::{has_utf16_mark, read_bytes, read_lossy};

/// The files called `name` from the repository's top down to `cwd`. A link counts only if it leads
/// to Markdown in the repository, or a project could have any file sent to the model.
pub fn find(cwd: &Path, name: &str) -> Vec<PathBuf> {
    let folders: Vec<_> = folders_to_top(cwd).collect();
    let top = folders.last().unwrap_or(&cwd);
    let is_own = |file: &PathBuf| {
        dunce::canonicalize(file)
            .is_ok_and(|real| real.starts_with(top) && real.extension().is_some_and(|end| end == "md"))
    };
    let mut files: Vec<_> = folders.iter().map(|folder| folder.join(name)).filter(is_own).collect();
    files.reverse();
    files
}

/// Quotes those of the files with these names that a CLI's model would not get to read. Where it does not
/// load the project, that is all of them.
pub fn quote_unread(cwd: &Path, names: &[&str], is_loaded: bool) -> Option<String> {
    let files = names.iter().flat_map(|name| find(cwd, name));
    quote(&files.filter(|file| !is_loaded || is_utf16(file)).collect::<Vec<_>>(), cwd)
}

/// `None` when there is no file to quote. A file of the project is named by its path from `cwd`, which is the same in
/// every worktree, so that a vendor's prompt cache serves them all.
pub fn quote(files: &[PathBuf], cwd: &Path) -> Option<String> {
    let top = folders_to_top(cwd).last().unwrap_or(cwd);
    let quoted = files.iter().filter_map(|file| {
        let from_cwd = if file.starts_with(top) { pathdiff::diff_paths(file, cwd) } else { None };
        let name = from_cwd.as_ref().unwrap_or(file);
        Some(format!(
            "<project-instructions file={name:?}>\n{}\n</project-instructions>",
            read_lossy(file)?.trim()
        ))
    });
    quoted.reduce(|above, below| format!("{above}\n{below}"))
}

/// The CLIs read such a file as UTF-8, which leaves nothing that a model can follow.
pub fn is_utf16(file: &Path) -> bool {
    read_bytes(file).is_ok_and(|bytes| has_utf16_mark(&bytes))
}
