//! A session's next turn: on the live process, else by resume, else by replay.

use crate::support::sandbox::has_ended;
use crate::*;

fn pid(sandbox: &Sandbox) -> u32 {
    last_start(sandbox)["pid"].as_u64().unwrap() as u32
}

#[test]
fn a_follow_up_uses_the_live_process_and_reports_only_its_own_usage() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let id = server.run(json!({"prompt": "One.", "label": "kept"})).id();
    let first = pid(&sandbox);
    let reply = sandbox.server().run(json!({"session_id": id, "prompt": "Two."}));
    assert_has(
        &reply,
        json!({"turn": 2, "label": "kept", "usage": {"cost_usd": 0.01, "input_tokens": 11}, "notes": null}),
    );
    assert_eq!((pid(&sandbox), last_prompt(&sandbox)), (first, json!("Two.")));
}

#[test]
fn after_a_restart_the_backend_resumes_by_its_own_id() {
    let sandbox = Sandbox::new();
    let first = sandbox.cli(&["run", "--json", "One."]).json();
    assert_has(
        &sandbox.server().run(json!({"session_id": first["session_id"], "prompt": "Two."})),
        json!({"turn": 2, "notes": null}),
    );
    assert_eq!(
        (argument(&last_start(&sandbox), "--resume"), last_prompt(&sandbox)),
        (first["backend_session_id"].clone(), json!("Two."))
    );
}

#[test]
fn a_backend_that_has_forgotten_gets_a_bounded_replay_with_a_note() {
    let sandbox = Sandbox::new().with("FAKE_FORGETS", "1");
    let mut server = sandbox.server();
    for number in 1..=8 {
        server
            .run(json!({"session_id": "a", "prompt": format!("Request {number}. {}", "x".repeat(100_000))}));
    }
    server.call("stop_sessions", json!({"session_ids": ["a"]}));
    let reply = server.run(json!({"session_id": "a", "prompt": "Last."}));
    assert_says(&reply["notes"], "replayed");
    assert_says(&reply["notes"], "too long to repeat whole");
    let sent = last_prompt(&sandbox).as_str().unwrap().to_owned();
    assert!(
        sent.len() < 50_000
            && sent.contains("Request 8.")
            && sent.contains("Request 1.")
            && !sent.contains("Request 2.")
            && sent.ends_with("Last.")
    );
}

#[test]
fn a_prompt_sent_during_a_turn_is_queued_and_interrupt_replaces_the_turn() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let first = server.begin("run_agent", json!({"session_id": "a", "prompt": held_at(&gate)}));
    let turn = gate.arrival();
    assert_has(
        &server.run(json!({"session_id": "a", "prompt": held_at(&gate), "wait_ms": 0})),
        json!({"status": "queued", "turn": 2}),
    );
    turn.release();
    assert_has(&server.finish(first), json!({"status": "success", "turn": 1}));

    let second = gate.arrival();
    assert_has(
        &server.run(json!({"session_id": "a", "prompt": "Instead.", "interrupt": true})),
        json!({"result": "pong", "turn": 3}),
    );
    assert!(!second.is_alive());
    assert_says(&last_prompt(&sandbox), "<turn number=\"2\" unfinished=\"cancelled\">");
}

#[test]
fn two_servers_on_one_new_session_lose_no_turn() {
    let sandbox = Sandbox::new();
    let mut servers = [sandbox.server(), sandbox.server()];
    let task = |number: usize| json!({"session_id": "shared", "prompt": script(json!([{"text": number.to_string()}]))});
    let calls: Vec<_> = (0..16).map(|number| servers[number % 2].begin("run_agent", task(number))).collect();
    let mut turns: Vec<_> = (calls.into_iter().enumerate())
        .map(|(number, call)| {
            let reply = servers[number % 2].finish(call);
            assert_eq!(reply["result"], number.to_string());
            reply["turn"].as_u64().unwrap()
        })
        .collect();
    turns.sort();
    assert_eq!(turns, (1..=16).collect::<Vec<_>>());
}

