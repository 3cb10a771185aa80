//! Doing what a key has asked for. Each function returns what the footer shows next.

use ratatui::layout::Size;

use super::state::{Footer, SessionAction, TypingFor};
use crate::cli::output::Tone;
use crate::domain::{Audience, Failure, SessionId};
use crate::session::{self, AfterStop, Sessions, TaskRequest};
use crate::workspace::UndoRequest;

pub async fn begin_reply(sessions: &Sessions, id: SessionId, screen: Size) -> Result<Footer, Failure> {
    let report = session::report(sessions, &session::subject_of(sessions, &id).await?).await;
    Ok(match report.view().and_then(|view| view.pending()?.question.clone()) {
        None => Footer::Typing(TypingFor::FollowUp(id), String::new()),
        Some(question) if question.audience == Audience::Anyone => {
            Footer::Typing(TypingFor::Answer(id, question), String::new())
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
pub async fn follow_up(sessions: &Sessions, id: SessionId, text: String) -> Result<Footer, Failure> {
    let before = sessions.count_turns(&id)?;
    let request = TaskRequest {
        session_id: Some(id.clone()),
        prompt: Some(text),
        steer: true,
        detach: Some(true),
        ..TaskRequest::default()
    };
    let turn = session::start(sessions, request, sessions.env().cwd())
        .await
        .map_err(|rejection| *rejection.failure)?;
    let text = match turn.number > before {
        true => format!("Sent to {id}, as turn {}.", turn.number),
        false => format!("Sent to {id}, which gets it at its next step."),
    };
    Ok(Footer::Message(Tone::Good, text))
}

/// The question to put before an operation, or the reason why there is nothing to do.
pub async fn propose(
    sessions: &Sessions,
    operation: SessionAction,
    id: SessionId,
) -> Result<Footer, Failure> {
    let question = match operation {
        SessionAction::Stop => format!("Stop {id}? Its changes stay."),
        SessionAction::Apply => format!("Merge the worktree of {id} into its workspace?"),
        SessionAction::Undo => {
            let plan =
                session::undo(sessions, &id, UndoRequest { dry_run: true, ..UndoRequest::default() }).await?;
            let kept = kept(&plan.conflicts, &plan.unattributed);
            if plan.restored.is_empty() {
                return Ok(Footer::Message(Tone::Warning, format!("{id} has nothing to undo.{kept}")));
            }
            format!("Undo {id}? This restores {}.{kept}", some_of(&plan.restored))
        }
    };
    Ok(Footer::Question(operation, id, question))
}

pub async fn perform(
    sessions: &Sessions,
    operation: SessionAction,
    id: &SessionId,
) -> Result<Footer, Failure> {
    let (tone, text) = match operation {
        SessionAction::Stop => session::stop(sessions, id, AfterStop::KeepWorktree)
            .await
            .map(|_| (Tone::Good, format!("Stopped {id}.")))?,
        SessionAction::Undo => {
            let undone = session::undo(sessions, id, UndoRequest::default()).await?;
            let kept = kept(&undone.conflicts, &undone.unattributed);
            let text = format!(
                "Restored {}.{kept} To take that back: understudy undo {id} --redo",
                some_of(&undone.restored)
            );
            (if kept.is_empty() { Tone::Good } else { Tone::Warning }, text)
        }
        SessionAction::Apply => match session::apply(sessions, id, Vec::new()).await? {
            merged if merged.conflicts.is_empty() => {
                let tone = if merged.notes.is_empty() { Tone::Good } else { Tone::Warning };
                let notes: String = merged.notes.iter().map(|note| format!(" {note}")).collect();
                (tone, format!("Applied {}.{notes}", some_of(&merged.applied)))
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
