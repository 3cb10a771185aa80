use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder, Glob};

use crate::config::{Config, Footprint};
use crate::domain::Failure;
use crate::repository::Repository;

/// Whole names only, so `tokenizer.py` is no secret. These are not compiled as `secret_paths` is,
/// which would take milliseconds on every turn.
const USUAL: &[&str] = &[
    ".env",
    ".env.*",
    "*.env",
    ".envrc",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "*.jks",
    "*.keystore",
    "*.tfstate",
    "*.tfstate.backup",
    "terraform.tfstate.*",
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".config/gcloud",
    ".config/gh",
    ".docker/config.json",
    ".netrc",
    "_netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    "credentials.json",
    "credentials.toml",
    "new_user_credentials.csv",
    "*accesskeys.csv",
    "rootkey.csv",
    "service-account*.json",
];
static BUILT_IN: LazyLock<Vec<&str>> =
    LazyLock::new(|| [USUAL, &Footprint::all(|cli| cli.secret_names)].concat());
/// Files that show how to write a secret one, and hold no secret themselves.
pub const SAMPLES: &[&str] = &[".env.example", ".env.sample", ".env.template", ".env.dist", "example.env"];

/// Recognises files that hold keys or credentials.
#[derive(Debug, Clone)]
pub struct SecretPaths {
    /// `secret_paths`, compiled and as written.
    users: Gitignore,
    patterns: Vec<String>,
    /// For a workspace that is a part of a repository: its own path, and the repository's top.
    subfolder: Option<(PathBuf, PathBuf)>,
}

impl SecretPaths {
    /// `extra` is in `.gitignore` syntax, and overrides the built-in names.
    pub fn new(extra: &[String]) -> Result<Self, Failure> {
        let bad = |error| {
            Failure::invalid(format!("Bad configuration: secret_paths: {error}."), "Use .gitignore patterns.")
        };
        let mut builder = GitignoreBuilder::new("");
        builder.case_insensitive(true).map_err(bad)?;
        for pattern in extra {
            builder.add_line(None, pattern).map_err(bad)?;
        }
        Ok(Self { users: builder.build().map_err(bad)?, patterns: extra.to_vec(), subfolder: None })
    }

    /// For the workspace `root`. A pattern then holds from the top of its repository as well as from `root`.
    pub fn of(config: &Config, root: &Path) -> Result<Self, Failure> {
        let secrets = Self::new(&config.settings.secret_paths)?;
        if !secrets.has_user_patterns() {
            return Ok(secrets);
        }
        let top = Repository::around(root).map(|repository| repository.top).filter(|top| top != root);
        Ok(Self { subfolder: top.map(|top| (root.to_owned(), top)), ..secrets })
    }

    /// Whether `path` is a secret or lies in a secret folder. Pass a path inside the workspace
    /// relative to it, so that the folders above do not count.
    pub fn covers(&self, path: &Path) -> bool {
        self.names_file(path) || path.ancestors().skip(1).any(|folder| self.names_folder(folder))
    }

    /// Whether `secret_paths` itself names `path` or a folder above it.
    pub fn user_lists(&self, path: &Path) -> bool {
        let is_listed = |(at, part): (usize, &Path)| self.user_match(part, at > 0).is_ignore();
        self.has_user_patterns() && path.ancestors().enumerate().any(is_listed)
    }

    pub fn has_user_patterns(&self) -> bool {
        self.users.num_ignores() > 0
    }

    /// Whether a `!` pattern in `secret_paths` says that `path` is no secret.
    pub fn user_exempts(&self, path: &Path) -> bool {
        self.users.matched(path, true).is_whitelist()
    }

    /// Patterns for ripgrep's `--glob` that keep a search out of secret files.
    pub fn search_exclusions(&self) -> Vec<String> {
        let built_in = BUILT_IN.iter().copied().filter(|pattern| !self.user_exempts(pattern.as_ref()));
        // A search may start in any folder, so none is anchored. A CLI splits its list at blanks and commas.
        built_in
            .chain(self.user_patterns())
            .map(|pattern| format!("!**/{}", pattern.replace([' ', ','], "?")))
            .collect()
    }

    /// Regular expressions for at least the paths that `secret_paths` lists.
    pub fn user_expressions(&self) -> Vec<String> {
        let translate = |c: char| match c {
            '*' => "[^/]*".to_owned(),
            '?' | '"' | '\\' => "[^/]".to_owned(),
            '[' | ']' | '-' => c.to_string(),
            other => regex::escape(&other.to_string()),
        };
        let part = |part: &str| {
            if part == "**" {
                "(/.*)?".to_owned()
            } else {
                format!("/{}", part.chars().map(translate).collect::<String>())
            }
        };
        self.user_patterns()
            .map(|pattern| pattern.split('/').map(part).collect::<String>() + "(/|$)")
            .collect()
    }

    fn user_patterns(&self) -> impl Iterator<Item = &str> {
        let patterns = self.patterns.iter().map(|pattern| pattern.trim().trim_matches('/'));
        patterns.filter(|pattern| !pattern.is_empty() && !pattern.starts_with(['!', '#']))
    }

    /// For a walk, which has judged the folders above already.
    pub fn names_file(&self, path: &Path) -> bool {
        Self::is_secret(path, self.user_match(path, false))
    }

    pub fn names_folder(&self, path: &Path) -> bool {
        Self::is_secret(path, self.user_match(path, true))
    }

    /// What `secret_paths` says of `path`, read from the workspace or else from the top of its repository.
    fn user_match(&self, path: &Path, is_folder: bool) -> Match<&Glob> {
        let own = self.users.matched(path, is_folder);
        let Some((root, top)) = self.subfolder.as_ref().filter(|_| own.is_none()) else { return own };
        let absolute = root.join(path);
        let Ok(from_top) = absolute.strip_prefix(top) else { return own };
        self.users.matched_path_or_any_parents(from_top, is_folder)
    }

    fn is_secret<T>(path: &Path, listed: Match<T>) -> bool {
        match listed {
            Match::None => ends_with_any(path, &BUILT_IN) && !ends_with_any(path, SAMPLES),
            listed => listed.is_ignore(),
        }
    }
}

/// Whether the last names of `path` fit one of the lower-case `patterns`, each with at most one `*`.
pub(super) fn ends_with_any(path: &Path, patterns: &[&str]) -> bool {
    // Windows ignores a name's trailing dots and spaces; it and macOS ignore letter case.
    let names = path.iter().rev().take(3);
    let names: Vec<_> =
        names.map(|name| name.to_string_lossy().trim_end_matches(['.', ' ']).to_lowercase()).collect();
    let fits = |pattern: &str, name: &str| match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    };
    patterns.iter().any(|pattern| {
        pattern.rsplit('/').enumerate().all(|(at, part)| names.get(at).is_some_and(|name| fits(part, name)))
    })
}

/// The built-in names alone.
impl Default for SecretPaths {
    fn default() -> Self {
        Self { users: Gitignore::empty(), patterns: Vec::new(), subfolder: None }
    }
}
