//! A live view of the sessions. `state` decides, `draw` shows, and this file does the rest.

mod draw;
mod state;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::execute;
use ratatui::layout::Size;
use tokio::sync::mpsc;

use self::state::{Deed, Effect, Footer, Input, State, Tab};
use super::output::Tone;
use super::wording::for_person;
use super::{Exit, Terminal, result, show, usage};
use crate::domain::text::one_line;
use crate::domain::{Audience, Failure, SessionId, TurnId};
use crate::process;
use crate::session::{Sessions, Subject, TaskRequest, View};
use crate::workspace::UndoRequest;

const BUSY_PAUSE: Duration = Duration::from_millis(500);
const SHOWN_STEPS: usize = 30;
const IDLE_PAUSE: Duration = Duration::from_millis(1500);

/// Follow the sessions of every host; open, answer, stop, undo or apply one
#[derive(Args)]
pub struct Watch;

impl Watch {
    pub async fn run(self, Terminal { sessions, output, .. }: &Terminal) -> Exit {
        let is_dumb = sessions.env().text("TERM") == Some("dumb");
        if output.is_json || is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(Failure::invalid(
                "watch needs a terminal.",
                "In a script or a pipe, use `understudy sessions --all --json`.",
            ));
        }
        sessions.config()?;
        let ended = process::terminated();
        let shown = match ratatui::try_init() {
            Ok(mut screen) => {
                // An old Windows console has no such mode.
                execute!(io::stdout(), event::EnableBracketedPaste).ok();
                watch(&mut screen, sessions, State::new(output.allows_colour), ended).await
            }
            Err(error) => Err(error),
        };
        execute!(io::stdout(), event::DisableBracketedPaste).ok();
        ratatui::try_restore().ok();
        sessions.leave_workers();
        shown.map(|()| 0).map_err(|error| {
            Failure::failed(format!("Cannot use this terminal: {error}."))
                .and("`understudy sessions --all` lists the same.")
        })
    }
}

async fn watch(
    screen: &mut DefaultTerminal,
    sessions: &Sessions,
    mut state: State,
    ended: impl Future,
) -> io::Result<()> {
    let (sender, mut input) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::iter::from_fn(|| event::read().ok()).try_for_each(|event| sender.send(event))
    });
    let mut ended = pin!(ended);
    loop {
        // A held key would otherwise cost one reading of the store for each repeat.
        if input.is_empty() {
            state.size = screen.size()?;
            if let Err(failure) = refresh(sessions, &mut state).await {
                state.footer = Footer::Message(Tone::Bad, failure.to_string());
            }
            screen.draw(|frame| draw::draw(frame, &state))?;
        }
        let event = tokio::select! {
            event = input.recv() => event,
            () = tokio::time::sleep(if state.is_busy() { BUSY_PAUSE } else { IDLE_PAUSE }) => continue,
            _ = &mut ended => None,
        };
        let key = match event {
            Some(Event::Key(key)) if !key.is_release() => key,
            Some(Event::Paste(text)) => {
                state.paste(&text);
                continue;
            }
            Some(_) => continue,
            None => return Ok(()),
        };
        let done = match state.press(key) {
            None => continue,
            Some(Effect::Quit) => return Ok(()),
            Some(Effect::Propose(deed, id)) => propose(sessions, deed, id).await,
            Some(Effect::BeginReply(id)) => begin_reply(sessions, id, state.size).await,
            Some(Effect::FollowUp(id, text)) => follow_up(sessions, id, text).await,
            Some(Effect::Answer(id, question, reply)) => sessions
                .answer(&id, &question.id, reply)
                .await
                .map(|()| Footer::Message(Tone::Good, format!("Answered {id}."))),
            Some(Effect::Perform(deed, id)) => {
                screen.draw(|frame| draw::draw(frame, &state))?;
                perform(sessions, deed, &id).await
            }
        };
        state.footer = done.unwrap_or_else(|failure| Footer::Message(Tone::Bad, failure.to_string()));
        // Keys that were pressed before a question was on the screen must not answer it.
        while !matches!(state.footer, Footer::Typing(Input::FollowUp(_), _)) && input.try_recv().is_ok() {}
    }
}

