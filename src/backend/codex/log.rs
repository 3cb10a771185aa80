//! codex's log of its model requests.

use serde_json::Value;

use crate::backend::Launch;
use crate::backend::reply_log::{LogLine, ReplyLog};
use crate::config::Env;

const EVENTS_OVER_HTTP: &str = "codex_api::sse::responses=trace";
/// These give two lines before each request, and the events that come over a WebSocket.
const FOR_A_BUDGET: &str =
    "codex_api::endpoint=info,tungstenite::protocol=trace,tungstenite::protocol::frame=off";
const TARGETS: [&str; 2] = ["codex_api::", "tungstenite::protocol"];
const REQUEST_TARGETS: [&str; 2] =
    ["codex_api::endpoint::responses", "codex_api::endpoint::responses_websocket"];

pub fn turn_on(env: &mut Env, launch: &Launch) {
    ReplyLog::turn_on(env, EVENTS_OVER_HTTP);
    if launch.has_budget {
        ReplyLog::turn_on(env, FOR_A_BUDGET);
    }
}

/// One line of the log.
struct Record {
    is_error: bool,
    /// The module that wrote it.
    target: String,
    message: String,
}

impl Record {
    /// `None` for a line that is not from one of the modules whose log we turn on.
    fn read(line: &str) -> Option<Self> {
        let record = if line.starts_with('{') { Self::from_json(line) } else { Self::from_text(line) };
        record.filter(|record| TARGETS.iter().any(|target| record.target.starts_with(target)))
    }

    /// The user's `LOG_FORMAT=json` gives this form.
    fn from_json(line: &str) -> Option<Self> {
        let record: Value = serde_json::from_str(line).ok()?;
        Some(Self {
            is_error: record["level"] == "ERROR",
            target: record["target"].as_str()?.to_owned(),
            message: record["fields"]["message"].as_str()?.to_owned(),
        })
    }

    /// The form is `TIME LEVEL SPANS: TARGET: MESSAGE`, with colours.
    fn from_text(line: &str) -> Option<Self> {
        let plain = anstream::adapter::strip_str(line).to_string();
        let (head, rest) = plain.split_at(TARGETS.iter().filter_map(|target| plain.find(target)).min()?);
        let (target, message) = rest.split_once(": ")?;
        Some(Self {
            is_error: head.contains(" ERROR "),
            target: target.to_owned(),
            message: message.trim().to_owned(),
        })
    }
}

pub fn classify(line: &str) -> LogLine {
    let Some(Record { is_error: false, target, message }) = Record::read(line) else { return LogLine::Other };
    if let Some(event) = message.strip_prefix("SSE event: ") {
        return classify_event(event);
    }
    match message.strip_prefix("Received message ").map(classify_event) {
        Some(LogLine::Event(event)) if is_warm_up(&event) => LogLine::Noise,
        Some(line) => line,
        None if message == "new" && REQUEST_TARGETS.contains(&&*target) => LogLine::Preparing,
        None => LogLine::Noise,
    }
}

fn classify_event(event: &str) -> LogLine {
    const ENDS: [&str; 3] = ["response.completed", "response.incomplete", "response.failed"];
    if ENDS.iter().any(|end| event.contains(end)) {
        LogLine::Event(event.to_owned())
    } else if event.contains("response.created") {
        LogLine::Request
    } else {
        LogLine::Noise
    }
}

/// codex warms up a new WebSocket with a request that asks for no reply.
fn is_warm_up(event: &str) -> bool {
    serde_json::from_str::<Value>(event).is_ok_and(|event| event["response"]["usage"]["output_tokens"] == 0)
}
