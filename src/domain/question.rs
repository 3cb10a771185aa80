use serde::{Deserialize, Serialize};

use super::Action;

/// What a turn needs to be told before it can go on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// So that a late answer cannot approve the next request.
    pub id: String,
    pub text: String,
    pub audience: Audience,
    /// For an approval: what it covers if it is given for the rest of the session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// An approval that only the person may give.
    User,
    /// An approval that the calling model may give.
    Caller,
    /// The agent's own question, which wants words.
    Anyone,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Allow,
    /// Also allows all that the question's `scope` covers, for the rest of the session.
    AllowForSession,
    Refuse,
    /// Words for the agent: the answer to its question, or why its request is refused.
    Say(String),
    /// Nobody could be asked, or nobody answered in time. The sentence goes into the result's notes.
    Missing(String),
}

impl Reply {
    pub fn allows(&self) -> bool {
        matches!(self, Self::Allow | Self::AllowForSession)
    }
}

/// An approval that lasts as long as its session.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub given_by: Audience,
    pub covers: Covered,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Covered {
    /// What this entry of `allow_commands` would.
    Rule(String),
    Exactly(Action),
}