#[test]
fn a_follow_up_that_meets_a_leaving_worker_is_run_exactly_once() {
    let sandbox = Sandbox::new().with_config("idle_secs = 0");
    let mut server = sandbox.server();
    for turn in 1..=25 {
        assert_has(
            &server.run(json!({"session_id": "a", "prompt": "hi"})),
            json!({"status": "success", "turn": turn}),
        );
    }
    assert_eq!(logged(&sandbox, "prompt").len(), 25);
}

#[test]
fn at_most_two_idle_backends_are_kept_and_not_for_ever() {
    let sandbox = Sandbox::new().with_config("standby = false");
    let mut server = sandbox.server();
    let pids = ["a", "b", "c"].map(|id| {
        server.run(json!({"session_id": id, "prompt": "hi"}));
        pid(&sandbox)
    });
    assert!(has_ended(pids[0]));
    sandbox.write_home(".understudy/config.toml", "standby = false\nidle_secs = 1");
    server.run(json!({"session_id": "b", "prompt": "hi"}));
    assert!(pid(&sandbox) == pids[1] && has_ended(pids[1]));
}

#[test]
fn the_requesters_ceiling_and_environment_bind_each_turn() {
    let sandbox = yolo();
    let mut bold = sandbox.server();
    let prompt = script(json!([{"write": "a.txt", "content": "a"}, {"text": "ok"}]));
    bold.run(json!({"session_id": "a", "prompt": prompt}));
    let first = pid(&sandbox);

    let sandbox = sandbox.with("AGENT_PERMISSION", "read-only").with("ONLY_HERE", "1");
    let mut careful = sandbox.server();
    assert_has(&careful.run(json!({"session_id": "a", "prompt": prompt})), json!({"denied": ["edit a.txt"]}));
    assert!(pid(&sandbox) != first && last_start(&sandbox)["env"]["ONLY_HERE"] == "1");
    for tool in ["undo_changes", "apply_changes"] {
        assert_says(&careful.call(tool, json!({"session_id": "a"}))["error"], "AGENT_PERMISSION");
    }
}

#[test]
fn one_name_has_a_conversation_for_each_agent() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let mut run =
        |id: &str, agent: &str| server.run(json!({"session_id": id, "agent": agent, "prompt": "hi"}));
    assert_says(&run("work", "explorer")["notes"], "starts a new one");
    let other = run("work", "doc-writer");
    assert_has(&other, json!({"session_id": "work--doc-writer", "turn": 1}));
    assert_eq!(
        (argument(&last_start(&sandbox), "--resume"), last_prompt(&sandbox)),
        (Value::Null, json!("hi"))
    );
    assert_has(&run("work", "doc-writer"), json!({"session_id": "work--doc-writer", "turn": 2}));
    assert_has(&run(&other.id(), "explorer"), json!({"session_id": "work", "turn": 2}));
}

#[test]
fn a_session_stays_in_its_workspace() {
    let sandbox = Sandbox::new();
    sandbox.write("sub/file", "");
    let mut server = sandbox.server();
    server.run(json!({"session_id": "a", "prompt": "hi", "cwd": "sub"}));
    assert_says(
        &server.run(json!({"session_id": "a", "prompt": "hi", "cwd": sandbox.work}))["error"],
        "Leave out `cwd`",
    );
    assert_has(&server.run(json!({"session_id": "a", "prompt": "hi"})), json!({"turn": 2}));
    assert_has(&last_start(&sandbox), json!({"cwd": sandbox.work.join("sub")}));
}

#[cfg(target_os = "linux")]
#[test]
fn replacing_the_binary_disturbs_neither_a_turn_nor_the_next() {
    let (mut sandbox, gate) = (Sandbox::new(), Gate::new());
    let copy = sandbox.root.join("understudy");
    assert!(sandbox.command("cp").arg(&sandbox.binary).arg(&copy).status().unwrap().success());
    sandbox.binary = copy;
    let mut server = sandbox.server();
    let call = server.begin("run_agent", json!({"prompt": held_at(&gate)}));
    let turn = gate.arrival();
    std::fs::remove_file(&sandbox.binary).unwrap();
    std::fs::write(&sandbox.binary, "a half-written upgrade").unwrap();
    assert_has(&server.run(json!({"prompt": "hi"})), json!({"status": "success"}));
    turn.release();
    assert_has(&server.finish(call), json!({"status": "success"}));
}
