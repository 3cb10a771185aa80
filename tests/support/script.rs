//! A prompt carries the script that the scripted model or the fake CLI then plays. It travels as
//! hex, so that no CLI rewrites it.

use serde_json::Value;

/// The prompt for a list of steps. `model.rs` and `fake_cli` each list the steps that they know.
pub fn script(steps: Value) -> String {
    format!("SCRIPT{}END", hex::encode(steps.to_string()))
}

/// The steps of the last script in `text`.
pub fn steps_in(text: &str) -> Option<Vec<Value>> {
    let steps = |rest: &str| serde_json::from_slice(&hex::decode(rest.split_once("END")?.0).ok()?).ok();
    text.rsplit("SCRIPT").find_map(steps)
}

/// The text of a step such as `{"text": "ab", "repeat": 3}`.
pub fn text_of(step: &Value) -> String {
    step["text"].as_str().unwrap_or_default().repeat(step["repeat"].as_u64().unwrap_or(1) as usize)
}

/// Plays `{"gate": PORT}`: tells the test that we are here, and waits until it lets us go on.
pub fn wait_at(port: u64) {
    use std::io::{Read, Write};
    let Ok(mut line) = std::net::TcpStream::connect(("127.0.0.1", port as u16)) else { return };
    line.write_all(&std::process::id().to_be_bytes()).ok();
    line.read_exact(&mut [0]).ok();
}
