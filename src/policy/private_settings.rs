//! Credentials in files with ordinary names, such as `config/prod.yml`.
//!
//! Sources are full of sample passwords, which an agent has to see as they are written. So a password counts only in a
//! file that is kept out of git. A vendor's key counts in any file of settings, unless that is a test's or an example's.

use std::path::Path;

use ignore::gitignore::GitignoreBuilder;

use super::disposable::{is_dependency_name, is_usual_output_name};
use super::secret_text::{self, MAX_KEY_BYTES};
use crate::repository::Repository;

const SETTINGS_ENDINGS: &[&str] = &[
    "yml",
    "yaml",
    "json",
    "jsonc",
    "toml",
    "ini",
    "cfg",
    "conf",
    "config",
    "properties",
    "xml",
    "tfvars",
    "vars",
];
/// With one of these in its name, a note or a piece of code may hold settings too.
const TELLING_WORDS: &[&str] =
    &["secret", "cred", "key", "token", "passw", "local", "config", "settings", "env"];
const SAMPLE_WORDS: &[&str] = &[
    "test", "tests", "testdata", "spec", "fixture", "fixtures", "mock", "mocks", "example", "examples",
    "sample", "samples", "template", "dist", "docs", "openapi", "swagger",
];

/// Whether a file of this name is worth reading for credentials.
pub fn may_hold_settings(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    has_settings_ending(path) || TELLING_WORDS.iter().any(|word| name.contains(word))
}

/// The texts to mask for the file at this absolute path.
pub fn credentials_in_settings(file: &Path, workspace: &Path) -> Vec<String> {
    if !may_hold_settings(file) || file.iter().any(is_dependency_name) {
        return Vec::new();
    }
    let Some(text) = read(file) else { return Vec::new() };
    let mut keys = secret_text::vendor_keys(&text);
    let passwords = secret_text::passwords(&text, has_settings_ending(file));
    if keys.is_empty() && passwords.is_empty() {
        return Vec::new();
    }

    let repository = file.parent().and_then(Repository::around);
    let in_workspace = file.starts_with(workspace).then_some(workspace);
    let project = repository.as_ref().map(|repository| repository.top.as_path()).or(in_workspace);
    let relative = project.and_then(|top| file.strip_prefix(top).ok());
    if is_sample(relative.unwrap_or(Path::new(file.file_name().unwrap_or_default()))) {
        return Vec::new();
    }
    // A build has copies of the sources.
    let is_in_build = relative.is_some_and(|path| path.iter().any(is_usual_output_name));
    if !is_in_build && project.is_none_or(|top| is_ignored(file, top)) {
        keys.extend(passwords);
    } else if !has_settings_ending(file) {
        return Vec::new();
    }
    let samples = samples_of(file);
    keys.retain(|key| !samples.iter().any(|sample| sample.contains(key)));
    keys
}

fn has_settings_ending(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| SETTINGS_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

fn is_sample(relative: &Path) -> bool {
    let path = relative.to_string_lossy().to_lowercase();
    path.split(|character: char| !character.is_alphanumeric()).any(|word| SAMPLE_WORDS.contains(&word))
}

/// Going by the `.gitignore` files from `top` down, and the repository's own list.
fn is_ignored(file: &Path, top: &Path) -> bool {
    let folders = file.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
    let lists = folders.map(|folder| (folder, folder.join(".gitignore")));
    let mut verdicts = lists.chain([(top, top.join(".git/info/exclude"))]).filter_map(|(folder, list)| {
        let mut rules = GitignoreBuilder::new(folder);
        rules.add(list);
        let rules = rules.build().ok()?;
        let verdict = rules.matched_path_or_any_parents(file, false);
        (!verdict.is_none()).then(|| verdict.is_ignore())
    });
    verdicts.next().unwrap_or(false)
}

/// The texts of files such as `prod.example.yml` beside `prod.yml`.
fn samples_of(file: &Path) -> Vec<String> {
    let neighbours = file.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let samples =
        neighbours.filter(|entry| is_sample(entry.file_name().as_ref()) && !entry.path().is_symlink());
    samples.filter_map(|entry| read(&entry.path())).collect()
}

fn read(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_KEY_BYTES)?;
    Some(encoding_rs::UTF_8.decode(&std::fs::read(file).ok()?).0.into_owned())
}
