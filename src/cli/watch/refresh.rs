//! Reading the store for what the screen shows.

use std::path::Path;

use super::state::{Tab, WatchState};
use crate::cli::output::Tone;
use crate::cli::wording::for_person;
use crate::cli::{result, show, usage};
use crate::domain::text::one_line;
use crate::domain::{Failure, SessionId, TurnId};
use crate::session::{self, Sessions, Subject, View};

const SHOWN_STEPS: usize = 30;

/// Reads only the sessions that can be scrolled to next, and a page only when it may have changed.
pub async fn refresh(sessions: &Sessions, state: &mut WatchState) -> Result<(), Failure> {
    let mut listing = session::list(sessions, None, 0, state.rows_wanted()).await?;
    let home = sessions.env().home();
    for summary in std::mem::take(&mut listing.sessions) {
        let steps = if state.shows_steps_of(&summary) {
            session::list_steps(sessions, &summary.session_id, SHOWN_STEPS)?
        } else {
            Vec::new()
        };
        listing.sessions.extend([summary].into_iter().chain(steps));
    }
    for cwd in listing.sessions.iter_mut().filter_map(|summary| summary.cwd.as_mut()) {
        if let Some(rest) = home.as_ref().and_then(|home| cwd.strip_prefix(home).ok()) {
            *cwd = Path::new("~").join(rest);
        }
    }
    state.show(listing);
    state.today = usage::today(&sessions.config()?)?;
    if let Some((id, tab, turn)) = state.stale_page() {
        let lines = match tab {
            Tab::Events => events(sessions, &id, turn).await,
            Tab::Diff => diff(sessions, &id, turn).await,
        };
        state.fill_page(lines.unwrap_or_else(|failure| vec![(Tone::Bad, failure.to_string())]));
    }
    Ok(())
}

async fn events(
    sessions: &Sessions,
    id: &SessionId,
    number: Option<u32>,
) -> Result<Vec<(Tone, String)>, Failure> {
    let latest = sessions.latest_turn(id).await?;
    let turn = TurnId { number: number.unwrap_or(latest.number), ..latest };
    let mut lines = Vec::from_iter(
        session::request_of(sessions, &turn)?
            .map(|words| (Tone::Strong, format!("> {}", one_line(&words, 400)))),
    );
    lines.extend(session::events(sessions, id, Some(turn.number)).await?.iter().filter_map(show::describe));
    let report = session::report(sessions, &Subject::Turn(turn)).await;
    lines.extend(report.outcome().and_then(|outcome| outcome.check.as_ref()).map(result::describe_check));
    lines.extend(report.failure().map(|failure| (Tone::Bad, for_person(&failure.to_string()))));
    if let Some(question) = report.view().and_then(|view| view.pending()?.question.as_ref()) {
        lines.push((Tone::Warning, format!("waiting for an answer (press r): {}", question.text)));
    }
    Ok(lines)
}

async fn diff(
    sessions: &Sessions,
    id: &SessionId,
    turn: Option<u32>,
) -> Result<Vec<(Tone, String)>, Failure> {
    let page = session::inspect(sessions, id, View::Diff, turn).await?;
    Ok(page.result.lines().map(|line| (Tone::of_diff_line(line), line.to_owned())).collect())
}
