//! Finding a workspace's secret files and reading them, so that their credentials can be masked in output.

use std::collections::HashMap;
use std::io::Read;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::SystemTime;

use ignore::{WalkBuilder, WalkState};

use super::disposable::{holds_packages_or_cache, is_dependency_folder};
use super::file_names::may_hold_settings;
use super::mask::Credential;
use super::paths::PathBounds;
use super::private_settings::files_with_credentials;
use super::secret_text::{self, MAX_KEY_BYTES, Masking};
use super::secrets::{SAMPLES, SecretPaths};
use crate::config::Config;

/// Each line of these is one login, in a form of its own.
const LOGIN_LISTS: [&str; 4] = [".netrc", "_netrc", ".pgpass", ".git-credentials"];
/// In cargo's `target/debug`, which may itself have a `.env`.
const CARGO_FOLDERS: [&str; 3] = [".fingerprint", "build", "incremental"];
/// Anywhere else, `checkouts` may be a part of a shop.
const SWIFT_PACKAGES: [&str; 2] = [".build/checkouts", "SourcePackages/checkouts"];
const MAX_ENTRIES_IN_FOLDER: usize = 100;
/// Those nearest to the top are read. Any more are a data set's.
const MAX_SETTINGS_FILES: usize = 2000;

/// The credentials in large files, which would otherwise be parsed before each command.
static IN_LARGE_FILES: LazyLock<Mutex<HashMap<PathBuf, ParsedFile>>> = LazyLock::new(Mutex::default);

struct ParsedFile {
    modified: Option<SystemTime>,
    credentials: Vec<String>,
}

#[derive(Debug)]
pub struct FoundSecrets {
    /// The files and folders that are secret by their names.
    pub by_name: Vec<PathBuf>,
    /// The other files of settings that hold credentials, with those credentials.
    pub in_settings: Vec<(PathBuf, Vec<Credential>)>,
    /// Every file that was read for those.
    settings_read: Vec<PathBuf>,
}

/// A pattern for each file or folder of [`FoundSecrets`].
#[derive(Default)]
pub struct UnreadablePatterns {
    pub by_name: Vec<String>,
    pub settings: Vec<String>,
    /// The same files, for a search that may start in any folder. These begin with `**/`, unless that would also hide a
    /// harmless file: `**/config.json` would hide `web/config.json`, so the pattern is then `/config.json`.
    pub settings_in_search: Vec<String>,
}

impl FoundSecrets {
    pub fn patterns_from(&self, workspace: &Path) -> UnreadablePatterns {
        // These would mean something else in a pattern, a rule or a list of them.
        const SPECIAL: [char; 8] = ['[', ']', '{', '}', '(', ')', ',', ' '];
        let pattern = |path: &PathBuf| {
            let name = path.strip_prefix(workspace).unwrap_or(path).to_string_lossy();
            let name = name.replace(MAIN_SEPARATOR, "/").replace(SPECIAL, "?");
            if path.is_dir() { name + "/**" } else { name }
        };
        let in_search = |file: &PathBuf| {
            let relative = file.strip_prefix(workspace).unwrap_or(file);
            let fits_another =
                self.settings_read.iter().any(|other| other != file && other.ends_with(relative));
            format!("{}{}", if fits_another { "/" } else { "**/" }, pattern(file).trim_start_matches('/'))
        };
        let secret_files = self.by_name.iter().filter(|path| !is_dependency_folder(path));
        let mut by_name: Vec<_> = secret_files.map(pattern).collect();
        by_name.sort();
        let settings = self.in_settings.iter().map(|(file, _)| file);
        UnreadablePatterns {
            by_name,
            settings: settings.clone().map(pattern).collect(),
            settings_in_search: settings.map(in_search).collect(),
        }
    }
}

/// The secrets that a turn can read. Ignored folders count too, and so do builds, which often have a
/// copy of `.env`. Installed packages are public, and too many to search.
pub fn find(bounds: &PathBounds, config: &Config) -> FoundSecrets {
    let mut walk = WalkBuilder::new(&bounds.root);
    let extra_roots = config.settings.extra_read_roots.iter().flat_map(dunce::canonicalize);
    for root in extra_roots.chain(bounds.repository.clone()) {
        walk.add(root);
    }
    let found = Mutex::new(Vec::new());
    let settings = Mutex::new(Vec::new());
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
            if !is_folder {
                if may_hold_settings(path) && !bounds.secrets.user_exempts(path) {
                    settings.lock().unwrap().push((entry.depth(), entry.into_path()));
                }
                return WalkState::Continue;
            }
            let name = entry.file_name();
            let is_cargos = CARGO_FOLDERS.iter().any(|folder| name == *folder)
                && entry.path().with_file_name(".cargo-lock").exists();
            let is_swifts = SWIFT_PACKAGES.iter().any(|folder| entry.path().ends_with(folder));
            let is_left_out = name == ".git" || holds_packages_or_cache(name) || is_cargos || is_swifts;
            if is_left_out && entry.depth() > 0 { WalkState::Skip } else { WalkState::Continue }
        })
    });
    let mut settings = settings.into_inner().unwrap();
    settings.sort_unstable();
    settings.truncate(MAX_SETTINGS_FILES);
    let settings_read: Vec<_> = settings.into_iter().map(|(_, file)| file).collect();
    let in_settings = files_with_credentials(&settings_read, &bounds.root);
    FoundSecrets { by_name: found.into_inner().unwrap(), in_settings, settings_read }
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

/// For the settings of a shell or a tool. Those also have commands and variables under names such as `token`.
pub fn tokens_in_settings(path: &Path) -> Vec<String> {
    let is_code = |character: char| character.is_whitespace() || "$`='\"".contains(character);
    let mut values = texts_to_mask(path, Masking::Values);
    values.retain(|value| !value.trim_end_matches('=').contains(is_code));
    values
}

fn holds_settings(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains(".env") || name == ".npmrc"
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
    read(path).map_or_else(Vec::new, |text| secret_text::parts_to_mask(&text, masking, &samples_beside(path)))
}

/// The texts of the sample files in the same folder. A link does not count, as it could lead to the secret itself.
fn samples_beside(path: &Path) -> Vec<String> {
    let samples = SAMPLES.iter().map(|name| path.with_file_name(name));
    samples.filter(|sample| !sample.is_symlink()).filter_map(|sample| read(&sample)).collect()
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
