use serde::{Deserialize, Serialize};

use super::{Failure, Reason};

/// How a turn, or a step of a workflow, has ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Success,
    Partial(Shortfall),
    Error(Failure),
}

impl Ending {
    /// The `reason` of a result. A success has none.
    pub fn reason(&self) -> Option<EndReason> {
        match self {
            Self::Success => None,
            Self::Partial(shortfall) => Some(EndReason::Partial(*shortfall)),
            Self::Error(failure) => Some(EndReason::Error(failure.reason)),
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Error(failure) => Some(failure),
            Self::Success | Self::Partial(_) => None,
        }
    }
}

/// Why a turn is not a success.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(untagged)]
pub enum EndReason {
    #[strum(transparent)]
    Partial(Shortfall),
    #[strum(transparent)]
    Error(Reason),
}

/// Why an answer is less than a success.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Shortfall {
    Unasked,
    Denied,
    CheckFailed,
    Limit,
    InvalidOutput,
    StepFailed,
}
