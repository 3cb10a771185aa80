//! Finding a workspace's secret files, and the credentials in them, so that those can be masked in output.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::SystemTime;

use ignore::{WalkBuilder, WalkState};
use regex::Regex;
use url::Url;

use super::credentials::{MIN_TEXT_BYTES, is_credential, is_placeholder, looks_random};
use super::disposable::{holds_packages_or_cache, is_dependency_folder};
use super::key_shapes;
use super::paths::PathBounds;
use super::secrets::{SAMPLES, SecretPaths};
use crate::config::Config;

/// A larger file is no key, but a bundle of certificates or a state file. Most of its lines are harmless.
const MAX_KEY_BYTES: u64 = 64 << 10;
/// Each line of these is one login, in a form of its own.
const LOGIN_LISTS: [&str; 4] = [".netrc", "_netrc", ".pgpass", ".git-credentials"];
/// In cargo's `target/debug`, which may itself have a `.env`.
const CARGO_FOLDERS: [&str; 3] = [".fingerprint", "build", "incremental"];
const MAX_ENTRIES_IN_FOLDER: usize = 100;

/// A certificate is public, and a program that uses TLS may open hundreds of them.
static CERTIFICATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\r\n]*-----END CERTIFICATE-----")
        .expect("it is valid")
});

/// As Maven and NuGet write them.
static XML_SETTINGS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [r"<([A-Za-z]*(?:assword|assphrase|oken))>([^<]+)</", r#"key="([A-Za-z]+)" +value="([^"]+)""#]
        .map(|form| Regex::new(form).expect("it is valid"))
});

/// The credentials in large files, which would otherwise be parsed before each command.
static IN_LARGE_FILES: LazyLock<Mutex<HashMap<PathBuf, ParsedFile>>> = LazyLock::new(Mutex::default);

struct ParsedFile {
    modified: Option<SystemTime>,
    credentials: Vec<String>,
}

/// The secret files and folders that a turn can read. Ignored folders count too, and so do builds, which often have a
/// copy of `.env`. Installed packages are public, and too many to search.
pub fn find(bounds: &PathBounds, config: &Config) -> Vec<PathBuf> {
    let mut walk = WalkBuilder::new(&bounds.root);
    let extra_roots = config.settings.extra_read_roots.iter().flat_map(dunce::canonicalize);
    for root in extra_roots.chain(bounds.repository.clone()) {
        walk.add(root);
    }
    let found = Mutex::new(Vec::new());
    walk.standard_filters(false).build_parallel().run(|| {
        Box::new(|entry| {
            let Ok(entry) = entry else { return WalkState::Continue };
            let path = entry.path().strip_prefix(&bounds.root).unwrap_or(entry.path());
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            let is_secret =
                if is_folder { bounds.secrets.names_folder(path) } else { bounds.secrets.names_file(path) };
            if is_secret {
                found.lock().unwrap().push(entry.into_path());
                return WalkState::Skip;
            }
            let name = entry.file_name();
            let is_cargos = CARGO_FOLDERS.iter().any(|folder| name == *folder)
                && entry.path().with_file_name(".cargo-lock").exists();
            let is_left_out = name == ".git" || holds_packages_or_cache(name) || is_cargos;
            if is_left_out && entry.depth() > 0 { WalkState::Skip } else { WalkState::Continue }
        })
    });
    found.into_inner().unwrap()
}

/// The texts to mask for a secret file, or for the files in a secret folder.
pub fn credentials_below(path: &Path) -> Vec<String> {
    // A file of settings has harmless lines too. In any other, such as a key, every line is secret.
    texts_to_mask(path, if holds_settings(path) { Masking::Values } else { Masking::WholeLines })
}

/// For a file that may not be the project's. Its other lines, such as `apiVersion: v1`, may be in the sources too.
pub fn credential_values_below(path: &Path) -> Vec<String> {
    let is_login_list = LOGIN_LISTS.iter().any(|name| path.ends_with(name));
    texts_to_mask(path, if is_login_list { Masking::WholeLines } else { Masking::Values })
}

fn holds_settings(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains(".env") || name == ".npmrc"
}

#[derive(Clone, Copy, PartialEq)]
enum Masking {
    /// Only what is named like a credential, or looks like one.
    Values,
    WholeLines,
}

fn texts_to_mask(path: &Path, masking: Masking) -> Vec<String> {
    // A Python environment is often called `.env`, and its lines are ordinary code.
    if is_dependency_folder(path) {
        return Vec::new();
    }
    let mut walk = WalkBuilder::new(path);
    // A folder such as `.kube` has its keys at the top, and a large cache below.
    walk.standard_filters(false).sort_by_file_path(|one, other| one.is_dir().cmp(&other.is_dir()));
    let mut found = Vec::new();
    for file in walk.build().flatten().take(MAX_ENTRIES_IN_FOLDER) {
        match file.path().metadata() {
            Ok(metadata) if metadata.len() > MAX_KEY_BYTES => {
                found.extend(in_large_file(file.path(), metadata.modified().ok()));
            }
            _ => found.extend(in_file(file.path(), masking)),
        }
    }
    found
}

