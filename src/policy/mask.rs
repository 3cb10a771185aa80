//! Hides keys in text that is shown or stored.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use regex::Regex;

use super::credentials::maskable;
use super::listed;
use crate::config::{Config, Env};

pub const HIDDEN: &str = "[redacted]";
pub(super) const MIN_KEY_BYTES: usize = 12;

/// A text that must occur, and a pattern whose last group is the key. Each is searched for on its own,
/// which keeps the time linear, and is compiled when its text first occurs.
const SHAPES: [(&str, &str); 14] = [
    ("sk-", r"\b(sk-[\w-]{20,})"),
    ("k_live_", r"\b([sr]k_live_\w{16,})"),
    ("AKIA", r"\b(AKIA[A-Z0-9]{16})\b"),
    ("ASIA", r"\b(ASIA[A-Z0-9]{16})\b"),
    ("AIza", r"\b(AIza[\w-]{30,})"),
    ("gh", r"\b(gh[pousr]_[A-Za-z0-9]{30,})"),
    ("github_pat_", r"\b(github_pat_\w{30,})"),
    ("glpat-", r"\b(glpat-[\w-]{20,})"),
    ("xox", r"\b(xox[a-z]-[\w-]{10,})"),
    ("xai-", r"\b(xai-\w{30,})"),
    ("eyJ", r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    ("earer ", r"\b[Bb]earer +([\w.~+/=-]{16,})"),
    (
        "PRIVATE KEY",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:\s|\\[nr])+((?:[A-Za-z-]{1,20}: [\w, -]{1,80}\s+){0,4}[A-Za-z0-9+/]{16}(?:[A-Za-z0-9+/=\s\\]*[A-Za-z0-9+/=])?)",
    ),
    ("://", r"://[\w.%+-]*:([\w.%+~!*=,;&^-][\w.%+~!*=,;&^$:-]*)@"),
];

/// Hides the keys that the user's environment and config hold, and anything shaped like a key.
#[derive(Clone)]
pub struct Masker {
    known: Vec<String>,
}

impl Masker {
    pub fn new(config: &Config) -> Self {
        let settings = &config.settings;
        let tables = settings.backends.values().map(|backend| &backend.env);
        let tables = tables.chain(settings.mcp_servers.values().map(|server| &server.env));
        let named = |name: &str| {
            settings.backends.values().any(|backend| backend.api_key_env.as_deref() == Some(name))
        };
        let mut known: Vec<_> = (config.env.vars())
            .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
            .chain(tables.flatten().map(|(name, value)| (name.as_str(), value.as_str())))
            .filter_map(|(name, value)| maskable(if named(name) { "API_KEY" } else { name }, value))
            .collect();
        known.sort();
        known.dedup();
        Self { known }
    }

    /// Adds credentials that were found elsewhere.
    pub fn learn(&mut self, credentials: impl IntoIterator<Item = String>) {
        self.known.extend(credentials);
        self.known.sort();
        self.known.dedup();
    }

    /// Adds the credentials among these variables.
    pub fn learn_from(&mut self, env: &Env) {
        let variables = env.vars().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        self.learn(variables.filter_map(|(name, value)| maskable(name, value)));
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hide(text, shaped(text))
    }

    /// For an agent's work, in which a sample token must stay as it was written.
    pub fn mask_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hide(text, std::iter::empty())
    }

    fn hide<'a>(&self, text: &'a str, others: impl Iterator<Item = Range<usize>>) -> Cow<'a, str> {
        let mut keys: Vec<_> = places(text, &self.known).chain(others).collect();
        if keys.is_empty() {
            return Cow::Borrowed(text);
        }
        keys.sort_by_key(|key| key.start);
        let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
        for key in keys {
            if key.start >= done {
                masked.extend([&text[done..key.start], HIDDEN]);
            }
            done = done.max(key.end);
        }
        Cow::Owned(masked + &text[done..])
    }
}

/// Whether a variable's name says that it holds a key, rather than where one is kept.
pub fn is_secret_variable(name: &str) -> bool {
    const SECRETS: &str =
        "KEY KEYS PAT PASS PASSPHRASE CREDENTIAL CREDENTIALS AUTH AUTHORIZATION COOKIE DSN SECRETS";
    const ENDINGS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "APIKEY", "ACCESSKEY"];
    let name = name.to_ascii_uppercase();
    let mut words = name.split(['_', '-']);
    let elsewhere =
        words.clone().next_back().is_some_and(|last| listed("FILE PATH DIR SOCK URL TYPE METHOD MODE", last));
    !elsewhere
        && !name.starts_with("GIT_CONFIG_KEY_")
        && words.any(|word| listed(SECRETS, word) || ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

pub(super) fn has_key_shape(text: &str) -> bool {
    shaped(text).next().is_some()
}

fn places(text: &str, keys: &[String]) -> impl Iterator<Item = Range<usize>> {
    // `contains` is several times faster than `match_indices`, and nearly always false.
    let present = keys.iter().filter(|key| text.contains(key.as_str()));
    present.flat_map(|key| text.match_indices(key.as_str())).map(|(at, key)| at..at + key.len())
}

fn shaped(text: &str) -> impl Iterator<Item = Range<usize>> {
    static COMPILED: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    let present = SHAPES.iter().zip(&COMPILED).filter(move |((marker, _), _)| text.contains(marker));
    present.flat_map(move |((marker, pattern), regex)| {
        let regex =
            regex.get_or_init(|| Regex::new(&format!("(?-u){pattern}")).expect("the patterns are fixed"));
        // Class names and prose have these shapes too, but a random key has a digit or mixed case.
        let is_random = |key: &str| {
            key.contains(|c: char| c.is_ascii_digit())
                || (key.contains(char::is_uppercase) && key.contains(char::is_lowercase))
        };
        let keys = regex.captures_iter(text).filter_map(|found| found.get(1));
        keys.filter(move |key| !listed("sk- earer", marker.trim()) || is_random(key.as_str()))
            .map(|key| key.range())
    })
}
