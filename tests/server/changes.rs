//! Changes, undo, checks and worktrees through the tools. `tests/workspace` has the hard cases.

use crate::*;

#[test]
fn undo_restores_the_turns_work_and_spares_the_persons() {
    let (sandbox, gate) = (yolo(), Gate::new());
    sandbox.write("draft.txt", "uncommitted\n");
    let mut server = sandbox.server();
    let steps = json!([{"write": "draft.txt", "content": "agent\n"}, {"shell": "rm README.md"}, {"shell": "ls"}, gate.step(), {"text": "ok"}]);
    let call = server.begin("run_agent", json!({"session_id": "a", "prompt": script(steps)}));
    let turn = gate.arrival();
    server.receive(|message| message["params"]["message"] == "$ ls");
    sandbox.write("typed.txt", "a person's\n");
    assert_says(&server.call("undo_changes", json!({"session_id": "a"}))["error"], "is still writing");
    turn.release();
    assert_has(
        &server.finish(call),
        json!({"changes": [{"path": "README.md"}, {"path": "draft.txt"}, {"path": "typed.txt"}]}),
    );
    assert_says(
        &server.call("inspect_session", json!({"session_id": "a", "view": "diff"}))["result"],
        "-uncommitted\n+agent\n",
    );

    let expected = json!({"restored": ["README.md", "draft.txt"], "conflicts": [], "unattributed": ["typed.txt"], "by_command": ["README.md"]});
    assert_has(&server.call("undo_changes", json!({"session_id": "a", "dry_run": true})), expected.clone());
    assert_eq!(sandbox.read("README.md"), None);
    assert_has(&sandbox.server().call("undo_changes", json!({"session_id": "a"})), expected);
    assert_eq!(
        ["README.md", "draft.txt", "typed.txt"].map(|path| sandbox.read(path).unwrap()),
        ["hello\n", "uncommitted\n", "a person's\n"]
    );

    // A turn that fails may not have taken the notice in.
    server.run(json!({"session_id": "a", "prompt": script(json!([{"fail": 401}]))}));
    server.run(json!({"session_id": "a", "prompt": "Next."}));
    assert_says(&last_prompt(&sandbox), "draft.txt");
}

#[test]
fn what_a_person_saves_while_deciding_on_an_approval_is_not_the_commands() {
    let sandbox = Sandbox::new().with_config("approvals = 'caller'");
    let mut server = sandbox.server();
    let id =
        server.run(json!({"prompt": script(json!([{"shell": "git rm README.md"}, {"text": "ok"}]))})).id();
    sandbox.write("typed.txt", "a person's\n");
    server.call("answer_session", json!({"session_id": id, "allow": true}));
    assert_has(
        &server.call("undo_changes", json!({"session_id": id})),
        json!({"restored": ["README.md"], "unattributed": ["typed.txt"]}),
    );
}

#[test]
fn overlapping_writers_are_told_and_each_undoes_only_its_own() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let slow = server.begin(
        "run_agent",
        json!({"prompt": script(json!([{"write": "slow.txt"}, gate.step(), {"text": "ok"}]))}),
    );
    let turn = gate.arrival();
    let quick = server.run(json!({"prompt": script(json!([{"write": "quick.txt"}, {"text": "ok"}]))}));
    turn.release();
    let slow = server.finish(slow);
    [&slow, &quick].into_iter().for_each(|reply| assert_says(&reply["notes"], "worktree"));
    assert_has(
        &server.call("undo_changes", json!({"session_id": slow.id()})),
        json!({"restored": ["slow.txt"]}),
    );
    assert!(sandbox.read("quick.txt").is_some());
}

#[test]
fn a_check_is_run_by_us_without_keys_and_decides_the_status() {
    let sandbox = yolo().with("ANTHROPIC_API_KEY", "a-key-of-some-length");
    let mut server = sandbox.server();
    let check = "echo \"key:$ANTHROPIC_API_KEY.\"; test -f made";
    let failed = server.run(json!({"prompt": script(json!([{"text": "All tests pass."}])), "check": check}));
    assert_has(
        &failed,
        json!({"status": "partial", "reason": "check_failed", "check": {"command": check, "passed": false, "output": "key:.\n[check] test -f made failed with exit code 1"}}),
    );
    let passed = server.run(
        json!({"session_id": failed.id(), "prompt": script(json!([{"write": "made"}, {"text": "ok"}]))}),
    );
    assert_has(&passed, json!({"status": "success", "check": {"passed": true}}));
}

