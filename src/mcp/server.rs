//! The protocol's methods, each passed to the module that serves it.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, GetPromptRequestParams, GetPromptResponse, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, ReadResourceRequestParams,
    ReadResourceResponse, ServerConfig,
};
use rmcp::{ErrorData, ServerHandler};
use serde_json::json;

use super::catalog::{self, PageRequest};
use super::host::HostContext;
use super::reply::wire;
use super::state::ServerState;
use super::{handlers, tools};
use crate::config::Env;
use crate::session::{self, Sessions};

/// Codex shows its model only the first 250 characters, and then repeats the whole on every tool.
const INSTRUCTIONS: &str = "Delegate a coding task, review or investigation to a sub-agent (Claude, Codex, Gemini, Cursor or a \
    local model) with run_agent; run_agents runs several at once, and run_workflow a whole loop. Results list the files changed, and \
    undo_changes reverts them. A sub-agent sees none of this conversation, so write a complete prompt. \
    `running` is not a failure: collect the result with wait_sessions, and never start the task twice.";

pub struct Server {
    state: ServerState,
}

impl Server {
    pub fn new(sessions: Sessions) -> Self {
        Self { state: ServerState::new(sessions) }
    }

    fn env(&self) -> &Env {
        self.state.sessions.env()
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        wire(json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
            "serverInfo": {"name": "understudy", "version": env!("CARGO_PKG_VERSION")},
            "instructions": INSTRUCTIONS,
        }))
    }

    async fn list_tools(&self, _: PageRequest, _: HostContext) -> Result<ListToolsResult, ErrorData> {
        Ok(wire(json!({"tools": tools::list(&catalog::agent_names(self.env()))})))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: HostContext,
    ) -> Result<CallToolResponse, ErrorData> {
        for note in session::recover(&self.state.sessions).await {
            tracing::warn!("{note}");
        }
        handlers::call_tool(&self.state, request, context).await
    }

    async fn list_resources(
        &self,
        page: PageRequest,
        _: HostContext,
    ) -> Result<ListResourcesResult, ErrorData> {
        catalog::resources(self.env(), page).await.map(wire)
    }

    async fn list_resource_templates(
        &self,
        _: PageRequest,
        _: HostContext,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(wire(
            json!({"resourceTemplates": [{"uriTemplate": "agents://{name}", "name": "Agent", "mimeType": "text/markdown"}]}),
        ))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: HostContext,
    ) -> Result<ReadResourceResponse, ErrorData> {
        catalog::resource(self.env(), &request.uri)
            .await
            .map(|result| ReadResourceResponse::Complete(wire(result)))
    }

    async fn list_prompts(&self, page: PageRequest, _: HostContext) -> Result<ListPromptsResult, ErrorData> {
        catalog::prompts(self.env(), page).await.map(wire)
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: HostContext,
    ) -> Result<GetPromptResponse, ErrorData> {
        catalog::prompt(self.env(), request).await.map(|result| GetPromptResponse::Complete(wire(result)))
    }
}
