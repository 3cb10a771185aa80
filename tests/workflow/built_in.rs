//! `ship`, `best-of`, `review` and `each`.

use crate::support::roles::{giving, playing};
use crate::*;

const REVIEW: &str = "Review the attached change";
const FIX: &str = "A reviewer found";
const TASK: &str = "Light the lamp";

fn lighting(content: &str) -> Value {
    json!([{"write": "lamp", "content": content}, {"text": "The lamp is lit."}])
}

/// The first `objections` reviews find something that blocks.
fn shipping(objections: usize) -> Rig {
    Rig::at(playing([REVIEW, FIX, TASK], move |cue, count, request| match cue {
        REVIEW => giving(
            json!({"blocking": Vec::from_iter((count < objections).then_some("lamp:1 is dim")), "minor": []}),
            request,
        ),
        FIX => lighting("bright"),
        _ => lighting("dim"),
    }))
}

#[test]
fn ship_fixes_what_another_backend_finds_and_costs_its_caller_one_small_reply() {
    let rig = shipping(1);
    let config = format!("[backends.other]\nkind = 'openai'\nbase_url = '{}/v1'", rig.model.url);
    let rig = rig.with_config(&config);
    let reply =
        run(&mut rig.server(), json!({"name": "ship", "args": {"task": TASK, "check": "test -f lamp"}}));
    let steps = json!([
        {"label": "implement", "backend": "openai", "check_passed": true}, {"label": "review", "backend": "other"},
        {"label": "fix", "check_passed": true}, {"label": "review"}, {"label": "apply"},
    ]);
    assert_has(
        &reply,
        json!({"status": "success", "output": {"applied": true}, "steps": steps, "changes": [{"path": "lamp"}]}),
    );
    assert_eq!(rig.read("lamp").as_deref(), Some("bright"));
    assert!(reply.bytes < 2000, "{}", reply.value);
}

#[test]
fn ship_applies_nothing_that_fails_its_check_or_its_reviews() {
    let rig = shipping(9);
    let mut server = rig.server();
    let failed = run(&mut server, json!({"name": "ship", "args": {"task": TASK, "check": "false"}}));
    assert_has(&failed, json!({"reason": "step_failed", "output": {"applied": false}, "changes": []}));
    let rejected = run(&mut server, json!({"name": "ship", "args": {"task": TASK, "rounds": 2}}));
    assert_has(&rejected, json!({"status": "error", "changes": []}));
    assert_says(&rejected["error"], "lamp:1 is dim");
    assert_says(&rejected["notes"], "not applied");
    assert_says(
        &run(&mut server, json!({"name": "ship", "args": {"task": "ping"}}))["error"],
        "changed nothing",
    );
    assert_eq!(rig.read("lamp"), None);
}

#[test]
fn best_of_applies_the_judges_pick_among_those_that_pass_and_drops_the_other_worktrees() {
    let model = playing(["Each attached diff", TASK], |cue, count, request| match cue {
        TASK => lighting(["broken", "lit", "lit well"][count]),
        _ => giving(json!({"winner": "r-3", "why": "It is brighter."}), request),
    });
    let rig = Rig::at(model).with_config("max_parallel = 1");
    let mut server = rig.server();
    let request =
        json!({"name": "best-of", "session_id": "r", "args": {"task": TASK, "check": "grep lit lamp"}});
    let reply = run(&mut server, request);
    assert_has(
        &reply,
        json!({"status": "success", "output": {"winner": "r-3", "applied": true}, "changes": [{"path": "lamp"}]}),
    );
    assert_has(&reply["steps"][0], json!({"reason": "check_failed", "made_good": true}));
    assert_eq!(rig.read("lamp").as_deref(), Some("lit well"));
    assert_has(&rig.cli(&["show", "r-2", "--json"]).json(), json!({"worktree": null}));
    assert_holds(&rig.cli(&["diff", "r-2"]).stdout, "+lit");

    let asked = rig.model.requests().len();
    assert_has(
        &run(&mut server, json!({"session_id": "r"})),
        json!({"status": "success", "output": reply["output"]}),
    );
    assert_eq!(rig.model.requests().len(), asked);
}

