//! Decides whether a tool call may go ahead, and asks for approval where the rules leave that open.

use super::tool_calls::{MAX_QUESTION_BYTES, ToolCalls};
use crate::domain::{Action, Approvals, Audience, Covered, Event, Grant, Permission, Reply};
use crate::policy::{OutsideScope, Verdict};
use crate::sandbox::words;
use crate::worker::executor::worktree::await_dependencies;

/// The error is a sentence for the model.
pub async fn permit(calls: &ToolCalls<'_>, action: &Action) -> Result<(), String> {
    let needs_dependencies = match action {
        Action::Read { path } | Action::Edit { path } => {
            calls.dependency_copy.covers(&calls.rules().root().join(path))
        }
        _ => calls.dependency_copy.has_folders(),
    };
    if needs_dependencies {
        await_dependencies(calls.dependency_copy).await;
    }
    let decision = match action {
        Action::Run { command } => permit_command(calls, action, command).await,
        _ => match calls.rules().judge(action) {
            Verdict::Allow => Ok(()),
            Verdict::Forbid { why } => Err(why),
            Verdict::Open { .. } => approve(calls, action).await,
        },
    };
    decision.inspect_err(|_| calls.report_denied(action.clone()))
}

async fn permit_command(calls: &ToolCalls<'_>, action: &Action, command: &str) -> Result<(), String> {
    calls.collect_findings();
    calls.check_content(action, command)?;
    let (guard, shown) = (calls.guard(), calls.shown_command(command));
    let was_blocked = calls.blocked_commands.borrow().contains(&shown);
    let scope = match guard.rules().judge(action) {
        Verdict::Forbid { why } => return Err(why),
        Verdict::Open { .. } => approve(calls, action).await.map(|()| guard.rules().scope_when_allowed())?,
        Verdict::Allow if was_blocked && words::can_ask(guard.rules().level(), &calls.assignment.config) => {
            approve(calls, action).await?;
            calls.blocked_commands.borrow_mut().retain(|blocked| *blocked != shown);
            calls.reporter.event(Event::Unblocked { command: shown });
            OutsideScope::Everywhere
        }
        Verdict::Allow => keep_data_safe(calls, action, command).await.map(|()| OutsideScope::ByRule)?,
    };
    guard
        .install_wrapper()
        .map_err(|failure| failure.to_string())
        .inspect_err(|why| calls.reporter.note(why))?;
    guard.expect(command, scope);
    note_allowed(calls, action);
    Ok(())
}

/// For a call that the backend has made without asking.
pub fn judge_afterwards(calls: &ToolCalls<'_>, action: Action) {
    if matches!(action, Action::Tool { .. }) {
        return calls.has_used_unknown_tool.set(true);
    }
    if !calls.guard().may_write(&action) {
        return;
    }
    match calls.rules().judge(&action) {
        Verdict::Allow => note_allowed(calls, &action),
        Verdict::Open { rules } => {
            calls.report_wanted(rules);
            calls.reporter.event(Event::Unasked { action: calls.shown(action) });
        }
        Verdict::Forbid { .. } => calls.reporter.event(Event::Unasked { action: calls.shown(action) }),
    }
}

/// No level below `yolo` allows a commit, or a write outside the workspace. Only a rule of the user's does.
fn note_allowed(calls: &ToolCalls<'_>, action: &Action) {
    if let Action::Run { command } = action
        && calls.guard().may_write(action)
        && calls.rules().has_rule_for(command)
    {
        calls.was_allowed_anything.set(true);
    }
}

/// Where the kernel does not hold a write until its data is safe, the command's text has to tell.
async fn keep_data_safe(calls: &ToolCalls<'_>, action: &Action, command: &str) -> Result<(), String> {
    let guard = calls.guard();
    if guard.sees_writes() || guard.rules().level() != Permission::SafeEdit {
        return Ok(());
    }
    let unsaved = guard.save_endangered(command);
    let Some(path) = unsaved.first().filter(|_| !guard.rules().has_rule_for(command)) else {
        return Ok(());
    };
    approve(calls, action).await.map_err(|refusal| {
        let why = format!("Undo could not bring back {}.", path.display());
        calls.reporter.note(format!("{why} So a command that would remove or overwrite it was refused."));
        format!("{why} {refusal}")
    })
}

