use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

/// What an agent may do. The order runs from least to most, so `min` applies a ceiling.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Permission {
    ReadOnly,
    #[default]
    SafeEdit,
    Yolo,
}

/// Who decides about an action that the rules neither allow nor forbid.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Approvals {
    #[default]
    Deny,
    User,
    Caller,
}
