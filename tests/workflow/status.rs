//! A run's status is ours, whatever its script makes of a step.

use crate::support::model::{Request, play_step};
use crate::*;

#[test]
fn a_step_that_died_is_named_although_the_script_drops_it() {
    let script = format!(
        "return (await parallel([() => agent('ping'), () => agent({}, {{label: 'second'}})])).filter(Boolean)",
        dying()
    );
    let reply = run_script(&Rig::new(), &script);
    assert_has(&reply, json!({"status": "partial", "reason": "step_failed", "output": ["pong"]}));
    assert_has(&reply["steps"][1], json!({"label": "second", "status": "error", "reason": "failed"}));
    assert_says(&reply["result"], "second");
    assert_says(&reply["next"], "run_workflow");
}

#[test]
fn a_failure_that_a_later_step_makes_good_does_not_count() {
    let script = format!(
        "const work = await run({{prompt: 'ping', check: 'test -f a'}}); return (await run({{session_id: work.session_id, prompt: {}}})).check.passed",
        writing("a", "x")
    );
    let reply = run_script(&Rig::new(), &script);
    let steps = json!([{"reason": "check_failed", "made_good": true}, {"check_passed": true}]);
    assert_has(
        &reply,
        json!({"status": "success", "output": true, "steps": steps, "changes": [{"path": "a"}]}),
    );
}

#[test]
fn an_item_that_throws_and_a_call_that_nobody_waits_for_both_count() {
    let rig = Rig::new();
    let reply = run_script(&rig, "return pipeline([{a: {b: 1}}, {}],\n(item) => item.a.b)");
    assert_has(&reply, json!({"reason": "step_failed", "output": [1, null]}));
    assert_says(&reply["steps"][0]["error"], "line 2");
    assert_has(
        &run_script(&rig, &format!("agent({}); return 1", dying())),
        json!({"reason": "step_failed", "output": 1}),
    );
}

#[test]
fn a_conflict_is_a_failed_step_and_the_work_is_kept() {
    let rig = Rig::new();
    let script = format!(
        "const both = await Promise.all([{}, {}].map((prompt) => run({{prompt, isolation: 'worktree'}})));
         return [await apply(both[0]), await apply(both[1])].map((it) => it.conflicts)",
        writing("README.md", "one\n"),
        writing("README.md", "two\n")
    );
    let reply = run_script(&rig, &script);
    assert_has(
        &reply,
        json!({"reason": "step_failed", "output": [[], ["README.md"]], "changes": [{"path": "README.md"}]}),
    );
    assert_says(&reply["notes"], reply["steps"][1]["session_id"].as_str().unwrap());
    assert_has(
        &rig.cli(&["sessions", "--json"]).json(),
        json!({"total": 1, "sessions": [{"workflow": "script", "unapplied": 1}]}),
    );
    assert_holds(&rig.cli(&["stop", &reply.id(), "--discard"]).stderr, ".patch");
}

#[test]
fn what_a_step_was_refused_is_the_runs_too() {
    let script = format!("return agent({})", prompt(json!([{"shell": "git push"}, {"text": "done"}])));
    assert_has(
        &run_script(&Rig::new(), &script),
        json!({"status": "partial", "reason": "denied", "denied": ["git push"], "output": "done"}),
    );
}

#[test]
fn among_very_many_steps_those_that_failed_are_shown_and_a_long_value_is_paged() {
    let script = format!(
        "await pipeline([...Array(300).keys()], (n) => agent(n == 290 ? {} : 'ping', {{label: 'a step with a long name ' + n}})); return 'x'.repeat(30000)",
        dying()
    );
    let reply = run(&mut Rig::new().server(), json!({"script": script, "max_agents": 300}));
    assert_has(&reply, json!({"reason": "step_failed", "steps_total": 300, "output": null}));
    assert_has(&reply["steps"][0], json!({"label": "a step with a long name 290"}));
    assert!(reply.text("result").starts_with("xxx") && reply["next_offset"].is_u64());
}

#[test]
fn an_error_in_work_that_the_script_did_not_wait_for_fails_the_run() {
    let reply = run_script(&Rig::new(), "async function main() {\nawait agent('ping'); null.x\n}\nmain()");
    assert_has(&reply, json!({"status": "error"}));
    assert_says(&reply["error"], "line 2");
}

#[test]
fn a_label_that_is_cut_shows_no_part_of_a_secret() {
    let text = format!("ping the service with this token, please: ghp_{}", "aB3dE5".repeat(6));
    let reply = run_script(&Rig::new(), &format!("phase('{text}'); await agent('{text}')"));
    assert_says(&reply["steps"][0]["label"], "ping the service");
    assert!(!reply.value.to_string().contains("aB3dE5"), "{}", reply.value);
}

#[test]
fn a_total_says_how_many_tokens_have_no_price() {
    let rig = Rig::new().with_config("[prices.priced]\ninput = 1000000\noutput = 0");
    let reply = run_script(&rig, "await agent('ping'); await agent('ping', {model: 'priced'})");
    let unpriced = reply["usage"]["input_tokens"].as_u64().unwrap() / 2
        + reply["usage"]["output_tokens"].as_u64().unwrap() / 2;
    assert_has(&reply["usage"], json!({"cost_usd": 11.0, "unpriced_tokens": unpriced}));
}

#[test]
fn the_same_prompt_for_other_files_or_another_session_makes_no_failure_good() {
    let rig = Rig::at(Model::answering(|request: &Request| {
        let is_spoiled = request.body.to_string().contains("spoiled");
        let is_review = request.body.to_string().contains("Review");
        play_step(
            &if is_spoiled && is_review { json!({"status": 400}) } else { json!({"text": "fine"}) },
            request,
        )
    }));
    rig.write("x", "spoiled");
    rig.write("y", "sound");
    let by_files = "for (const file of ['x', 'y']) await agent('Review it.', {files: [file]})";
    let by_session = "for (const file of ['x', 'y']) {
        const {session_id} = await run({prompt: 'Read it.', files: [file]})
        await run({session_id, prompt: 'Review it.'})
    }";
    for script in [by_files, by_session] {
        assert_has(&run_script(&rig, script), json!({"status": "partial", "reason": "step_failed"}));
    }
}

#[test]
fn the_same_prompt_in_another_folder_is_no_rival_and_keeps_its_worktree() {
    let rig = Rig::new();
    for folder in ["p", "q"] {
        rig.write(&format!("{folder}/kept"), "");
    }
    let script = format!(
        "const work = (cwd) => run({{prompt: {}, cwd, isolation: 'worktree'}})
        const [p, q] = [await work('p'), await work('q')]; await apply(p); return q.session_id",
        writing("a", "x")
    );
    let reply = run_script(&rig, &script);
    assert_has(
        &rig.server().call("apply_changes", json!({"session_id": reply["output"]})),
        json!({"applied": ["a"]}),
    );
    assert_eq!((rig.read("p/a"), rig.read("q/a")), (Some("x".into()), Some("x".into())));
}
