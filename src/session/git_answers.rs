//! Asking git each question once for a whole batch.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::mutex::lock;
use crate::config::Config;
use crate::domain::Failure;
use crate::policy::Rules;
use crate::workspace;

/// What git has said during one call, so that the tasks of a batch ask each question once.
#[derive(Default)]
pub struct GitAnswers {
    uncommitted: Answers<PathBuf, Vec<String>>,
    diffs: Answers<(PathBuf, String), Result<String, Failure>>,
}

type Answers<Q, A> = Mutex<HashMap<Q, Arc<OnceLock<A>>>>;

impl GitAnswers {
    /// Empty outside a repository.
    pub fn uncommitted(&self, config: &Config, root: &Path) -> Vec<String> {
        ask_once(&self.uncommitted, root.to_owned(), || {
            workspace::status(&config.env, root).map(|status| status.uncommitted).unwrap_or_default()
        })
    }

    pub fn diff(&self, config: &Config, rules: &Rules, range: &str) -> Result<String, Failure> {
        ask_once(&self.diffs, (rules.root().to_owned(), range.to_owned()), || {
            workspace::diff_of(&config.env, rules.root(), range, rules.secrets())
        })
    }
}

fn ask_once<Q: Hash + Eq, A: Clone>(answers: &Answers<Q, A>, question: Q, ask: impl FnOnce() -> A) -> A {
    let answer = lock(answers).entry(question).or_default().clone();
    answer.get_or_init(ask).clone()
}
