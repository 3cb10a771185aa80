//! The least that a batch can take: the CLI's own protocol, with no rules, sandbox, tracking or store.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::support::*;

/// One process of a CLI, which takes each task in a new conversation.
pub struct ReusedCli {
    backend: String,
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    task_count: usize,
}

impl ReusedCli {
    /// `None` for a backend that has no floor here.
    pub fn arguments(backend: &str) -> Option<&'static [&'static str]> {
        match backend {
            "claude" => {
                Some(&["-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"])
            }
            "codex" => Some(&["app-server", "-c", "thread_unload_delay_secs=0"]),
            _ => None,
        }
    }

    pub fn start(sandbox: &Sandbox, backend: &str) -> Self {
        let mut command = sandbox.command(backend);
        command.args(Self::arguments(backend).unwrap()).env("PWD", &sandbox.work);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut cli = Self { backend: backend.to_owned(), child, output, task_count: 0 };
        if backend == "codex" {
            cli.call("initialize", json!({"clientInfo": {"name": "floor", "version": "1"}}));
        }
        cli
    }

    pub fn run_task(&mut self) {
        self.task_count += 1;
        if self.backend == "claude" {
            if self.task_count > 1 {
                self.tell_claude("/clear");
            }
            return assert_eq!(self.tell_claude("hi")["result"], "pong");
        }
        let thread = self.call("thread/start", json!({}))["thread"]["id"].take();
        self.call("turn/start", json!({"threadId": thread, "input": [{"type": "text", "text": "hi"}]}));
        let ended = self.read_until(|message| message["method"] == "turn/completed");
        assert_eq!(ended["params"]["turn"]["status"], "completed");
        self.call("thread/unsubscribe", json!({"threadId": thread}));
    }

    pub fn exit(mut self) {
        drop(self.child.stdin.take());
        self.output.for_each(drop);
        self.child.wait().unwrap();
    }

    fn tell_claude(&mut self, text: &str) -> Value {
        self.send(&json!({"type": "user", "message": {"role": "user", "content": text}}));
        self.read_until(|message| message["type"] == "result")
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(&json!({"id": method, "method": method, "params": params}));
        self.read_until(|message| message["id"] == method)["result"].take()
    }

    fn send(&mut self, message: &Value) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn read_until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let messages = self.output.by_ref().map(|line| serde_json::from_str(&line.unwrap()).unwrap());
        messages.into_iter().find(is_wanted).unwrap()
    }
}