fn in_large_file(path: &Path, modified: Option<SystemTime>) -> Vec<String> {
    // What only `secret_paths` lists may be a whole data set, and no command can read it.
    if !SecretPaths::default().covers(path) {
        return Vec::new();
    }
    let mut parsed = IN_LARGE_FILES.lock().unwrap();
    if parsed.get(path).is_none_or(|file| file.modified != modified) {
        parsed.insert(path.to_owned(), ParsedFile { modified, credentials: in_file(path, Masking::Values) });
    }
    parsed[path].credentials.clone()
}

fn in_file(path: &Path, masking: Masking) -> Vec<String> {
    let Some(text) = read(path) else { return Vec::new() };
    // What `.env` shares with the sample that it was copied from is no secret.
    let samples = samples_beside(path);
    let public: HashSet<_> = samples.iter().flat_map(|text| text.lines()).map(str::trim).collect();

    let mut found = Vec::new();
    for line in
        CERTIFICATE.replace_all(&text, "").lines().map(str::trim).filter(|line| !public.contains(line))
    {
        if masking == Masking::WholeLines && !line.starts_with("-----") {
            found.push(line.to_owned());
        }
        found.extend(credentials_in(line));
    }
    let keys = key_shapes::find(&text).flat_map(|key| text[key].lines()).map(str::trim);
    found.extend(
        keys.filter(|key| looks_random(key) || key.ends_with('='))
            .filter(|key| !samples.iter().any(|sample| sample.contains(key)))
            .map(str::to_owned),
    );
    // JSON may have all its fields on one line.
    let is_long_and_spread_out = text.len() as u64 > MAX_KEY_BYTES && text.trim().contains('\n');
    if !is_long_and_spread_out && let Ok(json) = serde_json::from_str::<serde_json::Value>(&text) {
        found.extend(format!("{json:#}").lines().map(str::trim).flat_map(credentials_in));
    }
    let is_telling = |text: &String| text.len() >= MIN_TEXT_BYTES && text.contains(char::is_alphanumeric);
    found.into_iter().filter(is_telling).collect()
}

/// The texts of the sample files in the same folder. A link does not count, as it could lead to the secret itself.
fn samples_beside(path: &Path) -> Vec<String> {
    let samples = SAMPLES.iter().map(|name| path.with_file_name(name));
    samples.filter(|sample| !sample.is_symlink()).filter_map(|sample| read(&sample)).collect()
}

/// The parts of a line such as `API_KEY=…` or `"client_secret": "…"` that must not be shown.
fn credentials_in(line: &str) -> Vec<String> {
    let Some((name, value)) = setting_in(line) else {
        // A line in the middle of a key that spans several. One in quotes is an item of a list, such as an id.
        let is_part_of_key = looks_random(line) && !line.starts_with('"');
        return Vec::from_iter(is_part_of_key.then(|| line.trim_matches(is_noise).to_owned()));
    };
    if let Some(password) = Url::parse(value).ok().as_ref().and_then(Url::password) {
        return vec![if is_distinctive(password) { password.to_owned() } else { format!(":{password}@") }];
    }
    if !is_credential(name, value) || is_reference(value) {
        return Vec::new();
    }
    if is_distinctive(value) {
        return vec![value.to_owned()];
    }
    // A password such as `swordfish` is also a word. It is hidden where its line is shown, or where it stands in quotes.
    let quoted =
        [format!("'{value}'"), format!("\"{value}\"")].into_iter().filter(|_| !is_placeholder(value));
    quoted.chain([line.to_owned()]).collect()
}

/// A name and its value.
fn setting_in(line: &str) -> Option<(&str, &str)> {
    if line.starts_with('<')
        && let Some(found) = XML_SETTINGS.iter().find_map(|form| form.captures(line))
    {
        let (_, [name, value]) = found.extract();
        return Some((name, value));
    }
    let assignment = line.split_once('=').filter(|(name, _)| !name.contains(": "));
    let (name, value) = assignment.or(line.split_once(':'))?;
    let name = name.trim_matches(is_noise).rsplit([' ', ':', '#']).next()?;
    Some((name, value.split(" #").next()?.trim_matches(is_noise)))
}

/// `$OTHER`, `${OTHER}` and `$(gh auth token)` only say where the credential is.
fn is_reference(value: &str) -> bool {
    let is_name = |text: &str| text.chars().all(|it| it.is_ascii_uppercase() || it == '_');
    value.strip_prefix('$').is_some_and(|rest| rest.starts_with(['{', '(']) || is_name(rest))
}

fn is_noise(character: char) -> bool {
    character.is_whitespace() || "\"',".contains(character)
}

fn is_distinctive(value: &str) -> bool {
    value.len() >= MIN_TEXT_BYTES && (value.len() >= 16 || !value.chars().all(char::is_alphabetic))
}

/// `None` for a large binary file, such as a Keynote presentation, whose name also ends in `.key`.
fn read(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut file = std::fs::File::open(path).ok()?;
    let mut bytes = Vec::new();
    let count = file.by_ref().take(MAX_KEY_BYTES).read_to_end(&mut bytes).ok()?;
    let decode = |bytes: &[u8]| encoding_rs::UTF_8.decode(bytes).0.into_owned();
    if count as u64 == MAX_KEY_BYTES && decode(&bytes).contains('\0') {
        return None;
    }
    file.read_to_end(&mut bytes).ok()?;
    Some(decode(&bytes))
}
