use std::borrow::Cow;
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

pub enum ParsedLine<T> {
    Json(T),
    Other(String),
    TooLong,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, reader), line: Vec::new(), skipping: false }
    }

    /// `None` at the end of input. Cancelling this loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<ParsedLine<T>> {
        loop {
            let room = (MAX_LINE_BYTES - self.line.len()) as u64;
            (&mut self.reader).take(room).read_until(b'\n', &mut self.line).await.ok()?;
            let line = std::mem::take(&mut self.line);
            if line.is_empty() {
                return None;
            }
            let is_cut = line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n");
            let is_rest_of_long_line = std::mem::replace(&mut self.skipping, is_cut);
            if !is_rest_of_long_line {
                return Some(if is_cut {
                    ParsedLine::TooLong
                } else {
                    parse(&String::from_utf8_lossy(&line))
                });
            }
        }
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> ParsedLine<T> {
    let mut parsed = serde_json::from_str(text);
    if parsed.is_err() && text.starts_with('{') {
        parsed = serde_json::from_str(&replace_lone_surrogates(text));
    }
    parsed.map_or_else(|_| ParsedLine::Other(text.to_owned()), ParsedLine::Json)
}

/// JavaScript cuts strings between the halves of an emoji, and writes a half that is not text.
fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    // A whole pair and an escaped backslash are matched only to be passed over. The group is a lone half.
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\\\").expect("the pattern is valid")
    });
    ESCAPE.replace_all(json, |found: &Captures| found.get(1).map_or(&found[0], |_| "\u{FFFD}").to_owned())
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
                ParsedLine::Json(value) => value,
                ParsedLine::Other(text) => json!(["other", text]),
                ParsedLine::TooLong => json!("too long"),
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
