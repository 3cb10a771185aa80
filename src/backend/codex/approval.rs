//! Answering codex's requests. The turn decides, and a request that cannot be read is refused.

use serde_json::{Value, from_value, json};

use super::messages::{ApprovalKind, CommandApproval, EditApproval, Elicitation};
use super::proposed_call::Wanted;
use super::reader::Reader;
use crate::backend::{Turn, reading, rpc};
use crate::domain::{Action, Event};

#[derive(Debug, PartialEq)]
pub enum Request {
    /// `wanted` is `None` if we cannot tell what codex wants to do.
    Approval { wanted: Option<Wanted>, field: &'static str },
    /// One that always gets this reply.
    Settled(Result<Value, Value>),
}

impl Request {
    pub fn parse(method: &str, params: Value, reader: &Reader) -> Self {
        match method {
            "item/commandExecution/requestApproval" => {
                let action = from_value(params)
                    .map(|CommandApproval { command, cwd }| reader.action_of(&command, &cwd));
                Self::Approval { wanted: action.ok().map(Wanted::only), field: "decision" }
            }
            "item/fileChange/requestApproval" => {
                let wanted =
                    from_value(params).ok().and_then(|EditApproval { item_id }| reader.edit(&item_id));
                Self::Approval { wanted, field: "decision" }
            }
            "mcpServer/elicitation/request" => match from_value(params) {
                Ok(Elicitation { server_name, meta: Some(meta) })
                    if meta.codex_approval_kind == Some(ApprovalKind::McpToolCall) =>
                {
                    Self::Approval {
                        wanted: Some(Wanted::only(Action::Tool { name: server_name })),
                        field: "action",
                    }
                }
                // The server itself has a question for a person.
                Ok(_) => Self::Settled(Ok(json!({"action": "decline"}))),
                Err(_) => Self::Approval { wanted: None, field: "action" },
            },
            "item/permissions/requestApproval" => Self::Settled(Ok(json!({"permissions": {}}))),
            "item/tool/requestUserInput" => Self::Settled(Ok(json!({"answers": {}}))),
            _ => Self::Settled(Err(rpc::unknown_method())),
        }
    }

    pub async fn answer(self, turn: &dyn Turn) -> Result<Value, Value> {
        match self {
            Self::Settled(reply) => reply,
            Self::Approval { wanted: Some(wanted), field } => {
                Ok(json!({field: if is_permitted(&wanted, turn).await { "accept" } else { "decline" }}))
            }
            Self::Approval { wanted: None, field } => {
                turn.emit(Event::Denied { action: reading::unreadable_request() });
                Ok(json!({field: "decline"}))
            }
        }
    }
}

async fn is_permitted(wanted: &Wanted, turn: &dyn Turn) -> bool {
    for action in &wanted.actions {
        if turn.check_content(action, &wanted.content).is_err() || turn.permit(action).await.is_err() {
            return false;
        }
    }
    true
}
