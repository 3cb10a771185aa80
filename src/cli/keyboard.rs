//! Reading the lines that a person types.

use tokio::task::JoinHandle;

use crate::process;

/// A read of the terminal cannot be cancelled. One that outlasts its question serves the next, or it would swallow
/// that one's answer.
#[derive(Default)]
pub struct Keyboard {
    reading: Option<JoinHandle<String>>,
}

impl Keyboard {
    /// What was typed before a question was on the screen must not answer it.
    pub fn discard_typed(&mut self) {
        process::discard_typed_input();
        self.reading.take_if(|reading| reading.is_finished());
    }

    pub async fn line(&mut self) -> String {
        let read = || std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        let line = self.reading.get_or_insert_with(|| tokio::task::spawn_blocking(read)).await;
        self.reading = None;
        line.unwrap_or_default()
    }
}
