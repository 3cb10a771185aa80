//! The private channel between a front end and a worker: one JSON message a line.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::lines::{Lines, ParsedLine, encode};

pub struct Link {
    pub receiver: Receiver,
    pub sender: Sender,
}

pub struct Receiver(Lines<Box<dyn AsyncRead + Send + Sync + Unpin>>);

pub struct Sender(Box<dyn AsyncWrite + Send + Sync + Unpin>);

impl Link {
    pub fn new(
        input: impl AsyncRead + Send + Sync + Unpin + 'static,
        output: impl AsyncWrite + Send + Sync + Unpin + 'static,
    ) -> Self {
        Self { receiver: Receiver(Lines::new(Box::new(input))), sender: Sender(Box::new(output)) }
    }
}

impl Receiver {
    /// `None` when the other end has gone, or speaks another version. Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        match self.0.next().await? {
            ParsedLine::Json(message) => Some(message),
            ParsedLine::Other(_) | ParsedLine::TooLong => None,
        }
    }
}

impl Sender {
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all(&encode(message)?).await?;
        self.0.flush().await
    }
}
