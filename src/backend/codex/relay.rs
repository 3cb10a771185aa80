//! Getting codex's commands into the sandbox.
//!
//! codex takes its shell from no setting, and its model can name another. But it can be given an
//! "environment": a WebSocket to which it sends all that it runs and writes. We pass those messages to
//! its own `exec-server`, and put the wrapper in front of each program.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Confinement, Launch, items_at, text_at};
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

struct Gate {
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
        let gate = Gate { wrapper: confinement.shell(&mut codex.env)?, rules };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Confinement::failed)?;
        let (address, token) = (listener.local_addr().map_err(Confinement::failed)?, random_password());
        let environment = json!({"environmentId": ENVIRONMENT, "execServerUrl": format!("ws://{address}"), "authBearerToken": token});
        codex.args(["exec-server", "--listen", "stdio"]);
        let server = launch.spawn(codex)?;
        let task = tokio::spawn(async move {
            if let Some(socket) = first_with_token(listener, token).await {
                gate.pass(socket, server).await.ok();
            }
        });
        Ok(Self { environment, _task: AbortOnDropHandle::new(task) })
    }
}

/// The port is closed after that, so no command ever finds it open.
async fn first_with_token(listener: TcpListener, token: String) -> Option<WebSocketStream<TcpStream>> {
    let (sender, mut admitted) = mpsc::channel(1);
    loop {
        let stream = tokio::select! {
            socket = admitted.recv() => return socket,
            accepted = listener.accept() => accepted.ok()?.0,
        };
        let (sender, expected) = (sender.clone(), format!("Bearer {token}"));
        tokio::spawn(async move {
            stream.set_nodelay(true).ok()?;
            let check = |request: &Request, response| match request.headers().get("authorization") {
                Some(given) if *given == expected => Ok(response),
                _ => Err(ErrorResponse::default()),
            };
            let sizes = WebSocketConfig::default().max_frame_size(Some(MAX_LINE_BYTES));
            sender.send(accept_hdr_async_with_config(stream, check, Some(sizes)).await.ok()?).await.ok()
        });
    }
}

impl Gate {
    async fn pass(&self, mut socket: WebSocketStream<TcpStream>, mut server: Pipe) -> io::Result<()> {
        loop {
            let reply = tokio::select! {
                reply = server.next() => reply.ok_or(io::ErrorKind::BrokenPipe)?,
                frame = socket.next() => {
                    let frame = frame.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
                    if !frame.is_text() && !frame.is_binary() {
                        continue;
                    }
                    let mut message: Value = serde_json::from_slice(&frame.into_data())?;
                    match self.admit(&mut message) {
                        Ok(()) => {
                            server.send(&message);
                            continue;
                        }
                        Err(why) => json!({"id": message["id"], "error": {"code": -32600, "message": why}}),
                    }
                }
            };
            socket.send(Message::text(reply.to_string())).await.map_err(io::Error::other)?;
        }
    }

    fn admit(&self, message: &mut Value) -> Result<(), String> {
        let method = text_at(message, "/method").to_owned();
        if method == "process/start" {
            let wrapper = [json!(self.wrapper.to_string_lossy()), json!("--exec")];
            let words: Value = wrapper.iter().chain(items_at(message, "/params/argv")).cloned().collect();
            (message["params"]["argv"], message["params"]["arg0"]) = (words, Value::Null);
        } else if method.starts_with("fs/") && !READING.iter().any(|reading| method.starts_with(reading)) {
            // A patch was judged when codex asked about it. This holds if it did not ask.
            let params = message["params"].as_object().into_iter().flatten();
            for (_, path) in params.filter(|(name, _)| name.to_lowercase().ends_with("path")) {
                let path = path.as_str().and_then(|path| url::Url::parse(path).ok()?.to_file_path().ok());
                self.rules.writable(&path.ok_or("That is not a local path.")?)?;
            }
        }
        Ok(())
    }
}
