//! Which paths a snapshot leaves out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::config::{Config, Env};
use crate::policy::SecretPaths;
use crate::repository::Repository;
use crate::workspace::git::GitFacts;

/// The rules for one workspace. Repositories are read once, and ignore files whenever they change.
pub struct IgnoreRuleLoader {
    env: Env,
    cache: PathBuf,
    root: PathBuf,
    /// What the folders above the root contribute.
    pub outer: IgnoreRules,
    /// Why a repository is being treated as a plain folder.
    pub git_problem: Option<io::Error>,
    nested: Mutex<HashMap<PathBuf, Option<Arc<GitFacts>>>>,
    compiled: Mutex<HashMap<IgnoreSource, Arc<Gitignore>>>,
}

/// The folder that an ignore file applies to, and its bytes.
type IgnoreSource = (PathBuf, Vec<u8>);

/// The rules in force in one folder.
#[derive(Clone, Default)]
pub struct IgnoreRules {
    pub repo: Option<Arc<GitFacts>>,
    /// Weakest first.
    layers: Vec<Arc<Gitignore>>,
    /// Outside git only: the secret rules, and the folder that they count from.
    secrets: Option<Arc<(SecretPaths, PathBuf)>>,
    /// The folder itself is ignored, and is entered only for the tracked files in it.
    pub in_ignored_folder: bool,
}

impl IgnoreRuleLoader {
    /// A repository at or above `ceiling` does not count.
    pub fn new(config: &Config, root: &Path, ceiling: &Path, cache: &Path) -> io::Result<Self> {
        let mut loader = Self {
            env: config.env.clone(),
            cache: cache.to_owned(),
            root: root.to_owned(),
            outer: IgnoreRules::default(),
            git_problem: None,
            nested: Mutex::default(),
            compiled: Mutex::default(),
        };
        let location = Repository::around(root)
            .filter(|found| !root.starts_with(ceiling) || !ceiling.starts_with(&found.top));
        match location.map(|location| GitFacts::open(&loader.env, location, cache)) {
            Some(Ok(repo)) => loader.outer = loader.down_to_root(Arc::new(repo)).unwrap_or_default(),
            Some(Err(problem)) => loader.git_problem = Some(problem),
            None => {}
        }
        if loader.outer.repo.is_none() {
            let secrets = SecretPaths::of(config, root).map_err(io::Error::other)?;
            loader.outer.secrets = Some(Arc::new((secrets, root.to_owned())));
            let lines = config.settings.snapshot_ignore.iter().map(String::as_str);
            loader.outer.layers.push(Arc::new(matcher(lines, GitignoreBuilder::new(root))));
        }
        Ok(loader)
    }

    /// The rules inside `folder`, which holds the names for which `has` is true.
    pub fn inside(&self, outer: &IgnoreRules, folder: &Path, has: impl Fn(&str) -> bool) -> IgnoreRules {
        let nested = if folder != self.root && has(".git") { self.nested_repo(folder) } else { None };
        let mut rules = match nested {
            Some(repo) => self.at_top(repo),
            None => outer.clone(),
        };
        if has(".gitignore") {
            self.add(&mut rules, folder, &folder.join(".gitignore"));
        }
        rules
    }

    /// `None` when the repository ignores the whole workspace, which would hide every change.
    fn down_to_root(&self, repo: Arc<GitFacts>) -> Option<IgnoreRules> {
        let mut rules = self.at_top(repo.clone());
        let mut folder = repo.location.top.clone();
        for part in self.root.strip_prefix(&repo.location.top).ok()? {
            self.add(&mut rules, &folder, &folder.join(".gitignore"));
            folder.push(part);
            if rules.matches(&folder, true) && !repo.tracks(&self.root) {
                return None;
            }
        }
        Some(rules)
    }

    fn at_top(&self, repo: Arc<GitFacts>) -> IgnoreRules {
        let mut rules = IgnoreRules { repo: Some(repo.clone()), ..IgnoreRules::default() };
        repo.exclude_files().for_each(|file| self.add(&mut rules, &repo.location.top, &file));
        rules
    }

    fn nested_repo(&self, top: &Path) -> Option<Arc<GitFacts>> {
        if let Some(known) = self.nested.lock().unwrap().get(top) {
            return known.clone();
        }
        let repo = GitFacts::open(&self.env, Repository::at(top)?, &self.cache).ok().map(Arc::new);
        self.nested.lock().unwrap().insert(top.to_owned(), repo.clone());
        repo
    }

    /// Adds the patterns of `file`, which count from the folder `base`.
    fn add(&self, rules: &mut IgnoreRules, base: &Path, file: &Path) {
        if !file.is_file() {
            return;
        }
        let Ok(source) = fs::read(file) else { return };
        let key = (base.to_owned(), source);
        let known = self.compiled.lock().unwrap().get(&key).cloned();
        let layer = known.unwrap_or_else(|| {
            let mut builder = GitignoreBuilder::new(base);
            let _ = builder.case_insensitive(rules.repo.as_ref().is_some_and(|repo| repo.ignores_case()));
            let (text, ..) = encoding_rs::UTF_8.decode(&key.1);
            Arc::new(matcher(text.lines(), builder))
        });
        self.compiled.lock().unwrap().insert(key, layer.clone());
        if !layer.is_empty() {
            rules.layers.push(layer);
        }
    }
}

impl IgnoreRules {
    /// Whether a pattern covers the path. A file that git tracks is kept all the same.
    pub fn matches(&self, absolute: &Path, is_folder: bool) -> bool {
        let is_secret = |(secrets, root): &(SecretPaths, PathBuf)| {
            absolute.strip_prefix(root).is_ok_and(|path| secrets.covers(path))
        };
        let mut verdicts = self.layers.iter().rev().map(|layer| layer.matched(absolute, is_folder));
        self.in_ignored_folder
            || self.secrets.as_deref().is_some_and(is_secret)
            || verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    pub fn tracks(&self, absolute: &Path) -> bool {
        self.repo.as_ref().is_some_and(|repo| repo.tracks(absolute))
    }
}

/// As in git, a bad pattern matches nothing, and braces are plain characters.
pub fn matcher<'a>(lines: impl Iterator<Item = &'a str>, mut builder: GitignoreBuilder) -> Gitignore {
    for line in lines {
        let _ = builder.add_line(None, &line.replace('{', "\\{").replace('}', "\\}"));
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
