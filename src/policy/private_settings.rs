//! Which files with ordinary names, such as `config/prod.yml`, hold credentials.
//!
//! Sources are full of sample passwords, which an agent has to see as they are written. So a password counts only in a
//! file that is kept out of git. A vendor's key counts in any file of settings, unless that is a test's or an example's.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::disposable::{is_dependency_name, is_usual_output_name};
use super::secret_text::MAX_KEY_BYTES;
use super::setting_values::{Language, named_credentials, vendor_keys};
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
    "hcl",
    "vars",
];
/// With one of these in its name, a note or a piece of code may hold settings too.
const HINTS_IN_NAME: &[&str] =
    &["secret", "cred", "key", "token", "passw", "local", "config", "settings", "env", "production"];
/// A file with one of these words in its name only shows how to write another, as `prod.example.yml` does.
const TEMPLATE_WORDS: &[&str] = &["example", "sample", "template", "dist"];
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

#[derive(PartialEq)]
enum FileRole {
    /// It is ignored by git, or lies outside any project.
    Private,
    /// It is one of a project's sources, or a copy of one in a build.
    Source,
    /// It belongs to a test, an example or the docs.
    Fixture,
}

/// Whether a file of this name is worth reading for credentials.
pub fn may_hold_settings(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    // `CLAUDE.local.md` is written for a model to read.
    let is_markdown = name.ends_with(".md") || name.ends_with(".mdc");
    has_settings_ending(path) || (!is_markdown && HINTS_IN_NAME.iter().any(|hint| name.contains(hint)))
}

/// The texts to mask for the file at this absolute path.
pub fn credentials_in_settings(file: &Path, workspace: &Path) -> Vec<String> {
    let text = if may_hold_settings(file) { read(file) } else { None };
    text.map_or_else(Vec::new, |text| credentials_in_version(file, &text, workspace))
}

/// The texts to mask for one version of the file, which may be an earlier one.
pub fn credentials_in_version(file: &Path, text: &str, workspace: &Path) -> Vec<String> {
    let is_left_out =
        file.iter().any(is_dependency_name) || is_template(file) || text.len() as u64 > MAX_KEY_BYTES;
    if is_left_out || !may_hold_settings(file) {
        return Vec::new();
    }
    let language = if has_settings_ending(file) { Language::Settings } else { Language::Code };
    let (mut keys, named) = (vendor_keys(text), named_credentials(text, language));
    if keys.is_empty() && named.is_empty() {
        return Vec::new();
    }
    let mut credentials = match FileRole::of(file, workspace) {
        FileRole::Private => [keys, named].concat(),
        FileRole::Source if language == Language::Settings => {
            // A key that counts up is a sample.
            keys.retain(|key| !key.contains("123456789"));
            keys
        }
        FileRole::Source | FileRole::Fixture => return Vec::new(),
    };
    let originals = public_originals_of(file, workspace);
    credentials.retain(|credential| !originals.iter().any(|original| original.contains(credential)));
    credentials
}

impl FileRole {
    fn of(file: &Path, workspace: &Path) -> Self {
        let repository = file.parent().and_then(Repository::around);
        let top = repository.as_ref().map_or(workspace, |repository| &repository.top);
        let Ok(relative) = file.strip_prefix(top) else { return Self::Private };
        let shared_list = repository.as_ref().map(|repository| repository.common_dir.join("info/exclude"));
        if !relative.iter().any(is_usual_output_name) && is_ignored(file, top, shared_list.as_deref()) {
            Self::Private
        } else if has_word(relative, FIXTURE_WORDS) {
            Self::Fixture
        } else {
            Self::Source
        }
    }
}

fn has_settings_ending(path: &Path) -> bool {
    let is_backup = path
        .extension()
        .is_some_and(|ending| ["bak", "old", "orig", "backup"].iter().any(|it| ending == *it));
    let name = if is_backup { Path::new(path.file_stem().unwrap_or_default()) } else { path };
    name.extension()
        .is_some_and(|ending| SETTINGS_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

fn is_template(file: &Path) -> bool {
    has_word(file.file_name().unwrap_or_default().as_ref(), TEMPLATE_WORDS)
}

fn has_word(path: &Path, words: &[&str]) -> bool {
    let path = path.to_string_lossy().to_lowercase();
    path.split(|character: char| !character.is_alphanumeric()).any(|word| words.contains(&word))
}

/// The nearest `.gitignore` with a rule for the file decides. Then come `info/exclude` and the user's global list.
fn is_ignored(file: &Path, top: &Path, shared_list: Option<&Path>) -> bool {
    let compile = |folder: &Path, list: &Path| {
        let mut rules = GitignoreBuilder::new(folder);
        rules.add(list);
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    };
    let folders = file.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
    let in_folders = folders.map(|folder| compile(folder, &folder.join(".gitignore")));
    let users_list = ignore::gitignore::gitconfig_excludes_path();
    let others = shared_list.into_iter().chain(users_list.as_deref()).map(|list| compile(top, list));
    let verdict = in_folders.chain(others).find_map(|rules| {
        let verdict = rules.matched_path_or_any_parents(file, false);
        (!verdict.is_none()).then(|| verdict.is_ignore())
    });
    verdict.unwrap_or(false)
}

/// The texts that the file may have been copied from: `prod.example.yml` or `prod.yml.dist` for `prod.yml`, and
/// `compose.yml` for `compose.override.yml`.
fn public_originals_of(file: &Path, workspace: &Path) -> Vec<String> {
    let ending = file.extension().unwrap_or_default().to_string_lossy();
    let endings =
        TEMPLATE_WORDS.iter().flat_map(|word| [format!("{word}.{ending}"), format!("{ending}.{word}")]);
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let base =
        stem.rsplit_once(['.', '-', '_']).map(|(base, _)| file.with_file_name(format!("{base}.{ending}")));
    let base = base.filter(|base| base.exists() && FileRole::of(base, workspace) != FileRole::Private);
    let originals = endings.map(|ending| file.with_extension(ending)).chain(base);
    originals.filter(|original| !original.is_symlink()).filter_map(|original| read(&original)).collect()
}

fn read(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_KEY_BYTES)?;
    Some(encoding_rs::UTF_8.decode(&std::fs::read(file).ok()?).0.into_owned())
}
