//! Reading what sessions left: one text of one turn, or the list of a workspace.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Opened, Sessions, Status, settle_all};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{EndReason, Failure, SessionId, Timestamp, TurnId};
use crate::policy::Masker;
use crate::store::{Folder, Form, Logged, Part, Store};
use crate::workspace;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::VariantNames,
    strum::EnumString,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum View {
    #[default]
    Answer,
    Diff,
    Events,
    Prompt,
    Stderr,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Page {
    pub session_id: SessionId,
    /// Absent for the diff of a whole session.
    pub turn: Option<u32>,
    pub view: View,
    pub status: Status,
    pub result: String,
    pub next_offset: Option<usize>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Listing {
    pub sessions: Vec<Summary>,
    pub total: usize,
}

/// A session in a line. It shows the turn that is running, or else the last, and the totals of all.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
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
    pub branch: Option<Branch>,
}

#[derive(Debug, Clone)]
pub struct Branch {
    pub run: SessionId,
    pub phase: Option<String>,
    pub is_last: bool,
}

fn as_text<S: serde::Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}

impl Sessions {
    /// The whole of one view. Without a turn: the last one, or for the diff the whole session.
    pub async fn inspect(&self, id: &SessionId, view: View, turn: Option<u32>) -> Result<Page, Failure> {
        let opened = if view == View::Diff { self.open_with_rules(id).await? } else { self.open(id).await? };
        let number = turn.unwrap_or(opened.record.turns);
        let this = self.clone();
        let read = move || {
            let (turn_view, folder) = (opened.view(number)?, &opened.folder);
            let result = match view {
                View::Answer => opened.answer(&turn_view, Form::Masked)?,
                View::Events => folder.read(number, Part::Events, Form::Masked)?,
                View::Prompt => folder.prompt(number, Form::Masked)?.whole(),
                View::Stderr => folder.read(number, Part::Stderr, Form::Masked)?,
                View::Diff => {
                    let diff = workspace::diff(&this.ledger_to_show(&opened, turn)?, turn)?;
                    Masker::new(&opened.config).mask_known(&diff).into_owned()
                }
            };
            let turn = if view == View::Diff { turn } else { Some(number) };
            Ok(Page {
                session_id: turn_view.id.session.clone(),
                turn,
                view,
                status: turn_view.status(),
                result,
                next_offset: None,
            })
        };
        blocking(read).await
    }

    /// The caller's own words. A run has a script in their place.
    pub fn request_of(&self, turn: &TurnId) -> Result<Option<String>, Failure> {
        let Opened { folder, record, .. } = self.read(&turn.session)?;
        (!record.is_run()).then(|| folder.request(turn.number, Form::Masked)).transpose()
    }

    /// A turn's events; without a turn, the last one's.
    pub async fn events(&self, id: &SessionId, turn: Option<u32>) -> Result<Vec<Logged>, Failure> {
        let opened = self.open(id).await?;
        let number = turn.unwrap_or(opened.record.turns);
        opened.check_turn(number).map(|()| opened.folder.events(number, u64::MAX))
    }

    /// The sessions in and below a workspace, or all: those with a worker first, then the latest.
    pub async fn list(
        &self,
        workspace: Option<&Path>,
        skip: usize,
        limit: usize,
    ) -> Result<Listing, Failure> {
        let config = self.config()?;
        let store = Store::new(&config);
        settle_all(&config).await;
        let live: Vec<_> =
            store.live().into_iter().filter(Folder::is_attended).map(|folder| folder.id).collect();
        let (this, workspace) = (self.clone(), workspace.map(Path::to_owned));
        let listing = move || {
            let mut folders = store.list(workspace.as_deref());
            folders.sort_by_key(|folder| !live.contains(&folder.id));
            let total = folders.len();
            let summaries =
                folders.into_iter().skip(skip).take(limit).filter_map(|folder| this.summary(folder, &config));
            Listing { sessions: summaries.collect(), total }
        };
        Ok(blocking(listing).await)
    }

    /// The latest steps of a run, oldest first.
    pub fn list_steps(&self, run: &SessionId, limit: usize) -> Result<Vec<Summary>, Failure> {
        let Opened { config, folder, .. } = self.read(run)?;
        let (journal, store) = (folder.journal()?, Store::new(&config));
        let found = journal
            .sessions()
            .into_iter()
            .rev()
            .filter_map(|(id, phase)| Some((self.summary(store.folder(id), &config)?, phase)));
        let as_branch = |(from_end, (summary, phase)): (usize, (Summary, Option<&str>))| Summary {
            branch: Some(Branch {
                run: run.clone(),
                phase: phase.map(str::to_owned),
                is_last: from_end == 0,
            }),
            ..summary
        };
        let mut steps: Vec<_> = found.take(limit).enumerate().map(as_branch).collect();
        steps.reverse();
        Ok(steps)
    }

    /// Fills in `unapplied`, for which each worktree is compared.
    pub async fn with_unapplied_work(&self, mut listing: Listing) -> Listing {
        let this = self.clone();
        blocking(move || {
            for summary in listing
                .sessions
                .iter_mut()
                .filter(|it| (it.worktree.is_some() || it.workflow.is_some()) && !it.status.is_pending())
            {
                summary.unapplied = this.unapplied_files(&summary.session_id);
            }
            listing
        })
        .await
    }

    /// `None` for a session that was never written, or has just been removed.
    pub(super) fn summary(&self, folder: Folder, config: &Config) -> Option<Summary> {
        let id = folder.id.clone();
        let summary = folder.record().transpose()?.and_then(|record| {
            Summary::of(&Opened { config: config.clone(), folder, record, unsaved: self.0.unsaved.clone() })
        });
        Some(
            summary.unwrap_or_else(|failure| Summary {
                error: Some(failure.to_string()),
                ..Summary::unknown(id)
            }),
        )
    }
}

impl Summary {
    fn of(opened: &Opened) -> Result<Self, Failure> {
        let Opened { folder, record, .. } = opened;
        let mut totals = folder.totals(record);
        let later: Vec<_> =
            (totals.through_turn + 1..=record.turns).flat_map(|number| opened.view(number)).collect();
        later.iter().for_each(|view| totals.add(view.usage(), view.execution_ms().unwrap_or(0)));
        let mut pending = later.into_iter().filter(|view| view.pending().is_some());
        let shown = pending.next().map_or_else(|| opened.view(record.turns), Ok)?;
        let prompt = match shown.label {
            _ if record.is_run() => None,
            Some(_) => None,
            None => Some(one_line(&folder.request(shown.id.number, Form::Masked)?, 80)),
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
            branch: None,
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
            branch: None,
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
