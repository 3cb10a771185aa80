//! A model that behaves as real ones do: it thinks, talks between its calls, makes several at once, streams slowly, and is
//! cut off.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::rig::*;
use crate::support::model::{Request, current_step, play, play_step};
use crate::support::*;

conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]:
    thoughts_narration_and_calls_in_parallel_leave_only_the_answer,
    an_answer_at_the_output_limit_is_whole_or_no_success,
    an_answer_that_breaks_off_is_whole_or_no_success,
);

const FIRST_HALF: &str = "The tide turns at noon, ";
const SECOND_HALF: &str = "and again near midnight.";

fn thoughts_narration_and_calls_in_parallel_leave_only_the_answer(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    let answer = [FIRST_HALF, SECOND_HALF].concat();
    let steps = json!([
        {"think": "Both can be done at once.", "text": "First I write.", "calls": [rig.edit("a.txt"), rig.edit("b.txt"), shell("touch c.txt")]},
        {"text": "Now a tag.", "shell": "git tag v1"},
        {"think": "That was refused.", "text": answer, "pause": gate.port},
    ]);
    let call = server.begin("run_agent", json!({"session_id": "a", "prompt": script(steps)}));
    let stream = gate.arrival();
    assert_has(&server.run(json!({"session_id": "a", "wait_ms": 0})), json!({"status": "running"}));
    stream.release();
    let changes = json!([{"path": "a.txt"}, {"path": "b.txt"}, {"path": "c.txt"}]);
    assert_has(&server.finish(call), json!({"result": answer, "changes": changes, "denied": ["git tag v1"]}));
    assert_has(
        &server.call("undo_changes", json!({"session_id": "a"})),
        json!({"restored": ["a.txt", "b.txt", "c.txt"]}),
    );
}

/// Its first try at the answer is `spoilt`. After that it goes on if it is shown its first half, and else starts again.
fn assert_whole_or_no_success(cli: Cli, spoilt: Value) {
    let has_tried = AtomicBool::new(false);
    let model = Model::answering(move |request: &Request| {
        let is_for_answer = current_step(&request.body)["text"] == "done" && is_agents_request(&request.body);
        if is_for_answer && !has_tried.swap(true, SeqCst) {
            return play_step(&spoilt, request);
        }
        let start = if request.body.to_string().contains(FIRST_HALF.trim()) { "" } else { FIRST_HALF };
        if is_for_answer {
            play_step(&json!({"text": format!("{start}{SECOND_HALF}")}), request)
        } else {
            play(request)
        }
    });
    let rig = Rig::on(cli, model);
    let reply = rig.server().run(json!({"prompt": doing([shell("true")])}));
    let words = |text: &str| text.split_whitespace().collect::<String>();
    let is_whole = words(reply.text("result")) == words(&[FIRST_HALF, SECOND_HALF].concat());
    assert_eq!(reply["status"] == "success", is_whole, "{reply:?}");
    assert!(is_whole || reply["reason"] == "limit", "{reply:?}");
}

fn an_answer_at_the_output_limit_is_whole_or_no_success(rig: Rig) {
    assert_whole_or_no_success(rig.cli, json!({"text": FIRST_HALF, "cut": true}));
}

fn an_answer_that_breaks_off_is_whole_or_no_success(rig: Rig) {
    assert_whole_or_no_success(
        rig.cli,
        json!({"text": format!("{FIRST_HALF}{SECOND_HALF}"), "breaks": true}),
    );
}

#[test]
fn what_opencode_says_after_a_compaction_does_not_replace_its_answer() {
    let is_first = AtomicBool::new(true);
    let model = Model::answering(move |request: &Request| {
        if !is_first.swap(false, SeqCst) {
            return play_step(&json!({"text": "Nothing is left to do."}), request);
        }
        let mut response = play(request);
        response.body = response.body.replace(":11,", ":49900,").replace(":18}", ":49907}");
        response
    });
    let rig = Rig::on(Opencode, model);
    let limit = json!({"claude-sonnet-4-6": {"limit": {"context": 50_000, "output": 1000}}});
    crate::settings::set(&rig.user_file(), json!({"provider": {"scripted": {"models": limit}}}));
    assert_has(
        &rig.server().run(json!({"prompt": doing([])})),
        json!({"status": "success", "result": "done"}),
    );
    assert_eq!(rig.model.requests().len(), 3);
}
