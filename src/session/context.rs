//! What a request is read against.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use super::git_answers::GitAnswers;
use super::sessions::Sessions;
use crate::config::Config;
use crate::domain::SessionId;
use crate::spending::SharedBudget;

#[derive(Clone)]
pub struct TaskContext {
    pub sessions: Sessions,
    pub config: Config,
    /// The folder that the host or the shell implies.
    pub project: PathBuf,
    /// The id that a new session gets if the request gives it no name.
    pub new_id: SessionId,
    pub git: Arc<GitAnswers>,
    /// The request's place in the order of arrival: it sorts after the keys of earlier requests, in any process.
    pub key: String,
    pub shared_budgets: Vec<SharedBudget>,
    /// The run whose step this is.
    pub run: Option<SessionId>,
}

impl TaskContext {
    pub fn new(sessions: &Sessions, config: &Config, project: &Path) -> Self {
        Self {
            sessions: sessions.clone(),
            config: config.clone(),
            project: project.to_owned(),
            new_id: SessionId::random(),
            git: Arc::default(),
            key: next_key(),
            shared_budgets: Vec::new(),
            run: None,
        }
    }
}

fn next_key() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    format!("{micros:020}-{:010}-{}", COUNT.fetch_add(1, Ordering::Relaxed), std::process::id())
}
