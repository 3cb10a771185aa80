//! Turning what a caller asks for into a submission for a worker: every default, ceiling and check.

use std::path::Path;

use super::context::TaskContext;
use super::fields::TaskRequest;
use super::guards::{check_may_delegate, check_prompt_size};
use super::references::{self, Material};
use super::report::Rejection;
use super::settings::{TurnSettings, settings_for};
use super::target::session_for;
use crate::config::{Config, Persistence};
use crate::domain::text::one_line;
use crate::domain::{Failure, Isolation, Permission, Task};
use crate::store::{Prompt, SessionRecord};
use crate::worker::protocol::{IfBusy, Submission};

pub fn resolve(request: &TaskRequest, context: &TaskContext) -> Result<Submission, Rejection> {
    let Some(prompt) = request.prompt.as_deref().filter(|prompt| !prompt.trim().is_empty()) else {
        return Err(Failure::invalid("There is no prompt.", "Say what the agent should do.").into());
    };
    check_prompt_size(prompt.len())?;
    let mut notes = Vec::new();
    let mut session = session_for(request, context, &mut notes)?;
    let if_busy = if_busy(request, &session)?;

    // From here on, the settings of the session's own project apply.
    let context = &TaskContext { config: context.config.in_project(&session.workspace), ..context.clone() };
    let config = &context.config;
    check_may_delegate(config)?;
    let TurnSettings { task, defaults } = settings_for(request, config, &session, &mut notes)?;
    check_work_is_kept(&task, &session, config)?;
    let starts_writing = session.turns == 0 && task.permission != Permission::ReadOnly;
    if starts_writing && config.settings.require_clean && !request.allow_dirty {
        require_clean(context, &session.workspace)?;
    }
    session.visit = references::worktree_to_read(request, &task, &session, context, &mut notes);
    let Material { text: attachments, images } =
        references::attachments(request, task.permission, context, session.cwd(), prompt.len(), &mut notes)?;
    Ok(Submission {
        env: config.env.clone(),
        session,
        task,
        defaults,
        prompt: Prompt { attachments, request: prompt.to_owned() },
        notes,
        images,
        if_busy,
        batch: None,
        shared_budgets: context.shared_budgets.clone(),
        run_submitted: None,
        as_turn: None,
        dispatched: None,
    })
}

fn if_busy(request: &TaskRequest, session: &SessionRecord) -> Result<IfBusy, Failure> {
    if !request.steer {
        return Ok(if request.interrupt { IfBusy::Interrupt } else { IfBusy::Queue });
    }
    if session.turns == 0 {
        return Err(Failure::invalid("There is no such session to steer.", "Name one in `session_id`."));
    }
    match request.field_that_needs_a_new_turn() {
        Some(name) => Err(Failure::invalid(
            format!("`steer` adds words to a running turn, so it cannot go with `{name}`."),
            "Leave out one of the two.",
        )),
        None => Ok(IfBusy::Steer),
    }
}

/// A temporary store goes when the server does, and would take such work with it.
fn check_work_is_kept(task: &Task, session: &SessionRecord, config: &Config) -> Result<(), Failure> {
    let needs_lasting_store = task.detach || session.isolation == Isolation::Worktree;
    if needs_lasting_store && config.persistence == Persistence::Temporary {
        let cause = "SESSION_ENABLED is false, so nothing outlives this server, and `detach` and worktrees would lose work.";
        return Err(Failure::invalid(cause, "Leave them out, or unset the variable."));
    }
    Ok(())
}

fn require_clean(context: &TaskContext, root: &Path) -> Result<(), Failure> {
    let files = context.git.uncommitted(&context.config, root);
    if files.is_empty() {
        return Ok(());
    }
    let files = one_line(&files[..files.len().min(20)].join(", "), 300);
    Err(Failure::invalid(
        format!("require_clean is set, and {} has uncommitted work ({files}).", root.display()),
        "Commit or stash it, or pass `allow_dirty`.",
    ))
}
