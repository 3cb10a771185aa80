//! codex's log of its model requests.

use std::sync::LazyLock;

use regex::Regex;

use crate::backend::Launch;
use crate::backend::reply_log::{LogLine, ReplyLog};
use crate::config::Env;

const EVENTS_OVER_HTTP: &str = "codex_api::sse::responses=trace";
/// These give two lines before each request, and the events that come over a WebSocket.
const FOR_A_BUDGET: &str =
    "codex_api::endpoint=info,tungstenite::protocol=trace,tungstenite::protocol::frame=off";

pub fn turn_on(env: &mut Env, launch: &Launch) {
    ReplyLog::turn_on(env, EVENTS_OVER_HTTP);
    if launch.has_budget {
        ReplyLog::turn_on(env, FOR_A_BUDGET);
    }
}

pub fn classify(line: &str) -> LogLine<'_> {
    static NO_OUTPUT: LazyLock<Regex> = LazyLock::new(|| pattern(r#""output_tokens":\s*0\b"#));
    static REQUEST_BEGINS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"codex_api::endpoint::responses(_websocket)?(\x1b\[[0-9]+m|:)+ new\s*$"));
    static OUR_LEVELS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^\S+ +(\x1b\[[0-9]+m)* ?(TRACE|DEBUG|INFO|WARN).*(codex_api::|tungstenite::protocol)")
    });
    if let Some((_, event)) = line.split_once("SSE event: ") {
        return classify_event(event);
    }
    match line.split_once("Received message ") {
        // codex warms up a new WebSocket with a request that asks for no reply.
        Some((_, event)) if NO_OUTPUT.is_match(event) => LogLine::Noise,
        Some((_, event)) => classify_event(event),
        None if REQUEST_BEGINS.is_match(line) => LogLine::Preparing,
        None if OUR_LEVELS.is_match(line) => LogLine::Noise,
        None => LogLine::Other,
    }
}

fn classify_event(event: &str) -> LogLine<'_> {
    const ENDS: [&str; 3] = ["response.completed", "response.incomplete", "response.failed"];
    if ENDS.iter().any(|end| event.contains(end)) {
        LogLine::Event(event)
    } else if event.contains("response.created") {
        LogLine::Request
    } else {
        LogLine::Noise
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is valid")
}
