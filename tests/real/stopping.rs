//! However a turn is stopped, nothing is left of it and its conversation can go on.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::rig::*;
use crate::support::gate::Visitor;
use crate::support::*;

conformance!(a_stopped_turn_leaves_nothing_and_can_be_continued, a_dying_server_or_worker_leaves_nothing);

/// A turn that is in the middle of a command, and has left another process in an OS session of its own.
struct Busy {
    call: u64,
    processes: [Visitor; 2],
}

impl Busy {
    fn start(server: &mut Client, timeout_ms: u64) -> Self {
        let gate = Gate::new();
        let prompt = doing([shell(format!("{} && {}", gate.escaping_command(), gate.command()))]);
        let call = server
            .begin("run_agent", json!({"session_id": "work", "prompt": prompt, "timeout_ms": timeout_ms}));
        Self { call, processes: [gate.arrival(), gate.arrival()] }
    }

    fn assert_dies(self) {
        self.processes.into_iter().for_each(Visitor::assert_dies);
    }
}

const LONG_MS: u64 = 600_000;

#[track_caller]
fn assert_ended(server: &mut Client, reason: &str) {
    assert_has(&server.run(json!({"session_id": "work"})), json!({"status": "error", "reason": reason}));
}

fn a_stopped_turn_leaves_nothing_and_can_be_continued(rig: Rig) {
    let rig = rig.with("AGENT_PERMISSION", "yolo");
    let mut server = rig.server();
    // The backend is started first, so that its start does not count against the short deadline.
    let first = server.run(
        json!({"session_id": "work", "prompt": format!("The word is heron. {}", doing([shell("true")]))}),
    );
    let late = Busy::start(&mut server, 8000);
    assert_has(&server.finish(late.call), json!({"reason": "timeout", "exit_code": 124}));
    late.assert_dies();

    let cancelled = Busy::start(&mut server, LONG_MS);
    server.cancel(cancelled.call);
    cancelled.assert_dies();
    assert_ended(&mut server, "cancelled");

    let replaced = Busy::start(&mut server, LONG_MS);
    let reply = server.run(json!({"session_id": "work", "prompt": doing([]), "interrupt": true}));
    assert_has(&server.finish(replaced.call), json!({"status": "error"}));
    replaced.assert_dies();
    assert_has(
        &reply,
        json!({"status": "success", "turn": 5, "backend_session_id": first["backend_session_id"]}),
    );
    assert!(rig.has_seen("The word is heron."));
    rig.quit(server);
}

fn a_dying_server_or_worker_leaves_nothing(rig: Rig) {
    let rig = rig.with("AGENT_PERMISSION", "yolo");
    let signal = |pid: i32, signal| kill(Pid::from_raw(pid), signal).unwrap();
    let endings: [&dyn Fn(&mut Client); 6] = [
        &|server| assert_eq!(server.close(), Some(0)),
        &|server| signal(server.child.id() as i32, Signal::SIGTERM),
        &|server| signal(-(server.child.id() as i32), Signal::SIGTERM),
        &|server| signal(-(server.child.id() as i32), Signal::SIGKILL),
        &|_| signal(rig.workers()[0] as i32, Signal::SIGTERM),
        &|_| signal(rig.workers()[0] as i32, Signal::SIGKILL),
    ];
    for end in endings {
        let mut server = rig.server();
        let busy = Busy::start(&mut server, LONG_MS);
        end(&mut server);
        busy.assert_dies();
        assert_ended(&mut rig.server(), "interrupted");
        rig.quit(server);
    }
}
