//! An MCP client that speaks real stdio, with no code in common with the server.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};

use super::PATIENCE;

pub struct Client {
    pub child: Child,
    input: Option<ChildStdin>,
    output: mpsc::Receiver<String>,
    /// What has arrived and not been asked for.
    pub unread: VecDeque<Value>,
    last_id: u64,
    /// On the stateless revision, what each request carries in place of a handshake.
    meta: Value,
}

/// A tool's result object.
#[derive(Debug)]
pub struct Reply {
    pub value: Value,
    pub is_error: bool,
    /// Of its text.
    pub bytes: usize,
}

impl Client {
    pub fn start(command: Command) -> Self {
        Self::spawn(command).introduce("test", "2025-06-18", json!({}))
    }

    /// The process, before any message.
    pub fn spawn(mut command: Command) -> Self {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The harness shows it with a test that fails.
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        std::thread::spawn(move || log.map_while(Result::ok).for_each(|line| eprintln!("server: {line}")));
        let (lines, (sender, output)) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self {
            input: child.stdin.take(),
            child,
            output,
            unread: VecDeque::new(),
            last_id: 0,
            meta: json!({}),
        }
    }

    /// Makes the handshake, or on 2026-07-28 arranges for each request to carry the same facts.
    pub fn introduce(mut self, name: &str, revision: &str, capabilities: Value) -> Self {
        let info = json!({"name": name, "version": "1"});
        if revision >= "2026-07-28" {
            self.meta = json!({
                "io.modelcontextprotocol/protocolVersion": revision,
                "io.modelcontextprotocol/clientInfo": info,
                "io.modelcontextprotocol/clientCapabilities": capabilities,
            });
        } else {
            let hello = self.request(
                "initialize",
                json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": info}),
            );
            assert_eq!(hello["result"]["protocolVersion"], revision);
            self.notify("notifications/initialized", json!({}));
        }
        self
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    #[track_caller]
    pub fn run(&mut self, arguments: Value) -> Reply {
        self.call("run_agent", arguments)
    }

    /// Sends a call, asking for its progress, and returns its id.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send_request(
            "tools/call",
            json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": self.last_id + 1}}),
        )
    }

    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Reply {
        Reply::of(&self.response(id))
    }

    pub fn cancel(&mut self, id: u64) {
        self.notify("notifications/cancelled", json!({"requestId": id}));
    }

    /// The whole response.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send_request(method, params);
        self.response(id)
    }

    pub fn send_request(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        self.meta.as_object().unwrap().iter().for_each(|(name, value)| params["_meta"][name] = value.clone());
        self.send(
            &json!({"jsonrpc": "2.0", "method": method, "params": params, "id": self.last_id}).to_string(),
        );
        self.last_id
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.receive(|message| message["id"] == id && message.get("method").is_none())
    }

    /// The next notification or request with this method.
    #[track_caller]
    pub fn incoming(&mut self, method: &str) -> Value {
        self.receive(|message| message["method"] == method)
    }

    pub fn respond(&mut self, request: &Value, result: Value) {
        self.send(&json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    pub fn send(&mut self, line: &str) {
        self.input.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Takes the messages of the progress notifications so far.
    pub fn progress(&mut self) -> Vec<String> {
        let is_progress = |message: &Value| message["method"] == "notifications/progress";
        let (progress, rest): (VecDeque<_>, _) = self.unread.drain(..).partition(is_progress);
        self.unread = rest;
        progress.iter().map(|message| message["params"]["message"].as_str().unwrap().to_owned()).collect()
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// Closes the server's stdin, and returns its exit code.
    pub fn close(&mut self) -> Option<i32> {
        self.close_input();
        self.child.wait().unwrap().code()
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(at) = self.unread.iter().position(&is_wanted) {
            return self.unread.remove(at).unwrap();
        }
        loop {
            let line = self.output.recv_timeout(PATIENCE).expect("the server sent nothing more");
            let message: Value = serde_json::from_str(&line).expect("stdout carries only protocol");
            if is_wanted(&message) {
                return message;
            }
            self.unread.push_back(message);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Reply {
    /// Also checks what must hold of every reply.
    #[track_caller]
    pub fn of(response: &Value) -> Self {
        let result = &response["result"];
        let text = result["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("not a tool's result: {response}"));
        let value: Value = serde_json::from_str(text).unwrap();
        assert_eq!(value, result["structuredContent"]);
        assert_eq!(value["session_id"], result["_meta"]["session_id"]);
        assert!(text.len() <= 24_000, "a reply of {} bytes", text.len());
        Self { value, is_error: result["isError"].as_bool().unwrap(), bytes: text.len() }
    }

    #[track_caller]
    pub fn id(&self) -> String {
        self.text("session_id").to_owned()
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self.value[field].as_str().unwrap_or_else(|| panic!("no {field} in {}", self.value))
    }
}

impl Deref for Reply {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}
