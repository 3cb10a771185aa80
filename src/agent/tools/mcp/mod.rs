//! The tools of the MCP servers that the agent's file names.
//!
//! A server starts with the first prompt, and is kept for the follow-ups. One that has ended, or that we have
//! stopped, is started again when it is next needed.

mod connection;
mod content;
mod offer;
mod process;

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::join_all;
use serde_json::{Map, Value};

use self::connection::McpConnection;
pub use self::offer::{McpTool, Room};
use super::output::ToolOutput;
use super::running::RunningTool;
use crate::agent::setup::{AgentSetup, AgentSupervisor};
use crate::domain::{Action, Failure};

pub struct McpServers {
    setup: Rc<AgentSetup>,
    /// By the server's name.
    connections: BTreeMap<String, McpConnection>,
    tools: Vec<McpTool>,
}

impl McpServers {
    pub fn new(setup: Rc<AgentSetup>) -> Self {
        Self { setup, connections: BTreeMap::new(), tools: Vec::new() }
    }

    pub fn tools(&self) -> &[McpTool] {
        &self.tools
    }

    /// Asks each server what tools it has now. The agent goes on without one that cannot say.
    pub async fn list_tools(&mut self, room: Room, turn: &dyn AgentSupervisor) {
        let setup = self.setup.clone();
        let listings = setup.mcp_servers.keys().map(|name| {
            let running = self.take_running(name);
            async {
                let connection = match running {
                    Some(connection) => connection,
                    None => McpConnection::start(name, &setup).await?,
                };
                connection.list_tools(setup.config.start_timeout()).await
            }
        });
        let listings = join_all(listings).await;

        let mut listed = Vec::new();
        for (name, listing) in setup.mcp_servers.keys().zip(listings) {
            match listing {
                Ok((connection, tools)) => {
                    self.connections.insert(name.clone(), connection);
                    listed.push((name.as_str(), tools));
                }
                Err(failure) => {
                    turn.note(format!("The agent works without the MCP server '{name}': {failure}"))
                }
            }
        }
        let offer = offer::choose(listed, room);
        for (server, count) in offer.left_out {
            turn.note(format!(
                "{count} tools of the MCP server '{server}' were left out, since a request has no room for them. \
                 Name fewer servers in the agent's file, or raise context_tokens."
            ));
        }
        self.tools = offer.tools;
    }

    /// The user has named this server for this agent, so the call needs no permission, as on every backend.
    pub async fn call(
        &mut self,
        tool: &McpTool,
        input: Map<String, Value>,
        call: &RunningTool<'_>,
    ) -> ToolOutput {
        let action = Action::Tool { name: tool.definition.name.clone() };
        let work = async {
            let server = &tool.server;
            let lost = |failure: Failure| {
                call.turn.note(format!("The MCP server '{server}' failed in a call: {failure}"));
                format!(
                    "The server failed: {}. The call may or may not have taken effect. The next one starts it anew.",
                    failure.clause()
                )
            };
            let (connection, preface) = match self.take_running(server) {
                Some(connection) => (connection, ""),
                None => (
                    McpConnection::start(server, &self.setup).await.map_err(lost)?,
                    "[The server was started anew, so it has forgotten any earlier calls.]\n",
                ),
            };
            let answer = connection.call(&tool.name, input, self.setup.call_timeout()).await;
            let (connection, answer) = answer.map_err(lost)?;
            self.connections.insert(server.clone(), connection);
            let output = answer.and_then(content::output);
            output.map(|text| format!("{preface}{text}")).map_err(|why| format!("{preface}{why}"))
        };
        call.run_without_asking(action, work).await
    }

    pub async fn close(&mut self) {
        join_all(std::mem::take(&mut self.connections).into_values().map(McpConnection::close)).await;
    }

    /// A connection is out of the map while it is used, so that a cancelled turn drops it and stops its server.
    fn take_running(&mut self, server: &str) -> Option<McpConnection> {
        self.connections.remove(server).filter(McpConnection::is_running)
    }
}
