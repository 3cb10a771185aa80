//! An MCP server's process, and the one task that owns it.
//!
//! Its output is read as a backend's is, and not by rmcp, whose reader bounds no line and keeps no stderr.

use std::time::Duration;

use futures::channel::mpsc::{self, Receiver, Sender};
use futures::{SinkExt, StreamExt};
use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::agent::setup::AgentSetup;
use crate::domain::Failure;
use crate::domain::text::{one_line, tail};
use crate::process::{self, Pipe, Program, ProgramExit, Tail};

/// How long a server has to leave once its input is closed.
const CLOSE_GRACE: Duration = Duration::from_millis(300);
/// How many requests a server may make between two of ours. It may never read the answers, which would pile up.
const MAX_SERVER_REQUESTS: u32 = 1000;

pub type Transport = (Sender<ClientJsonRpcMessage>, Receiver<ServerJsonRpcMessage>);

/// Dropping this stops the server and its children.
pub struct ServerProcess {
    stop: DropGuard,
    /// Gives the server's exit, if it ended by itself.
    owner: JoinHandle<Option<ProgramExit>>,
    stderr: Tail,
}

impl ServerProcess {
    /// It gets the variables that commands get, and those of its own table.
    pub fn spawn(name: &str, setup: &AgentSetup) -> Result<(Self, Transport), Failure> {
        let server = &setup.mcp_servers[name];
        let remedy =
            format!("Correct command under [mcp_servers.{name}] in {}.", setup.config.path.display());
        let mut env = setup.env.clone();
        server.env.iter().for_each(|(name, value)| env.set(name, value));
        let path = process::find_all(&server.command, &env).next().ok_or_else(|| {
            Failure::failed(format!("'{}' was not found", server.command)).and(remedy.as_str())
        })?;
        env.set("PATH", process::path_for(&path, &env));
        let stderr = Tail::default();
        let pipe = Pipe::spawn(Program::new(&path, env, &setup.cwd).args(&server.args), stderr.clone())
            .map_err(|error| {
                Failure::failed(format!("{} cannot be started: {error}", path.display())).and(remedy)
            })?;

        let (to_server, from_client) = mpsc::channel(1);
        let (to_client, from_server) = mpsc::channel(1);
        let stop = CancellationToken::new();
        let owner = tokio::spawn(own_process(pipe, from_client, to_client, stop.clone()));
        Ok((Self { stop: stop.drop_guard(), owner, stderr }, (to_server, from_server)))
    }

    /// Returns once it is gone.
    pub async fn stop(self) -> Option<ProgramExit> {
        drop(self.stop);
        self.owner.await.ok().flatten()
    }

    /// Stops it, and adds to `failure` what it last wrote. If it has exited by itself, that is the cause.
    pub async fn stop_after(self, mut failure: Failure) -> Failure {
        let stderr = self.stderr.clone();
        match self.stop().await.map(|exit| exit.code) {
            Some(Some(code)) => failure.cause = format!("it exited with code {code}"),
            Some(None) => failure.cause = "it was killed or closed its output".to_owned(),
            None => {}
        }
        let last_words = one_line(tail(stderr.text().trim(), 400), 400);
        if !last_words.is_empty() {
            failure.cause += &format!(". It printed: {last_words}");
        }
        failure
    }
}

async fn own_process(
    mut pipe: Pipe,
    mut from_client: Receiver<ClientJsonRpcMessage>,
    mut to_client: Sender<ServerJsonRpcMessage>,
    stop: CancellationToken,
) -> Option<ProgramExit> {
    let group = pipe.group();
    let ending = stop.run_until_cancelled(relay(&mut pipe, &mut from_client, &mut to_client)).await;
    drop(to_client);
    let exit = match ending {
        Some(ClosedBy::Server) => Some(pipe.exit().await),
        Some(ClosedBy::Client) | None => {
            pipe.close(CLOSE_GRACE).await;
            None
        }
    };
    drop(group);
    pipe.kill().await;
    exit
}

/// Which side has ended the connection.
enum ClosedBy {
    Client,
    Server,
}

async fn relay(
    pipe: &mut Pipe,
    from_client: &mut Receiver<ClientJsonRpcMessage>,
    to_client: &mut Sender<ServerJsonRpcMessage>,
) -> ClosedBy {
    let mut server_requests = 0u32;
    loop {
        tokio::select! {
            message = from_client.next() => {
                let Some(message) = message else { return ClosedBy::Client };
                if matches!(message, ClientJsonRpcMessage::Request(_)) {
                    server_requests = 0;
                }
                pipe.send(&serde_json::to_value(message).expect("its keys are all strings"));
            }
            line = pipe.next() => {
                let Some(line) = line else { return ClosedBy::Server };
                let Some(message) = wanted_message(&line) else { continue };
                if matches!(message, ServerJsonRpcMessage::Request(_)) {
                    server_requests = server_requests.saturating_add(1);
                    if server_requests > MAX_SERVER_REQUESTS {
                        continue;
                    }
                }
                if to_client.send(message).await.is_err() {
                    return ClosedBy::Client;
                }
            }
        }
    }
}

/// `None` for a notification, of which we use none, and for a line of a server's log.
fn wanted_message(line: &Value) -> Option<ServerJsonRpcMessage> {
    let id = RequestId::deserialize(line.get("id")?).ok()?;
    let is_answer = line.get("result").or(line.get("error")).is_some();
    match ServerJsonRpcMessage::deserialize(line) {
        Ok(message) => Some(message),
        // If this were dropped, its request would wait until its time is up.
        Err(_) if is_answer => {
            let why = format!("its answer is not valid MCP: {}", one_line(&line.to_string(), 300));
            Some(ServerJsonRpcMessage::error(ErrorData::parse_error(why, None), Some(id)))
        }
        Err(_) => None,
    }
}
