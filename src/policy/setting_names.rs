//! What the name of a setting says about its value.

use std::sync::LazyLock;

use regex::Regex;

/// A name may end in these, as `password_prod` does.
const STAGES: &[&str] = &["prod", "production", "staging", "stage", "dev", "live", "old", "new", "base"];
/// Just before `password`, these make it the name of a label, a route or a script.
const ACTIONS: &[&str] = &[
    "forgot",
    "forgotten",
    "reset",
    "generate",
    "change",
    "confirm",
    "repeat",
    "retype",
    "show",
    "hide",
    "enter",
    "update",
    "remember",
    "invalid",
    "wrong",
];
/// Just before `token`, these say that it unlocks nothing.
const HARMLESS_TOKENS: &[&str] = &["page", "next", "csrf", "public"];
/// Just before `key`, these say that it unlocks nothing.
const HARMLESS_KEYS: &[&str] = &[
    "public",
    "pub",
    "publishable",
    "cache",
    "primary",
    "foreign",
    "partition",
    "sort",
    "row",
    "object",
    "idempotency",
    "project",
    "site",
    "host",
    "unique",
    "parent",
    "item",
    "file",
    "hash",
    "routing",
    "lookup",
    "group",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SettingKind {
    /// A person may have chosen its value.
    Password,
    /// `db_pass` is a password, and `render_pass` is not.
    PasswordOrOther,
    /// A machine makes keys and tokens, so a value that does not look random is something else.
    Key,
}

impl SettingKind {
    /// `None` for the name of an ordinary setting.
    pub fn of(name: &str) -> Option<Self> {
        static WORD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("[A-Z]*[a-z]+|[A-Z]+").expect("it is valid"));
        let mut words: Vec<_> = WORD.find_iter(name).map(|word| word.as_str().to_lowercase()).collect();
        while words.pop_if(|word| STAGES.contains(&word.as_str())).is_some() {}
        let last = words.pop()?;
        let before_last = words.pop().unwrap_or_default();
        let is_harmless = match last.as_str() {
            "key" => before_last.is_empty() || HARMLESS_KEYS.contains(&before_last.as_str()),
            "password" => ACTIONS.contains(&before_last.as_str()),
            "token" => HARMLESS_TOKENS.contains(&before_last.as_str()),
            // In a Helm chart, this is the name of a secret.
            "secret" => before_last == "existing",
            _ => false,
        };
        // Words may run together, as in `PGPASSWORD`.
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| last.ends_with(ending));
        if is_harmless {
            None
        } else if ends_in(&["password", "passwd", "passphrase", "requirepass"]) {
            Some(Self::Password)
        } else if last == "pass" || last == "pwd" {
            Some(Self::PasswordOrOther)
        } else if last == "key" {
            Some(Self::Key)
        } else {
            ends_in(&["token", "secret", "apikey", "accountkey", "secretkey", "authorization"])
                .then_some(Self::Key)
        }
    }

    /// A file with more values than this under one name is a data set, whose "tokens" are ids.
    pub fn most_in_one_file(self) -> usize {
        match self {
            Self::Password => 500,
            Self::PasswordOrOther | Self::Key => 20,
        }
    }
}
