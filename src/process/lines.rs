use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// A longer line is skipped.
pub const MAX_LINE_BYTES: usize = 64 << 20;

const BUFFER_BYTES: usize = 64 << 10;

/// Reads lines of any bytes in bounded memory.
pub struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    /// Inside a line that was too long, whose rest is being dropped.
    skipping: bool,
}

pub enum Line<T> {
    Json(T),
    Other(String),
    TooLong,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, reader), line: Vec::new(), skipping: false }
    }

    /// `None` at the end of input. Cancelling this loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<Line<T>> {
        loop {
            let room = (MAX_LINE_BYTES - self.line.len()) as u64;
            (&mut self.reader).take(room).read_until(b'\n', &mut self.line).await.ok()?;
            let line = std::mem::take(&mut self.line);
            let cut = line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n");
            match (std::mem::replace(&mut self.skipping, cut), cut) {
                _ if line.is_empty() => return None,
                (true, _) => {}
                (false, true) => return Some(Line::TooLong),
                (false, false) => return Some(parse(&String::from_utf8_lossy(&line))),
            }
        }
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Line<T> {
    // JavaScript cuts strings between the halves of an emoji, and writes a half that is not text.
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\\\").expect("the pattern is valid")
    });
    let mended = || {
        ESCAPE.replace_all(text, |found: &Captures| found.get(1).map_or(&found[0], |_| "\u{FFFD}").to_owned())
    };
    match serde_json::from_str(text) {
        Err(_) if text.starts_with('{') => serde_json::from_str(&mended()),
        parsed => parsed,
    }
    .map_or_else(|_| Line::Other(text.to_owned()), Line::Json)
}

pub fn encode(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    async fn read(input: &[u8]) -> Vec<Value> {
        let (mut lines, mut seen) = (Lines::new(input), Vec::new());
        while let Some(line) = lines.next().await {
            seen.push(match line {
                Line::Json(value) => value,
                Line::Other(text) => json!(["other", text]),
                Line::TooLong => json!("too long"),
            });
        }
        seen
    }

    #[tokio::test]
    async fn broken_text_is_mended_and_the_last_line_needs_no_newline() {
        let seen = read(b"log\n{\"a\":\"\xff\"}\r\n{\"b\":\"\\ud83d \\ud83d\\ude00 \\\\ud83d\"}").await;
        assert_eq!(
            seen,
            [json!(["other", "log\n"]), json!({"a": "\u{FFFD}"}), json!({"b": "\u{FFFD} 😀 \\ud83d"})]
        );
    }

    #[tokio::test]
    async fn a_line_past_the_limit_costs_only_itself() {
        let input = [&vec![b'x'; MAX_LINE_BYTES + 5][..], b"\n{}\n"].concat();
        assert_eq!(read(&input).await, [json!("too long"), json!({})]);
    }
}
