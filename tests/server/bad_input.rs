//! Each error names its cause and its remedy, and costs no turn.

use crate::*;

#[track_caller]
fn assert_refused(reply: &Reply, reason: &str, words: &str) {
    assert!(reply.is_error);
    assert_has(reply, json!({"status": "error", "reason": reason, "session_id": null}));
    assert_says(&reply["error"], words);
}

#[test]
fn a_bad_task_is_refused_before_anything_starts() {
    let sandbox = Sandbox::new().with_config("deny_commands = ['cat .env']");
    let mut server = sandbox.server();
    for (mut task, words) in [
        (json!({"prompt": " "}), "There is no prompt"),
        (json!({"prompt": "x".repeat((4 << 20) + 1)}), "limit of 4 MB"),
        (json!({"prompt": "x".repeat(20 << 20)}), "limit of 4 MB"),
        (json!({"prompt": ["hi"]}), "`prompt` is [\"hi\"]. It must be a string"),
        (json!({"cwd": "/no/such/place"}), "no folder"),
        (json!({"cwd": "README.md"}), "no folder"),
        (json!({"session_id": "../up"}), "not a session id"),
        (json!({"backend": "hal"}), "Use one of: cursor, claude"),
        (json!({"fallback": ["hal"]}), "no backend called 'hal'"),
        (json!({"fallback": ["gemini:gpt-5"]}), "not a gemini model"),
        (json!({"permission": "root"}), "read-only, safe-edit, yolo"),
        (json!({"timeout_ms": 0}), "Use 1 to"),
        (json!({"timeout_ms": -5}), "whole number"),
        (json!({"output_schema": {"type": "text"}}), "not a valid JSON Schema"),
        (json!({"check": "git push"}), "understudy allow"),
        (json!({"check": "cat .env"}), "not an allowed command"),
        (json!({"check": "cargo test", "permission": "read-only"}), "read-only turn cannot have a `check`"),
    ] {
        task.as_object_mut().unwrap().entry("prompt").or_insert("hi".into());
        assert_refused(&server.run(task), "invalid_request", words);
    }
    assert!(sandbox.fake_log().is_empty());
}

#[test]
fn an_unknown_agent_lists_the_known_ones() {
    let reply = Sandbox::new().server().run(json!({"agent": "reviewer", "prompt": "hi"}));
    assert_refused(&reply, "invalid_request", "Agent 'reviewer' not found");
    assert_says(&reply["available_agents"], "code-reviewer");
}

#[test]
fn a_missing_cli_says_how_to_install_it() {
    let sandbox = Sandbox::bare();
    let mut server = sandbox.server();
    assert_refused(&server.run(json!({"prompt": "hi"})), "not_installed", "No backend is installed");
    assert_refused(
        &server.run(json!({"prompt": "hi", "backend": "gemini"})),
        "not_installed",
        "npm install -g @google/gemini-cli",
    );
    let backends = server.call("list_agents", json!({}));
    assert_has(
        &backends["backends"][1],
        json!({"name": "claude", "ready": false, "why_not": "claude is not installed"}),
    );
}

#[test]
fn with_a_bad_variable_the_server_starts_and_every_tool_says_so() {
    for (variable, value) in [
        ("AGENT_PERMISSION", "all"),
        ("EXECUTION_TIMEOUT_MS", "soon"),
        ("SESSION_ENABLED", "perhaps"),
        ("SESSION_RETENTION_DAYS", "0"),
        ("LOG_LEVEL", "loud"),
        ("UNDERSTUDY_CONFIG", "missing.toml"),
    ] {
        let sandbox = Sandbox::new().with(variable, value);
        let mut server = sandbox.server();
        assert!(server.request("tools/list", json!({}))["result"]["tools"].is_array());
        assert_refused(&server.run(json!({"prompt": "hi"})), "invalid_request", variable);
        assert_refused(&server.call("list_agents", json!({})), "invalid_request", variable);
    }
    assert_refused(
        &Sandbox::new().with("AGENT_TYPE", "hal").server().run(json!({"prompt": "hi"})),
        "invalid_request",
        "AGENT_TYPE",
    );
}

#[test]
fn a_bad_config_names_its_line_and_works_once_mended() {
    let sandbox = Sandbox::new().with_config("standby = false\ndeny_comands = ['rm']");
    let mut server = sandbox.server();
    assert_refused(
        &server.run(json!({"prompt": "hi"})),
        "invalid_request",
        "config.toml line 2: unknown field `deny_comands`",
    );
    let text = "\u{feff}\tdeny_commands = ['ls']\r\napprovals = 'Deny'\r\n";
    for saved in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        sandbox.write_home(".understudy/config.toml", saved);
        assert_has(
            &server.run(json!({"prompt": script(json!([{"shell": "ls"}, {"text": "ok"}]))})),
            json!({"denied": ["ls"]}),
        );
    }
}

