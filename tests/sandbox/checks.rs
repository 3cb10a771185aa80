//! What a check is run with, and what becomes of its result.

use crate::*;

fn checked(rig: &Rig, check: &str) -> Reply {
    rig.server().run(json!({"prompt": script(json!([{"text": "done"}])), "check": check}))
}

#[test]
fn it_fails_if_any_part_does_with_a_sandbox_and_without() {
    for level in ["safe-edit", "yolo"] {
        let rig = Rig::new().with("AGENT_PERMISSION", level);
        for check in [
            "false | tail -5",
            "false; echo end",
            "ls missing && echo ok || echo failed",
            "echo \"$(false)\"",
            "sh -c 'false | cat'",
        ] {
            assert_has(
                &checked(&rig, check),
                json!({"reason": "check_failed", "check": {"command": check, "passed": false}}),
            );
        }
        assert_has(&checked(&rig, "false || true"), json!({"status": "success"}));
    }
}

#[test]
fn it_has_the_agents_variables_and_ci_and_a_pass_is_brief() {
    let rig =
        Rig::new().with("POSTGRES_PASSWORD", "postgres").with_config("[backends.openai.env]\nMODE = 'own'");
    let reply = checked(&rig, "seq 500; cat; echo \"7 passed $CI $POSTGRES_PASSWORD $MODE\"; echo took 1s");
    assert_has(&reply, json!({"check": {"passed": true, "output": "7 passed 1 postgres own"}}));
}

#[test]
fn a_failure_goes_to_the_next_turn_or_back_by_itself() {
    let rig = Rig::new();
    let check = "cat needed.txt";
    let mut server = rig.server();
    server.run(json!({"session_id": "a", "prompt": "Look.", "check": check}));
    server.run(json!({"session_id": "a", "prompt": "Go on."}));
    assert!(rig.model.last_request().contains("needed.txt: No such file"));

    // The scripted model plays the last script that it is sent, and this one is in the check's output.
    rig.write("fix", script(json!([{"write": "needed.txt"}, {"text": "mended"}])));
    let reply =
        server.run(json!({"prompt": "Look.", "check": "cat needed.txt || ! cat fix", "check_retries": 3}));
    assert_has(
        &reply,
        json!({"status": "success", "result": "mended", "turn": 1, "changes": [{"path": "needed.txt"}]}),
    );
    assert_says(&reply["notes"], "(1 of 3)");
}

#[test]
fn one_that_is_cut_short_says_so_with_its_output() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let mut server = rig.server();
    let check = format!("echo test 41 of 90; {}", gate.command());
    let call = server.begin(
        "run_agent",
        json!({"prompt": script(json!([{"text": "done"}])), "check": check, "timeout_ms": 4000}),
    );
    let _hanging = gate.arrival();
    let reply = server.finish(call);
    assert_has(
        &reply,
        json!({"reason": "timeout", "result": "done", "check": {"passed": false, "output": "test 41 of 90"}}),
    );
    assert_says(&reply["error"], "the check was still running");
    assert_says(&reply["check"]["problem"], "timed out");
}

#[test]
fn commands_and_checks_find_the_tools_that_the_users_shell_has() {
    let rig = Rig::new().with("SHELL", "/bin/bash");
    for (folder, name) in [("by-profile", "first"), ("by-rc", "second")] {
        rig.write_home(&format!("{folder}/{name}"), format!("#!/bin/sh\necho {name} passed"));
        understudy::files::set_mode(&rig.home.join(folder).join(name), 0o755).unwrap();
    }
    rig.write_home(".profile", "echo Welcome; echo >>~/asked; PATH=~/by-profile:$PATH");
    rig.write_home(".bashrc", "case $- in *i*) ;; *) return;; esac; PATH=~/by-rc:$PATH");
    let (_, [told]) = rig.run(["first && second"]);
    assert!(told.contains("first passed\nsecond passed"), "{told}");
    assert_has(&checked(&rig, "second"), json!({"check": {"passed": true}}));
    assert_eq!(std::fs::read_to_string(rig.home.join("asked")).unwrap(), "\n");
}
