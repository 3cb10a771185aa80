//! Hides keys in text that is shown or stored.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::credentials::{is_backends_key, maskable};
use super::key_shapes;
use crate::config::{Config, Env};

pub const HIDDEN: &str = "[redacted]";

/// A text to hide.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Credential {
    text: String,
    /// This much of `text` stays visible. It only tells where the rest is a credential, as `password: ` does.
    lead_bytes: usize,
}

impl Credential {
    /// A value that is hidden only where it follows `lead`.
    pub(super) fn after(lead: &str, value: &str) -> Self {
        Self { text: format!("{lead}{value}"), lead_bytes: lead.len() }
    }

    pub(super) fn is_in(&self, text: &str) -> bool {
        text.contains(&self.text)
    }

    pub(super) fn value(&self) -> &str {
        &self.text[self.lead_bytes..]
    }
}

impl From<String> for Credential {
    fn from(text: String) -> Self {
        Self { text, lead_bytes: 0 }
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
    // `contains` is several times faster than `match_indices`, and nearly always false.
    let present = keys.iter().filter(|key| key.is_in(text));
    present
        .flat_map(|key| text.match_indices(&key.text).map(|(at, _)| at + key.lead_bytes..at + key.text.len()))
}
