use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::domain::Failure;

/// In `.gitignore` syntax, as `secret_paths` is. Whole names only, so `tokenizer.py` is no secret.
const BUILT_IN: &str = "\
    .env .env.* *.env .envrc !.env.example !.env.sample !.env.template !.env.dist !example.env \
    id_rsa id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.jks *.keystore *.tfstate \
    .ssh .aws .azure .gnupg .kube **/.config/gcloud **/.config/gh **/.docker/config.json \
    .netrc _netrc .npmrc .pypirc .pgpass .git-credentials credentials.json .credentials.json \
    credentials.toml oauth_creds.json **/.codex/auth.json service-account*.json";

/// Recognises files that hold keys or credentials.
#[derive(Debug, Clone)]
pub struct SecretPaths(Gitignore);

impl SecretPaths {
    pub fn new(extra: &[String]) -> Result<Self, Failure> {
        let bad = |error| {
            Failure::invalid(format!("Bad configuration: secret_paths: {error}. Use .gitignore patterns."))
        };
        let mut builder = GitignoreBuilder::new("");
        builder.case_insensitive(true).map_err(bad)?;
        for pattern in BUILT_IN.split_whitespace().chain(extra.iter().map(String::as_str)) {
            builder.add_line(None, pattern).map_err(bad)?;
        }
        builder.build().map(Self).map_err(bad)
    }

    /// Whether `path` is a secret or lies in a secret folder. Pass a path inside the workspace
    /// relative to it, so that the folders above do not count.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.0.matched(part, part != path).is_ignore())
    }
}
