//! A turn's settings, from the request, the session's last turn, the agent's file and the config.

use serde_json::Value;

use super::engine;
use super::fields::TaskRequest;
use crate::config::{Config, MAX_TIMEOUT_MS};
use crate::domain::{Agent, Budget, Failure, Permission, Remedy, Task};
use crate::store::SessionRecord;
use crate::turn::schema;
use crate::worker::rules_for_check;

const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_CHECK_RETRIES: u64 = 20;

pub struct TurnSettings {
    /// What this turn runs with.
    pub task: Task,
    /// What the session's next turn inherits.
    pub defaults: Task,
}

pub fn settings_for(
    request: &TaskRequest,
    config: &Config,
    session: &SessionRecord,
    notes: &mut Vec<String>,
) -> Result<TurnSettings, Failure> {
    let mut defaults = requested(request, config, session, notes)?;
    let task = narrow(request, defaults.clone(), config, session, notes)?;
    // A level that was asked for and refused is not kept for later turns. An inherited level is kept, even if this host's
    // ceiling has lowered it for this turn.
    if request.permission.is_some() || session.turns == 0 {
        defaults.permission = task.permission;
    }
    Ok(TurnSettings { task, defaults })
}

/// The session's settings with this request's laid over them, before the ceiling.
fn requested(
    request: &TaskRequest,
    config: &Config,
    session: &SessionRecord,
    notes: &mut Vec<String>,
) -> Result<Task, Failure> {
    let agent = session.agent.as_ref();
    let last = (session.turns > 0).then_some(&session.defaults);
    let permission =
        request.permission.or(last.map(|last| last.permission)).unwrap_or(config.ceiling_for(agent));
    let timeout_ms = choose_timeout(request, last, agent, config)?;
    if let Some(output_schema) = &request.output_schema {
        check_schema(output_schema)?;
    }
    let check_retries = choose_check_retries(request, last, config)?;
    let (engine, fallback) = engine::choose(request, config, agent, last, notes)?;
    let own_budget = Budget::new(request.budget_usd, request.budget_tokens)?;
    Ok(Task {
        engine,
        fallback,
        permission,
        timeout_ms,
        check: request.check.clone().or(last.and_then(|last| last.check.clone())),
        check_retries,
        label: request.short_label().or(last.and_then(|last| last.label.clone())),
        output_schema: request.output_schema.clone().or(last.and_then(|last| last.output_schema.clone())),
        detach: request.detach.or(last.map(|last| last.detach)).unwrap_or(false),
        budget: own_budget.or(last.map(|last| last.budget).unwrap_or_default()),
        recheck_of: None,
        run: None,
    })
}

fn choose_timeout(
    request: &TaskRequest,
    last: Option<&Task>,
    agent: Option<&Agent>,
    config: &Config,
) -> Result<u64, Failure> {
    let timeout_ms = request
        .timeout_ms
        .or(last.map(|last| last.timeout_ms))
        .or(agent.and_then(|agent| agent.timeout_ms))
        .unwrap_or(config.timeout_ms);
    if !(1..=MAX_TIMEOUT_MS).contains(&timeout_ms) {
        return Err(Failure::invalid(
            format!("timeout_ms is {timeout_ms}."),
            format!("Use 1 to {MAX_TIMEOUT_MS}, which is seven days."),
        ));
    }
    Ok(timeout_ms)
}

fn choose_check_retries(request: &TaskRequest, last: Option<&Task>, config: &Config) -> Result<u64, Failure> {
    let retries = request
        .check_retries
        .or(last.map(|last| last.check_retries))
        .unwrap_or(config.settings.check_retries);
    if retries <= MAX_CHECK_RETRIES {
        return Ok(retries);
    }
    let source = match request.check_retries {
        Some(_) => String::new(),
        None => format!(" in {}", config.path.display()),
    };
    Err(Failure::invalid(
        format!("check_retries{source} is {retries}."),
        Remedy::KeepWithin { least: 0, most: MAX_CHECK_RETRIES },
    ))
}

fn check_schema(output_schema: &Value) -> Result<(), Failure> {
    if output_schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(Failure::invalid("output_schema is over the limit of 64 KB.", "Use a smaller one."));
    }
    schema::compile(output_schema)?;
    Ok(())
}

/// The settings for this one turn: within the ceiling, and with no inherited check if it only reads.
fn narrow(
    request: &TaskRequest,
    mut task: Task,
    config: &Config,
    session: &SessionRecord,
    notes: &mut Vec<String>,
) -> Result<Task, Failure> {
    let most = config.ceiling_for(session.agent.as_ref());
    if task.permission > most {
        let limit = match most == config.ceiling {
            true => format!("the user's {}", config.ceiling_source()),
            false => "the agent's file".to_owned(),
        };
        notes.push(format!("Permission is {most}, not {}: {limit} allows no more.", task.permission));
        task.permission = most;
    }
    if task.permission == Permission::ReadOnly {
        task.check.clone_from(&request.check);
    }
    if let Some(command) = &task.check {
        rules_for_check(command, config, task.permission, session)?;
    } else if request.check_retries.is_some_and(|retries| retries > 0) {
        return Err(Failure::invalid(
            "There is `check_retries`, and no check.",
            "Give the command as `check`.",
        ));
    }
    Ok(task)
}
