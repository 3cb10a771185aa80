//! The stdio MCP server. This is the only place that knows rmcp.

mod arguments;
mod call;
mod catalog;
mod fit;
mod host;
mod misnamed;
mod repeats;
mod several;
pub mod tools;
mod transport;
mod waiting;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, GetPromptRequestParams, GetPromptResponse, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use transport::serve;

use self::repeats::Repeats;
use crate::session::Sessions;

/// Codex shows its model only the first 250 characters, and then repeats the whole on every tool.
const INSTRUCTIONS: &str = "Delegate a coding task, review or investigation to a sub-agent (Claude, Codex, Gemini, Cursor or a \
    local model) with run_agent; run_agents runs several at once, and run_workflow a whole loop. Results list the files changed, and \
    undo_changes reverts them. A sub-agent sees none of this conversation, so write a complete prompt. \
    `running` is not a failure: collect the result with wait_sessions, and never start the task twice.";

#[derive(Clone)]
struct Server {
    sessions: Sessions,
    /// The approvals that a person is being shown, so that two waits do not ask twice.
    asking: Arc<Mutex<HashSet<String>>>,
    repeats: Arc<Mutex<Repeats>>,
}

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        wire(json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
            "serverInfo": {"name": "understudy", "version": env!("CARGO_PKG_VERSION")},
            "instructions": INSTRUCTIONS,
        }))
    }

    async fn list_tools(&self, _: Page, _: Context) -> Result<ListToolsResult, ErrorData> {
        Ok(wire(json!({"tools": tools::list(&self.agent_names())})))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        self.sessions.recover().await.iter().for_each(|note| tracing::warn!("{note}"));
        self.call(request, context).await
    }

    async fn list_resources(&self, page: Page, _: Context) -> Result<ListResourcesResult, ErrorData> {
        self.resources(page).await.map(wire)
    }

    async fn list_resource_templates(
        &self,
        _: Page,
        _: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(wire(
            json!({"resourceTemplates": [{"uriTemplate": "agents://{name}", "name": "Agent", "mimeType": "text/markdown"}]}),
        ))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.resource(&request.uri).await.map(|result| ReadResourceResponse::Complete(wire(result)))
    }

    async fn list_prompts(&self, page: Page, _: Context) -> Result<ListPromptsResult, ErrorData> {
        self.prompts(page).await.map(wire)
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        self.prompt(request).await.map(|result| GetPromptResponse::Complete(wire(result)))
    }
}

/// One of rmcp's types, from the JSON that the specification gives for it.
fn wire<T: DeserializeOwned>(message: Value) -> T {
    serde_json::from_value(message).expect("our own messages follow the specification")
}
