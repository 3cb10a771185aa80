//! Listing sessions, a line for each.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::opened::OpenedSession;
use super::recovery::recover_all_killed;
use super::run_changes::unapplied_files;
use super::sessions::Sessions;
use super::view::Status;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{EndReason, Failure, SessionId, Timestamp};
use crate::store::{SessionFolder, Store, TextForm};

#[derive(Debug, Clone, Serialize)]
pub struct SessionList {
    pub sessions: Vec<SessionSummary>,
    pub total: usize,
}

/// A session in a line. It shows the turn that is running, or else the last, and the totals of all.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct SessionSummary {
    pub session_id: SessionId,
    pub status: Status,
    pub reason: Option<EndReason>,
    pub agent: Option<String>,
    pub workflow: Option<String>,
    pub backend: Option<String>,
    pub label: Option<String>,
    /// The first words of that turn's prompt, where there is no label.
    pub prompt: Option<String>,
    pub turns: Option<u32>,
    /// How many turns wait behind the one that is shown.
    pub queued: Option<u32>,
    #[serde(serialize_with = "as_text")]
    pub updated: Option<Timestamp>,
    pub execution_time: Option<u64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub activity: Option<String>,
    pub cwd: Option<PathBuf>,
    pub worktree: Option<PathBuf>,
    /// How many changed files are only in that worktree.
    pub unapplied: Option<usize>,
    /// Why the session cannot be read.
    pub error: Option<String>,
    /// Set for a step that is listed under its run.
    #[serde(skip)]
    pub step_of: Option<StepOfRun>,
}

#[derive(Debug, Clone)]
pub struct StepOfRun {
    pub run: SessionId,
    pub phase: Option<String>,
    pub is_last: bool,
}

fn as_text<S: serde::Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}

/// The sessions in and below a workspace, or all: those with a worker first, then the latest.
pub async fn list(
    sessions: &Sessions,
    workspace: Option<&Path>,
    skip: usize,
    limit: usize,
) -> Result<SessionList, Failure> {
    let config = sessions.config()?;
    let store = Store::new(&config);
    recover_all_killed(&config).await;
    let live: Vec<_> =
        store.live().into_iter().filter(SessionFolder::is_attended).map(|folder| folder.id).collect();
    let sessions = sessions.clone();
    let workspace = workspace.map(Path::to_owned);
    let listing = move || {
        let mut folders = store.list(workspace.as_deref());
        folders.sort_by_key(|folder| !live.contains(&folder.id));
        let total = folders.len();
        let summaries = folders
            .into_iter()
            .skip(skip)
            .take(limit)
            .filter_map(|folder| summary(&sessions, folder, &config));
        SessionList { sessions: summaries.collect(), total }
    };
    Ok(blocking(listing).await)
}

/// The latest steps of a run, oldest first.
pub fn list_steps(
    sessions: &Sessions,
    run: &SessionId,
    limit: usize,
) -> Result<Vec<SessionSummary>, Failure> {
    let OpenedSession { config, folder, .. } = sessions.read(run)?;
    let journal = folder.journal()?;
    let store = Store::new(&config);
    let mut steps = Vec::new();
    for (id, phase) in journal.sessions().into_iter().rev() {
        if steps.len() == limit {
            break;
        }
        let Some(mut step) = summary(sessions, store.folder(id), &config) else { continue };
        step.step_of =
            Some(StepOfRun { run: run.clone(), phase: phase.map(str::to_owned), is_last: steps.is_empty() });
        steps.push(step);
    }
    steps.reverse();
    Ok(steps)
}

/// Fills in `unapplied`, for which each worktree is compared.
pub async fn with_unapplied_work(sessions: &Sessions, mut listing: SessionList) -> SessionList {
    let sessions = sessions.clone();
    blocking(move || {
        for row in &mut listing.sessions {
            let may_have_worktrees = row.worktree.is_some() || row.workflow.is_some();
            if may_have_worktrees && !row.status.is_pending() {
                row.unapplied = unapplied_files(&sessions, &row.session_id);
            }
        }
        listing
    })
    .await
}

/// `None` for a session that was never written, or has just been removed.
pub(super) fn summary(sessions: &Sessions, folder: SessionFolder, config: &Config) -> Option<SessionSummary> {
    let id = folder.id.clone();
    let record = folder.record().transpose()?;
    let read =
        record.and_then(|record| SessionSummary::of(&sessions.open_record(config.clone(), folder, record)));
    Some(read.unwrap_or_else(|failure| SessionSummary {
        error: Some(failure.to_string()),
        ..SessionSummary::unknown(id)
    }))
}

impl SessionSummary {
    fn of(opened: &OpenedSession) -> Result<Self, Failure> {
        let OpenedSession { folder, record, .. } = opened;
        // The stored totals stop at some turn, so the later turns are added here.
        let mut totals = folder.totals(record);
        let later: Vec<_> =
            (totals.through_turn + 1..=record.turns).flat_map(|number| opened.view(number)).collect();
        later.iter().for_each(|view| totals.add(view.usage(), view.execution_ms().unwrap_or(0)));
        let mut pending = later.into_iter().filter(|view| view.pending().is_some());
        let shown = pending.next().map_or_else(|| opened.view(record.turns), Ok)?;
        let prompt = if record.is_run() || shown.label.is_some() {
            None
        } else {
            Some(one_line(&folder.request(shown.id.number, TextForm::Masked)?, 80))
        };
        Ok(Self {
            session_id: record.id.clone(),
            status: shown.status(),
            reason: shown.reason(),
            backend: Some(shown.backend().to_owned()).filter(|_| !record.is_run()),
            prompt,
            turns: Some(record.turns),
            queued: Some(pending.count() as u32).filter(|count| *count > 0),
            updated: Some(shown.submitted),
            execution_time: Some(totals.execution_ms).filter(|ms| *ms > 0).or(shown.execution_ms()),
            input_tokens: totals.usage.input_tokens,
            output_tokens: totals.usage.output_tokens,
            cost_usd: totals.usage.cost_usd,
            activity: shown.pending().and_then(|pending| pending.activity.last().cloned()),
            cwd: Some(record.workspace.clone()),
            worktree: shown.worktree().cloned(),
            agent: shown.agent,
            workflow: shown.workflow,
            step_of: None,
            label: shown.label,
            unapplied: None,
            error: None,
        })
    }

    pub(crate) fn unknown(session_id: SessionId) -> Self {
        Self {
            session_id,
            status: Status::Error,
            reason: None,
            agent: None,
            workflow: None,
            step_of: None,
            backend: None,
            label: None,
            prompt: None,
            turns: None,
            queued: None,
            input_tokens: None,
            output_tokens: None,
            updated: None,
            execution_time: None,
            cost_usd: None,
            activity: None,
            cwd: None,
            worktree: None,
            unapplied: None,
            error: None,
        }
    }
}