/// Reads only the sessions that can be scrolled to next, and a page only when it may have changed.
async fn refresh(sessions: &Sessions, state: &mut State) -> Result<(), Failure> {
    let (mut listing, home) = (sessions.list(None, 0, state.rows_wanted()).await?, sessions.env().home());
    for summary in std::mem::take(&mut listing.sessions) {
        let steps = if state.shows_steps_of(&summary) {
            sessions.list_steps(&summary.session_id, SHOWN_STEPS)?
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
    let latest = sessions.latest(id).await?;
    let turn = TurnId { number: number.unwrap_or(latest.number), ..latest };
    let mut lines = Vec::from_iter(
        sessions.request_of(&turn)?.map(|words| (Tone::Strong, format!("> {}", one_line(&words, 400)))),
    );
    lines.extend(sessions.events(id, Some(turn.number)).await?.iter().filter_map(show::describe));
    let report = sessions.report(&Subject::Turn(turn)).await;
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
    let page = sessions.inspect(id, View::Diff, turn).await?;
    Ok(page.result.lines().map(|line| (Tone::of_diff_line(line), line.to_owned())).collect())
}

async fn begin_reply(sessions: &Sessions, id: SessionId, screen: Size) -> Result<Footer, Failure> {
    let report = sessions.report(&sessions.subject(&id).await?).await;
    Ok(match report.view().and_then(|view| view.pending()?.question.clone()) {
        None => Footer::Typing(Input::FollowUp(id), String::new()),
        Some(question) if question.audience == Audience::Anyone => {
            Footer::Typing(Input::Answer(id, question), String::new())
        }
        // An approval covers only what the person has seen.
        Some(question)
            if textwrap::wrap(&question.text, usize::from(screen.width).max(1)).len() + 3
                > screen.height.into() =>
        {
            Footer::Message(
                Tone::Warning,
                format!("The request does not fit on this screen. Answer it in: understudy wait {id}"),
            )
        }
        Some(question) => Footer::Approval(id, question),
    })
}

/// It steers a turn that is running. A new turn outlives this screen.
async fn follow_up(sessions: &Sessions, id: SessionId, text: String) -> Result<Footer, Failure> {
    let before = sessions.turns_of(&id)?;
    let request = TaskRequest {
        session_id: Some(id.clone()),
        prompt: Some(text),
        steer: true,
        detach: Some(true),
        ..TaskRequest::default()
    };
    let turn = sessions.start(request, sessions.env().cwd()).await.map_err(|rejection| *rejection.failure)?;
    let text = match turn.number > before {
        true => format!("Sent to {id}, as turn {}.", turn.number),
        false => format!("Sent to {id}, which gets it at its next step."),
    };
    Ok(Footer::Message(Tone::Good, text))
}

/// The question to put before a deed, or the reason why there is nothing to do.
async fn propose(sessions: &Sessions, deed: Deed, id: SessionId) -> Result<Footer, Failure> {
    let question = match deed {
        Deed::Stop => format!("Stop {id}? Its changes stay."),
        Deed::Apply => format!("Merge the worktree of {id} into its workspace?"),
        Deed::Undo => {
            let plan = sessions.undo(&id, UndoRequest { dry_run: true, ..UndoRequest::default() }).await?;
            let kept = kept(&plan.conflicts, &plan.unattributed);
            if plan.restored.is_empty() {
                return Ok(Footer::Message(Tone::Warning, format!("{id} has nothing to undo.{kept}")));
            }
            format!("Undo {id}? This restores {}.{kept}", some_of(&plan.restored))
        }
    };
    Ok(Footer::Question(deed, id, question))
}

async fn perform(sessions: &Sessions, deed: Deed, id: &SessionId) -> Result<Footer, Failure> {
    let (tone, text) = match deed {
        Deed::Stop => sessions.stop(id, false).await.map(|_| (Tone::Good, format!("Stopped {id}.")))?,
        Deed::Undo => {
            let undone = sessions.undo(id, UndoRequest::default()).await?;
            let kept = kept(&undone.conflicts, &undone.unattributed);
            let text = format!(
                "Restored {}.{kept} To take that back: understudy undo {id} --redo",
                some_of(&undone.restored)
            );
            (if kept.is_empty() { Tone::Good } else { Tone::Warning }, text)
        }
        Deed::Apply => match sessions.apply(id, Vec::new()).await? {
            merged if merged.conflicts.is_empty() => {
                (Tone::Good, format!("Applied {}.", some_of(&merged.applied)))
            }
            merged => (Tone::Bad, format!("Nothing was applied. Conflicts: {}.", some_of(&merged.conflicts))),
        },
    };
    Ok(Footer::Message(tone, text))
}

fn kept(conflicts: &[String], unattributed: &[String]) -> String {
    let lists = [("changed since", conflicts), ("not known to be its own", unattributed)];
    let lists = lists.into_iter().filter(|(_, paths)| !paths.is_empty());
    lists.map(|(why, paths)| format!(" Kept, as {why}: {}.", some_of(paths))).collect()
}

fn some_of(paths: &[String]) -> String {
    match paths {
        [] => "no files".to_owned(),
        [first, second, _, _, ..] => format!("{first}, {second} and {} more", paths.len() - 2),
        _ => paths.join(", "),
    }
}
