//! grok's log of its model requests.

use std::sync::LazyLock;

use regex::Regex;

use super::settings;
use crate::backend::Launch;
use crate::backend::reply_log::{self, LogLine, ReplyLog};
use crate::config::Env;

/// The first gives the events, and the second marks those of the agent's own requests.
const DIRECTIVES: &str = "sampling_log=info,xai_grok_sampler::sampling_log=info";

pub fn turn_on(env: &mut Env, launch: &Launch) {
    // This keeps the variable from its commands. It would replace such a list of the user's, which may hide keys.
    if env.get(reply_log::VARIABLE).is_none() && !settings::may_limit_variables(launch) {
        let policy = serde_json::json!({"shell_environment_policy": {"exclude": [reply_log::VARIABLE]}});
        env.set(settings::OVERLAY, policy.to_string());
    }
    ReplyLog::turn_on(env, DIRECTIVES);
}

/// Only [`LogLine::Other`] is kept, which matters as the rest hold the start of the API key. Colour codes
/// stand round each field's name and its `=`.
pub fn classify(line: &str) -> LogLine {
    static DATA: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"data(\x1b\[[0-9]+m)*=(\x1b\[[0-9]+m)*").expect("it is valid"));
    let (head, data) = line.split_at(DATA.find(line).map_or(line.len(), |field| field.end()));
    let is_agents = head.contains("sampling.request");
    match ["\"sse_chunk\"", "\"client_post\"", "\"client_new\""].map(|event| head.contains(event)) {
        [true, ..] if is_agents => LogLine::Event(data.to_owned()),
        [true, ..] => LogLine::SideEvent(data.to_owned()),
        [_, true, _] if is_agents => LogLine::Request,
        [_, true, _] => LogLine::SideRequest,
        [.., true] => LogLine::Preparing,
        [false, false, false] if !is_agents => LogLine::Other,
        _ => LogLine::Noise,
    }
}
