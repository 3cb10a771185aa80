use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Failure, text::one_line};

const ALPHABET: &[u8] = b"abcdefghjkmnpqrstuvwxyz23456789";
const RANDOM_CHARS: usize = 8;

/// A session's name. It is also a folder's name, so only plain characters get in.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SessionId(String);

impl SessionId {
    pub const MAX_CHARS: usize = 100;

    pub fn random() -> Self {
        Self(random_name(RANDOM_CHARS))
    }

    /// Whether [`Self::random`] could have made it.
    pub fn looks_random(&self) -> bool {
        self.0.len() == RANDOM_CHARS && self.0.bytes().all(|byte| ALPHABET.contains(&byte))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SessionId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let text = text.trim();
        let plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
        if plain && (1..=Self::MAX_CHARS).contains(&text.len()) {
            return Ok(Self(text.to_owned()));
        }
        Err(Failure::invalid(
            format!("'{}' is not a session id.", one_line(text, 60)),
            format!("Use 1 to {} letters, digits, '-' or '_'.", Self::MAX_CHARS),
        ))
    }
}

impl TryFrom<String> for SessionId {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        text.parse()
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One turn of one session. Turns count from 1.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TurnId {
    pub session: SessionId,
    pub number: u32,
}

/// Lower-case letters and digits, without those that are easy to misread.
pub fn random_name(length: usize) -> String {
    (0..length).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).collect()
}

/// For a port that only one program may use. Unlike a name, it cannot be worked out from another.
pub fn random_password() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    blake3::hash(&bytes).to_hex().to_string()
}
