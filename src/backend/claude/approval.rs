//! Answering claude's requests. The turn decides, and a request that cannot be read is refused.
//!
//! Our hook settles what our rules settle. The rest goes to the user's own rules in claude, and comes back
//! as `can_use_tool` if those do not settle it either.

use serde::Deserialize;
use serde_json::{Value, from_value, json};

use super::tools::ToolUse;
use crate::backend::{Launch, TurnHandle, reading};
use crate::domain::Event;
use crate::policy::Verdict;
use crate::text_file::check_encoding;

const UNREADABLE: &str = "This call could not be read, so it was not run.";

/// Each holds `None` if we cannot tell what claude wants to do.
#[derive(Debug, PartialEq)]
pub enum ClaudeRequest {
    Hook(Option<ProposedCall>),
    CanUseTool(Option<ProposedCall>),
    Unsupported,
}

#[derive(Debug, PartialEq)]
pub struct ProposedCall {
    pub call: ToolUse,
    pub input: Value,
}

impl ClaudeRequest {
    pub fn parse(request: Value) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Subtype {
            HookCallback,
            CanUseTool,
        }
        #[derive(Deserialize)]
        struct Typed {
            subtype: Subtype,
        }
        #[derive(Deserialize)]
        struct Hook {
            input: HookInput,
        }
        #[derive(Deserialize)]
        struct HookInput {
            tool_name: String,
            tool_input: Value,
        }
        #[derive(Deserialize)]
        struct CanUseTool {
            tool_name: String,
            input: Value,
        }

        let proposed = |name: String, input: Value| {
            Some(ProposedCall { call: ToolUse::parse(&name, &input).ok()?, input })
        };
        match Typed::deserialize(&request).map(|typed| typed.subtype) {
            Ok(Subtype::HookCallback) => Self::Hook(
                from_value(request)
                    .ok()
                    .and_then(|Hook { input }| proposed(input.tool_name, input.tool_input)),
            ),
            Ok(Subtype::CanUseTool) => Self::CanUseTool(
                from_value(request)
                    .ok()
                    .and_then(|CanUseTool { tool_name, input }| proposed(tool_name, input)),
            ),
            Err(_) => Self::Unsupported,
        }
    }

    /// `None` for a request that we do not support.
    pub async fn answer(self, launch: &Launch, turn: &dyn TurnHandle) -> Option<Value> {
        let refuse_unreadable = || {
            turn.emit(Event::Denied { action: reading::unreadable_request() });
            UNREADABLE
        };
        Some(match self {
            Self::Hook(Some(proposed)) => answer_hook(proposed, launch, turn).await,
            // An error in place of a denial would let the call go on.
            Self::Hook(None) => hook_denial(refuse_unreadable()),
            Self::CanUseTool(Some(ProposedCall { call, input })) => {
                match turn.permit(&call.action_to_permit()).await {
                    Ok(()) => {
                        let input = call.changed_input(&input, launch).unwrap_or(input);
                        json!({"behavior": "allow", "updatedInput": input})
                    }
                    Err(why) => json!({"behavior": "deny", "message": why}),
                }
            }
            Self::CanUseTool(None) => json!({"behavior": "deny", "message": refuse_unreadable()}),
            Self::Unsupported => return None,
        })
    }
}

async fn answer_hook(
    ProposedCall { call, input }: ProposedCall,
    launch: &Launch,
    turn: &dyn TurnHandle,
) -> Value {
    let action = call.action_to_permit();
    let is_harmless = check_encoding(&action, &launch.cwd, true)
        .and_then(|()| turn.check_content(&action, &input.to_string()));
    if let Err(why) = is_harmless {
        return hook_denial(&why);
    }
    if matches!(turn.rules().judge(&action), Verdict::Open { .. }) {
        return json!({});
    }
    if let Err(why) = turn.permit(&action).await {
        return hook_denial(&why);
    }
    let mut output = json!({"hookEventName": "PreToolUse", "permissionDecision": "allow"});
    if let Some(changed) = call.changed_input(&input, launch) {
        output["updatedInput"] = changed;
    }
    json!({"hookSpecificOutput": output})
}

fn hook_denial(why: &str) -> Value {
    let output =
        json!({"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": why});
    json!({"hookSpecificOutput": output})
}
