//! Reading what sessions left: one text of one turn, or the list of a workspace.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::report::latest_steps;
use super::{Opened, Sessions, Status, settle_all};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::text::{one_line, tail};
use crate::domain::{Failure, SessionId, Timestamp};
use crate::policy::Masker;
use crate::store::{Folder, Logged, Part, Store, TurnState};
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

/// A session in a line, as of its last turn.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub session_id: SessionId,
    pub status: Status,
    pub reason: Option<String>,
    pub agent: Option<String>,
    pub backend: Option<String>,
    pub label: Option<String>,
    /// The first words of the last prompt, where there is no label.
    pub prompt: Option<String>,
    pub turns: Option<u32>,
    #[serde(serialize_with = "as_text")]
    pub updated: Option<Timestamp>,
    pub execution_time: Option<u64>,
    pub cost_usd: Option<f64>,
    pub activity: Option<String>,
    pub cwd: Option<PathBuf>,
    pub worktree: Option<PathBuf>,
    /// Why the session cannot be read.
    pub error: Option<String>,
}

fn as_text<S: serde::Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}

impl Sessions {
    /// The whole of one view. Without a turn: the last one, or for the diff the whole session.
    pub async fn inspect(&self, id: &SessionId, view: View, turn: Option<u32>) -> Result<Page, Failure> {
        let opened = if view == View::Diff { self.open_with_rules(id).await? } else { self.open(id).await? };
        let number = turn.unwrap_or(opened.record.turns);
        let (record, unsaved) = self.standing(&opened, number)?;
        let Opened { config, folder, record: session } = opened;
        let read = move || match view {
            View::Answer => unsaved.map_or_else(|| folder.read(number, Part::Answer), Ok),
            View::Events => folder.read(number, Part::Events),
            View::Prompt => folder.read(number, Part::Prompt),
            View::Stderr => folder.read(number, Part::Stderr),
            View::Diff => workspace::diff(&folder.ledger(&config, &session), turn)
                .map(|diff| Masker::new(&config).mask_known(&diff).into_owned()),
        };
        let (turn, status) =
            (if view == View::Diff { turn } else { Some(number) }, Status::of(&record.state));
        Ok(Page {
            session_id: id.clone(),
            turn,
            view,
            status,
            result: blocking(read).await?,
            next_offset: None,
        })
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
            store.live().into_iter().filter(Folder::is_alive).map(|folder| folder.id).collect();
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

    /// `None` for a session that was never written, or has just been removed.
    pub(super) fn summary(&self, folder: Folder, config: &Config) -> Option<Summary> {
        let mut summary = Summary::unknown(folder.id.clone());
        let filled = folder.record().transpose()?.and_then(|record| {
            let opened = Opened { config: config.clone(), folder, record };
            self.fill(&mut summary, &opened)
        });
        summary.error = filled.err().map(|failure| failure.message);
        Some(summary)
    }

    fn fill(&self, summary: &mut Summary, opened: &Opened) -> Result<(), Failure> {
        let Opened { folder, record, .. } = opened;
        let (turn, _) = self.standing(opened, opened.current_turn())?;
        let running_ms = turn.running_ms();
        summary.status = Status::of(&turn.state);
        summary.agent = record.agent_name().map(str::to_owned);
        summary.cwd = Some(record.workspace.clone());
        summary.worktree = record.worktree.as_ref().map(|worktree| worktree.path().to_owned());
        (summary.turns, summary.updated) = (Some(record.turns), Some(turn.submitted));
        (summary.backend, summary.label) = (Some(turn.task.engine.backend), turn.task.label);
        if summary.label.is_none() {
            // Referenced files come first in a prompt, and the caller's own words after them.
            let prompt = folder.read(turn.number, Part::Prompt)?;
            let own =
                tail(&prompt, 64 << 10).rsplit_once("</file>\n\n").map_or(prompt.as_str(), |(_, own)| own);
            summary.prompt = Some(one_line(own, 80));
        }
        if let TurnState::Ended(outcome) = turn.state {
            summary.reason = outcome.ending.reason();
            (summary.backend, summary.execution_time) = (Some(outcome.backend), Some(outcome.execution_ms));
            summary.cost_usd = outcome.usage.cost_usd;
        } else {
            summary.execution_time = running_ms;
            summary.activity = latest_steps(folder, turn.number, 1).pop();
            if opened.open_question().is_some() {
                summary.status = Status::WaitingInput;
            }
        }
        Ok(())
    }
}

impl Summary {
    pub(crate) fn unknown(session_id: SessionId) -> Self {
        Self {
            session_id,
            status: Status::Error,
            reason: None,
            agent: None,
            backend: None,
            label: None,
            prompt: None,
            turns: None,
            updated: None,
            execution_time: None,
            cost_usd: None,
            activity: None,
            cwd: None,
            worktree: None,
            error: None,
        }
    }
}
