//! The list of trusted folders that gemini keeps, and qwen in the same form.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::fingerprint::read_json;

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum TrustRule {
    TrustFolder,
    TrustParent,
    #[serde(other)]
    DoNotTrust,
}

/// The longest listed folder that holds `folder` decides.
pub fn covers(list: &Path, folder: &Path) -> bool {
    let rules: BTreeMap<PathBuf, TrustRule> = serde_json::from_value(read_json(list)).unwrap_or_default();
    let holding = rules.iter().filter(|(listed, rule)| {
        folder.starts_with(listed.parent().filter(|_| **rule == TrustRule::TrustParent).unwrap_or(listed))
    });
    holding
        .max_by_key(|(listed, _)| listed.as_os_str().len())
        .is_some_and(|(_, rule)| *rule != TrustRule::DoNotTrust)
}
