//! What is kept on disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::*;

fn everything_in(folder: &Path) -> Vec<PathBuf> {
    ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .build()
        .flatten()
        .map(|entry| entry.into_path())
        .collect()
}

#[test]
fn keys_reach_no_file_and_no_reply() {
    let (known, shaped) = ("an-unremarkable-value-77", "sk-ant-api03-aB3dE5gH7jK9mN1pQ3sT5vW7yZ9");
    let sandbox = yolo()
        .with("MY_SERVICE_TOKEN", known)
        .with("LOG_LEVEL", "debug")
        .with("LOG_FILE", "~/.understudy/log");
    let both = format!("{known} {shaped}");
    let steps =
        json!([{"stderr": both}, {"shell": format!("echo {both}")}, {"text": format!("It is {known}.")}]);
    let mut server = sandbox.server();
    let answered = server
        .run(json!({"prompt": format!("Use {both}. {}", script(steps)), "check": "echo $MY_SERVICE_TOKEN"}));
    let failed = server.run(json!({"prompt": script(json!([{"stderr": both}, {"exit": 1}]))}));
    let steps =
        json!([{"shell": format!("git push {known}")}, {"result": {"structured_output": {"key": known}}}]);
    let shaped_answer = server.run(
        json!({"prompt": script(steps), "permission": "safe-edit", "output_schema": {"type": "object"}}),
    );
    assert_has(&shaped_answer, json!({"output": {"key": known}, "denied": ["git push [redacted]"]}));
    assert_says(&logged(&sandbox, "prompt")[0], known);
    assert_has(&answered, json!({"result": "It is [redacted]."}));
    let files = everything_in(&sandbox.home.join(".understudy")).into_iter().flat_map(fs::read);
    let texts = files
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .chain(server.progress())
        .chain([failed.to_string()]);
    texts.for_each(|text| assert!(!text.contains(known) && !text.contains(shaped), "{text}"));
    assert!(fs::read_to_string(sandbox.home.join(".understudy/log")).unwrap().contains("turn ended"));
}

#[cfg(unix)]
#[test]
fn all_of_it_is_private_to_the_user() {
    use std::os::unix::fs::MetadataExt;
    let sandbox = Sandbox::new();
    sandbox.cli(&[
        "run",
        &script(json!([{"write": "README.md", "content": "x"}, {"stderr": "x"}, {"text": "ok"}])),
    ]);
    for path in everything_in(&sandbox.home.join(".understudy")) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn a_damaged_or_newer_session_affects_no_other_and_is_left_as_it_is() {
    let sandbox = Sandbox::new();
    ["good", "torn", "newer"].into_iter().for_each(|id| drop(sandbox.cli(&["run", "-s", id, "hi"])));
    fs::write(sandbox.store().join("torn/session.json"), "{\"vers").unwrap();
    fs::write(sandbox.store().join("newer/session.json"), "{\"version\": 99}").unwrap();
    let mut server = sandbox.server();
    assert_has(
        &server.call("inspect_session", json!({})),
        json!({"sessions": [{"status": "error"}, {"status": "error"}, {"status": "success"}]}),
    );
    assert_says(&server.run(json!({"session_id": "torn", "prompt": "hi"}))["error"], "cannot be read");
    assert_says(&server.run(json!({"session_id": "newer", "prompt": "hi"}))["error"], "Upgrade");
    assert_has(&server.run(json!({"session_id": "good", "prompt": "hi"})), json!({"turn": 2}));
    assert_eq!(fs::read_to_string(sandbox.store().join("torn/session.json")).unwrap(), "{\"vers");
}

#[test]
fn retention_removes_only_our_own_old_finished_sessions() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let edit = script(json!([{"write": "a.txt", "content": "a"}, {"text": "ok"}]));
    sandbox.cli(&["run", "-s", "unapplied", "--worktree", &edit]);
    sandbox.cli(&["run", "-s", "old", &edit]);
    sandbox.cli(&["run", "-s", "running", "--detach", "-p", "read-only", &held_at(&gate)]);
    let _running = gate.arrival();
    ["notes.json", "theirs/session.json"]
        .into_iter()
        .for_each(|name| sandbox.write_home(&format!(".understudy/sessions/{name}"), "{}"));
    let long_ago = SystemTime::now() - Duration::from_secs(8 * 24 * 3600);
    for path in everything_in(&sandbox.store()).into_iter().filter(|path| path.is_file()) {
        fs::File::options().write(true).open(path).and_then(|file| file.set_modified(long_ago)).ok();
    }
    sandbox.cli(&["run", "-s", "recent", "hi"]);
    let is_kept = |name| sandbox.store().join(name).exists();
    assert_eq!(
        ["old", "unapplied", "running", "recent", "notes.json", "theirs"].map(is_kept),
        [false, true, true, true, true, true]
    );
    assert_has(&sandbox.cli(&["sessions", "--json"]).json(), json!({"total": 3}));
}

