//! Answering codex's requests. The turn decides, and a request that cannot be read is refused.

use serde_json::{Value, from_value, json};

use super::messages::{ApprovalKind, CommandApproval, EditApproval, Elicitation};
use super::proposed_call::ProposedCall;
use super::reader::CodexReader;
use crate::backend::{TurnHandle, reading, rpc};
use crate::domain::{Action, Event};

#[derive(Debug, PartialEq)]
pub enum CodexRequest {
    /// `wanted` is `None` if we cannot tell what codex wants to do.
    Approval { proposed: Option<ProposedCall>, field: &'static str },
    /// One that always gets this reply.
    Settled(Result<Value, Value>),
}

impl CodexRequest {
    pub fn parse(method: &str, params: Value, reader: &CodexReader) -> Self {
        match method {
            "item/commandExecution/requestApproval" => {
                let action = from_value(params)
                    .map(|CommandApproval { command, cwd }| reader.action_of(&command, &cwd));
                Self::Approval { proposed: action.ok().map(ProposedCall::only), field: "decision" }
            }
            "item/fileChange/requestApproval" => {
                let proposed =
                    from_value(params).ok().and_then(|EditApproval { item_id }| reader.edit(&item_id));
                Self::Approval { proposed, field: "decision" }
            }
            "mcpServer/elicitation/request" => match from_value(params) {
                Ok(Elicitation { server_name, meta: Some(meta) })
                    if meta.codex_approval_kind == Some(ApprovalKind::McpToolCall) =>
                {
                    Self::Approval {
                        proposed: Some(ProposedCall::only(Action::Tool { name: server_name })),
                        field: "action",
                    }
                }
                // The server itself has a question for a person.
                Ok(_) => Self::Settled(Ok(json!({"action": "decline"}))),
                Err(_) => Self::Approval { proposed: None, field: "action" },
            },
            "item/permissions/requestApproval" => Self::Settled(Ok(json!({"permissions": {}}))),
            "item/tool/requestUserInput" => Self::Settled(Ok(json!({"answers": {}}))),
            _ => Self::Settled(Err(rpc::unknown_method())),
        }
    }

    pub async fn answer(self, turn: &dyn TurnHandle) -> Result<Value, Value> {
        match self {
            Self::Settled(reply) => reply,
            Self::Approval { proposed: Some(proposed), field } => {
                Ok(json!({field: if is_permitted(&proposed, turn).await { "accept" } else { "decline" }}))
            }
            Self::Approval { proposed: None, field } => {
                turn.emit(Event::Denied { action: reading::unreadable_request() });
                Ok(json!({field: "decline"}))
            }
        }
    }
}

async fn is_permitted(proposed: &ProposedCall, turn: &dyn TurnHandle) -> bool {
    for action in &proposed.actions {
        if turn.check_content(action, &proposed.content).is_err() || turn.permit(action).await.is_err() {
            return false;
        }
    }
    true
}
