//! Hides keys in text that is shown or stored.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::credentials::{is_backends_key, maskable};
use super::key_shapes;
use crate::config::{Config, Env};

pub const HIDDEN: &str = "[redacted]";
/// A program may print a setting with other marks than its file has, as `'password' => 'x'` for `password: x`.
const AROUND_NAME: [char; 11] = [' ', '\t', '"', '\'', '\\', ':', '=', '>', '<', ',', '-'];

/// A text to hide.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Credential {
    value: String,
    /// The value is hidden only where it follows this name. It is empty for a value that is hidden everywhere.
    name: String,
}

impl Credential {
    /// A value that is hidden only where it follows the name in `lead`, such as `password: `.
    pub(super) fn after(lead: &str, value: &str) -> Self {
        Self { value: value.to_owned(), name: lead.trim_matches(AROUND_NAME).to_owned() }
    }

    pub(super) fn is_in(&self, text: &str) -> bool {
        self.places_in(text).next().is_some()
    }

    pub(super) fn value(&self) -> &str {
        &self.value
    }

    fn places_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        // `contains` is several times faster than `match_indices`, and nearly always false.
        let matches = text.contains(&self.value).then(|| text.match_indices(&self.value));
        let places = matches.into_iter().flatten().map(|(at, value)| at..at + value.len());
        places.filter(|place| text[..place.start].trim_end_matches(AROUND_NAME).ends_with(&self.name))
    }

    /// The value as `cat` prints it from a UTF-16 file, with a zero byte between its letters.
    fn in_utf16(&self) -> Self {
        let letters: Vec<_> = self.value.chars().map(String::from).collect();
        letters.join("\0").into()
    }
}

impl From<String> for Credential {
    fn from(value: String) -> Self {
        Self { value, name: String::new() }
    }
}

/// Hides the keys that the user's environment and config hold, and anything shaped like a key.
#[derive(Clone, Default)]
pub struct Masker {
    known: Vec<Credential>,
}

impl Masker {
    pub fn new(config: &Config) -> Self {
        let settings = &config.settings;
        let of_backends = settings.backends.values().flat_map(|backend| &backend.env);
        let of_servers = settings.mcp_servers.values().flat_map(|server| &server.env);
        let configured = of_backends.chain(of_servers).map(|(name, value)| (name.as_str(), value.as_str()));
        let credentials = config.env.text_vars().chain(configured).filter_map(|(name, value)| {
            // The config says that this variable holds a key, whatever its own name suggests.
            let name = if is_backends_key(name, config) { "API_KEY" } else { name };
            maskable(name, value)
        });
        let mut masker = Self::default();
        masker.learn(credentials);
        masker
    }

    /// Adds credentials that were found elsewhere.
    pub fn learn(&mut self, credentials: impl IntoIterator<Item = impl Into<Credential>>) {
        self.known.extend(credentials.into_iter().map(Into::into));
        self.known.sort();
        self.known.dedup();
    }

    /// Adds the credentials among these variables.
    pub fn learn_from(&mut self, env: &Env) {
        self.learn(env.text_vars().filter_map(|(name, value)| maskable(name, value)));
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hide(text, key_shapes::find(text))
    }

    /// For an agent's work, in which a sample token must stay as it was written.
    pub fn mask_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hide(text, std::iter::empty())
    }

    fn hide<'a>(&self, text: &'a str, others: impl Iterator<Item = Range<usize>>) -> Cow<'a, str> {
        let mut keys: Vec<_> =
            occurrences(text, &self.known).chain(encoded_logins(text, &self.known)).chain(others).collect();
        if text.contains('\0') {
            let in_utf16: Vec<_> = self.known.iter().map(Credential::in_utf16).collect();
            keys.extend(occurrences(text, &in_utf16));
        }
        if keys.is_empty() {
            return Cow::Borrowed(text);
        }
        keys.sort_by_key(|key| key.start);
        let mut masked = String::with_capacity(text.len());
        // Keys may overlap, and are then hidden as one.
        let mut done = 0;
        for key in keys {
            if key.start >= done {
                masked.extend([&text[done..key.start], HIDDEN]);
            }
            done = done.max(key.end);
        }
        Cow::Owned(masked + &text[done..])
    }
}

/// `curl -v` and request logs show a user and a key in base64, after `Authorization: Basic`.
fn encoded_logins(text: &str, keys: &[Credential]) -> impl Iterator<Item = Range<usize>> {
    let logins = text.match_indices("Basic ").map(|(at, scheme)| {
        let start = at + scheme.len();
        let is_encoded = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        start..start + text[start..].bytes().take_while(is_encoded).count()
    });
    logins.filter(|login| {
        let decoded = BASE64_STANDARD.decode(&text[login.clone()]).unwrap_or_default();
        occurrences(&String::from_utf8_lossy(&decoded), keys).next().is_some()
    })
}

fn occurrences(text: &str, keys: &[Credential]) -> impl Iterator<Item = Range<usize>> {
    keys.iter().flat_map(|key| key.places_in(text))
}
