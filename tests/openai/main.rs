//! The built-in agent: the real binary, over MCP, against a scripted model.

mod budgets;
mod commands;
mod confinement;
mod conversation;
mod edits;
mod endpoints;
mod hosted;
mod local;
mod mcp;
mod reading;
#[path = "../support/mod.rs"]
mod support;
mod wire;

use std::collections::VecDeque;
use std::sync::Mutex;

use support::builtin::Rig;
use support::model::Response;
use support::*;

impl Rig {
    /// The model gives these responses in order, and then says "done".
    fn replying(responses: impl IntoIterator<Item = Response>) -> Self {
        let responses = Mutex::new(VecDeque::from_iter(responses));
        Self::at(Model::answering(move |_| {
            responses.lock().unwrap().pop_front().unwrap_or_else(|| says("done"))
        }))
    }

    fn ask(&self, prompt: &str) -> Reply {
        self.server().run(json!({"prompt": prompt}))
    }

    /// Has the model make these calls, one a step. Returns the result and what each call was told.
    #[track_caller]
    fn uses<const N: usize>(&self, calls: [(&str, Value); N]) -> (Reply, [String; N]) {
        let steps = calls.iter().map(|(tool, input)| json!({"tool": tool, "input": input}));
        let reply = self.ask(&script(steps.chain([json!({"text": "done"})]).collect()));
        assert_eq!(reply["result"], "done", "{}", reply.value);
        (reply, self.told("tool").try_into().unwrap())
    }

    /// The messages of the latest request, which must be a list that a strict server would take.
    #[track_caller]
    fn messages(&self) -> Vec<Value> {
        let messages = self.model.requests().pop().unwrap().body["messages"].as_array().unwrap().clone();
        let (mut open, mut last) = (VecDeque::new(), "");
        for message in &messages {
            let role = message["role"].as_str().unwrap();
            match (last, role) {
                ("assistant" | "tool", "tool") => {
                    assert_eq!(open.pop_front(), Some(&message["tool_call_id"]))
                }
                ("", "system") | ("system" | "assistant", "user") | ("user" | "tool", "assistant") => {
                    assert!(open.is_empty(), "a call has no result: {open:?}")
                }
                pair => panic!("roles out of order: {pair:?}"),
            }
            open.extend(message["tool_calls"].as_array().into_iter().flatten().map(|call| &call["id"]));
            last = role;
        }
        assert!(open.is_empty());
        messages
    }

    /// The text of the latest request's messages with this role.
    #[track_caller]
    fn told(&self, role: &str) -> Vec<String> {
        let messages = self.messages().into_iter().filter(|message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    /// Everything in the state folder, as one text.
    fn stored(&self) -> String {
        let files =
            ignore::WalkBuilder::new(self.home.join(".understudy")).standard_filters(false).build().flatten();
        let files = files.flat_map(|file| std::fs::read(file.path()));
        files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
    }
}

fn chunk(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn stream(deltas: impl IntoIterator<Item = Value>, finish_reason: &str) -> Response {
    let end = [json!({"choices": [{"delta": {}, "finish_reason": finish_reason}]}), json!("[DONE]")];
    Response::events(&deltas.into_iter().map(chunk).chain(end).collect::<Vec<_>>())
}

fn says(text: &str) -> Response {
    stream([json!({"content": text})], "stop")
}

/// A delta with a whole call.
fn call(index: u32, name: &str, arguments: impl ToString) -> Value {
    let function = json!({"name": name, "arguments": arguments.to_string()});
    json!({"tool_calls": [{"index": index, "id": format!("c{}", fastrand::u32(..)), "function": function}]})
}

fn calls(name: &str, arguments: impl ToString) -> Response {
    stream([call(0, name, arguments)], "tool_calls")
}

fn fails(status: u16, message: &str) -> Response {
    Response::json(status, &json!({"error": {"message": message}}))
}
