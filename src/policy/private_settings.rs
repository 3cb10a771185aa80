//! Which files with ordinary names, such as `config/prod.yml`, hold credentials.
//!
//! Sources are full of sample passwords, which an agent has to see as they are written. So a password counts only in a
//! file that is kept out of git. A vendor's key counts in any file of settings, unless that is a test's or an example's.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::disposable::is_dependency_name;
use super::file_names::{
    TEMPLATE_WORDS, has_settings_ending, is_called_settings, is_for_secrets, is_template, kind_named_by,
    language_of, may_have_labels, may_hold_settings,
};
use super::file_roles::{FileRole, FileRoles};
use super::mask::{Credential, Masker};
use super::setting_values::{
    bare_keys, lone_credential, looks_machine_made, named_credentials, random_values, vendor_keys,
};

/// A larger file is data, and is not searched.
const MAX_BYTES: u64 = 1 << 20;
/// A larger file takes milliseconds to search.
const MAX_QUICK_BYTES: u64 = 64 << 10;
/// How many of those are searched for one turn or one command. Any more are a data set's.
pub const MAX_LARGE_SETTINGS: usize = 20;

/// Whether [`credentials_in_settings`] takes next to no time for this file.
pub fn is_quick_to_check(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.len() <= MAX_QUICK_BYTES)
}

/// The credentials in the file at this absolute path.
pub fn credentials_in_settings(file: &Path, workspace: &Path) -> Vec<Credential> {
    let text = if may_hold_settings(file) { read(file) } else { None };
    text.map_or_else(Vec::new, |text| credentials_in_version(file, &text, workspace))
}

/// Those of these files that hold credentials, each with its credentials. Only the first large ones are searched.
pub fn files_with_credentials(files: &[PathBuf], workspace: &Path) -> Vec<(PathBuf, Vec<Credential>)> {
    let mut roles = FileRoles::new(workspace);
    let with_roles = files.iter().map(|file| (file.as_path(), roles.of(file)));
    let worth_reading = with_roles.filter(|(file, role)| can_hold_credentials(file, *role, workspace));
    let (mut chosen, large): (Vec<_>, Vec<_>) = worth_reading.partition(|(file, _)| is_quick_to_check(file));
    // A large source is a lock file, a schema or the like.
    chosen.extend(large.into_iter().filter(|(_, role)| role.may_be_private()).take(MAX_LARGE_SETTINGS));

    let search = |(file, role)| Some((file, Findings::in_text(file, &read(file)?, role, workspace)));
    let searched: Vec<_> = chosen.into_par_iter().filter_map(search).collect();
    let found =
        searched.into_iter().map(|(file, findings)| (file.to_owned(), findings.not_public(file, &mut roles)));
    found.filter(|(_, credentials)| !credentials.is_empty()).collect()
}

/// For a diff, which shows the lines of several versions of a file.
pub fn masker_for_versions(file: &Path, versions: &[&[u8]], workspace: &Path) -> Masker {
    let mut masker = Masker::default();
    for bytes in versions.iter().filter(|_| may_hold_settings(file)) {
        masker.learn(credentials_in_version(file, &decode(bytes), workspace));
    }
    masker
}

fn credentials_in_version(file: &Path, text: &str, workspace: &Path) -> Vec<Credential> {
    // For one file, a search is quicker than reading the lists of ignored files. Most searches find nothing.
    if Findings::in_text(file, text, FileRole::Private, workspace).is_empty() {
        return Vec::new();
    }
    let mut roles = FileRoles::new(workspace);
    Findings::in_text(file, text, roles.of(file), workspace).not_public(file, &mut roles)
}

fn can_hold_credentials(file: &Path, role: FileRole, workspace: &Path) -> bool {
    // The workspace itself may lie below a folder such as `.cache`.
    let is_in_package = file.strip_prefix(workspace).unwrap_or(file).iter().any(is_dependency_name);
    let counts_in_role = match role {
        FileRole::Private | FileRole::Unknown => true,
        FileRole::Source => has_settings_ending(file),
        FileRole::Fixture => false,
    };
    counts_in_role && !is_in_package && !is_template(file)
}

/// What looks like a credential in one file.
#[derive(Default)]
struct Findings {
    vendor_keys: Vec<Credential>,
    /// The values of settings that are named like a credential.
    named: Vec<Credential>,
}

impl Findings {
    fn in_text(file: &Path, text: &str, role: FileRole, workspace: &Path) -> Self {
        if !can_hold_credentials(file, role, workspace) {
            return Self::default();
        }
        let mut findings = Self { vendor_keys: vendor_keys(text), named: Vec::new() };
        if role == FileRole::Source {
            // A key that counts up is a sample.
            findings.vendor_keys.retain(|key| !key.value().contains("123456789"));
            return findings;
        }
        findings.named = named_credentials(text, language_of(file));
        if findings.named.is_empty() {
            findings.named.extend(kind_named_by(file).and_then(|kind| lone_credential(text, kind)));
        }
        if is_for_secrets(file) {
            findings.named.extend(random_values(text));
        } else if is_called_settings(file) {
            findings.named.extend(bare_keys(text));
        }
        findings.named.sort();
        findings.named.dedup();
        if may_have_labels(file.strip_prefix(workspace).unwrap_or(file), role) {
            findings.named.retain(|credential| looks_machine_made(credential.value()));
        }
        findings
    }

    fn is_empty(&self) -> bool {
        self.vendor_keys.is_empty() && self.named.is_empty()
    }

    /// Leaves out what the file has from a sample or from the sources.
    fn not_public(mut self, file: &Path, roles: &mut FileRoles) -> Vec<Credential> {
        if self.is_empty() {
            return Vec::new();
        }
        for source in roles.sources_of(file).iter().filter_map(|source| read(source)) {
            self.named.retain(|credential| !source.contains(credential.value()));
        }
        let mut credentials = [self.vendor_keys, self.named].concat();
        for original in public_originals_of(file, roles) {
            credentials.retain(|credential| !credential.is_in(&original));
        }
        credentials
    }
}

/// The texts that the file may have been copied from: `prod.example.yml`, `prod-sample.yml` or `prod.yml.dist` for
/// `prod.yml`, and `compose.yml` for `compose.override.yml`.
fn public_originals_of(file: &Path, roles: &mut FileRoles) -> Vec<String> {
    let ending = file.extension().unwrap_or_default().to_string_lossy();
    let endings =
        TEMPLATE_WORDS.iter().flat_map(|word| [format!("{word}.{ending}"), format!("{ending}.{word}")]);
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let base =
        stem.rsplit_once(['.', '-', '_']).map(|(base, _)| file.with_file_name(format!("{base}.{ending}")));
    let base = base.filter(|base| base.exists() && !roles.of(base).may_be_private());
    let with_dash = TEMPLATE_WORDS.iter().map(|word| file.with_file_name(format!("{stem}-{word}.{ending}")));
    let originals = endings.map(|ending| file.with_extension(ending)).chain(with_dash).chain(base);
    originals.filter(|original| !original.is_symlink()).filter_map(|original| read(&original)).collect()
}

fn read(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_BYTES)?;
    Some(decode(&std::fs::read(file).ok()?))
}

fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}
