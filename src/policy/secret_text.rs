//! Picking out the credentials in the text of a secret file.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use super::credentials::{MIN_TEXT_BYTES, is_credential, looks_random};
use super::key_shapes;

/// A larger file is no key, but a bundle of certificates or a state file. Most of its lines are harmless.
pub const MAX_KEY_BYTES: u64 = 64 << 10;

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

#[derive(Clone, Copy, PartialEq)]
pub enum Masking {
    /// Only what is named like a credential, or looks like one.
    Values,
    WholeLines,
}

/// What `text` shares with one of the `samples` that it was copied from is no secret.
pub fn parts_to_mask(text: &str, masking: Masking, samples: &[String]) -> Vec<String> {
    let public: HashSet<_> = samples.iter().flat_map(|sample| sample.lines()).map(str::trim).collect();
    let without_certificates = CERTIFICATE.replace_all(text, "");
    let mut found = Vec::new();
    for line in without_certificates.lines().map(str::trim).filter(|line| !public.contains(line)) {
        if masking == Masking::WholeLines && !line.starts_with("-----") {
            found.push(line.to_owned());
        }
        found.extend(credentials_in(line));
    }
    let is_in_sample = |key: &&str| samples.iter().any(|sample| sample.contains(key));
    found.extend(lines_of_shaped_keys(text).filter(|key| !is_in_sample(key)).map(str::to_owned));
    // JSON may have all its fields on one line.
    let is_long_and_spread_out = text.len() as u64 > MAX_KEY_BYTES && text.trim().contains('\n');
    if !is_long_and_spread_out && let Ok(json) = serde_json::from_str::<serde_json::Value>(text) {
        found.extend(format!("{json:#}").lines().map(str::trim).flat_map(credentials_in));
    }
    found.retain(|part| part.len() >= MIN_TEXT_BYTES && part.contains(char::is_alphanumeric));
    found
}

/// The last line of a private key may be too short to look random, and then it ends in `=`.
fn lines_of_shaped_keys(text: &str) -> impl Iterator<Item = &str> {
    let lines = key_shapes::find(text).flat_map(|key| text[key].lines()).map(str::trim);
    lines.filter(|line| looks_random(line) || line.ends_with('='))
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
    // A short password is hidden where its line is shown. Unless it is a word, such as `android`, it is hidden in quotes too.
    let quoted = [format!("'{value}'"), format!("\"{value}\"")]
        .into_iter()
        .filter(|_| !value.chars().all(char::is_alphabetic));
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
