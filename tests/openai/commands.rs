//! `run_command`.
#![cfg(unix)]

use crate::*;

fn run(command: &str) -> (&'static str, Value) {
    ("run_command", json!({"command": command}))
}

#[test]
fn a_command_obeys_the_rules_and_reports_its_code_and_the_end_of_its_output() {
    let rig = Rig::new();
    rig.write("big", "line\n".repeat(100_000) + "the end\n");
    let (reply, [failed, long, refused]) =
        rig.uses([run("echo no >&2; exit 3"), run("cat big"), run("git rm big")]);
    assert_eq!(failed, "Exit code 3.\nno\n");
    assert!(long.len() <= 32 << 10 && long.contains("Only the end") && long.ends_with("the end\n"));
    assert_holds(&refused, "not allowed");
    assert_has(&reply, json!({"reason": "denied", "denied": ["git rm big"], "changes": []}));
}

#[test]
fn a_command_that_the_caller_approves_is_run() {
    let rig = Rig::new().with_config("approvals = 'caller'");
    let mut server = rig.server();
    let id = server.run(json!({"prompt": script(json!([{"shell": "git rm README.md"}]))})).id();
    assert!(rig.read("README.md").is_some());
    let reply = server.call("answer_session", json!({"session_id": id, "allow": true}));
    assert_has(&reply, json!({"status": "success", "changes": [{"change": "deleted"}]}));
}

#[test]
fn a_command_gets_no_keys() {
    let rig = Rig::new().with_config("[backends.other]\nkind = 'openai'\napi_key_env = 'GATE'");
    let variables =
        [("OPENAI_API_KEY", "k"), ("GATE", "g"), ("DB", "postgres://me:pw@db/x"), ("KEPT", "yes")];
    let rig = variables
        .iter()
        .fold(rig.with("AGENT_PERMISSION", "yolo"), |rig, (name, value)| rig.with(name, value));
    assert_eq!(
        rig.uses([run("echo $OPENAI_API_KEY$GATE$DB $KEPT")]).1,
        ["Exit code 0.\npostgres://db/x yes\n"]
    );
}

#[test]
fn a_command_past_its_timeout_is_stopped_and_the_turn_goes_on() {
    let rig = Rig::new().with_config("[backends.openai]\ncommand_timeout_secs = 1");
    let (reply, [told]) = rig.uses([run("echo begun; sleep 1000 | cat")]);
    assert!(told.contains("stopped after 1 s") && told.ends_with("begun\n"), "{told}");
    assert_says(&reply["notes"], "command_timeout_secs");
    assert!(rig.processes().iter().all(|(_, args)| !args.contains("sleep")));
}

#[test]
fn stopping_a_turn_ends_its_command() {
    let (rig, gate) = (Rig::new().with("AGENT_PERMISSION", "yolo"), Gate::new());
    let mut server = rig.server();
    let command = format!("exec 3<>/dev/tcp/127.0.0.1/{}; printf 0000 >&3; cat <&3", gate.port);
    let call =
        server.begin("run_agent", json!({"session_id": "s", "prompt": script(json!([{"shell": command}]))}));
    let visitor = gate.arrival();
    server.call("stop_sessions", json!({"session_ids": ["s"]}));
    visitor.assert_dies();
    assert_eq!(server.finish(call)["reason"], "cancelled");
}
