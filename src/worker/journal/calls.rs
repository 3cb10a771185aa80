//! Which tool calls are running, passed on to change tracking so that a change can be credited.

use super::{Journal, MAX_LISTED};
use crate::backend::Reporting;
use crate::domain::Action;
use crate::policy;
use crate::workspace::Activity;

pub struct Call {
    pub id: String,
    pub action: Action,
}

impl Journal<'_> {
    pub(super) fn start_call(&self, call: Call) {
        let is_held = self.state().reporting == Reporting::Before;
        match &call.action {
            Action::Edit { path } => self.track(Activity::WillEdit(self.session.record().cwd().join(path))),
            action if !may_write(action) => {}
            _ if is_held => self.track(Activity::WillRun(call.id.clone())),
            _ => self.track(Activity::CommandStarted(call.id.clone())),
        }
        self.state().has_tried_to_write |=
            matches!(call.action, Action::Edit { .. }) || may_write(&call.action);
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
                _ if may_write(action) => self.track(Activity::CommandEnded(id.clone())),
                _ => continue,
            }
            self.state().has_written |= ok && !matches!(action, Action::Tool { .. });
        }
        ended
    }

    fn track(&self, activity: Activity) {
        if let Some(tracking) = &self.state().tracking {
            tracking.record(activity);
        }
    }
}

fn may_write(action: &Action) -> bool {
    match action {
        Action::Run { command } => !policy::only_reads(command),
        Action::Tool { .. } => true,
        _ => false,
    }
}
