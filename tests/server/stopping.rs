//! However a turn ends, no process is left, and no session is shown as running.

use crate::support::gate::Visitor;
use crate::support::sandbox::{has_ended, kill};
use crate::*;

/// A turn that has edited a file, left a process in an OS session of its own, and is now in a command.
struct Busy {
    server: Client,
    call: u64,
    processes: [Visitor; 2],
    sandbox: Sandbox,
}

impl Busy {
    fn new(mut task: Value) -> Self {
        let (sandbox, gate) = (yolo(), Gate::new());
        let steps = json!([{"write": "a.txt", "content": "a"}, {"text": "Working."}, {"shell": gate.escaping_command()}, {"shell": gate.command()}, {"text": "done"}]);
        (task["prompt"], task["session_id"]) = (script(steps).into(), "busy".into());
        let mut server = sandbox.server();
        let call = server.begin("run_agent", task);
        Self { processes: [gate.arrival(), gate.arrival()], server, call, sandbox }
    }

    #[track_caller]
    fn assert_ends_as(self, reason: &str) {
        self.processes.into_iter().for_each(Visitor::assert_dies);
        let mut other = self.sandbox.server();
        let expected = json!({"status": "error", "reason": reason, "result": "Working.", "changes": [{"path": "a.txt"}]});
        assert_has(&other.run(json!({"session_id": "busy"})), expected);
        assert_has(
            &other.run(json!({"session_id": "busy", "prompt": "Go on."})),
            json!({"status": "success", "turn": 2}),
        );
        drop((other, self.server));
        self.sandbox.assert_falls_quiet();
    }
}

#[test]
fn a_cancel_stops_the_turn_that_its_call_started() {
    let mut busy = Busy::new(json!({}));
    busy.server.cancel(busy.call);
    busy.assert_ends_as("cancelled");
}

#[test]
fn stop_sessions_returns_once_everything_is_gone() {
    let mut busy = Busy::new(json!({"detach": true}));
    let stopped = busy.sandbox.server().call("stop_sessions", json!({"session_ids": ["busy"]}));
    assert!(!stopped.is_error && !busy.processes.iter().any(Visitor::is_alive));
    assert_has(
        &stopped,
        json!({"sessions": [{"session_id": "busy", "status": "error", "reason": "cancelled"}]}),
    );
    assert_has(&busy.server.finish(busy.call), json!({"reason": "cancelled"}));
    busy.assert_ends_as("cancelled");
}

#[test]
fn the_end_of_the_hosts_input_stops_the_turn() {
    let mut busy = Busy::new(json!({}));
    assert_eq!(busy.server.close(), Some(0));
    busy.assert_ends_as("interrupted");
}

#[cfg(unix)]
#[test]
fn any_signal_to_the_server_or_its_group_stops_the_turn() {
    use nix::sys::signal::{Signal, kill};
    for (signal, sign) in [
        (Signal::SIGTERM, 1),
        (Signal::SIGINT, 1),
        (Signal::SIGKILL, 1),
        (Signal::SIGTERM, -1),
        (Signal::SIGKILL, -1),
    ] {
        let busy = Busy::new(json!({}));
        kill(nix::unistd::Pid::from_raw(sign * busy.server.child.id().cast_signed()), signal).unwrap();
        busy.assert_ends_as("interrupted");
    }
}

#[test]
fn a_killed_worker_is_cleared_up_by_its_server_with_nobody_waiting() {
    let mut busy = Busy::new(json!({"wait_ms": 0}));
    assert_has(&busy.server.finish(busy.call), json!({"status": "running"}));
    kill(busy.sandbox.workers()[0]);
    busy.assert_ends_as("interrupted");
}

#[test]
fn a_killed_worker_with_no_server_is_cleared_up_by_the_next_reader() {
    let mut busy = Busy::new(json!({"detach": true}));
    busy.server.kill();
    let worker = busy.sandbox.workers()[0];
    kill(worker);
    assert!(has_ended(worker));
    assert_has(
        &busy.sandbox.cli(&["sessions", "--json"]).json(),
        json!({"sessions": [{"reason": "interrupted"}]}),
    );
    busy.assert_ends_as("interrupted");
}

