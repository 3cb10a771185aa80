//! Getting codex's commands into the sandbox.
//!
//! codex takes its shell from no setting, and its model can name another. But it can be given an
//! "environment": a WebSocket to which it sends all that it runs and writes. We pass those messages to
//! its own `exec-server`, and put the wrapper in front of each program.

use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Confinement, Launch, spawn};
use crate::domain::{Failure, ToolLimits, random_password};
use crate::policy::Rules;
use crate::process::{MAX_LINE_BYTES, Pipe, Program};

pub const ENVIRONMENT: &str = "understudy";

/// The file methods that change nothing. Any other is checked as a write.
const READING: [&str; 9] = [
    "fs/read",
    "fs/getMetadata",
    "fs/watch",
    "fs/unwatch",
    "fs/canonicalize",
    "fs/walk",
    "fs/open",
    "fs/close",
    "fs/list",
];

pub struct Relay {
    /// The parameters of `environment/add`.
    pub environment: Value,
    _task: AbortOnDropHandle<()>,
}

/// A message from codex to its `exec-server`. What we do not read is passed on as it is.
#[derive(Serialize, Deserialize)]
struct ExecMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Value>,
    /// A response has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct ProcessStart {
    argv: Vec<String>,
    arg0: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Checks and changes what codex sends to its `exec-server`.
struct ExecFilter {
    wrapper: PathBuf,
    rules: Rules,
}

impl Relay {
    /// `codex` is the program with none of our arguments.
    pub async fn start(
        mut codex: Program,
        launch: &Launch,
        confinement: &Confinement,
    ) -> Result<Self, Failure> {
        let rules = Rules::new(&launch.config, launch.level, &launch.cwd, &ToolLimits::default())?;
        let gate = ExecFilter { wrapper: confinement.shell(&mut codex.env)?, rules };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Confinement::failed)?;
        let address = listener.local_addr().map_err(Confinement::failed)?;
        let token = random_password();
        let url = format!("ws://{address}");
        let environment =
            json!({"environmentId": ENVIRONMENT, "execServerUrl": url, "authBearerToken": token});
        codex.args(["exec-server", "--listen", "stdio"]);
        let server = spawn::piped(launch, codex)?;
        let task = tokio::spawn(async move {
            if let Some(socket) = first_with_token(listener, token).await {
                gate.pass(socket, server).await.ok();
            }
        });
        Ok(Self { environment, _task: AbortOnDropHandle::new(task) })
    }
}

/// Accepts the first connection that has the token. The port is then closed, so no command ever finds it open.
async fn first_with_token(listener: TcpListener, token: String) -> Option<WebSocketStream<TcpStream>> {
    let (sender, mut admitted) = mpsc::channel(1);
    loop {
        let stream = tokio::select! {
            socket = admitted.recv() => return socket,
            accepted = listener.accept() => accepted.ok()?.0,
        };
        let sender = sender.clone();
        let expected = format!("Bearer {token}");
        tokio::spawn(async move {
            stream.set_nodelay(true).ok()?;
            let check = |request: &Request, response| match request.headers().get("authorization") {
                Some(given) if *given == expected => Ok(response),
                _ => Err(ErrorResponse::default()),
            };
            let sizes = WebSocketConfig::default().max_frame_size(Some(MAX_LINE_BYTES));
            let socket = accept_hdr_async_with_config(stream, check, Some(sizes)).await.ok()?;
            sender.send(socket).await.ok()
        });
    }
}

impl ExecFilter {
    async fn pass(&self, mut socket: WebSocketStream<TcpStream>, mut server: Pipe) -> io::Result<()> {
        loop {
            let reply = tokio::select! {
                reply = server.next() => reply.ok_or(io::ErrorKind::BrokenPipe)?,
                frame = socket.next() => {
                    let frame = frame.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
                    if !frame.is_text() && !frame.is_binary() {
                        continue;
                    }
                    let mut message: ExecMessage = serde_json::from_slice(&frame.into_data())?;
                    match self.admit(&mut message) {
                        Ok(()) => {
                            server.send(&json!(message));
                            continue;
                        }
                        Err(why) => json!({"id": message.id, "error": {"code": -32600, "message": why}}),
                    }
                }
            };
            socket.send(Message::text(reply.to_string())).await.map_err(io::Error::other)?;
        }
    }

    fn admit(&self, message: &mut ExecMessage) -> Result<(), String> {
        let Some(method) = &message.method else { return Ok(()) };
        if method == "process/start" {
            message.params = Some(through_wrapper(&self.wrapper, message.params.take().unwrap_or_default())?);
        } else if method.starts_with("fs/") && !READING.iter().any(|reading| method.starts_with(reading)) {
            // A patch was judged when codex asked about it. This holds if it did not ask.
            for path in written_paths(message.params.as_ref())? {
                self.rules.writable(&path)?;
            }
        }
        Ok(())
    }
}

fn through_wrapper(wrapper: &Path, params: Value) -> Result<Value, String> {
    let mut start: ProcessStart =
        serde_json::from_value(params).map_err(|error| format!("That command cannot be read: {error}."))?;
    start.argv.splice(..0, [wrapper.to_string_lossy().into_owned(), "--exec".to_owned()]);
    start.arg0 = None;
    Ok(json!(start))
}

/// Each method has its own names for its paths, and each of those ends in `path`.
fn written_paths(params: Option<&Value>) -> Result<Vec<PathBuf>, String> {
    let fields = params.and_then(Value::as_object).into_iter().flatten();
    let addresses =
        fields.filter(|(name, _)| name.to_lowercase().ends_with("path")).map(|(_, address)| address);
    let paths: Option<Vec<_>> =
        addresses.map(|address| url::Url::parse(address.as_str()?).ok()?.to_file_path().ok()).collect();
    paths.filter(|paths| !paths.is_empty()).ok_or_else(|| "That names no local path.".to_owned())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_program_starts_through_the_wrapper_or_not_at_all() {
        let wrapped = |params| through_wrapper(Path::new("/wrapper"), params).ok();
        assert_eq!(
            wrapped(json!({"argv": ["ls", "-l"], "arg0": "other", "tty": false})),
            Some(json!({"argv": ["/wrapper", "--exec", "ls", "-l"], "arg0": null, "tty": false}))
        );
        assert_eq!(wrapped(json!({"command": "ls"})), None);
    }

    #[test]
    fn a_write_that_names_no_local_path_is_refused() {
        let paths = |params| written_paths(Some(&params)).ok();
        let copy = json!({"sourcePath": "file:///a", "destinationPath": "file:///b%20c", "recursive": true});
        assert_eq!(paths(copy), Some(vec!["/a".into(), "/b c".into()]));
        assert_eq!(
            [json!({"file": "file:///a"}), json!({"path": "a"}), json!({"path": 1})].map(paths),
            [None, None, None]
        );
    }
}
