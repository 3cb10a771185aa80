//! Why a model's last reply ended. Several programs end the turn as usual whatever that was, so their dialects find out.

pub use crate::agent::Finish;
use crate::backend::reading::BackendUpdate;
use crate::backend::{PromptEnd, diagnose};

/// `finish` is `None` for a reply that began and never ended.
pub fn ending_unless_whole(finish: Option<&Finish>) -> Option<BackendUpdate> {
    let why = match finish {
        Some(Finish::Whole | Finish::Calls) => return None,
        Some(Finish::TokenLimit) => diagnose::OUTPUT_LIMIT,
        Some(_) => "its model's provider ended the reply early",
        None => diagnose::BROKE_OFF,
    };
    Some(BackendUpdate::Ended(Ok(PromptEnd::Limited(why.into()))))
}
