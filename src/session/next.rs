//! What a caller can do about a turn, and how each front end puts that.

use super::front::Front;
use super::view::{TurnView, ViewState, WorkPlace};
use crate::domain::{Audience, Ending, Outcome, Permission, Question, Reason, SessionId, Shortfall};
use crate::policy::allow_hint;
use crate::sandbox::words;

const SHOWN_SETTINGS: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NextStep {
    Wait,
    /// With what an approval for the rest of the session would cover.
    Approve(Option<String>),
    Answer,
    /// A sentence on the setting or the rule that would lift a limit.
    Allow(String),
    Continue,
    Resume,
    Review,
    Apply,
}

impl NextStep {
    pub fn after(view: &TurnView) -> Vec<Self> {
        match &view.state {
            ViewState::Ended(outcome) => Self::after_end(outcome, view),
            ViewState::Pending(pending) => {
                vec![match &pending.question {
                    None | Some(Question { audience: Audience::User, .. }) => Self::Wait,
                    Some(Question { audience: Audience::Caller, scope, .. }) => Self::Approve(scope.clone()),
                    Some(Question { audience: Audience::Anyone, .. }) => Self::Answer,
                }]
            }
        }
    }

    pub fn words(&self, front: Front, id: &SessionId) -> String {
        match (self, front) {
            (Self::Allow(sentence), _) => sentence.clone(),
            (Self::Wait, Front::Server | Front::Run) => {
                "Call wait_sessions with this session_id for the result. Do not start the task again.".into()
            }
            (Self::Approve(scope), Front::Server | Front::Run) => {
                let mut words = String::from("Call answer_session with this question_id, and `allow` true or false.");
                if let Some(scope) = scope {
                    words += &format!(" With `for_session`, that allows {scope} from now on.");
                }
                words
            }
            (Self::Answer, Front::Server | Front::Run) => "Call answer_session with this question_id, and the answer in `message`.".into(),
            (Self::Continue, Front::Server | Front::Run) => "To continue, call run_agent with this session_id and a prompt.".into(),
            (Self::Resume, Front::Server | Front::Run) => "To resume, call run_workflow with this session_id. Finished steps are not repeated.".into(),
            (Self::Resume, Front::Terminal) => format!("To resume, without repeating a finished step: understudy workflow --session {id}"),
            (Self::Review, Front::Server | Front::Run) => "inspect_session (view diff) shows the changes; undo_changes reverts them.".into(),
            (Self::Apply, Front::Server | Front::Run) => {
                "The changes are only in the worktree: apply_changes brings them home; stop_sessions with discard drops them.".into()
            }
            (Self::Wait | Self::Approve(_) | Self::Answer, Front::Terminal) => format!("For the result: understudy wait {id}"),
            (Self::Continue, Front::Terminal) => format!("To continue: understudy run --session {id} PROMPT"),
            (Self::Review, Front::Terminal) => format!("To review or revert: understudy diff {id}, understudy undo {id}"),
            (Self::Apply, Front::Terminal) => {
                format!("The changes are only in the worktree: understudy diff {id}, understudy apply {id}")
            }
        }
    }

    fn after_end(outcome: &Outcome, view: &TurnView) -> Vec<Self> {
        let mut steps = Vec::new();
        let remedies = outcome.blocked.iter().filter_map(|blocked| words::remedy(&blocked.limit, view.level));
        for step in remedies.map(Self::Allow) {
            if !steps.contains(&step) && steps.len() < SHOWN_SETTINGS {
                steps.push(step);
            }
        }
        if view.level > Permission::ReadOnly {
            steps.extend(allow_hint(&outcome.wanted_rules).map(Self::Allow));
        }
        match &outcome.ending {
            Ending::Success => {}
            Ending::Partial(Shortfall::Denied) if view.workflow.is_some() => {}
            _ if view.workflow.is_some() => steps.push(Self::Resume),
            Ending::Error(failure) if failure.reason == Reason::InvalidRequest => {}
            Ending::Partial(_) | Ending::Error(_) => steps.push(Self::Continue),
        }
        if view.has_changes() || view.has_earlier_unapplied_work {
            match view.place {
                WorkPlace::Workspace => steps.push(Self::Review),
                WorkPlace::Worktree(_) => steps.push(Self::Apply),
                WorkPlace::MissingWorktree => {}
            }
        }
        steps
    }
}
