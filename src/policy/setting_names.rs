//! What the name of a setting says about its value.

use std::sync::LazyLock;

use regex::Regex;

/// A name may end in these, as `password_prod` does.
const STAGES: &[&str] = &["prod", "production", "staging", "stage", "dev", "live", "old", "new", "base"];
const NOT_SECRET: &[&str] = &["page", "next", "existing", "csrf", "public", "pub", "publishable"];
/// Before `key`, these say that it identifies something and unlocks nothing.
const IDENTIFYING: &[&str] = &[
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
        if words.iter().any(|word| NOT_SECRET.contains(&word.as_str())) {
            return None;
        }
        let last = words.pop()?;
        // Words may run together, as in `PGPASSWORD`.
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| last.ends_with(ending));
        if ends_in(&["password", "passwd", "passphrase"]) {
            Some(Self::Password)
        } else if last == "pass" || last == "pwd" {
            Some(Self::PasswordOrOther)
        } else if last == "key" {
            words.pop().filter(|kind| !IDENTIFYING.contains(&kind.as_str())).map(|_| Self::Key)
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
