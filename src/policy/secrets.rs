use std::path::Path;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::domain::Failure;

/// Whole names only, so `tokenizer.py` is no secret. These are not compiled as `secret_paths` is,
/// which would take milliseconds on every turn.
const BUILT_IN: &str = "\
    .env .env.* *.env .envrc id_rsa id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.jks *.keystore \
    *.tfstate .ssh .aws .azure .gnupg .kube .config/gcloud .config/gh .docker/config.json \
    .netrc _netrc .npmrc .pypirc .pgpass .git-credentials credentials.json .credentials.json \
    credentials.toml oauth_creds.json .codex/auth.json service-account*.json";
pub const SAMPLES: &str = ".env.example .env.sample .env.template .env.dist example.env";

/// Recognises files that hold keys or credentials.
#[derive(Debug, Clone)]
pub struct SecretPaths(Gitignore);

impl SecretPaths {
    /// `extra` is in `.gitignore` syntax, and overrides the built-in names.
    pub fn new(extra: &[String]) -> Result<Self, Failure> {
        let bad = |error| {
            Failure::invalid(format!("Bad configuration: secret_paths: {error}. Use .gitignore patterns."))
        };
        let mut builder = GitignoreBuilder::new("");
        builder.case_insensitive(true).map_err(bad)?;
        for pattern in extra {
            builder.add_line(None, pattern).map_err(bad)?;
        }
        builder.build().map(Self).map_err(bad)
    }

    /// Whether `path` is a secret or lies in a secret folder. Pass a path inside the workspace
    /// relative to it, so that the folders above do not count.
    pub fn covers(&self, path: &Path) -> bool {
        self.names_file(path) || path.ancestors().skip(1).any(|folder| self.names_folder(folder))
    }

    /// For a walk, which has judged the folders above already.
    pub fn names_file(&self, path: &Path) -> bool {
        Self::is_secret(path, self.0.matched(path, false))
    }

    pub fn names_folder(&self, path: &Path) -> bool {
        Self::is_secret(path, self.0.matched(path, true))
    }

    fn is_secret<T>(path: &Path, listed: Match<T>) -> bool {
        match listed {
            Match::None => ends_with_any(path, BUILT_IN) && !ends_with_any(path, SAMPLES),
            listed => listed.is_ignore(),
        }
    }
}

/// Whether the last names of `path` fit one of the lower-case `patterns`, each with at most one `*`.
pub(super) fn ends_with_any(path: &Path, patterns: &str) -> bool {
    // Windows ignores a name's trailing dots and spaces; it and macOS ignore letter case.
    let names = path.iter().rev().take(2);
    let names: Vec<_> =
        names.map(|name| name.to_string_lossy().trim_end_matches(['.', ' ']).to_lowercase()).collect();
    let fits = |pattern: &str, name: &str| match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    };
    patterns.split_ascii_whitespace().any(|pattern| {
        pattern.rsplit('/').enumerate().all(|(at, part)| names.get(at).is_some_and(|name| fits(part, name)))
    })
}

/// The built-in names alone.
impl Default for SecretPaths {
    fn default() -> Self {
        Self(Gitignore::empty())
    }
}