#[test]
fn a_killed_cli_takes_its_commands_with_it() {
    let busy = Busy::new(json!({}));
    kill(last_start(&busy.sandbox)["pid"].as_u64().unwrap() as u32);
    busy.assert_ends_as("failed");
}

#[test]
fn a_detached_turn_keeps_its_deadline_with_nobody_attached() {
    let (sandbox, gate) = (yolo(), Gate::new());
    let prompt = script(json!([{"shell": gate.escaping_command()}, {"shell": gate.command()}]));
    let id = sandbox.cli(&["run", "--detach", "--timeout-ms", "1500", &prompt]).stdout;
    sandbox.assert_falls_quiet();
    let reply = sandbox.server().run(json!({"session_id": id}));
    assert_has(&reply, json!({"status": "error", "reason": "timeout", "exit_code": 124}));
    assert_says(&reply["error"], "timeout_ms");
}

#[test]
fn a_detached_turn_survives_its_host_and_is_found_by_workspace() {
    for leave in [Client::kill, |server: &mut Client| assert_eq!(server.close(), Some(0))] {
        let (sandbox, gate) = (Sandbox::new(), Gate::new());
        let mut server = sandbox.server();
        server.begin("run_agent", json!({"prompt": held_at(&gate), "detach": true, "label": "long"}));
        let turn = gate.arrival();
        leave(&mut server);

        let mut other = sandbox.server();
        let found = other.call("inspect_session", json!({"cwd": sandbox.work}));
        assert_has(&found, json!({"sessions": [{"status": "running", "label": "long"}]}));
        assert_has(
            &other.call("list_agents", json!({}))["workspace"],
            json!({"sessions": [{"label": "long"}]}),
        );
        turn.release();
        assert_has(
            &other.run(json!({"session_id": found["sessions"][0]["session_id"]})),
            json!({"status": "success", "result": "done"}),
        );
        drop(other);
        sandbox.assert_falls_quiet();
    }
}

#[test]
fn what_a_finished_turn_left_running_goes_with_its_server() {
    let (sandbox, gate) = (yolo(), Gate::new());
    let mut server = sandbox.server();
    server.run(json!({"prompt": script(json!([{"shell": gate.escaping_command()}, {"text": "ok"}]))}));
    let left = gate.arrival();
    server.kill();
    left.assert_dies();
    sandbox.assert_falls_quiet();
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_that_also_clears_its_environment_is_stopped() {
    let (sandbox, gate) = (yolo(), Gate::new());
    let hidden = format!("env -i PATH=\"$PATH\" {}", gate.escaping_command());
    let mut server = sandbox.server();
    let id = server.run(json!({"prompt": script(json!([{"shell": hidden}, {"text": "ok"}]))})).id();
    let left = gate.arrival();
    server.call("stop_sessions", json!({"session_ids": [id]}));
    assert!(!left.is_alive());
}

#[test]
fn a_worker_killed_at_any_stage_leaves_a_truthful_session() {
    let (sandbox, gate) = (yolo().with_config("max_parallel = 1\nstandby = false"), Gate::new());
    let stages = [
        json!({"prompt": held_at(&gate)}),
        json!({"prompt": script(json!([{"shell": gate.command()}]))}),
        json!({"prompt": "hi", "check": gate.command()}),
    ];
    for mut task in stages {
        let mut server = sandbox.server();
        task["wait_ms"] = 0.into();
        let running = server.run(task).id();
        let process = gate.arrival();
        let behind = server.run(json!({"session_id": running, "prompt": "Next.", "wait_ms": 0}));
        let queued = server.run(json!({"prompt": held_at(&gate), "wait_ms": 0}));
        assert_has(&json!([behind.value, queued.value]), json!([{"status": "queued"}, {"status": "queued"}]));
        sandbox.workers().into_iter().for_each(kill);
        process.assert_dies();
        let ended = server.call("wait_sessions", json!({"session_ids": [running, queued.id()]}));
        assert_has(
            &ended,
            json!({"sessions": [{"reason": "interrupted", "turn": 2}, {"reason": "interrupted"}], "pending": []}),
        );
        assert_has(
            &server.call("inspect_session", json!({"session_id": running, "view": "prompt"})),
            json!({"result": "Next."}),
        );
        drop(server);
        sandbox.assert_falls_quiet();
        while !gate.is_empty() {}
    }
}
