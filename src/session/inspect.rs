//! Reading one text of one turn: its answer, diff, events, prompt or stderr.

use serde::{Deserialize, Serialize};

use super::changes::ledger_to_show;
use super::opened::OpenedSession;
use super::sessions::Sessions;
use super::view::Status;
use crate::blocking::blocking;
use crate::domain::{Failure, SessionId, TurnId};
use crate::policy::Masker;
use crate::store::{Logged, TextForm, TurnText};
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
pub struct TextPage {
    pub session_id: SessionId,
    /// Absent for the diff of a whole session.
    pub turn: Option<u32>,
    pub view: View,
    pub status: Status,
    pub result: String,
    pub next_offset: Option<usize>,
}

/// The whole of one view. Without a turn: the last one, or for the diff the whole session.
pub async fn inspect(
    sessions: &Sessions,
    id: &SessionId,
    view: View,
    turn: Option<u32>,
) -> Result<TextPage, Failure> {
    let opened =
        if view == View::Diff { sessions.open_with_rules(id).await? } else { sessions.open(id).await? };
    let number = turn.unwrap_or(opened.record.turns);
    let sessions = sessions.clone();
    let read = move || {
        let turn_view = opened.view(number)?;
        let folder = &opened.folder;
        let result = match view {
            View::Answer => opened.answer(&turn_view, TextForm::Masked)?,
            View::Events => folder.read(number, TurnText::Events, TextForm::Masked)?,
            View::Prompt => folder.prompt(number, TextForm::Masked)?.whole(),
            View::Stderr => folder.read(number, TurnText::Stderr, TextForm::Masked)?,
            View::Diff => {
                let diff = workspace::diff(&ledger_to_show(&sessions, &opened, turn)?, turn)?;
                Masker::new(&opened.config).mask_known(&diff).into_owned()
            }
        };
        let turn = if view == View::Diff { turn } else { Some(number) };
        Ok(TextPage {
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
pub fn request_of(sessions: &Sessions, turn: &TurnId) -> Result<Option<String>, Failure> {
    let OpenedSession { folder, record, .. } = sessions.read(&turn.session)?;
    (!record.is_run()).then(|| folder.request(turn.number, TextForm::Masked)).transpose()
}

/// A turn's events; without a turn, the last one's.
pub async fn events(sessions: &Sessions, id: &SessionId, turn: Option<u32>) -> Result<Vec<Logged>, Failure> {
    let opened = sessions.open(id).await?;
    let number = turn.unwrap_or(opened.record.turns);
    opened.check_turn(number)?;
    Ok(opened.folder.events(number, u64::MAX))
}