#[test]
fn ids_that_are_unknown_or_too_many_are_refused() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let known = server.run(json!({"prompt": "hi"})).id();
    for (tool, arguments, words) in [
        ("wait_sessions", json!({"session_ids": [known, "nobody"]}), "no session 'nobody'"),
        ("wait_sessions", json!({"session_ids": []}), "Give 1 to 256"),
        ("wait_sessions", json!({}), "`session_ids` is missing"),
        ("stop_sessions", json!({"session_ids": ["a/b"]}), "not a session id"),
        ("run_agent", json!({"session_id": "nobody"}), "no session 'nobody'"),
        ("run_agents", json!({"tasks": vec![json!({"prompt": "hi"}); 257]}), "Give 1 to 256"),
        ("inspect_session", json!({"session_id": known, "turn": 2}), "has no turn 2"),
        ("inspect_session", json!({"session_id": known, "offset": 99}), "only 4 bytes"),
        ("answer_session", json!({"session_id": known, "allow": true}), "not waiting"),
        ("apply_changes", json!({"session_id": known}), "has no worktree"),
        ("undo_changes", json!({"session_id": known, "turn": 9}), "has no turn 9"),
    ] {
        assert_refused(&server.call(tool, arguments), "invalid_request", words);
    }
}

#[test]
fn work_stays_inside_allowed_roots() {
    let sandbox = Sandbox::new().with_config("allowed_roots = ['~/code']");
    sandbox.write_home("code/app/file", "");
    let mut server = sandbox.server();
    assert_refused(&server.run(json!({"prompt": "hi"})), "invalid_request", "outside allowed_roots");
    assert_refused(
        &server.run(json!({"prompt": "hi", "cwd": "~/code/../../work"})),
        "invalid_request",
        "outside allowed_roots",
    );
    assert_has(&server.run(json!({"prompt": "hi", "cwd": "~/code/app"})), json!({"status": "success"}));
}

#[test]
fn a_home_that_cannot_be_written_is_a_clear_error() {
    let sandbox = Sandbox::new().with("UNDERSTUDY_HOME", "README.md/state");
    assert_refused(&sandbox.server().run(json!({"prompt": "hi"})), "failed", "UNDERSTUDY_HOME");
}

#[test]
fn a_misnamed_argument_is_refused_with_the_right_name() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    server.run(json!({"session_id": "a", "prompt": "hi"}));
    for (tool, arguments, meant) in [
        ("run_agent", json!({"session_id": "a", "message": "Go on."}), "`prompt`"),
        ("run_agent", json!({"session_id": "a", "next_step": "Go on."}), "`prompt`"),
        ("run_agent", json!({"prompt": "hi", "read_only": true}), "`permission`"),
        ("run_agent", json!({"prompt": "hi", "worktree": true}), "`isolation`"),
        ("run_agent", json!({"prompt": "hi", "sessionId": "a"}), "`session_id`"),
        ("run_agent", json!({"prompt": "hi", "permisions": "read-only"}), "`permission`"),
        ("wait_sessions", json!({"session_id": "a"}), "`session_ids`"),
        ("wait_sessions", json!({"session_ids": ["a"], "timeout_ms": 5}), "`wait_ms`"),
        ("undo_changes", json!({"session_id": "a", "dryRun": true}), "`dry_run`"),
        ("undo_changes", json!({"session_id": "a", "files": ["a.txt"]}), "`paths`"),
    ] {
        assert_says(&server.call(tool, arguments)["error"], meant);
    }
    let batch = server.call("run_agents", json!({"tasks": [{"prompt": "hi", "readOnly": true}]}));
    assert_says(&batch.value, "`permission`");
    assert_eq!(logged(&sandbox, "prompt").len(), 1);
}

#[test]
fn any_other_unknown_argument_is_named_unless_a_host_has_added_it() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let reply = server.run(json!({"prompt": "hi", "temperature": 0}));
    assert_has(
        &reply,
        json!({"status": "success", "notes": ["run_agent has no `temperature`, so that had no effect."]}),
    );
    let batch = server.call("run_agents", json!({"tasks": [{"prompt": "hi", "colour": "red"}]}));
    assert_says(&batch["notes"], "`colour`");
    let batch = server.call("run_agents", json!({"tasks": [{"prompt": "hi", "wait_ms": 0}]}));
    assert_says(&batch["notes"], "`tasks[].wait_ms`, so that had no effect");
    let quiet = json!({"prompt": "hi", "extra_args": [], "wait_for_previous": true, "worktree": null});
    assert_has(&server.run(quiet), json!({"status": "success", "notes": null}));
}

#[test]
fn an_argument_that_would_do_nothing_is_refused_before_it_can_mislead() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    server.run(
        json!({"session_id": "a", "prompt": script(json!([{"write": "made"}, {"text": "All tests pass."}]))}),
    );
    for (name, value) in
        [("check", json!("false")), ("files", json!(["README.md"])), ("interrupt", json!(true))]
    {
        assert_says(&server.run(json!({"session_id": "a", name: value}))["error"], "no `prompt`");
    }
    assert_says(&server.run(json!({"prompt": "hi", "check_retries": 1}))["error"], "no check");
    assert_says(
        &server.call("undo_changes", json!({"session_id": "a", "exclude": ["made"]}))["error"],
        "nothing was done",
    );
    assert!(sandbox.read("made").is_some());

    sandbox.write("own.txt", "its own");
    server.call(
        "run_agents",
        json!({"files": ["README.md"], "tasks": [{"prompt": "hi", "files": ["own.txt"]}]}),
    );
    ["hello", "its own"].iter().for_each(|text| assert_says(&last_prompt(&sandbox), text));
}
