//! What claude says is left of a subscription.

use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::{RateLimit, RateLimitStatus};
use crate::backend::conversation::CLOSE_GRACE;
use crate::backend::{Launch, spawn};
use crate::domain::{QuotaReport, QuotaWindow, Timestamp};

const WINDOWS: [(&str, &str); 2] = [("five_hour", "5h"), ("seven_day", "7d")];

#[derive(Deserialize)]
struct Window {
    /// From 0 to 100.
    utilization: f64,
    resets_at: Option<String>,
}

/// `None` also with an API key, which has no such limits.
pub async fn ask(launch: &Launch) -> Option<Vec<QuotaWindow>> {
    let mut program = launch.program().ok()?;
    program.args(["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]);
    // With no settings, none of the user's hooks or servers start.
    program.args(["--setting-sources", "", "--strict-mcp-config"]);
    let mut pipe = spawn::piped(launch, program).ok()?;
    let request = json!({"subtype": "get_usage", "skip_behaviors": true});
    pipe.send(&json!({"type": "control_request", "request_id": "usage", "request": request}));
    let reply = loop {
        let message = pipe.next().await?;
        if message["type"] == "control_response" {
            break message;
        }
    };
    pipe.close(CLOSE_GRACE).await;
    pipe.kill().await;
    Some(in_usage(&reply["response"]["response"]["rate_limits"]))
}

/// In this event, the share that is used runs from 0 to 1.
pub fn in_event(limit: &RateLimit) -> Option<QuotaReport> {
    let (_, name) = WINDOWS.into_iter().find(|(kind, _)| limit.rate_limit_type.as_deref() == Some(kind))?;
    let resets_at = limit.resets_at.map(Timestamp::from_seconds);
    let window = QuotaWindow { name: name.to_owned(), used_percent: limit.utilization? * 100.0, resets_at };
    let has_credits = limit.overage_status == Some(RateLimitStatus::Other);
    Some(QuotaReport { windows: vec![window], has_credits })
}

fn in_usage(limits: &Value) -> Vec<QuotaWindow> {
    let read = |(kind, name): (&str, &str)| {
        let Window { utilization, resets_at } = Window::deserialize(&limits[kind]).ok()?;
        let resets_at = resets_at.and_then(|text| chrono::DateTime::parse_from_rfc3339(&text).ok());
        Some(QuotaWindow {
            name: name.to_owned(),
            used_percent: utilization,
            resets_at: resets_at.map(|time| SystemTime::from(time).into()),
        })
    };
    WINDOWS.into_iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reply_and_the_event_give_the_same_window() {
        let window =
            QuotaWindow { name: "5h".into(), used_percent: 25.0, resets_at: Some(Timestamp(60_000)) };
        let limits = json!({"five_hour": {"utilization": 25, "resets_at": "1970-01-01T00:01:00.000+00:00"}, "seven_day": null});
        assert_eq!(in_usage(&limits), std::slice::from_ref(&window));
        let event =
            json!({"status": "allowed", "rateLimitType": "five_hour", "utilization": 0.25, "resetsAt": 60});
        assert_eq!(in_event(&RateLimit::deserialize(event).unwrap()).unwrap().windows, [window]);
    }
}
