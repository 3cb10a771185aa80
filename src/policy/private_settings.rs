//! Which files with ordinary names, such as `config/prod.yml`, hold credentials.
//!
//! Sources are full of sample passwords, which an agent has to see as they are written. So a password counts only in a
//! file that is kept out of git. A vendor's key counts in any file of settings, unless that is a test's or an example's.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::disposable::{is_dependency_name, is_usual_output_name};
use super::mask::{Credential, Masker};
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
    "cnf",
    "config",
    "properties",
    "xml",
    "tfvars",
    "hcl",
    "vars",
];
/// In these, as in settings, a value needs no quotes.
const PLAIN_ENDINGS: &[&str] = &["", "txt", "sh", "bash", "zsh", "bat", "cmd"];
/// With one of these in its name, a note or a piece of code may hold settings too.
const HINTS_IN_NAME: &[&str] =
    &["secret", "cred", "key", "token", "passw", "local", "config", "settings", "env", "production"];
/// A file with one of these words in its name only shows how to write another, as `prod.example.yml` does.
const TEMPLATE_WORDS: &[&str] = &["example", "sample", "template", "dist"];
/// A file with one of these words in its path has labels, such as `"password": "Contraseña"`.
const TRANSLATION_WORDS: &[&str] = &["locale", "locales", "i18n", "l10n", "lang", "translations"];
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
    /// It is ignored by git, or lies in no repository.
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

/// The credentials in the file at this absolute path.
pub fn credentials_in_settings(file: &Path, workspace: &Path) -> Vec<Credential> {
    let text = if may_hold_settings(file) { read(file) } else { None };
    text.map_or_else(Vec::new, |text| credentials_in_version(file, &text, workspace))
}

/// For a diff, which shows the lines of several versions of a file.
pub fn masker_for_versions(file: &Path, versions: &[&[u8]], workspace: &Path) -> Masker {
    let mut masker = Masker::default();
    for bytes in versions.iter().filter(|_| may_hold_settings(file)) {
        masker.learn(credentials_in_version(file, &String::from_utf8_lossy(bytes), workspace));
    }
    masker
}

fn credentials_in_version(file: &Path, text: &str, workspace: &Path) -> Vec<Credential> {
    if file.iter().any(is_dependency_name) || is_template(file) {
        return Vec::new();
    }
    let mut keys = vendor_keys(text);
    let is_translation = has_word(file.strip_prefix(workspace).unwrap_or(file), TRANSLATION_WORDS);
    let named = if is_translation { Vec::new() } else { named_credentials(text, language_of(file)) };
    if keys.is_empty() && named.is_empty() {
        return Vec::new();
    }
    let mut credentials = match FileRole::of(file, workspace) {
        FileRole::Private => [keys, named].concat(),
        FileRole::Source if has_settings_ending(file) => {
            // A key that counts up is a sample.
            keys.retain(|key| !key.value().contains("123456789"));
            keys
        }
        FileRole::Source | FileRole::Fixture => return Vec::new(),
    };
    let originals = public_originals_of(file, workspace);
    credentials.retain(|credential| !originals.iter().any(|original| credential.is_in(original)));
    credentials
}

fn language_of(file: &Path) -> Language {
    let ending = file.extension().unwrap_or_default();
    let is_plain = has_settings_ending(file) || PLAIN_ENDINGS.iter().any(|plain| ending == *plain);
    if is_plain { Language::Plain } else { Language::Code }
}

impl FileRole {
    fn of(file: &Path, workspace: &Path) -> Self {
        let repository = file.parent().and_then(Repository::around);
        let top = repository.as_ref().map_or(workspace, |repository| &repository.top);
        let Ok(relative) = file.strip_prefix(top) else { return Self::Private };
        let shared_list = repository.as_ref().map(|repository| repository.common_dir.join("info/exclude"));
        let is_built = relative.iter().any(is_usual_output_name);
        if !is_built && is_ignored(file, top, shared_list.as_deref()) {
            Self::Private
        } else if has_word(relative, FIXTURE_WORDS) {
            Self::Fixture
        } else if !is_built && repository.is_none() {
            // Nothing says that such a file has been shared with anyone.
            Self::Private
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

/// The texts that the file may have been copied from: `prod.example.yml`, `prod-sample.yml` or `prod.yml.dist` for
/// `prod.yml`, and `compose.yml` for `compose.override.yml`.
fn public_originals_of(file: &Path, workspace: &Path) -> Vec<String> {
    let ending = file.extension().unwrap_or_default().to_string_lossy();
    let endings =
        TEMPLATE_WORDS.iter().flat_map(|word| [format!("{word}.{ending}"), format!("{ending}.{word}")]);
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let base =
        stem.rsplit_once(['.', '-', '_']).map(|(base, _)| file.with_file_name(format!("{base}.{ending}")));
    let base = base.filter(|base| base.exists() && FileRole::of(base, workspace) != FileRole::Private);
    let with_dash = TEMPLATE_WORDS.iter().map(|word| file.with_file_name(format!("{stem}-{word}.{ending}")));
    let originals = endings.map(|ending| file.with_extension(ending)).chain(with_dash).chain(base);
    originals.filter(|original| !original.is_symlink()).filter_map(|original| read(&original)).collect()
}

fn read(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_KEY_BYTES)?;
    Some(encoding_rs::UTF_8.decode(&std::fs::read(file).ok()?).0.into_owned())
}
