//! The keys that a header may have, in every dialect. They are compared as [`normalize`] spells them.

use super::field::normalize;

/// The keys that must be understood for a file to load.
const RESTRICTIONS: &[&str] = &[
    "tools",
    "allowedtools",
    "disallowedtools",
    "deniedtools",
    "excludetools",
    "permission",
    "permissions",
    "permissionmode",
    "approvalmode",
    "sandboxmode",
    "readonly",
];

const OTHER_KEYS: &[&str] = &[
    "name",
    "description",
    "model",
    "color",
    "backend",
    "runagent",
    "effort",
    "reasoningeffort",
    "modelreasoningeffort",
    "timeoutms",
    "timeoutmins",
    "isolation",
    "maxsteps",
    "maxturns",
    "steps",
    "mcpservers",
    "skills",
    "hooks",
    "mode",
    "kind",
    "temperature",
    "capabilities",
    "features",
    "websearch",
    "disable",
    "disabled",
    "memory",
    "background",
    "isbackground",
    "hidden",
    "handoffs",
    "metadata",
    "argumenthint",
];

pub fn is_restriction(label: &str) -> bool {
    RESTRICTIONS.contains(&normalize(label).as_str())
}

pub fn is_known_key(label: &str) -> bool {
    is_restriction(label) || OTHER_KEYS.contains(&normalize(label).as_str())
}

/// The restriction that `key` is one typing mistake away from, unless it is a restriction itself.
pub fn misspelt_restriction(key: &str) -> Option<&'static str> {
    if RESTRICTIONS.contains(&key) {
        return None;
    }
    let is_close =
        |known: &&str| known.len().abs_diff(key.len()) < 2 && strsim::osa_distance(known, key) == 1;
    RESTRICTIONS.iter().copied().find(is_close)
}
