//! Hosts that each have their own version of Understudy, and share one store.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use crate::*;

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = read(path);
    change(&mut json);
    std::fs::write(path, json.to_string()).unwrap();
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Leaves the first turn of session `a` on record as running.
fn kill_worker_in_a_turn(sandbox: &Sandbox, gate: &Gate) {
    sandbox.cli(&["run", "--detach", "--session", "a", &held_at(gate)]);
    let _turn = gate.arrival();
    let worker = sandbox.workers()[0];
    sandbox::kill(worker);
    assert!(sandbox::has_ended(worker));
}

#[test]
fn fields_that_a_later_version_added_outlive_a_follow_up_and_a_recovery() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    kill_worker_in_a_turn(&sandbox, &gate);
    let [session, turn] = ["session.json", "0001.json"].map(|name| sandbox.store().join("a").join(name));
    edit(&session, |json| json["defaults"]["colour"] = 5.into());
    edit(&turn, |json| json["workflow"] = "ship".into());

    assert_eq!(sandbox.cli(&["run", "--session", "a", "hi"]).code, Some(0));
    assert_has(&read(&session), json!({"turns": 2, "defaults": {"colour": 5}}));
    assert_has(&read(&turn), json!({"workflow": "ship", "state": {"ended": {}}}));
}

#[test]
fn a_newer_versions_killed_worker_is_left_for_that_version_to_clear_up() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    kill_worker_in_a_turn(&sandbox, &gate);
    edit(&sandbox.store().join("a/session.json"), |json| json["version"] = 99.into());
    assert_says(&sandbox.cli(&["sessions", "--json"]).json()["sessions"][0]["error"], "newer Understudy");
    assert!(sandbox.store().join(".live/a").exists());
    assert_eq!(read(&sandbox.store().join("a/0001.json"))["state"], "running");
}

#[test]
fn another_versions_worker_can_be_waited_for_and_stopped_and_gives_way_when_idle() {
    let (sandbox, gate) = (Sandbox::new().with_config("standby = false"), Gate::new());
    let (mut theirs, mut ours) = (sandbox.server(), sandbox.server());
    let mut start_theirs = |id: &str| {
        theirs.run(json!({"session_id": id, "prompt": held_at(&gate), "wait_ms": 0}));
        edit(&sandbox.store().join(".live").join(id), |live| live["protocol"] = 99.into());
        gate.arrival()
    };
    let turn = start_theirs("a");
    assert_says(&ours.run(json!({"session_id": "a", "prompt": "hi"}))["error"], "another version");
    let wait = ours.begin("run_agent", json!({"session_id": "a"}));
    turn.release();
    assert_has(&ours.finish(wait), json!({"status": "success", "turn": 1}));
    assert_has(
        &ours.run(json!({"session_id": "a", "prompt": "hi"})),
        json!({"status": "success", "turn": 2, "notes": null}),
    );

    let turn = start_theirs("b");
    assert_has(
        &ours.call("stop_sessions", json!({"session_ids": ["b"]})),
        json!({"sessions": [{"reason": "interrupted"}]}),
    );
    turn.assert_dies();
}

#[test]
fn a_worker_tells_a_front_end_of_another_version_what_to_do() {
    for request in [json!({"protocol": 99, "request": {"Anything": 1}}), json!({"Submit": {}})] {
        let sandbox = Sandbox::new();
        let mut worker =
            sandbox.understudy(&["__worker"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(worker.stdin.as_ref().unwrap(), "{request}").unwrap();
        let _open = worker.stdin.take();
        let reply = sandbox::Ran::from(worker.wait_with_output().unwrap()).json();
        assert_says(&reply["Refused"]["message"], "Restart the host");
    }
}
