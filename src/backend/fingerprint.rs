//! What a CLI reads as it starts, so that a running one is reused only while that is unchanged.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use ignore::WalkBuilder;
use serde_json::Value;

/// Whether a backend may be started before there is a task for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standby {
    Never,
    Safe,
    /// It reads the repository's state as it starts.
    WhileGitIsUnchanged,
}

/// A hash of all that a CLI reads as it starts. Each method adds something to it.
pub struct StartupFingerprint {
    hasher: DefaultHasher,
    pub standby: Standby,
}

impl StartupFingerprint {
    pub(super) fn new(standby: Standby) -> Self {
        Self { hasher: DefaultHasher::new(), standby }
    }

    pub(super) fn digest(&self) -> u64 {
        self.hasher.finish()
    }

    pub(super) fn value(&mut self, value: impl Hash) {
        value.hash(&mut self.hasher);
    }

    pub(super) fn file(&mut self, path: &Path) {
        self.value(read(path));
    }

    /// A file that may define hooks. Those that run when a session starts or ends rule out a standby.
    pub(super) fn settings(&mut self, path: &Path) {
        let text = read(path);
        let has = |event| text.as_ref().is_some_and(|text| text.contains(event));
        if ["SessionStart", "SessionEnd", "\"Setup\""].into_iter().any(has) {
            self.standby = Standby::Never;
        }
        self.value(text);
    }

    /// The files below a folder, by size and time. Those that may define hooks are read.
    pub(super) fn folder(&mut self, path: &Path) {
        const MAX_ENTRIES: usize = 5000;
        if !path.is_dir() {
            return;
        }
        let mut walk = WalkBuilder::new(path);
        walk.standard_filters(false).follow_links(true).max_depth(Some(6)).sort_by_file_name(Ord::cmp);
        walk.filter_entry(|entry| !matches!(entry.file_name().to_str(), Some(".git" | "node_modules")));
        let mut entries =
            walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        for entry in entries.by_ref().take(MAX_ENTRIES) {
            if matches!(entry.file_name().to_str(), Some("hooks.json" | "plugin.json")) {
                self.settings(entry.path());
            }
            let size_and_time = entry.metadata().ok().map(|found| (found.len(), found.modified().ok()));
            self.value((entry.path(), size_and_time));
        }
        if entries.next().is_some() {
            self.standby = Standby::Never;
        }
    }
}

/// A settings or instruction file. A workspace could hold a pipe or a huge file under such a name.
pub(super) fn read(path: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 64 << 20;
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() >= MAX_BYTES {
        return None;
    }
    let bytes = std::fs::read(path).ok()?;
    // One bad byte, as in a comment, must not make a file of deny rules count as missing.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Some(text.into_owned())
}

/// `Null` when the file is missing or is not JSON. Comments are allowed.
pub(super) fn read_json(path: &Path) -> Value {
    parse_json(&read(path).unwrap_or_default())
}

pub(super) fn parse_json(text: &str) -> Value {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).unwrap_or_default()
}

/// Lays `added` over `base`. Lists are joined.
pub(super) fn merge(base: &mut Value, added: Value) {
    match (base, added) {
        (Value::Object(base), Value::Object(added)) => {
            added.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(added)) => base.extend(added),
        (_, Value::Null) => {}
        (base, added) => *base = added,
    }
}
