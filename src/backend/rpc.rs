//! JSON-RPC over a program's pipes. Messages are pulled one at a time, so they stay in order.

use serde_json::{Value, json};

use super::{diagnose, text_at};
use crate::domain::Failure;
use crate::process::Pipe;

pub struct Rpc {
    pub pipe: Pipe,
    last_id: u64,
}

pub enum Incoming {
    /// The result or the error object of our latest request.
    Response(Result<Value, Value>),
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
}

impl Rpc {
    pub fn new(pipe: Pipe) -> Self {
        Self { pipe, last_id: 0 }
    }

    /// Sends a request. The response to any earlier one is ignored from now on.
    pub fn request(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.pipe.send(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.pipe.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn respond(&self, id: &Value, outcome: Result<Value, Value>) {
        let (key, value) = outcome.map_or_else(|error| ("error", error), |result| ("result", result));
        self.pipe.send(&json!({"jsonrpc": "2.0", "id": id, key: value}));
    }

    pub async fn next(&mut self) -> Result<Incoming, Failure> {
        while let Some(mut message) = self.pipe.next().await {
            let (id, params) = (message["id"].take(), message["params"].take());
            // The two sides number their requests apart, so the method decides what a message is.
            match message["method"].as_str().map(str::to_owned) {
                Some(method) if id.is_null() => return Ok(Incoming::Notification { method, params }),
                Some(method) => return Ok(Incoming::Request { id, method, params }),
                None if id != self.last_id => {}
                None if message["error"].is_null() => {
                    return Ok(Incoming::Response(Ok(message["result"].take())));
                }
                None => return Ok(Incoming::Response(Err(message["error"].take()))),
            }
        }
        Err(diagnose::ended(&self.pipe.exit().await))
    }
}

pub fn unknown_method() -> Value {
    json!({"code": -32601, "message": "Method not found"})
}

/// The failure that an error object stands for. gemini puts an HTTP status in its code.
pub fn failure(error: &Value) -> Failure {
    let details =
        error.pointer("/data/details").or(error.get("data")).and_then(Value::as_str).unwrap_or_default();
    diagnose::failure(error["code"].as_u64(), &format!("{} {details}", text_at(error, "/message")))
}
