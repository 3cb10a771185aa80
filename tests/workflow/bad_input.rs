use crate::*;

#[test]
fn a_bad_request_is_refused_before_a_run_exists() {
    let rig = Rig::new();
    rig.write(
        ".agents/workflows/broken.md",
        "---\ndescription: Broken\n---\n\n```js\nawait agent('ping')\nconst = 1\n```\n",
    );
    rig.write(".agents/workflows/loose.md", "---\nbudget: 5\n---\n```js\nreturn 1\n```\n");
    let mut server = rig.server();
    let agents_own = server.run(json!({"prompt": "ping"})).id();
    let cases = [
        (json!({"script": "await agent('ping')\nlet x: number = 1"}), "line 2"),
        (json!({"name": "broken"}), "line 7"),
        (json!({"name": "loose"}), "budget_usd"),
        (json!({"name": "shipp"}), "review, ship"),
        (json!({"name": "ship"}), "'task' is missing"),
        (json!({"name": "ship", "args": {"task": "x", "rounds": "many"}}), "no integer"),
        (json!({"name": "ship", "args": {"task": "x", "chek": "true"}}), "no argument 'chek'"),
        (json!({"name": "ship", "args": "x"}), "no object"),
        (json!({"name": "ship", "task": "x"}), "Use `args`"),
        (json!({"name": "ship", "script": "return 1"}), "one of them"),
        (json!({}), "No workflow"),
        (json!({"script": "return 1", "max_agents": 1001}), "1 to 1000"),
        (json!({"script": "return 1", "backend": "nobody"}), "no backend"),
        (json!({"script": "//".repeat(600_000)}), "limit of 1 MB"),
        (json!({"session_id": "nothing"}), "no session"),
        (json!({"session_id": agents_own}), "is an agent's"),
    ];
    for (request, part) in cases {
        let reply = run(&mut server, request);
        assert_has(&reply, json!({"reason": "invalid_request", "session_id": null}));
        assert_says(&reply["error"], part);
    }
    assert_eq!(rig.model.requests().len(), 1);
}

#[test]
fn a_bad_call_or_a_runaway_script_ends_the_run_with_its_cause() {
    let rig = Rig::new();
    let cases = [
        ("\nawait agent('ping', {agentType: 'explorr'})", "Did you mean 'explorer'"),
        ("\nawait agent('ping', {agentType: 'nobody'})", "line 2"),
        ("await agent({prompt: 'ping'})", "takes a text"),
        ("await agent('')", "no prompt"),
        ("await run({prompt: 'ping', read_only: true})", "Use `permission`"),
        ("await run({prompt: 'ping', timeout_ms: 'long'})", "`timeout_ms` is wrong"),
        ("await run({prompt: 'ping', cwd: '..'})", "outside the run's workspace"),
        ("await apply('pong')", "no step of this run"),
        ("await parallel(Array(5000))", "at most 4096"),
        ("null.length", "TypeError"),
        ("await new Promise(() => {})", "can never happen"),
        ("const deeper = () => 1 + deeper(); deeper()", "stack"),
        ("const all = []; for (;;) all.push('x'.repeat(1e6) + all.length, Array(1e5).fill(1))", "64 MB"),
        ("return 'x'.repeat(2e6)", "limit is 1 MB"),
        ("const self = {}; self.self = self; return self", "circular"),
        ("for (;;) await agent(1).catch(() => {})", "10000 calls"),
    ];
    let mut server = rig.server();
    for (script, part) in cases {
        let reply = run(&mut server, json!({"script": script}));
        assert_has(&reply, json!({"status": "error"}));
        assert_says(&reply["error"], part);
    }
    assert!(rig.model.requests().is_empty());
}

#[test]
fn an_endless_loop_is_ended_however_it_is_written() {
    let rig = Rig::new();
    let mut server = rig.server();
    let scripts = ["for (;;) try { for (;;); } catch {}", "for (;;) await null"];
    for call in scripts.map(|script| server.begin("run_workflow", json!({"script": script}))) {
        assert_says(&server.finish(call)["error"], "loop that never ends");
    }
}

#[test]
fn a_run_takes_no_prompt() {
    let rig = Rig::new();
    let id = run_script(&rig, "return 1").id();
    assert_says(&rig.server().run(json!({"session_id": id, "prompt": "ping"}))["error"], "run of a workflow");
}
