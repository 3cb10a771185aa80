//! A project's instruction files, for the built-in agent and for a CLI that drops them with the project's settings.

mod imports;

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use encoding_rs::{Encoding, UTF_8};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;

pub use self::imports::{imports_in_text, imports_of};
use crate::policy::SecretPaths;
use crate::repository::folders_to_top;
use crate::text_file::{decode_any, read_bytes, read_lossy};

const MAX_FILES: usize = 200;
const MAX_WALKED: usize = 5000;

/// The project's own files that match `pattern` in each folder from the repository's top down to `cwd`.
pub fn find(cwd: &Path, pattern: &str) -> Vec<PathBuf> {
    let folders: Vec<_> = folders_to_top(cwd).collect();
    folders.iter().rev().flat_map(|folder| find_in(folder, pattern)).collect()
}

/// The project's own files that match `pattern` in one of its folders.
pub fn find_in(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut files = matching(folder, pattern);
    files.retain(|file| is_own(file, folder));
    files
}

/// The files at any of these paths from `folder`.
pub fn matching_any(folder: &Path, patterns: &[impl AsRef<str>]) -> Vec<PathBuf> {
    patterns.iter().flat_map(|pattern| matching(folder, pattern.as_ref())).collect()
}

/// The files at a path from `folder`, which may have wildcards.
pub fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some(wildcard) = pattern.find(['*', '?', '{']) else {
        return Vec::from_iter(Some(folder.join(pattern)).filter(|file| file.is_file()));
    };
    let (fixed, rest) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let start = folder.join(fixed);
    if !start.is_dir() {
        return Vec::new();
    }
    let Ok(wanted) = OverrideBuilder::new(&start).add(&format!("/{rest}")).and_then(|it| it.build()) else {
        return Vec::new();
    };
    let mut walk = WalkBuilder::new(start);
    walk.standard_filters(false).follow_links(true).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| !matches!(entry.file_name().to_str(), Some(".git" | "node_modules")));
    let paths = walk.build().take(MAX_WALKED).flatten().map(ignore::DirEntry::into_path);
    paths
        .filter(|path| wanted.matched(path, false).is_whitelist() && path.is_file())
        .take(MAX_FILES)
        .collect()
}

/// Only Markdown in the repository counts, or a file such as `.cursorrules`. Otherwise a link or an import could have
/// any file sent to the model.
fn is_own(file: &Path, cwd: &Path) -> bool {
    let Ok(real) = dunce::canonicalize(file) else { return false };
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let is_rules = name.starts_with('.') && name.ends_with("rules");
    real.starts_with(top_of(cwd)) && (name.ends_with(".md") || name.ends_with(".mdc") || is_rules)
}

/// Whether the path is that of a secret file, or leads to one.
pub fn is_secret(file: &Path, cwd: &Path, secrets: &SecretPaths) -> bool {
    let Ok(real) = dunce::canonicalize(file) else { return false };
    let top = top_of(cwd);
    let is_exempt = secrets.user_exempts(real.strip_prefix(top).unwrap_or(&real));
    if !is_exempt && !crate::policy::credentials_in_settings(&real, top).is_empty() {
        return true;
    }
    let is_covered = |path: &Path| {
        if !path.starts_with(top) {
            // What the user adds speaks of paths inside a project.
            return SecretPaths::default().covers(path) && !secrets.user_exempts(path);
        }
        [cwd, top].iter().flat_map(|folder| path.strip_prefix(folder)).any(|path| secrets.covers(path))
    };
    is_covered(file) || is_covered(&real)
}

/// The files, each once, and then the project's own files that they import with `@PATH`. Secret files are left out.
pub fn with_imports(files: Vec<PathBuf>, cwd: &Path, secrets: &SecretPaths) -> Vec<PathBuf> {
    let mut waiting = VecDeque::from(files);
    let mut seen = HashSet::new();
    let mut all = Vec::new();
    while let Some(file) = waiting.pop_front().filter(|_| all.len() < MAX_FILES) {
        if is_secret(&file, cwd, secrets) || !dunce::canonicalize(&file).is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        waiting.extend(imports_of(&file).into_iter().filter(|import| is_own(import, cwd)));
        all.push(file);
    }
    all
}

/// `None` when there is no file to quote.
pub fn quote(files: &[PathBuf], cwd: &Path) -> Option<String> {
    let quoted = files.iter().filter_map(|file| {
        let text = read_lossy(file).filter(|text| !text.contains('\0'))?;
        Some(format!(
            "<project-instructions file={:?}>\n{}\n</project-instructions>",
            name_of(file, cwd),
            text.trim()
        ))
    });
    quoted.reduce(|above, below| format!("{above}\n{below}"))
}

/// What the caller should know, if the file does not say what encoding it has and is not in UTF-8.
pub fn note_on_encoding(file: &Path, cwd: &Path) -> Option<String> {
    let bytes = read_bytes(file).ok()?;
    let (text, encoding) = decode_any(&bytes);
    let name = name_of(file, cwd);
    let name = name.display();
    if text.contains('\0') {
        return Some(format!("The instructions in {name} cannot be read as text. Save the file as UTF-8."));
    }
    let is_guess = encoding != UTF_8 && Encoding::for_bom(&bytes).is_none();
    is_guess.then(|| {
        format!(
            "{name} is not in UTF-8, and was read as {}. If that is wrong, save it as UTF-8.",
            encoding.name()
        )
    })
}

/// A file of the project is named by its path from `cwd`, which is the same in every worktree, so that a vendor's prompt
/// cache serves them all.
pub fn name_of(file: &Path, cwd: &Path) -> PathBuf {
    let from_cwd = if file.starts_with(top_of(cwd)) { pathdiff::diff_paths(file, cwd) } else { None };
    from_cwd.unwrap_or_else(|| file.to_owned())
}

/// The CLIs read every file as UTF-8. They garble any other, or pass over it.
pub fn is_garbled(file: &Path) -> bool {
    read_bytes(file).is_ok_and(|bytes| !bytes.is_utf8() || bytes.contains(&0))
}

/// The top of the repository, or `cwd` if there is none.
pub fn top_of(cwd: &Path) -> &Path {
    folders_to_top(cwd).last().unwrap_or(cwd)
}