#[test]
fn review_keeps_only_the_findings_that_are_verified_even_where_the_built_in_agents_are_replaced() {
    let finding = |problem: &str| json!({"severity": "major", "where": "README.md:1", "problem": problem, "fix": "Mend it."});
    let model = playing(["Reviewers claim", REVIEW], move |cue, _, request| {
        let findings =
            if cue == REVIEW { vec![finding("real"), finding("imagined")] } else { vec![finding("real")] };
        giving(json!({"findings": findings}), request)
    });
    let rig = Rig::at(model);
    rig.write("agents/mine.md", "Help.");
    let folder = rig.work.join("agents");
    let rig = rig.with("AGENTS_DIR", folder.to_str().unwrap());
    rig.write("README.md", "changed");
    assert_has(
        &run(&mut rig.server(), json!({"name": "review"})),
        json!({"status": "success", "output": {"findings": [{"problem": "real"}]}}),
    );
}

#[test]
fn each_applies_the_items_that_pass_and_names_the_others() {
    let rig = Rig::new();
    let items = ["good", "bad"].map(|name| script(json!([{"write": name, "content": "x"}, {"text": "$&"}])));
    let reply = run(
        &mut rig.server(),
        json!({"name": "each", "args": {"task": "Do {item}", "items": items, "check": "test ! -f bad"}}),
    );
    assert_has(
        &reply,
        json!({"reason": "step_failed", "output": [{"applied": true, "result": "$&"}, {"applied": false}], "changes": [{"path": "good"}]}),
    );
}

#[test]
fn a_resumed_ship_checks_and_reviews_what_was_done_in_its_worktree_since() {
    let rig = Rig::at(playing([REVIEW, "Dim it", "Mend it", TASK], |cue, count, request| match cue {
        REVIEW if count == 0 => json!([{"status": 400}]),
        REVIEW => giving(json!({"blocking": [], "minor": []}), request),
        "Dim it" => lighting("dim"),
        "Mend it" => lighting("bright again"),
        _ => lighting("bright"),
    }));
    let mut server = rig.server();
    let args = json!({"task": TASK, "check": "grep -q bright lamp"});
    run(&mut server, json!({"name": "ship", "args": args, "session_id": "r"}));
    server.call("run_agent", json!({"session_id": "r-1", "prompt": "Dim it"}));
    assert_has(
        &run(&mut server, json!({"session_id": "r"})),
        json!({"status": "partial", "output": {"applied": false}}),
    );
    assert_eq!(rig.read("lamp"), None);

    server.call("run_agent", json!({"session_id": "r-1", "prompt": "Mend it"}));
    let steps = json!([{"check_passed": true}, {"label": "review", "session_id": "r-3"}, {"label": "apply"}]);
    assert_has(&run(&mut server, json!({"session_id": "r"})), json!({"status": "success", "steps": steps}));
    assert_eq!(rig.read("lamp").as_deref(), Some("bright again"));
}

#[test]
fn a_resumed_best_of_leaves_the_candidates_that_lost_alone() {
    let rig = Rig::at(playing(
        [TASK],
        |_, count, _| if count == 0 { json!([{"status": 400}]) } else { lighting("lit") },
    ));
    let mut server = rig.server();
    let reply = run(&mut server, json!({"name": "best-of", "args": {"task": TASK, "n": 2}}));
    let requests = rig.model.requests().len();
    assert_has(
        &run(&mut server, json!({"session_id": reply.id()})),
        json!({"status": "success", "output": reply["output"]}),
    );
    assert_eq!(rig.model.requests().len(), requests);
}

#[test]
fn each_does_as_many_items_as_it_may_and_the_rest_when_it_is_resumed() {
    let rig = Rig::new();
    let mut server = rig.server();
    let args = json!({"task": "ping {item}", "items": [1, 2, 3, 4, 5]});
    let reply = run(&mut server, json!({"name": "each", "args": args, "max_agents": 3}));
    assert_has(&reply, json!({"reason": "budget"}));
    assert_eq!(rig.model.requests().len(), 3);
    assert_has(&run(&mut server, json!({"session_id": reply.id()})), json!({"status": "success"}));
    assert_eq!(rig.model.requests().len(), 5);
}

#[test]
fn review_refuses_a_diff_that_is_empty() {
    let rig = Rig::new();
    assert_says(&run(&mut rig.server(), json!({"name": "review"}))["error"], "nothing to review");
    assert_eq!(rig.model.requests().len(), 0);
}
