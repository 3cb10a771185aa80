//! Where the kernel gives less, the rules decide, and the result says so.

use crate::*;

fn server(rig: &Rig, kernel: &str) -> Client {
    let mut command = rig.command("fake_cli");
    command.args(["probe", kernel]).arg(&rig.binary);
    Client::start(command)
}

#[test]
fn without_landlock_ordinary_work_runs_by_the_rules_and_read_only_runs_no_command() {
    let rig = Rig::new();
    rig.write("x.sh", "echo ran");
    let mut server = server(&rig, "without-landlock");
    assert_says(
        &server.call("list_agents", json!({}))["sandbox"],
        "none, because this kernel has no Landlock",
    );
    let reply = server.run(task(&["sh x.sh && mv x.sh y.sh", "some-tool"]));
    assert_has(&reply, json!({"denied": ["some-tool"], "changes": [{"path": "x.sh"}, {"path": "y.sh"}]}));
    assert_says(&reply["notes"], "none, because this kernel has no Landlock");

    server.run(json!({"prompt": "ping", "permission": "read-only"}));
    assert!(!rig.model.last_request().contains("run_command"));
}

#[test]
fn without_a_listener_landlock_still_holds_files_and_the_rules_hold_the_rest() {
    let rig = Rig::new().with_config("allow_commands = ['git tag']");
    rig.write_home(".ssh/id", "herons");
    rig.write("x.sh", "echo x > made; cat ~/.ssh/id; echo x > ~/evil");
    let mut server = server(&rig, "with-a-listener");
    assert_says(&server.call("list_agents", json!({}))["sandbox"], "Landlock alone");
    let reply = server.run(task(&["sh x.sh", "some-tool", "git tag v1"]));
    assert_has(&reply, json!({"reason": "denied", "changes": [{"path": "made"}]}));
    assert!(
        reply["denied"][0] == "some-tool"
            && !rig.told()[0].contains("herons")
            && !rig.home.join("evil").exists()
    );
    assert_says(&reply["notes"], "a seccomp listener is already installed");
    assert_eq!(rig.git("tag"), "v1\n");
    assert_has(
        &server.call("undo_changes", json!({"session_id": reply.id()})),
        json!({"restored": ["made"]}),
    );
}

#[test]
fn a_self_test_that_is_killed_as_it_starts_does_not_hold_the_turn_up() {
    let rig = Rig::new();
    let reply = server(&rig, "killed-for-landlock").run(task(&["echo x > made"]));
    assert_has(&reply, json!({"status": "success", "changes": [{"path": "made"}]}));
    assert_says(&reply["notes"], "none, because Landlock does not work here");
    assert_says(&reply["notes"], "SIGSYS");
}

#[test]
fn an_agent_in_the_sandbox_finds_that_it_cannot_build_another() {
    let rig = Rig::new();
    let (_, [told]) = rig.run([&format!("UNDERSTUDY_HOME=$TMPDIR/state {} doctor", rig.binary.display())]);
    assert_holds(&told, "Landlock alone");
}
