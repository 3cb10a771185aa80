//! Workflows through the real binary, on the built-in agent and a scripted model.

mod bad_input;
mod built_in;
mod dialect;
mod fronts;
mod limits;
#[cfg(target_os = "linux")]
mod long_run;
mod resuming;
mod status;
#[path = "../support/mod.rs"]
mod support;

use support::builtin::Rig;
use support::*;

/// Stands in a script for a prompt whose agent takes these steps.
fn prompt(steps: Value) -> String {
    json!(script(steps)).to_string()
}

fn saying(text: &str) -> String {
    prompt(json!([{"text": text}]))
}

fn writing(path: &str, content: &str) -> String {
    prompt(json!([{"write": path, "content": content}, {"text": format!("wrote {path}")}]))
}

fn dying() -> String {
    prompt(json!([{"status": 400}]))
}

#[track_caller]
fn run(server: &mut Client, mut request: Value) -> Reply {
    request["wait_ms"] = 110_000.into();
    server.call("run_workflow", request)
}

#[track_caller]
fn run_script(rig: &Rig, script: &str) -> Reply {
    run(&mut rig.server(), json!({"script": script}))
}
