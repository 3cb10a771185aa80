//! Which tool calls are running, passed on to change tracking so that a change can be credited.

use std::path::Path;

use super::{Journal, MAX_LISTED};
use crate::backend::{Reporting, Turn};
use crate::domain::{Action, Permission};
use crate::policy;
use crate::workspace::{Activity, Purpose};

/// The id under which a task's `check` is reported.
pub const CHECK_ID: &str = "check";

pub struct Call {
    pub id: String,
    pub action: Action,
}

impl Journal<'_> {
    pub(super) fn start_call(&self, call: Call) {
        let is_held = self.state().reporting == Reporting::Before;
        match &call.action {
            Action::Edit { path } => self.track(Activity::WillEdit(self.session.record().cwd().join(path))),
            action if !self.writes_unseen(action) => {}
            _ if is_held => self.track(Activity::WillRun(call.id.clone(), self.purpose(&call))),
            _ => self.track(Activity::CommandStarted(call.id.clone(), self.purpose(&call))),
        }
        if let Action::Run { command } = &call.action {
            self.announce_protection();
            if self.writes_unseen(&call.action) {
                self.save_endangered(command);
            }
        }
        let may_write = matches!(call.action, Action::Edit { .. }) || self.may_write(&call.action);
        self.state().has_tried_to_write |= may_write;
        let running = &mut self.state().running;
        running.push(call);
        running.drain(..running.len().saturating_sub(MAX_LISTED));
    }

    /// Ends the calls that match, and returns them.
    pub(super) fn end_calls(&self, matches: impl Fn(&Call) -> bool, ok: bool) -> Vec<Call> {
        let ended: Vec<Call> = self.state().running.extract_if(.., |call| matches(call)).collect();
        for Call { id, action } in &ended {
            match action {
                Action::Edit { path } if ok => {
                    self.track(Activity::Edited(self.session.record().cwd().join(path)))
                }
                _ if self.writes_unseen(action) => self.track(Activity::CommandEnded(id.clone())),
                _ if self.may_write(action) => {}
                _ => continue,
            }
            self.state().has_written |= ok && !matches!(action, Action::Tool { .. });
        }
        ended
    }

    fn purpose(&self, call: &Call) -> Purpose {
        match &call.action {
            _ if call.id == CHECK_ID => Purpose::Building(Vec::new()),
            Action::Run { command } => Purpose::of(command, Path::new(""), self.rules()),
            _ => Purpose::Other,
        }
    }

    fn track(&self, activity: Activity) {
        if let Some(tracking) = &self.state().tracking {
            tracking.record(activity);
        }
    }

    fn may_write(&self, action: &Action) -> bool {
        match action {
            Action::Run { .. }
                if self.rules().level() == Permission::ReadOnly && self.state().guard.is_confined() =>
            {
                false
            }
            Action::Run { command } => !policy::only_reads(command),
            Action::Tool { .. } => true,
            _ => false,
        }
    }

    /// Whether only the times at which it starts and ends can tell its changes from anyone else's.
    fn writes_unseen(&self, action: &Action) -> bool {
        let is_seen = matches!(action, Action::Run { .. }) && self.state().guard.sees_writes();
        self.may_write(action) && !is_seen
    }
}
