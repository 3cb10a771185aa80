//! Counting the request in which claude shortens its conversation. None of its messages tells what that has used.
//!
//! claude waits at a hook before and after it. Both times we ask for its totals, and the difference is that request's.

use std::collections::{BTreeMap, VecDeque};

use serde::Deserialize;
use serde_json::Value;

use super::usage::Counts;
use crate::domain::Usage;

pub const BEFORE: &str = "before-compaction";
pub const AFTER: &str = "after-compaction";
/// The id of our request for the totals.
pub const TOTALS_REQUEST: &str = "totals-for-compaction";

#[derive(Default)]
pub struct Compaction {
    /// The hooks that wait for the totals, the oldest first.
    waiting: VecDeque<WaitingHook>,
    totals_before: Option<Usage>,
}

struct WaitingHook {
    id: Value,
    is_after: bool,
}

#[derive(Deserialize)]
struct Totals {
    session: SessionTotals,
}

#[derive(Deserialize)]
struct SessionTotals {
    model_usage: BTreeMap<String, Counts>,
}

impl Compaction {
    /// Returns whether this is one of the two hooks. It then waits for [`Self::take_totals`].
    pub fn hold_hook(&mut self, id: &Value, request: &Value) -> bool {
        let is_ours = request["callback_id"] == BEFORE || request["callback_id"] == AFTER;
        if is_ours {
            self.waiting.push_back(WaitingHook { id: id.clone(), is_after: request["callback_id"] == AFTER });
        }
        is_ours
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns the id of the hook that is now to be answered, and what the compaction has used if it is over.
    pub fn take_totals(&mut self, response: Option<Value>) -> Option<(Value, Option<Usage>)> {
        let hook = self.waiting.pop_front()?;
        let totals = response.and_then(|response| Totals::deserialize(response).ok()).map(Totals::usage);
        if !hook.is_after {
            self.totals_before = totals;
            return Some((hook.id, None));
        }
        let used = totals.zip(self.totals_before.take()).map(|(after, before)| after.tokens_since(&before));
        Some((hook.id, used))
    }
}

impl Totals {
    fn usage(self) -> Usage {
        let mut sum = Usage::default();
        self.session.model_usage.values().for_each(|model| sum.add(model.usage()));
        sum
    }
}
