//! Which tool calls are running, passed on to change tracking so that a change can be credited.

use std::path::Path;

use super::guard::Guard;
use crate::backend::Reporting;
use crate::domain::Action;
use crate::turn::{Input, MAX_LISTED};
use crate::worker::executor::reporter::Reporter;
use crate::workspace::{Activity, CommandPurpose, Tracking};

/// The id under which a task's `check` is reported.
pub const CHECK_ID: &str = "check";

pub struct RunningCall {
    pub id: String,
    pub action: Action,
}

pub struct RunningCalls<'a> {
    reporter: &'a Reporter,
    tracking: Option<Tracking>,
    running: Vec<RunningCall>,
}

impl<'a> RunningCalls<'a> {
    pub fn new(reporter: &'a Reporter, tracking: Option<Tracking>) -> Self {
        Self { reporter, tracking, running: Vec::new() }
    }

    pub fn start(&mut self, call: RunningCall, guard: &Guard) {
        match &call.action {
            Action::Edit { path } => self.track(Activity::WillEdit(guard.rules().root().join(path))),
            action if !guard.writes_unseen(action) => {}
            _ if guard.reporting() == Reporting::Before => {
                self.track(Activity::WillRun(call.id.clone(), purpose(&call, guard)))
            }
            _ => self.track(Activity::CommandStarted(call.id.clone(), purpose(&call, guard))),
        }
        if let Action::Run { command } = &call.action
            && guard.writes_unseen(&call.action)
        {
            guard.save_endangered(command);
            guard.save_in_advance();
        }
        if guard.may_write(&call.action) {
            self.reporter.send(Input::MayWrite);
        }
        self.running.push(call);
        self.running.drain(..self.running.len().saturating_sub(MAX_LISTED));
    }

    /// Ends the calls that match, and returns them.
    pub fn end(
        &mut self,
        matches: impl Fn(&RunningCall) -> bool,
        ok: bool,
        guard: &Guard,
    ) -> Vec<RunningCall> {
        let ended: Vec<RunningCall> = self.running.extract_if(.., |call| matches(call)).collect();
        for RunningCall { id, action } in &ended {
            match action {
                Action::Edit { path } if ok => self.track(Activity::Edited(guard.rules().root().join(path))),
                _ if guard.writes_unseen(action) => self.track(Activity::CommandEnded(id.clone())),
                _ => {}
            }
            if ok && guard.may_write(action) && !matches!(action, Action::Tool { .. }) {
                self.reporter.send(Input::Wrote);
            }
        }
        ended
    }

    pub fn is_command(&self, id: &str) -> bool {
        self.running.iter().any(|call| call.id == id && matches!(call.action, Action::Run { .. }))
    }

    pub fn has_workspace_changed(&self) -> bool {
        self.tracking.as_ref().is_some_and(Tracking::changed_so_far)
    }

    pub fn into_tracking(self) -> Option<Tracking> {
        self.tracking
    }

    fn track(&self, activity: Activity) {
        if let Some(tracking) = &self.tracking {
            tracking.record(activity);
        }
    }
}

fn purpose(call: &RunningCall, guard: &Guard) -> CommandPurpose {
    match &call.action {
        _ if call.id == CHECK_ID => CommandPurpose::Building(Vec::new()),
        Action::Run { command } => CommandPurpose::of(command, Path::new(""), guard.rules()),
        Action::Tool { name } => CommandPurpose::of_tool(name),
        _ => CommandPurpose::BulkEdit,
    }
}
