//! When a backend is started ahead, and when that one is not used.

use crate::support::gate::Visitor;
use crate::*;

/// Each backend that starts comes to the gate.
fn watched(config: &str) -> (Sandbox, Gate) {
    let gate = Gate::new();
    (Sandbox::new().with("FAKE_AT_START", script(json!([gate.step()]))).with_config(config), gate)
}

fn pass(process: Visitor) -> u32 {
    let pid = process.pid;
    process.release();
    pid
}

fn standby(server: &mut Client, gate: &Gate) -> u32 {
    server.call("list_agents", json!({}));
    pass(gate.arrival())
}

#[test]
fn a_standby_serves_one_session_and_another_takes_its_place() {
    let (sandbox, gate) = watched("");
    let mut server = sandbox.server();
    server.request("tools/list", json!({}));
    assert!(sandbox.workers().is_empty(), "nothing starts at launch");
    let first = standby(&mut server, &gate);
    server.run(json!({"prompt": "hi"}));
    assert_eq!(last_start(&sandbox)["pid"], first);
    let second = pass(gate.arrival());
    server.run(json!({"prompt": "hi"}));
    assert_eq!(last_start(&sandbox)["pid"], second);
    let third = gate.arrival();
    server.kill();
    third.assert_dies();
    sandbox.assert_falls_quiet();
}

#[test]
fn a_change_to_what_the_backend_has_read_means_a_cold_start() {
    let changes: [fn(&Sandbox); 5] = [
        |sandbox| sandbox.write_home(".claude/settings.json", r#"{"model": "opus"}"#),
        |sandbox| sandbox.write_home(".claude/skills/new/SKILL.md", "A skill."),
        |sandbox| sandbox.write(".mcp.json", "{}"),
        |sandbox| sandbox.write("README.md", "changed"),
        |sandbox| drop(sandbox.git("commit --allow-empty -qm second")),
    ];
    for change in changes {
        let (sandbox, gate) = watched("");
        let mut server = sandbox.server();
        server.call("list_agents", json!({}));
        let stale = gate.arrival();
        change(&sandbox);
        let call = server.begin("run_agent", json!({"prompt": "hi"}));
        stale.assert_dies();
        gate.arrival().release();
        assert_has(&server.finish(call), json!({"status": "success"}));
    }
}

#[test]
fn a_standby_that_has_died_costs_nothing() {
    let (sandbox, gate) = watched("");
    let mut server = sandbox.server();
    let pid = standby(&mut server, &gate);
    sandbox.workers().into_iter().chain([pid]).for_each(sandbox::kill);
    assert!(sandbox::has_ended(pid));
    let call = server.begin("run_agent", json!({"prompt": "hi"}));
    gate.arrival().release();
    assert_has(&server.finish(call), json!({"status": "success", "turn": 1}));
}

#[test]
fn there_are_two_at_most() {
    let (sandbox, gate) = watched("");
    let mut server = sandbox.server();
    let [oldest, second, third] = ["a", "b", "c"].map(|folder| {
        sandbox.write_home(&format!("{folder}/file"), "");
        server.call("list_agents", json!({"cwd": sandbox.home.join(folder)}));
        gate.arrival()
    });
    oldest.assert_dies();
    assert!(second.is_alive() && third.is_alive());
}

#[test]
fn there_is_none_where_the_user_has_hooks_or_has_said_no() {
    for (config, settings) in [("standby = false", "{}"), ("", r#"{"hooks": {"SessionStart": []}}"#)] {
        let sandbox = Sandbox::new().with_config(config);
        sandbox.write_home(".claude/settings.json", settings);
        let mut server = sandbox.server();
        server.call("list_agents", json!({}));
        (0..3).for_each(|_| drop(server.run(json!({"prompt": "hi"}))));
        assert_eq!(logged(&sandbox, "started").len(), 3);
    }
}
