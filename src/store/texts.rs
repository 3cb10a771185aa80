//! The texts of a turn, which are stored in files beside its record.

use serde::{Deserialize, Serialize};

/// The texts that a turn keeps beside its record.
#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TurnText {
    Prompt,
    /// What was attached to the prompt.
    Files,
    Events,
    Stderr,
    Answer,
    /// The output of a check that failed.
    Check,
}

/// What a caller sent. The model gets the attachments first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    pub attachments: String,
    pub request: String,
}

impl Prompt {
    pub fn whole(&self) -> String {
        [self.attachments.as_str(), &self.request].concat()
    }
}

/// Which form of a stored text is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextForm {
    Masked,
    /// With nothing masked. It is for a model to work from, and not for showing.
    Exact,
}
