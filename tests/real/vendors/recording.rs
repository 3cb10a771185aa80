//! A model with fixed replies, and the recording of what a CLI then prints. See `tests/fixtures/streams`.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use regex::{Captures, Regex};

use crate::rig::*;
use crate::support::model::Response;
use crate::support::*;

/// Long or changeable fields that no reader looks at.
const LEFT_OUT: &[&str] = &[
    "agents",
    "availableDecisions",
    "capabilities",
    "commandActions",
    "commands",
    "completedAtMs",
    "emittedAtMs",
    "internal_chat_message_metadata_passthrough",
    "memory_paths",
    "messaging_socket_path",
    "modelUsage",
    "model_usage_since_last_result",
    "models",
    "pid",
    "plugins",
    "processId",
    "skills",
    "slash_commands",
    "startedAtMs",
    "subagent_stats",
    "timestamp",
    "transcript_path",
    "uuid",
    "written_at",
];

/// A model that streams each list of events in turn, and the last one from then on.
pub fn replying(replies: Vec<Vec<Value>>) -> Model {
    let next = AtomicUsize::new(0);
    Model::answering(move |_| {
        Response::events(&replies[next.fetch_add(1, Ordering::SeqCst).min(replies.len() - 1)])
    })
}

/// Runs one task with this config of ours. With `RECORD_STREAMS=1`, the CLI's output becomes the stream `name`.
pub fn run_recorded(rig: &Rig, name: &str, config: &str, task: Value) -> Reply {
    if std::env::var_os("RECORD_STREAMS").is_none() {
        rig.configure(config);
        return rig.server().run(task);
    }
    let cli = rig.cli.to_string();
    let (real, tee, output) = (rig.bin.join(&cli), which::which("tee").unwrap(), rig.root.join("output"));
    let script =
        format!("[ \"$1\" = exec-server ] && exec {real:?} \"$@\"\n{real:?} \"$@\" | {tee:?} {output:?}");
    rig.install_script("recorder", &script);
    rig.configure(&format!("{config}\n[backends.{cli}]\ncommand = 'recorder'"));
    let mut server = rig.server();
    let reply = server.run(task);
    rig.quit(server);
    let file =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/streams/{cli}/{name}.jsonl"));
    std::fs::write(file, scrubbed(&std::fs::read_to_string(output).unwrap(), rig)).unwrap();
    reply
}

fn scrubbed(output: &str, rig: &Rig) -> String {
    let mut text = String::new();
    for mut message in output.lines().map(|line| serde_json::from_str(line).unwrap()).filter(is_of_the_turn) {
        leave_out_fields(&mut message);
        text += &format!("{message}\n");
    }
    for (path, plain) in [(&rig.work, "/project"), (&rig.home, "/home/me"), (&rig.root, "/test")] {
        let path = path.to_str().unwrap();
        text = text.replace(path, plain).replace(&path.replace('/', "%2F"), &plain.replace('/', "%2F"));
    }
    let text = Regex::new(r"127\.0\.0\.1:\d+").unwrap().replace_all(&text, "localhost");
    let text = Regex::new(r#"("retry_delay_ms":)[\d.]+"#).unwrap().replace_all(&text, "${1}500");
    let mut ids = Vec::new();
    let number = |found: &Captures| {
        if !ids.contains(&found[0].to_owned()) {
            ids.push(found[0].to_owned());
        }
        format!("id{}", ids.iter().position(|id| *id == found[0]).unwrap() + 1)
    };
    Regex::new(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").unwrap().replace_all(&text, number).into_owned()
}

/// A CLI also describes its session and the machine, and codex repeats its whole prompt.
fn is_of_the_turn(message: &Value) -> bool {
    let Some(method) = message["method"].as_str() else {
        return message.get("type").is_some() || message["result"].get("stopReason").is_some();
    };
    let is_listing = ["available_commands_update", "config_option_update"]
        .iter()
        .any(|kind| message["params"]["update"]["sessionUpdate"] == *kind);
    if ["session/", "_understudy/", "_x.ai/session_notification", "_x.ai/hooks"]
        .iter()
        .any(|start| method.starts_with(start))
    {
        return !is_listing;
    }
    let is_prompt =
        ["message", "additional_tools"].iter().any(|kind| message["params"]["item"]["type"] == *kind);
    let kept = ["item/", "rawResponseItem/", "turn/completed", "hook/", "error", "thread/tokenUsage/"];
    !is_prompt && kept.iter().any(|start| method.starts_with(start))
}

fn leave_out_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !LEFT_OUT.contains(&name.as_str()));
            fields.values_mut().for_each(leave_out_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(leave_out_fields),
        _ => {}
    }
}

/// A text as Windows programs save it.
pub fn in_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