#[test]
fn a_name_that_is_someone_elses_folder_is_not_taken_over() {
    let sandbox = Sandbox::new();
    sandbox.write_home(".understudy/sessions/photos/cat.jpg", "");
    assert_says(
        &sandbox.server().run(json!({"session_id": "photos", "prompt": "hi"}))["error"],
        "not a session",
    );
    assert_eq!(everything_in(&sandbox.store().join("photos")).len(), 2);
}

#[test]
fn the_event_log_has_a_cap_and_the_answer_is_kept_all_the_same() {
    let sandbox = Sandbox::new();
    let call = json!({"type": "tool_use", "id": "1", "name": "Grep", "input": {"pattern": "x".repeat(7000)}});
    let steps = json!([{"raw": {"type": "assistant", "message": {"content": [call]}}, "times": 1500}, {"text": "The end."}]);
    assert_eq!(sandbox.cli(&["run", "-s", "a", &script(steps)]).stdout, "The end.\n");
    let log = fs::read_to_string(sandbox.store().join("a/0001.events")).unwrap();
    assert!(log.len() < 9 << 20 && log.lines().last().unwrap().contains("limit of 8 MB"));
}

#[cfg(unix)]
#[test]
fn a_result_that_cannot_be_stored_still_reaches_the_caller() {
    let sandbox = Sandbox::new();
    let mut limited = sandbox.command("sh");
    limited.args(["-c", "ulimit -f 1024; exec \"$0\""]).arg(&sandbox.binary);
    let mut server = Client::start(limited);
    server.run(json!({"session_id": "a", "prompt": "hi"}));
    let reply = server
        .run(json!({"session_id": "a", "prompt": script(json!([{"text": "word ", "repeat": 400_000}]))}));
    assert_has(&reply, json!({"status": "success", "turn": 2}));
    assert_says(&reply["notes"], "could not be stored");
    assert_has(
        &server.call("inspect_session", json!({"session_id": "a", "offset": 1_999_995})),
        json!({"result": "word "}),
    );
    assert_says(
        &server.run(json!({"session_id": "a", "prompt": "x".repeat(2 << 20)}))["error"],
        "Free some space",
    );
    assert_has(
        &sandbox.server().call("inspect_session", json!({"session_id": "a", "turn": 1})),
        json!({"result": "pong"}),
    );
}

#[test]
fn with_sessions_off_the_store_goes_with_the_server() {
    for leave in [Client::kill, |server: &mut Client| assert_eq!(server.close(), Some(0))] {
        let sandbox = Sandbox::new().with("SESSION_ENABLED", "false");
        let mut server = sandbox.server();
        let id = server.run(json!({"prompt": "hi"})).id();
        assert_has(&server.run(json!({"session_id": id, "prompt": "hi"})), json!({"turn": 2}));
        assert_says(&server.run(json!({"prompt": "hi", "detach": true}))["error"], "SESSION_ENABLED");
        assert!(sandbox.server().run(json!({"session_id": id})).is_error);
        leave(&mut server);
        sandbox.assert_falls_quiet();
        assert!(!everything_in(&sandbox.home).iter().any(|path| path.ends_with("session.json")));
    }
}

#[cfg(unix)]
#[test]
fn a_long_home_path_is_no_obstacle() {
    let sandbox = Sandbox::new().with("UNDERSTUDY_HOME", format!("~/{}", "deep/".repeat(40)));
    let mut server = sandbox.server();
    let id = server.run(json!({"prompt": "hi"})).id();
    assert_has(
        &server.run(json!({"session_id": id, "prompt": "hi"})),
        json!({"status": "success", "turn": 2}),
    );
}