async fn approve(calls: &ToolCalls<'_>, action: &Action) -> Result<(), String> {
    let can_be_shown = action.to_string().len() <= MAX_QUESTION_BYTES;
    let audience = match calls.assignment.config.settings.approvals {
        Approvals::User if can_be_shown => Audience::User,
        Approvals::Caller if can_be_shown => Audience::Caller,
        _ => return Err(words::NOT_ALLOWED.to_owned()),
    };
    let covered = match calls.rules().judge(action) {
        Verdict::Open { rules } if !rules.is_empty() => rules.into_iter().map(Covered::Rule).collect(),
        _ => vec![Covered::Exactly(action.clone())],
    };
    let record = calls.assignment.session.record();
    let is_granted = |wanted: &Covered| {
        // What the caller allowed no longer counts once the user wants to be asked.
        record
            .grants
            .iter()
            .any(|it| it.covers == *wanted && [audience, Audience::User].contains(&it.given_by))
    };
    if covered.iter().all(is_granted) {
        note_approved(calls, action);
        return Ok(());
    }
    // What a person saves while thinking it over is not the command's doing.
    let paused = calls.end_calls(|call| call.action == *action, false);
    let verb = match action {
        Action::Run { .. } if calls.guard().is_confined() => "run outside the sandbox: ",
        Action::Run { .. } => "run: ",
        _ => "",
    };
    let who = record.agent_name().unwrap_or("the agent");
    let question =
        format!("Allow {who}, in {}, to {verb}{}", record.cwd().display(), calls.shown(action.clone()));
    // A grant is stored, and must hold no secret.
    let can_last =
        calls.shown(action.clone()).to_string() == calls.with_relative_path(action.clone()).to_string();
    let scope = can_last.then(|| describe(&covered));
    match calls.reporter.ask(&question, audience, scope).await {
        reply @ (Reply::Allow | Reply::AllowForSession) => {
            if reply == Reply::AllowForSession && can_last {
                let grants = covered.into_iter().map(|covers| Grant { given_by: audience, covers });
                let stored = calls.assignment.session.update(|record| record.grants.extend(grants));
                calls.reporter.note_if_unstored("The approval for the rest of the session", stored);
            }
            note_approved(calls, action);
            paused.into_iter().for_each(|call| calls.start_call(call));
            Ok(())
        }
        Reply::Say(why) => Err(format!("This was refused: {why}")),
        Reply::Refuse | Reply::Missing(_) => Err(words::NOT_ALLOWED.to_owned()),
    }
}

fn note_approved(calls: &ToolCalls<'_>, action: &Action) {
    match action {
        Action::Run { .. } | Action::Tool { .. } => calls.was_allowed_anything.set(true),
        Action::Edit { path } => calls.approved_edits.borrow_mut().extend(calls.rules().writable(path)),
        Action::Read { .. } | Action::Search { .. } | Action::Fetch { .. } => {}
    }
}

fn describe(covered: &[Covered]) -> String {
    let one = |covered: &Covered| match covered {
        Covered::Rule(rule) => format!("any `{rule}` command"),
        Covered::Exactly(Action::Run { .. }) => "this very command".to_owned(),
        Covered::Exactly(Action::Read { .. }) => "reading this file".to_owned(),
        Covered::Exactly(Action::Edit { .. }) => "any edit of this file".to_owned(),
        Covered::Exactly(Action::Tool { .. }) => "any use of this tool".to_owned(),
        Covered::Exactly(Action::Fetch { .. } | Action::Search { .. }) => "this very request".to_owned(),
    };
    covered.iter().map(one).collect::<Vec<_>>().join(" and ")
}
