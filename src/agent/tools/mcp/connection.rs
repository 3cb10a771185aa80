//! The requests that we make of one MCP server, each with a deadline.
//!
//! A request takes the connection, and gives it back only if the server can be used again. Otherwise the
//! server has been stopped.

use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation, ProtocolVersion,
    Tool,
};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::process::ServerProcess;
use crate::agent::setup::AgentSetup;
use crate::domain::Failure;
use crate::domain::text::one_line;

const RAISE_START_TIMEOUT: &str = "If it is that slow, raise start_timeout_secs.";
/// A server could give one more page for ever.
const MAX_PAGES: usize = 200;

pub struct McpConnection {
    client: RunningService<RoleClient, ClientConfig>,
    process: ServerProcess,
}

impl McpConnection {
    pub async fn start(name: &str, setup: &AgentSetup) -> Result<Self, Failure> {
        let (process, transport) = ServerProcess::spawn(name, setup)?;
        let us = Implementation::new("understudy", env!("CARGO_PKG_VERSION"));
        let greeting = ClientConfig::new(ClientCapabilities::default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let limit = setup.config.start_timeout();
        let failure = match timeout(limit, greeting.serve(transport)).await {
            Ok(Ok(client)) => return Ok(Self { client, process }),
            Ok(Err(error)) => failed("it did not start", &error),
            Err(_) => late("start", limit).and(RAISE_START_TIMEOUT),
        };
        Err(process.stop_after(failure).await)
    }

    pub fn is_running(&self) -> bool {
        !self.client.is_transport_closed()
    }

    pub async fn list_tools(self, limit: Duration) -> Result<(Self, Vec<Tool>), Failure> {
        let failure = match timeout(limit, self.client.list_all_tools_with_max_pages(MAX_PAGES)).await {
            Ok(Ok(listed)) => return Ok((self, listed.items)),
            Ok(Err(error)) => failed("it did not list its tools", &error),
            Err(_) => late("list its tools", limit).and(RAISE_START_TIMEOUT),
        };
        Err(self.process.stop_after(failure).await)
    }

    /// The inner error is the server's refusal of this one call.
    pub async fn call(
        self,
        tool: &str,
        input: Map<String, Value>,
        limit: Duration,
    ) -> Result<(Self, Result<CallToolResult, String>), Failure> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(input);
        let failure = match timeout(limit, self.client.call_tool(request)).await {
            Ok(Ok(result)) => return Ok((self, Ok(result))),
            Ok(Err(ServiceError::McpError(error))) => return Ok((self, Err(error.message.into_owned()))),
            Ok(Err(error @ (ServiceError::TransportClosed | ServiceError::TransportSend(_)))) => {
                failed("it did not answer", &error)
            }
            Ok(Err(error)) => return Ok((self, Err(format!("The server's answer cannot be used: {error}")))),
            Err(_) => late("answer", limit).and("If it is that slow, raise command_timeout_secs."),
        };
        Err(self.process.stop_after(failure).await)
    }

    pub async fn close(self) {
        self.process.stop().await;
    }
}

fn failed(what: &str, error: &dyn std::error::Error) -> Failure {
    Failure::failed(format!("{what}: {}", one_line(&error.to_string(), 400)))
}

fn late(verb: &str, limit: Duration) -> Failure {
    Failure::failed(format!("it did not {verb} within {} s", limit.as_secs()))
}
