//! Faults that pass, and a queue that outlasts them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::support::builtin::Rig;
use crate::support::model::{Response, play};
use crate::*;

#[test]
fn a_cli_that_gives_up_is_told_to_go_on_in_the_same_process() {
    for status in [429, 503, 529] {
        let sandbox = Sandbox::new().with_config("standby = false");
        let reply =
            sandbox.server().run(json!({"prompt": script(json!([{"write": "a.txt"}, {"fail": status}]))}));
        assert_has(
            &reply,
            json!({"status": "success", "changes": [{"path": "a.txt"}], "usage": {"input_tokens": 22, "cost_usd": 0.02}}),
        );
        assert_says(&last_prompt(&sandbox), "Carry on");
        assert_eq!(logged(&sandbox, "started").len(), 1);
    }
}

#[test]
fn a_cli_that_dies_of_a_passing_fault_is_resumed_and_given_the_task_again() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let steps = json!([{"shell": "ls"}, gate.step(), {"stderr": "Error: socket hang up"}, {"exit": 1}]);
    server.run(json!({"session_id": "a", "prompt": script(steps), "wait_ms": 0}));
    gate.arrival().release();
    let _second_try = gate.arrival();
    assert!(argument(&last_start(&sandbox), "--resume").is_string());
    assert_says(&last_prompt(&sandbox), "cut short an earlier try");
    assert_says(&server.run(json!({"session_id": "a", "wait_ms": 0}))["activity"], "socket hang up");
}

#[test]
fn a_rate_limit_only_delays_a_batch_and_the_wait_shows() {
    let is_limited = Arc::new(AtomicBool::new(true));
    let rig = Rig::at(Model::answering({
        let is_limited = is_limited.clone();
        move |request| match is_limited.load(Relaxed) {
            true => Response::json(429, &json!({"error": {"message": "Rate limit reached"}})),
            false => play(request),
        }
    }));
    let mut server = rig.server();
    let batch = json!({"tasks": vec![json!({"prompt": "hi"}); 12], "max_parallel": 2, "wait_ms": 0});
    let started = server.call("run_agents", batch);
    let pending = started["pending"].clone();
    assert_eq!(pending.as_array().map(Vec::len), Some(12), "{}", *started);
    await_step(&mut server, pending[0].as_str().unwrap(), "then retrying");
    is_limited.store(false, Relaxed);
    assert_has(
        &server.call("wait_sessions", json!({"session_ids": pending})),
        json!({"totals": {"success": 12}}),
    );
}

#[test]
fn a_spent_plan_and_an_endpoint_that_is_not_there_are_not_waited_for() {
    let spent = json!({"error": {"message": "You exceeded your current quota, please check your plan"}});
    let rig = Rig::at(Model::answering(move |_| Response::json(429, &spent)));
    assert_has(&rig.server().run(json!({"prompt": "hi"})), json!({"reason": "quota"}));
    assert_eq!(rig.model.requests().len(), 1);

    // A socket that is bound and does not listen keeps its port, and refuses every connection.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let sandbox =
        Sandbox::bare().with("OPENAI_BASE_URL", format!("http://{}/v1", socket.local_addr().unwrap()));
    assert_has(&sandbox.server().run(json!({"prompt": "hi"})), json!({"reason": "unreachable"}));
}

#[cfg(unix)]
#[test]
fn a_batch_whose_starts_race_finishes_and_a_bad_login_fails_each_task_once() {
    for (error, is_race) in
        [("Not logged in", true), ("cannot create its database", true), ("Not logged in", false)]
    {
        let (winner, losers) = (Gate::new(), Gate::new());
        let sandbox = Sandbox::bare().with_config("standby = false");
        let first =
            if is_race { format!("{}; touch ~/ready", winner.command()) } else { "exit 1".to_owned() };
        let lose = format!("echo {error} >&2; {}; exit 1", losers.command());
        let race = format!("if mkdir ~/first 2>/dev/null && {is_race}; then {first}; else {lose}; fi");
        sandbox.install_script("claude", &format!("[ -e ~/ready ] || {race}\nexec fake_cli \"$@\""));
        let mut server = sandbox.server();
        let call = server.begin("run_agents", json!({"tasks": vec![json!({"prompt": "hi"}); 4]}));
        let failing: Vec<_> = (0..if is_race { 3 } else { 4 }).map(|_| losers.arrival()).collect();
        for loser in failing {
            let pid = loser.pid;
            loser.release();
            assert!(sandbox::has_ended(pid));
        }
        if is_race {
            winner.arrival().release();
        }
        let totals = if is_race { json!({"success": 4}) } else { json!({"error": 4}) };
        assert_has(&server.finish(call), json!({"totals": totals}));
        assert!(losers.is_empty());
    }
}

#[test]
fn a_queued_turn_waits_for_a_config_that_is_being_edited() {
    for slip in ["allow_commands = ['npm install'", "deny_commands = ['']"] {
        let (sandbox, gate) = (Sandbox::new().with_config("max_parallel = 1"), Gate::new());
        let mut server = sandbox.server();
        server.run(json!({"prompt": held_at(&gate), "wait_ms": 0}));
        let running = gate.arrival();
        server.run(json!({"session_id": "queued", "prompt": "hi", "wait_ms": 0}));
        sandbox.write_home(".understudy/config.toml", format!("max_parallel = 1\n{slip}"));
        running.release();
        await_step(&mut server, "queued", "waiting: Bad configuration");
        assert_has(&server.run(json!({"session_id": "queued", "wait_ms": 0})), json!({"status": "queued"}));
        sandbox.write_home(".understudy/config.toml", "");
        assert_has(&server.run(json!({"session_id": "queued"})), json!({"status": "success"}));
    }
}

#[test]
fn a_raised_max_parallel_frees_the_queued_turns_in_order() {
    let sandbox = Sandbox::new().with_config("max_parallel = 1");
    let (mut server, gates) = (sandbox.server(), [(); 4].map(|()| Gate::new()));
    let mut start = |gate: &Gate| server.run(json!({"prompt": held_at(gate), "wait_ms": 0})).id();
    let ids = [&gates[0], &gates[1], &gates[2]].map(&mut start);
    let _first = gates[0].arrival();
    sandbox.write_home(".understudy/config.toml", "max_parallel = 2");
    let newcomer = start(&gates[3]);
    let _second = gates[1].arrival();
    assert_has(
        &server.call("wait_sessions", json!({"session_ids": [ids[2], newcomer], "wait_ms": 0})),
        json!({"totals": {"queued": 2}}),
    );
    sandbox.write_home(".understudy/config.toml", "max_parallel = 4");
    let _others = [&gates[2], &gates[3]].map(Gate::arrival);
}

#[test]
fn the_log_file_tells_the_story_of_a_turn_without_its_words() {
    let sandbox = Sandbox::new().with("LOG_FILE", "~/log");
    let prompt = format!("Private words. {}", script(json!([{"shell": "git push"}, {"fail": 503}])));
    sandbox.cli(&["run", "--session", "a", "--check", "true", &prompt]);
    let log = std::fs::read_to_string(sandbox.home.join("log")).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.iter().for_each(|line| assert_has(line, json!({"span": {"session": "a", "turn": 1}})));
    let story: Vec<_> = lines.iter().map(|line| line["fields"]["message"].as_str().unwrap()).collect();
    assert_eq!(
        story.join(", "),
        "submitted, started, attempt, prompting, refused, retrying, prompting, checking, checked, closing, turn ended"
    );
    assert!(!log.contains("Private words") && !log.contains("pong"));
}
