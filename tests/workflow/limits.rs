//! A run's steps obey what any turn obeys, and its budget. Each request of the scripted model uses 18 tokens.

use crate::support::model::{Request, play, play_step};
use crate::*;

const IN_TURN: &str = "const all = []; for (let n = 0; n < 5; n++) all.push(await agent('ping ' + n).catch(() => null)); return all";

#[test]
fn nothing_starts_once_the_budget_is_spent_and_the_run_goes_on_with_more() {
    let rig = Rig::new();
    let mut server = rig.server();
    let reply = run(&mut server, json!({"script": IN_TURN, "budget_tokens": 30}));
    assert_has(&reply, json!({"status": "error", "reason": "budget", "usage": {"input_tokens": 22}}));
    assert_eq!(rig.model.requests().len(), 2);
    let more = run(&mut server, json!({"session_id": reply.id(), "budget_tokens": 1000}));
    assert_has(&more, json!({"status": "success", "output": vec!["pong"; 5], "usage": {"input_tokens": 33}}));
    assert_eq!(rig.model.requests().len(), 5);
    assert_has(&rig.cli(&["sessions", "--json"]).json()["sessions"][0], json!({"input_tokens": 55}));
    assert_has(&rig.cli(&["usage", "--json"]).json()["total"], json!({"input_tokens": 55}));
}

#[test]
fn a_loop_of_agents_stops_at_fifty_unless_more_are_allowed() {
    let rig = Rig::new();
    let reply = run_script(&rig, "for (;;) await agent('ping')");
    assert_has(&reply, json!({"reason": "budget"}));
    assert_says(&reply["error"], "max_agents");
    assert_eq!(rig.model.requests().len(), 50);
}

#[test]
fn nothing_starts_on_a_backend_whose_quota_is_spent() {
    let rig =
        Rig::at(Model::answering(|request: &Request| match request.body.to_string().contains("ping 0") {
            true => play(request),
            false => play_step(&json!({"status": 429, "retry_after": 7200}), request),
        }));
    let reply = run_script(&rig, IN_TURN);
    assert_has(&reply, json!({"status": "error", "reason": "quota"}));
    assert!(reply["retry_at"].is_string());
    assert_eq!(rig.model.requests().len(), 2);
}

/// Adds the backend `other`, whose model has no price.
fn with_other_backend(rig: Rig, model: &Model) -> Rig {
    rig.with_config(&format!(
        "[backends.other]\nkind = 'openai'\nbase_url = '{}/v1'\nmodel = 'nameless'",
        model.url
    ))
}

#[test]
fn a_spent_quota_is_that_of_the_backend_which_the_steps_agent_names() {
    let spent = Model::answering(|request: &Request| {
        play_step(&json!({"status": 429, "retry_after": 7200}), request)
    });
    let rig = with_other_backend(Rig::new(), &spent);
    rig.write(".agents/far.md", "---\nbackend: other\n---\nYou work far away.");
    let script =
        "for (const n of [1, 2, 3]) await agent('ping ' + n, {agentType: 'far'}); return agent('ping')";
    assert_has(&run_script(&rig, script), json!({"reason": "quota"}));
    assert_eq!((spent.requests().len(), rig.model.requests().len()), (1, 1));
}

#[test]
fn a_run_with_a_budget_in_dollars_is_not_offered_a_backend_that_has_no_price() {
    let rig = with_other_backend(Rig::new(), &Model::answering(play));
    let offered = |budget: &str| {
        let reply = run(&mut rig.server(), json!({"script": "return run.backends", budget: 5}));
        reply["output"].as_array().unwrap().contains(&json!("other"))
    };
    assert_eq!((offered("budget_tokens"), offered("budget_usd")), (true, false));
}

#[test]
fn a_script_cannot_raise_the_level() {
    let rig = Rig::new();
    let body = format!(
        "return (await run({{prompt: {}, permission: 'yolo'}})).notes",
        prompt(json!([{"shell": "touch a"}, {"text": "done"}]))
    );
    assert_says(&run_script(&rig, &body)["output"], "safe-edit, not yolo");
    std::fs::remove_file(rig.work.join("a")).unwrap();
    let reply = run_script(&rig, &format!("---\npermission: read-only\n---\n```js\n{body}\n```"));
    assert_says(&reply["output"], "read-only, not yolo");
    assert_eq!(rig.read("a"), None);
}

#[test]
fn steps_wait_in_the_queue_and_the_run_takes_no_place_in_it() {
    let (rig, gate) = (Rig::new().with_config("max_parallel = 1"), Gate::new());
    let held = prompt(json!([{"gate": gate.port, "text": "done"}]));
    let mut server = rig.server();
    let call = server.begin(
        "run_workflow",
        json!({"script": format!("return parallel([1, 2, 3].map(() => () => agent({held})))")}),
    );
    for count in 1..=3 {
        let step = gate.arrival();
        assert_eq!(rig.model.requests().len(), count);
        step.release();
    }
    assert_has(&server.finish(call), json!({"output": ["done", "done", "done"]}));
}

#[test]
fn a_steps_request_for_approval_is_the_runs() {
    let rig = Rig::new().with_config("approvals = 'caller'");
    let tagging = |tag: &str| prompt(json!([{"shell": format!("git tag {tag}")}, {"text": "done"}]));
    let mut server = rig.server();
    let asked = run(
        &mut server,
        json!({"script": format!("return [await agent({}, {{label: 'first'}}), await agent({})]", tagging("v1"), tagging("v2"))}),
    );
    assert_has(&asked, json!({"status": "waiting_input"}));
    assert_says(&asked["question"], "first: ");
    let again = server.call("answer_session", json!({"session_id": asked.id(), "allow": true}));
    assert_says(&again["question"], "git tag v2");

    let at_the_step = json!({"session_id": format!("{}-2", asked.id()), "question_id": again["question_id"], "allow": false});
    assert_has(&server.call("answer_session", at_the_step), json!({"reason": "denied"}));
    let ended = rig.cli(&["show", &asked.id(), "--wait", "--json"]).json();
    assert_has(&ended, json!({"reason": "denied", "denied": ["git tag v2"]}));
    assert_eq!(rig.git("tag").trim(), "v1");
}

#[test]
fn with_sessions_switched_off_a_run_works_and_leaves_nothing() {
    let rig = Rig::new().with("SESSION_ENABLED", "false");
    let mut server = rig.server();
    let reply = run(&mut server, json!({"script": format!("return agent({})", writing("a", "x"))}));
    assert_has(&server.call("undo_changes", json!({"session_id": reply.id()})), json!({"restored": ["a"]}));
    server.close();
    rig.assert_falls_quiet();
    assert!(!rig.store().exists());
}

#[test]
fn a_nested_workflow_keeps_to_its_own_header() {
    let rig = Rig::new();
    let nested = |header: &str, script: &str| {
        rig.write(".agents/workflows/inner.md", format!("---\n{header}\n---\n```js\n{script}\n```"));
        let before = rig.model.requests().len();
        let reply = run_script(
            &rig,
            &format!("await workflow('inner').catch(log); return agent({})", writing("outer", "1")),
        );
        assert_has(&reply, json!({"output": "wrote outer"}));
        rig.model.requests().len() - before - 2
    };
    nested("permission: read-only", &format!("await agent({})", writing("inner", "1")));
    assert_eq!(rig.read("inner"), None);
    let three = "for (const n of [1, 2, 3]) await agent(`ping ${n}`)";
    assert_eq!((nested("max_agents: 2", three), nested("budget_tokens: 5", three)), (2, 1));
}
