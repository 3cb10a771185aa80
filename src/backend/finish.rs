//! Why a model's last reply ended. Several programs end the turn as usual whatever that was, so their dialects find out.

pub use crate::agent::Finish;
use crate::backend::reading::BackendUpdate;
use crate::backend::{PromptEnd, diagnose};
use crate::domain::Event;

/// A prompt's latest reply, as told by a script that we load into the program, or by its log.
#[derive(Debug, Default, PartialEq)]
pub enum LatestReply {
    /// The script is not loaded, as when the program runs on another machine.
    #[default]
    Unseen,
    UnderWay,
    Ended(Finish),
}

impl LatestReply {
    /// What the turn has to be told, once the program has ended the prompt as usual.
    pub fn review(self, program: &str) -> Vec<BackendUpdate> {
        Vec::from_iter(match self {
            Self::Unseen => {
                Some(unverified_answer(&format!("{program}'s model requests cannot be seen from here")))
            }
            Self::UnderWay => ending_unless_whole(None),
            Self::Ended(finish) => ending_unless_whole(Some(&finish)),
        })
    }
}

/// For an answer that we have only the program's word for.
pub fn unverified_answer(why: &str) -> BackendUpdate {
    Event::Note { text: format!("{why}, so its answer may not be whole.") }.into()
}

pub fn ending_unless_whole(finish: Option<&Finish>) -> Option<BackendUpdate> {
    let ending = ending_for(finish);
    (ending != PromptEnd::Complete).then_some(BackendUpdate::Ended(Ok(ending)))
}

/// `finish` is that of a prompt's last reply. It is `None` if that began and never ended.
pub fn ending_for(finish: Option<&Finish>) -> PromptEnd {
    let why = match finish {
        Some(Finish::Whole) => return PromptEnd::Complete,
        Some(Finish::Calls) => diagnose::CALL_IS_MISSING,
        Some(Finish::TokenLimit) => diagnose::OUTPUT_LIMIT,
        Some(_) => diagnose::ENDED_EARLY,
        None => diagnose::BROKE_OFF,
    };
    PromptEnd::Limited(why.into())
}