#[test]
fn best_of_three_in_worktrees_from_a_dirty_tree() {
    let config = "worktree_copy = ['.env']\nworktree_setup = 'echo ready > set-up.txt'";
    let sandbox = Sandbox::new().with_fake("gemini").with_config(config);
    let lines = |first, last| format!("{first}\n2\n3\n4\n{last}\n");
    sandbox.write(".gitignore", ".env\n");
    sandbox.write(".env", "KEY=1\n");
    sandbox.write("list.txt", lines("1", "5"));
    let attempt = |last| script(json!([{"write": "list.txt", "content": lines("1", last)}, {"text": "ok"}]));
    let tasks = json!([{"prompt": attempt("wrong")}, {"prompt": attempt("right"), "backend": "gemini"}, {"prompt": "hi"}]);
    let mut server = sandbox.server();
    let reply = server.call(
        "run_agents",
        json!({"tasks": tasks, "isolation": "worktree", "check": "grep -q right list.txt"}),
    );
    assert_has(
        &reply,
        json!({"sessions": [
            {"reason": "check_failed"}, {"status": "success", "changes": [{"path": "list.txt", "added": 1}]}, {"reason": "check_failed", "changes": []},
        ]}),
    );
    let [loser, winner] = [0, 1].map(|index| reply["sessions"][index]["session_id"].clone());
    let worktree = std::path::Path::new(reply["sessions"][1]["worktree"].as_str().unwrap());
    assert!(worktree.join(".env").exists() && worktree.join("set-up.txt").exists());

    sandbox.write("list.txt", lines("mine", "5"));
    assert_has(
        &server.call("apply_changes", json!({"session_id": winner})),
        json!({"applied": ["list.txt"]}),
    );
    assert_has(
        &server.call("apply_changes", json!({"session_id": loser})),
        json!({"applied": [], "conflicts": ["list.txt"]}),
    );
    assert_eq!((sandbox.read("list.txt"), sandbox.read("set-up.txt")), (Some(lines("mine", "right")), None));

    let stopped = server.call("stop_sessions", json!({"session_ids": [loser], "discard": true}));
    assert!(
        std::fs::read_to_string(stopped["sessions"][0]["patch"].as_str().unwrap())
            .unwrap()
            .contains("+wrong")
    );
    assert_says(
        &server.call("undo_changes", json!({"session_id": loser, "force": true}))["error"],
        "no worktree any more",
    );
    // The next turn starts again from the workspace as it now is.
    assert_has(
        &server.run(json!({"session_id": loser, "prompt": "hi"})),
        json!({"status": "success", "check": {"passed": true}}),
    );
}

#[test]
fn a_failed_worktree_setup_spends_no_turn_and_can_be_tried_again() {
    let sandbox = Sandbox::new().with_config("worktree_setup = 'echo no network; false'");
    let mut server = sandbox.server();
    let reply = server.run(json!({"prompt": "hi", "isolation": "worktree"}));
    assert_says(&reply["error"], "no network");
    assert!(sandbox.fake_log().is_empty());
    sandbox.write_home(".understudy/config.toml", "");
    assert!(server.run(json!({"session_id": reply.id(), "prompt": "hi"}))["worktree"].is_string());
}

#[test]
fn require_clean_holds_back_only_a_new_writing_session() {
    let sandbox = Sandbox::new().with_config("require_clean = true");
    let mut server = sandbox.server();
    let id = server.run(json!({"prompt": script(json!([{"write": "new.txt"}, {"text": "ok"}]))})).id();
    assert_says(&server.run(json!({"prompt": "hi"}))["error"], "uncommitted work (new.txt)");
    assert_has(
        &server.call("list_agents", json!({})),
        json!({"workspace": {"branch": "main", "uncommitted": ["new.txt"]}}),
    );
    for mut task in
        [json!({"session_id": id}), json!({"allow_dirty": true}), json!({"permission": "read-only"})]
    {
        task["prompt"] = "hi".into();
        assert_has(&server.run(task), json!({"status": "success"}));
    }
}

#[test]
fn thousands_of_changes_still_fit_a_reply() {
    let sandbox = yolo();
    let mut server = sandbox.server();
    let many = "i=0; while [ $i -lt 2000 ]; do echo $i > a-file-with-a-long-name-$i; i=$((i+1)); done";
    let reply = server.run(json!({"prompt": script(json!([{"shell": many}, {"text": "ok"}]))}));
    assert_has(&reply, json!({"result": "ok"}));
    assert_says(&reply["notes"], "of 2000.");
    assert_has(
        &server.call("undo_changes", json!({"session_id": reply.id()})),
        json!({"restored_total": 2000}),
    );
    assert_eq!(sandbox.git("status --porcelain"), "");
}

#[test]
fn an_apply_says_when_the_worktrees_last_check_failed() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let writing = |path| script(json!([{"write": path}, {"text": "ok"}]));
    sandbox.cli(&["run", &writing("a"), "-w", "--check", "false"]);
    let applied = sandbox.cli(&["apply", "last"]);
    assert_eq!((applied.code, applied.stdout.as_str()), (Some(0), "applied a\n"));
    assert_holds(&applied.stderr, "The last check failed (turn 1: false)");

    // A turn that only reads has no check, and does not hide the failure.
    let id = server.run(json!({"prompt": writing("b"), "isolation": "worktree", "check": "false"})).id();
    server.run(json!({"session_id": id, "prompt": "hi", "permission": "read-only"}));
    let applied = server.call("apply_changes", json!({"session_id": id}));
    assert_has(&applied, json!({"applied": ["b"]}));
    assert_says(&applied["notes"], "The last check failed (turn 1: false)");

    server.run(json!({"session_id": id, "prompt": writing("c"), "permission": "safe-edit", "check": "true"}));
    let applied = server.call("apply_changes", json!({"session_id": id}));
    assert_has(&applied, json!({"applied": ["c"]}));
    assert!(applied["notes"].is_null(), "{}", applied["notes"]);
}

#[test]
fn the_hint_to_apply_stays_for_as_long_as_the_worktree_has_unapplied_work() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let writing = script(json!([{"write": "a"}, {"text": "ok"}]));
    let id = server.run(json!({"prompt": writing, "isolation": "worktree"})).id();
    let unchanged = server.run(json!({"session_id": id, "prompt": "hi"}));
    assert_has(&unchanged, json!({"changes": []}));
    assert_says(&unchanged["next"], "apply_changes");
    assert_holds(&sandbox.cli(&["run", "hi", "--session", "last"]).stderr, "understudy apply");

    server.call("apply_changes", json!({"session_id": id}));
    let after_apply = server.run(json!({"session_id": id, "prompt": "hi"}));
    assert!(after_apply["next"].is_null(), "{}", after_apply["next"]);
}
