use serde::{Deserialize, Serialize};

/// What a turn needs to be told before it can go on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// So that a late answer cannot approve the next request.
    pub id: String,
    pub text: String,
    pub audience: Audience,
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
    Refuse,
    /// Words for the agent: the answer to its question, or why its request is refused.
    Say(String),
    /// Nobody could be asked, or nobody answered in time. The sentence goes into the result's notes.
    Missing(String),
}
