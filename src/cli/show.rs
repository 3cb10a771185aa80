use clap::Args;

use super::follow::follow;
use super::output::Tone;
use super::result::{deliver, present};
use super::terminal::{CommandResult, Terminal};
use super::wording::for_person;
use super::{diff, exit_code};
use crate::domain::text::choice;
use crate::domain::{Event, SessionId, TurnId};
use crate::session::{self, Report, Subject, View};
use crate::store::Logged;

/// Show a session's result, or its events, prompt or stderr
#[derive(Args)]
pub struct Show {
    /// The session: its id, the start of that, or `last`
    #[arg(default_value = "last")]
    id: SessionId,
    /// answer, diff, events, prompt or stderr
    #[arg(long, value_parser = |word: &str| choice::<View>("the view", word))]
    view: Option<View>,
    /// Which turn [default: the last]
    #[arg(short, long)]
    turn: Option<u32>,
    /// Follow the turn until it ends, and exit as `run` would
    #[arg(short, long)]
    wait: bool,
}

impl Show {
    pub async fn run(self, terminal: &Terminal) -> CommandResult {
        let Terminal { sessions, output, .. } = terminal;
        let id = session::find(sessions, &self.id)?;
        let latest = sessions.latest_turn(&id).await?;
        let turn = TurnId { number: self.turn.unwrap_or(latest.number), ..latest };
        if self.wait {
            follow(terminal, &Subject::Turn(turn.clone())).await;
        }
        let Some(view) = self.view else {
            let mut report = session::report(sessions, &Subject::Turn(turn)).await;
            if self.wait {
                return Ok(deliver(terminal, &report));
            }
            // One turn was asked for.
            let Report::Turn { earlier, .. } = &mut report else { return Ok(present(output, &report)) };
            earlier.clear();
            present(output, &report);
            return Ok(exit_code::SUCCESS);
        };
        if view == View::Diff {
            return diff::show(terminal, &id, self.turn).await;
        }
        if view == View::Events && !output.is_json {
            let events = session::events(sessions, &id, self.turn).await?;
            events.iter().filter_map(describe).for_each(|(tone, text)| output.line(tone, &text));
            return Ok(exit_code::SUCCESS);
        }
        let page = session::inspect(sessions, &id, view, self.turn).await?;
        output.json_or(&page, || output.line(Tone::Plain, &page.result));
        Ok(exit_code::SUCCESS)
    }
}

/// An event as people read it, after its time of day.
pub fn describe(logged: &Logged) -> Option<(Tone, String)> {
    let (tone, text) = match &logged.event {
        Event::Said { text } => (Tone::Plain, text.clone()),
        Event::Note { text } | Event::Warned { text } => {
            (Tone::Warning, format!("note: {}", for_person(text)))
        }
        Event::Printed { text, .. } => (Tone::Quiet, format!("  {}", text.replace('\n', "\n           "))),
        Event::Finished { ok: false, .. } => (Tone::Quiet, "(failed)".to_owned()),
        event @ Event::Phase { .. } => (Tone::Strong, event.step()?),
        event @ Event::Step(step) if !step.has_failed() => (Tone::Plain, event.step()?),
        event @ (Event::Started { .. } | Event::Progress { .. }) => (Tone::Quiet, event.step()?),
        event => (Tone::Warning, event.step()?),
    };
    let time =
        chrono::DateTime::from_timestamp_millis(logged.at.0.try_into().ok()?)?.with_timezone(&chrono::Local);
    Some((tone, format!("{} {text}", time.format("%T"))))
}
