//! Deciding how far back an undo takes one path. This reads steps, and not the disk.

use std::collections::HashSet;

use crate::workspace::changes::{Credit, Step, StepId};
use crate::workspace::snapshot::Node;

/// How far one path can be taken back.
pub struct Rewind<'a> {
    /// What the path is to hold afterwards.
    pub target: Node,
    /// The steps that then count as undone.
    pub taken: Vec<(StepId, &'a Step)>,
    /// The file is not as one of the session's steps left it, so that step and all before it stay.
    pub conflict: bool,
    /// A change whose author is not known was passed over.
    pub unattributed: bool,
}

/// What an undo asks for one path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The session's own changes.
    OwnChanges,
    /// The caller named this very file. If the session did not change it, that asks for the changes of others.
    NamedFile,
    /// Every change, even over what has happened since.
    Force,
}

impl<'a> Rewind<'a> {
    /// `steps` are the path's, in order, and `current` is what it holds now.
    pub fn new(steps: &[(StepId, &'a Step)], undone: &HashSet<StepId>, current: Node, reach: Reach) -> Self {
        let mut rewind = Self { target: current, taken: Vec::new(), conflict: false, unattributed: false };
        match reach {
            Reach::Force => rewind.go_to_start(steps, undone),
            Reach::NamedFile if !steps.iter().any(|(_, step)| step.credit.is_own()) => {
                rewind.go_back(steps, undone, |_| true);
            }
            Reach::NamedFile | Reach::OwnChanges => rewind.go_back(steps, undone, Credit::is_own),
        }
        rewind
    }

    /// Goes back through the steps for as long as each left what the next one found.
    fn go_back(
        &mut self,
        steps: &[(StepId, &'a Step)],
        undone: &HashSet<StepId>,
        is_wanted: fn(Credit) -> bool,
    ) {
        for (at, &(id, step)) in steps.iter().enumerate().rev() {
            if undone.contains(&id) {
                continue;
            }
            if step.credit == Credit::MovedIn {
                // Only once the file has been moved away can what it replaced come back.
                if self.target != Node::Absent || self.conflict {
                    break;
                }
                self.target = step.before;
                self.taken.push((id, step));
            } else if !is_wanted(step.credit) {
                self.unattributed |= step.is_file() && step.credit == Credit::Unknown;
            } else if self.conflict {
                continue;
            } else if self.target == step.after {
                self.target = step.before;
                self.taken.push((id, step));
            } else if steps[..=at].iter().any(|(_, earlier)| earlier.before == self.target) {
                // Someone has already put back a version from before this step.
                self.taken.push((id, step));
            } else if step.is_file() || self.target.is_file() {
                self.conflict = true;
            }
        }
    }

    /// Goes back to how the first of the steps found the path, whatever happened since.
    fn go_to_start(&mut self, steps: &[(StepId, &'a Step)], undone: &HashSet<StepId>) {
        // Not even force deletes what may be a file's only copy, so it stops at the last file that was moved in.
        let start = match steps.iter().rposition(|(_, step)| step.credit == Credit::MovedIn) {
            // That file has been moved away again.
            Some(at) if at + 1 == steps.len() && self.target == Node::Absent => 0,
            Some(at) => at + 1,
            None => 0,
        };
        self.taken = steps[start..].iter().copied().filter(|(id, _)| !undone.contains(id)).collect();
        if !self.taken.is_empty() {
            let (_, first) = steps[start];
            self.target = first.before;
        }
    }
}
