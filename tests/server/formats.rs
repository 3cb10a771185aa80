//! A store in each format. Every later version must open them whole, so the fixtures are
//! never regenerated and these expectations never loosened.

use std::fs;
use std::path::Path;

use crate::*;

/// Where the fixture's sessions were run.
const ORIGIN: &str = "/tmp/demo";

/// The store in a sandbox, with the workspace as its sessions left it.
fn restored(format: u32) -> Sandbox {
    let (sandbox, fixture) = (
        Sandbox::new(),
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/store-v{format}")),
    );
    let root = json!(sandbox.root).to_string();
    for entry in ignore::WalkBuilder::new(&fixture)
        .standard_filters(false)
        .build()
        .flatten()
        .filter(|entry| entry.path().is_file())
    {
        let (name, mut bytes) =
            (entry.path().strip_prefix(&fixture).unwrap(), fs::read(entry.path()).unwrap());
        if name.ends_with("session.json") || name.ends_with(".workspace") {
            bytes = String::from_utf8(bytes).unwrap().replace(ORIGIN, root.trim_matches('"')).into();
        }
        sandbox.write_home(&format!(".understudy/sessions/{}", name.display()), bytes);
    }
    sandbox.write("README.md", "hello\nand more\n");
    sandbox.write("new.txt", "new\n");
    sandbox
}

#[test]
fn every_session_and_turn_reads_as_it_was_written() {
    let sandbox = restored(1);
    let mut server = sandbox.server();
    assert_has(&server.call("inspect_session", json!({})), json!({"total": 4}));
    assert_has(
        &sandbox.cli(&["show", "edits", "--turn", "1", "--json"]).json(),
        json!({
            "status": "partial", "reason": "denied", "result": "Edited; could not push.", "agent": "baker", "label": "two turns",
            "backend": "claude", "model": "claude-fake", "denied": ["git push"], "check": {"command": "ls README.md", "passed": true},
            "usage": {"input_tokens": 11, "output_tokens": 7, "cost_usd": 0.01, "billing": "api_key"},
            "changes": [{"path": "README.md", "change": "modified", "added": 1, "removed": 0}],
        }),
    );
    for (id, expected) in [
        (
            "edits",
            json!({"status": "success", "turn": 2, "result": "Añadido 語.", "changes": [{"path": "new.txt", "change": "added"}]}),
        ),
        (
            "shaped",
            json!({"status": "success", "backend": "gemini", "output": {"count": 2}, "changes": null}),
        ),
        ("spent", json!({"reason": "quota", "retry_at": "2100-01-01T00:00:00Z"})),
        ("killed", json!({"reason": "interrupted", "result": "Working."})),
    ] {
        assert_has(&server.run(json!({"session_id": id})), expected);
    }
    let mut view = |view| {
        server.call("inspect_session", json!({"session_id": "edits", "turn": 1, "view": view}))["result"]
            .clone()
    };
    assert_says(&view("prompt"), "Edit the README.");
    assert_says(&view("stderr"), "a warning");
    assert_says(&view("diff"), " hello\n+and more\n");
    assert!(
        sandbox
            .cli(&["show", "edits", "--turn", "1", "--view", "events"])
            .stdout
            .contains("refused: git push")
    );
}

#[test]
fn a_stored_session_can_be_undone_and_continued() {
    let sandbox = restored(1);
    let mut server = sandbox.server();
    assert_has(
        &server.call("undo_changes", json!({"session_id": "edits", "paths": ["."]})),
        json!({"restored": ["README.md", "new.txt"]}),
    );
    assert_eq!(sandbox.git("status --porcelain"), "");
    let reply = server.run(json!({"session_id": "edits", "prompt": "hi"}));
    assert_has(
        &reply,
        json!({"status": "success", "turn": 3, "label": "two turns", "check": {"passed": true}, "notes": null}),
    );
    assert_says(&logged(&sandbox, "control")[0]["control"]["appendSystemPrompt"], "Bake well.");
    assert!(argument(&last_start(&sandbox), "--resume").is_string());
    assert_has(&sandbox.cli(&["show", "edits", "--turn", "1", "--json"]).json(), json!({"reason": "denied"}));
    assert_says(&server.call("inspect_session", json!({}))["sessions"][0]["input_tokens"], "33");
}

#[test]
fn a_store_inside_the_project_moves_out_whole() {
    let sandbox = restored(1).with("SESSION_DIR", "kept");
    fs::rename(sandbox.home.join(".understudy/sessions"), sandbox.work.join("kept")).unwrap();
    // With a killed worker on record it stays where it is, until that session has been looked at.
    (0..2).for_each(|_| assert_has(&sandbox.cli(&["sessions", "--json"]).json(), json!({"total": 4})));
    sandbox.git("clean -qffdx kept");
    let mut server = sandbox.server();
    assert_has(&server.call("inspect_session", json!({})), json!({"total": 4}));
    let undone = server.call("undo_changes", json!({"session_id": "edits", "paths": ["."]}));
    assert_has(&undone, json!({"restored": ["README.md", "new.txt"]}));
}

#[test]
fn format_2_opens_whole_and_can_be_undone_and_continued() {
    let sandbox = restored(2);
    let mut server = sandbox.server();
    assert_has(
        &server.call("inspect_session", json!({})),
        json!({"sessions": [{"turns": 3, "input_tokens": 44}]}),
    );
    let first = server.call("inspect_session", json!({"session_id": "kept", "turn": 1, "view": "prompt"}));
    assert_says(&first["result"], "hello\n</file>\n\nExtend it.");
    assert_says(
        &sandbox.cli(&["show", "kept", "--turn", "2", "--json"]).json()["error"],
        "claude auth login",
    );
    assert_has(
        &server.call("undo_changes", json!({"session_id": "kept", "paths": ["."]})),
        json!({"restored": ["README.md", "new.txt"]}),
    );
    assert_has(
        &server.run(json!({"session_id": "kept", "prompt": "hi"})),
        json!({"status": "success", "turn": 4, "check": {"passed": true}, "earlier_turns": [{"turn": 3, "result": "Added."}]}),
    );
}
