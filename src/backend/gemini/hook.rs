//! What one of the user's hooks has decided, read from its output as gemini reads it.

use serde::Deserialize;

use crate::backend::diagnose;
use crate::backend::reading::BackendUpdate;

/// `preload.cjs` sends one for each hook that has ended.
#[derive(Deserialize)]
pub struct HookRun {
    event: HookEvent,
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

#[derive(Deserialize)]
enum HookEvent {
    BeforeAgent,
    AfterAgent,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HookOutput {
    decision: Option<HookDecision>,
    #[serde(rename = "continue")]
    goes_on: Option<bool>,
    reason: Option<String>,
    stop_reason: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HookDecision {
    #[serde(alias = "deny")]
    Block,
    #[serde(other)]
    Other,
}

impl HookRun {
    pub fn meaning(&self) -> Option<BackendUpdate> {
        let reason = self.objection()?;
        Some(match self.event {
            HookEvent::BeforeAgent => BackendUpdate::Ended(Err(diagnose::blocked_by_hook("gemini", &reason))),
            HookEvent::AfterAgent => BackendUpdate::KeepAnswer,
        })
    }

    fn objection(&self) -> Option<String> {
        let printed = [self.stdout.trim(), self.stderr.trim()].into_iter().find(|text| !text.is_empty())?;
        let Ok(output) = serde_json::from_str::<HookOutput>(printed) else {
            // The code 1 is only a warning.
            return self.code.is_some_and(|code| code > 1).then(|| printed.to_owned());
        };
        let objects = output.decision == Some(HookDecision::Block) || output.goes_on == Some(false);
        if !objects {
            return None;
        }
        Some(output.stop_reason.or(output.reason).unwrap_or_else(|| "it gave no reason".to_owned()))
    }
}
