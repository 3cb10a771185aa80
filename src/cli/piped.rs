//! What `understudy run` is sent on its stdin.

use std::io::{BufRead, IsTerminal, Read};
use std::time::Duration;

use super::output::{Output, Tone};
use crate::blocking::blocking;
use crate::domain::Failure;
use crate::process;
use crate::session::{MAX_PROMPT_BYTES, check_prompt_size};

/// A script may leave our stdin open and never write to it.
const PATIENCE: Duration = Duration::from_secs(3);

/// The input, if there is any. A pipeline's is waited for, however long its first command takes.
pub async fn read_if_sent(output: &Output) -> Result<Option<String>, Failure> {
    if std::io::stdin().is_terminal() {
        return Ok(None);
    }
    let mut has_begun = std::pin::pin!(blocking(|| drop(std::io::stdin().lock().fill_buf())));
    if tokio::time::timeout(PATIENCE, &mut has_begun).await.is_err() {
        if !process::is_end_of_pipeline() {
            output.aside(
                Tone::Warning,
                "Nothing came on stdin within 3 s, so the task runs without it. To wait for it, add `--file -`; \
                 if there is none, add `</dev/null`.",
            );
            return Ok(None);
        }
        output.aside(Tone::Quiet, "waiting for the input on stdin");
        has_begun.await;
    }
    Ok(Some(read().await?).filter(|text| !text.trim().is_empty()))
}

/// Reads a little past the limit, so that an endless input is refused for its size.
pub async fn read() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = blocking(move || {
        std::io::stdin().take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    });
    let bytes = read.await.map_err(|error| {
        Failure::invalid(format!("Cannot read stdin: {error}."), "Give the text in a file.")
    })?;
    check_prompt_size(bytes.len())?;
    // A stray byte in a log is no reason to refuse it.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(Failure::invalid("stdin is not text.", "Send it as UTF-8."));
    }
    Ok(text.into_owned())
}
