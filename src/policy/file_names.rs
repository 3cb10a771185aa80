//! What a file's name and folder say about the settings that it may hold. Nothing here reads a file.

use std::path::Path;

use super::file_roles::{FileRole, has_word};
use super::setting_names::SettingKind;
use super::setting_values::Language;

const SETTINGS_ENDINGS: &[&str] = &[
    "yml",
    "yaml",
    "json",
    "jsonc",
    "json5",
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
    "neon",
    "plist",
    "xcconfig",
    "pubxml",
    "user",
    "http",
];
/// In these, as in settings, a value needs no quotes.
const PLAIN_ENDINGS: &[&str] = &["", "txt", "csv", "sh", "bash", "zsh", "fish", "bat", "cmd", "mk"];
/// With one of these in its name, a note or a piece of code may hold settings too.
const HINTS_IN_NAME: &[&str] =
    &["secret", "cred", "key", "token", "pass", "local", "config", "settings", "env", "production", ".sh"];
/// A file with one of these whole words in its name is settings, and not data, a form or the like.
const SETTINGS_WORDS: &[&str] = &["secret", "secrets", "credentials", "config", "settings", "local", "env"];
/// Any file in one of these may hold settings.
const SETTINGS_FOLDERS: &[&str] = &["config", "settings", "environments"];
const SECRETS_FOLDERS: &[&str] = &["secrets", ".secrets"];
/// Among secrets, a file with one of these words in its name holds an ordinary setting.
const ORDINARY_WORDS: &[&str] =
    &["host", "url", "user", "username", "name", "id", "project", "region", "bucket"];
/// A file with one of these words in its name only shows how to write another, as `prod.example.yml` does.
pub const TEMPLATE_WORDS: &[&str] = &["example", "examples", "sample", "template", "dist"];
/// A file with one of these words in its path has labels, such as `"password": "Contraseña"`.
const TRANSLATION_WORDS: &[&str] =
    &["locale", "locales", "i18n", "l10n", "lang", "intl", "translations", "messages", "strings"];

/// Whether a file of this name is worth reading for credentials.
pub fn may_hold_settings(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    // `CLAUDE.local.md` is written for a model to read.
    let is_markdown = name.ends_with(".md") || name.ends_with(".mdc");
    let has_hint = lies_in(path, SECRETS_FOLDERS)
        || lies_in(path, SETTINGS_FOLDERS)
        || HINTS_IN_NAME.iter().any(|hint| name.contains(hint));
    has_settings_ending(path) || (has_hint && !is_markdown)
}

/// What the file's own name says about a value that is alone in it, as in `token.txt` or `stripe.secret`.
pub fn kind_named_by(file: &Path) -> Option<SettingKind> {
    let name = file.file_name()?.to_string_lossy();
    let name = name.trim_end_matches(".txt");
    let singular = name.strip_suffix('s').unwrap_or(name);
    let is_key = singular == "key" || name.ends_with("pass");
    SettingKind::of(name).or_else(|| SettingKind::of(singular)).or(is_key.then_some(SettingKind::Key))
}

/// Whether the file is meant for nothing but secrets, as `secrets.json` and `secrets/stripe` are.
pub fn is_for_secrets(file: &Path) -> bool {
    let stem = Path::new(file.file_stem().unwrap_or_default());
    let is_called_so = has_word(stem, &["secrets", "credentials", "creds"]) || lies_in(file, SECRETS_FOLDERS);
    is_called_so && language_of(file) == Language::Plain && !has_word(stem, ORDINARY_WORDS)
}

/// Whether what follows `password` may be a label or a rule, as in a translation or the code of a login form.
pub fn may_have_labels(file: &Path, role: FileRole) -> bool {
    let may_be_source_code =
        role == FileRole::Unknown && language_of(file) == Language::Code && !is_called_settings(file);
    may_be_source_code || has_word(file, TRANSLATION_WORDS)
}

pub fn is_called_settings(file: &Path) -> bool {
    has_word(file.file_name().unwrap_or_default().as_ref(), SETTINGS_WORDS) || lies_in(file, &["config"])
}

fn lies_in(file: &Path, folder_names: &[&str]) -> bool {
    file.parent().is_some_and(|folder| folder_names.iter().any(|name| folder.ends_with(name)))
}

pub fn language_of(file: &Path) -> Language {
    let ending = file.extension().unwrap_or_default();
    let is_plain = has_settings_ending(file) || PLAIN_ENDINGS.iter().any(|plain| ending == *plain);
    if is_plain { Language::Plain } else { Language::Code }
}

pub fn has_settings_ending(path: &Path) -> bool {
    let is_backup = path
        .extension()
        .is_some_and(|ending| ["bak", "old", "orig", "backup"].iter().any(|it| ending == *it));
    let name = if is_backup { Path::new(path.file_stem().unwrap_or_default()) } else { path };
    name.extension()
        .is_some_and(|ending| SETTINGS_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

pub fn is_template(file: &Path) -> bool {
    has_word(file.file_name().unwrap_or_default().as_ref(), TEMPLATE_WORDS)
}
