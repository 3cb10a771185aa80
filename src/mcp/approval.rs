//! Asking the person at the host for an approval, with a form.

use rmcp::model::ElicitRequestParams;
use serde_json::{Value, json};

use super::call::ToolCall;
use super::host::HostContext;
use super::reply::wire;
use crate::domain::text::printable;
use crate::domain::{Question, Reply, TurnId};
use crate::session;

const CANNOT_ASK: &str =
    "approvals is \"user\", but this host could not ask the user, so the request was refused.";

pub fn host_has_forms(context: &HostContext) -> bool {
    let elicitation = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
    // A host that names no mode has forms, which were the only mode at first.
    elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

/// Puts the question to the person and answers the turn, unless another wait is doing so already. This has its own task,
/// because the person may take longer than the call can wait. A host with no forms gets the request refused.
pub fn ask_in_background(call: &ToolCall<'_>, turn: &TurnId, question: &Question) {
    let is_first_to_ask =
        call.server.asking.lock().is_ok_and(|mut asking| asking.insert(question.id.clone()));
    if !is_first_to_ask {
        return;
    }
    let has_forms = host_has_forms(&call.context);
    let server = call.server.clone();
    let peer = call.context.peer.clone();
    let id = turn.session.clone();
    let question = question.clone();
    tokio::spawn(async move {
        let response = if has_forms { peer.create_elicitation(form(&question)).await.ok() } else { None };
        let reply = match response {
            Some(response) => decision(&json!(response)),
            None => Reply::Missing(CANNOT_ASK.into()),
        };
        session::answer(&server.sessions, &id, &question.id, reply).await.ok();
        if let Ok(mut asking) = server.asking.lock() {
            asking.remove(&question.id);
        }
    });
}

/// Accepting the form is the approval. Its one field need not be filled in.
pub fn form(question: &Question) -> ElicitRequestParams {
    let mut fields = json!({});
    if let Some(scope) = &question.scope {
        let title = printable(&format!("Allow {scope} for the rest of this session"));
        fields["for_session"] = json!({"type": "boolean", "title": title, "default": false});
    }
    let schema = json!({"type": "object", "properties": fields});
    wire(json!({"mode": "form", "message": printable(&question.text), "requestedSchema": schema}))
}

pub fn decision(response: &Value) -> Reply {
    match (response["action"] == "accept", response["content"]["for_session"] == true) {
        (true, true) => Reply::AllowForSession,
        (true, false) => Reply::Allow,
        (false, _) => Reply::Refuse,
    }
}
