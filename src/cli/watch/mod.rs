//! A live view of the sessions. `state` decides, `draw` shows, `refresh` reads the store and `actions` changes it. This file
//! has the loop that joins them.

mod actions;
mod draw;
mod refresh;
mod state;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::execute;
use tokio::sync::mpsc;

use self::state::{Footer, TypingFor, WatchEffect, WatchState};
use super::output::Tone;
use super::terminal::{CommandResult, Terminal};
use crate::domain::Failure;
use crate::process;
use crate::session::{self, Sessions};

const BUSY_PAUSE: Duration = Duration::from_millis(500);
const IDLE_PAUSE: Duration = Duration::from_millis(1500);

/// Follow the sessions of every host; open, answer, stop, undo or apply one
#[derive(Args)]
pub struct Watch;

impl Watch {
    pub async fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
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
                watch(&mut screen, sessions, WatchState::new(output.allows_colour), ended).await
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
    mut state: WatchState,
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
            if let Err(failure) = refresh::refresh(sessions, &mut state).await {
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
            Some(WatchEffect::Quit) => return Ok(()),
            Some(WatchEffect::Propose(operation, id)) => actions::propose(sessions, operation, id).await,
            Some(WatchEffect::BeginReply(id)) => actions::begin_reply(sessions, id, state.size).await,
            Some(WatchEffect::FollowUp(id, text)) => actions::follow_up(sessions, id, text).await,
            Some(WatchEffect::Answer(id, question, reply)) => {
                session::answer(sessions, &id, &question.id, reply)
                    .await
                    .map(|()| Footer::Message(Tone::Good, format!("Answered {id}.")))
            }
            Some(WatchEffect::Perform(operation, id)) => {
                screen.draw(|frame| draw::draw(frame, &state))?;
                actions::perform(sessions, operation, &id).await
            }
        };
        state.footer = done.unwrap_or_else(|failure| Footer::Message(Tone::Bad, failure.to_string()));
        // Keys that were pressed before a question was on the screen must not answer it.
        while !matches!(state.footer, Footer::Typing(TypingFor::FollowUp(_), _)) && input.try_recv().is_ok() {
        }
    }
}
