//! The real binary, driven over stdio and from the command line, against the fake CLI.

mod acp;
mod approvals;
mod bad_input;
mod batches;
mod changes;
mod cli;
mod cursor;
mod dispatching;
mod fallback;
mod faults;
mod follow_ups;
mod formats;
mod fuzz;
#[cfg(target_os = "linux")]
mod interrupted;
mod launching;
#[cfg(unix)]
mod losses;
mod manual;
mod midway;
mod outcomes;
mod patience;
mod piped;
mod projects;
mod protocol;
mod references;
mod repeats;
mod schemas;
#[cfg(unix)]
mod slow_git;
mod standbys;
mod stopping;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod truthful;
#[cfg(unix)]
mod versions;
mod waiting;
mod wires;

use support::*;

fn yolo() -> Sandbox {
    Sandbox::new().with("AGENT_PERMISSION", "yolo")
}

/// A prompt whose turn stops at the gate, and then answers "done".
fn held_at(gate: &Gate) -> String {
    script(json!([gate.step(), {"text": "done"}]))
}

/// Returns once the session's progress has a step with this text.
#[track_caller]
fn await_step(server: &mut Client, session: &str, text: &str) {
    let call = server.begin("wait_sessions", json!({"session_ids": [session], "wait_ms": 110_000}));
    server.receive(|message| message["params"]["message"].as_str().is_some_and(|step| step.contains(text)));
    server.cancel(call);
}

/// The entries of the fake CLI's log that have this field.
fn logged(sandbox: &Sandbox, field: &str) -> Vec<Value> {
    sandbox.fake_log().into_iter().filter(|entry| entry.get(field).is_some()).collect()
}

fn last_prompt(sandbox: &Sandbox) -> Value {
    logged(sandbox, "prompt").pop().unwrap()["prompt"].take()
}

/// How the process that got the latest prompt was started.
fn last_start(sandbox: &Sandbox) -> Value {
    let pid = logged(sandbox, "prompt").pop().unwrap()["pid"].take();
    logged(sandbox, "started").into_iter().find(|start| start["pid"] == pid).unwrap()
}

/// The argument that follows `flag` in a start.
fn argument(start: &Value, flag: &str) -> Value {
    let args = start["args"].as_array().unwrap();
    args.iter().position(|arg| arg == flag).map(|at| args[at + 1].clone()).unwrap_or_default()
}
