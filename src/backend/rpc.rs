//! JSON-RPC over a program's pipes. Messages are pulled one at a time, so they stay in order.
//!
//! It uses the same line reader as every other backend, which limits a line's length and skips output that is not JSON.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::OptionFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::diagnose;
use crate::domain::Failure;
use crate::process::Pipe;

/// The id of a request that is sent while another is open.
const SIDE_REQUEST_ID: &str = "aside";

pub struct Rpc {
    pub pipe: Pipe,
    last_id: u64,
}

pub enum Incoming {
    /// The result or the error object of our latest request.
    Response(Result<Value, Value>),
    /// Whether the request of [`Rpc::side_request`] was accepted.
    SideResponse(bool),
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

/// Deals with whatever else the program sends while we wait for it.
#[async_trait(?Send)]
pub trait RpcListener {
    /// The program waits until [`Rpc::respond`] is called with this id, here or in a later method.
    async fn on_request(&mut self, rpc: &Rpc, id: Value, _method: &str, _params: Value) {
        rpc.respond(&id, Err(unknown_method()));
    }

    async fn on_notification(&mut self, _rpc: &Rpc, _method: &str, _params: Value) {}

    /// How long the program may send nothing before [`Self::on_silence`] is called.
    fn longest_silence(&self) -> Option<Duration> {
        None
    }

    fn on_side_response(&mut self, _is_accepted: bool) {}

    /// Returns when the listener has something to send, which it does in [`Self::send_pending`].
    async fn until_ready_to_send(&self) {
        std::future::pending().await
    }

    fn send_pending(&mut self, _rpc: &Rpc) {}

    /// An error ends the wait. Otherwise this is called again after each further silence.
    async fn on_silence(&mut self, _rpc: &Rpc) -> Result<(), Failure> {
        Ok(())
    }
}

/// Refuses every request, and drops every notification.
pub struct RefusingListener;

impl RpcListener for RefusingListener {}

/// Why a call has no result.
#[derive(Debug)]
pub enum CallError {
    /// The program answered with this error object, and can be called again.
    Refused(Value),
    /// The program ended, its result could not be read, or the listener gave up.
    Failed(Failure),
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(error) => failure(&error),
            CallError::Failed(failure) => failure,
        }
    }
}

impl Rpc {
    pub fn new(pipe: Pipe) -> Self {
        Self { pipe, last_id: 0 }
    }

    /// Sends a request and waits for its result.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
        listener: &mut dyn RpcListener,
    ) -> Result<T, CallError> {
        self.request(method, params);
        let result = self.response(listener).await?;
        serde_json::from_value(result)
            .map_err(|error| CallError::Failed(diagnose::unreadable(&format!("reply to {method}"), &error)))
    }

    /// Waits for the result of the latest request, also after an earlier wait for it was cancelled.
    pub async fn response(&mut self, listener: &mut dyn RpcListener) -> Result<Value, CallError> {
        loop {
            if let Some(response) = self.listen_once(listener).await.map_err(CallError::Failed)? {
                return response.map_err(CallError::Refused);
            }
        }
    }

    /// Gives the listener one message or one silence. The response to the latest request is returned instead.
    pub async fn listen_once(
        &mut self,
        listener: &mut dyn RpcListener,
    ) -> Result<Option<Result<Value, Value>>, Failure> {
        let silence = OptionFuture::from(listener.longest_silence().map(tokio::time::sleep));
        let incoming = tokio::select! {
            biased;
            () = listener.until_ready_to_send() => {
                listener.send_pending(self);
                return Ok(None);
            }
            incoming = self.next() => Some(incoming),
            Some(()) = silence => None,
        };
        match incoming.transpose()? {
            Some(Incoming::Response(response)) => return Ok(Some(response)),
            Some(Incoming::Request { id, method, params }) => {
                listener.on_request(self, id, &method, params).await
            }
            Some(Incoming::Notification { method, params }) => {
                listener.on_notification(self, &method, params).await
            }
            Some(Incoming::SideResponse(is_accepted)) => listener.on_side_response(is_accepted),
            None => listener.on_silence(self).await?,
        }
        Ok(None)
    }

    /// Sends a request. The response to any earlier one is ignored from now on.
    pub fn request(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.pipe.send(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
    }

    /// Sends a request while the latest one is still open. Only one such may be open at a time.
    pub fn side_request(&self, method: &str, params: Value) {
        self.pipe.send(&json!({"jsonrpc": "2.0", "id": SIDE_REQUEST_ID, "method": method, "params": params}));
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.pipe.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn respond(&self, id: &Value, outcome: Result<Value, Value>) {
        let (key, value) = match outcome {
            Ok(result) => ("result", result),
            Err(error) => ("error", error),
        };
        self.pipe.send(&json!({"jsonrpc": "2.0", "id": id, key: value}));
    }

    pub async fn next(&mut self) -> Result<Incoming, Failure> {
        while let Some(mut message) = self.pipe.next().await {
            let id = message["id"].take();
            let params = message["params"].take();
            // The two sides number their requests apart, so the method decides what a message is.
            match message["method"].as_str().map(str::to_owned) {
                Some(method) if id.is_null() => return Ok(Incoming::Notification { method, params }),
                Some(method) => return Ok(Incoming::Request { id, method, params }),
                None if id == SIDE_REQUEST_ID => {
                    return Ok(Incoming::SideResponse(message["error"].is_null()));
                }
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
    let message = error["message"].as_str().unwrap_or_default();
    diagnose::failure(error["code"].as_u64(), &format!("{message} {details}"))
}
