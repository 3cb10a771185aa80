//! Answers, checks, questions, stops and deadlines.

use serde_json::json;

use super::*;
use crate::turn::machine::CLOSING_GRACE;

fn denied() -> Input {
    Input::Event(Event::Denied { action: Action::Run { command: "git push".to_owned() } })
}

fn shaped(output: Result<serde_json::Value, &str>) -> Input {
    let text = if output.is_ok() { "fits" } else { "unfit" }.to_owned();
    Input::Prompted(Ok(Answer { text, limit: None, output: Some(output.map_err(str::to_owned)) }))
}

fn limited() -> Input {
    Input::Prompted(Ok(Answer {
        text: "half".to_owned(),
        limit: Some("steps".to_owned()),
        output: Some(Err("no JSON".to_owned())),
    }))
}

#[test]
fn each_course_of_events_has_its_ending() {
    let (one, two) = (|| task(&["a"]), || task(&["a", "b"]));
    for (task, inputs, summary) in [
        (one(), vec![answer("done")], "a: success: done"),
        (one(), vec![denied(), answer("done")], "a: denied: done"),
        (one(), vec![denied(), limited()], "a: limit: half"),
        (one(), vec![failed(Reason::Empty)], "a: empty: so far"),
        (one(), vec![command("1"), stop(), answer("too late")], "a: cancelled: so far"),
        (one(), vec![shaped(Err("no JSON")), shaped(Ok(json!(1)))], "a: success: fits"),
        (one(), vec![denied(), shaped(Err("no JSON")), shaped(Err("no JSON"))], "a: invalid_output: unfit"),
        (one(), vec![shaped(Err("no JSON")), failed(Reason::Failed)], "a: invalid_output: unfit"),
        (two(), vec![shaped(Err("no JSON")), failed(Reason::Quota)], "a: invalid_output: unfit"),
        (checked(one()), vec![answer("done"), check(true)], "a: success: done"),
        (checked(one()), vec![limited(), check(false)], "a: check_failed: half"),
        (checked(one()), vec![answer("done"), stop()], "a: cancelled: so far"),
        (two(), vec![denied(), failed(Reason::NotInstalled), answer("b's")], "b: success: b's"),
        (two(), vec![failed(Reason::Failed)], "a: failed: so far"),
        (two(), vec![failed(Reason::SignedOut), failed(Reason::Quota)], "b: quota: so far"),
        (checked(two()), vec![answer("a's"), check(false), answer("b's"), check(true)], "b: success: b's"),
        (checked(two()), vec![answer("a's"), check(false), failed(Reason::Empty)], "a: check_failed: a's"),
        (checked(two()), vec![answer("a's"), check(false), stop()], "b: cancelled: so far"),
    ] {
        assert_eq!(Run::working(task).feed(inputs.clone()).summary(), summary, "{inputs:?}");
    }
}

#[test]
fn a_fallback_that_changes_files_and_fails_is_an_error_that_keeps_the_failed_check() {
    let mut run = Run::working(checked(task(&["a", "b"])));
    run.findings.has_changed_files = true;
    run.feed([answer("a's"), check(false), Input::MayWrite, failed(Reason::Failed)]);
    assert_eq!(run.summary(), "b: failed: so far");
    assert_eq!(run.outcome().check.as_ref().map(|check| check.passed), Some(false));
}

#[test]
fn an_answer_outlives_a_fallback_that_runs_out_of_time_and_all_attempts_are_paid_for() {
    let spent = |usd| Input::Event(Event::Usage(Usage { cost_usd: Some(usd), ..Usage::default() }));
    let model =
        |name: &str| Input::Event(Event::Opened { backend_session_id: None, model: Some(name.to_owned()) });
    let mut run = Run::working(checked(task(&["a", "b"])));
    run.feed([model("a-1"), spent(1.0), answer("a's"), check(false), model("b-1"), spent(1.5)]).skip();
    assert_eq!(run.summary(), "a: check_failed: a's");
    assert_eq!((run.outcome().model.as_deref(), run.outcome().usage.cost_usd), (Some("a-1"), Some(1.5)));
    assert_eq!(run.ended().unwrap().answered_by, Some(0));
}

#[test]
fn silence_is_a_stall_unless_a_command_runs_or_a_question_is_open() {
    let mut silent = Run::working(task(&["a"]));
    assert_eq!((silent.skip(), silent.summary()), (TIMING.stall, "a: stalled: so far".to_owned()));

    let mut busy = Run::working(task(&["a"]));
    assert_eq!(
        (busy.feed([command("1")]).skip(), busy.summary()),
        (seconds(1800), "a: timeout: so far".to_owned())
    );

    let mut asking = Run::working(task(&["a"]));
    asking.now += TIMING.stall - seconds(1);
    assert_eq!(asking.feed([question("q")]).skip(), TIMING.approval);
    assert_eq!(asking.skip(), TIMING.stall);
}

#[test]
fn an_answer_reaches_only_the_question_that_it_names() {
    let allow = |id: &str| Input::Answered { question: id.to_owned(), reply: Reply::Allow };
    let mut run = Run::working(task(&["a"]));
    run.feed([question("first")]).skip();
    run.feed([question("second"), allow("first")]);
    assert_eq!(run.machine.open_question().map(|open| open.id.as_str()), Some("second"));
    run.feed([allow("second"), allow("second")]);
    let told: Vec<_> = run.effects.iter().filter(|effect| matches!(effect, Effect::Tell(_))).collect();
    assert!(matches!(told[..], [Effect::Tell(Reply::Missing(_)), Effect::Tell(Reply::Allow)]), "{told:?}");
}

#[test]
fn a_turn_has_no_deadline_in_the_queue_and_a_stop_there_starts_nothing() {
    let mut run = Run::queued(task(&["a"]));
    assert_eq!(run.machine.next_deadline(), None);
    assert_eq!((run.feed([stop()]).summary(), run.effects.len()), ("a: cancelled: ".to_owned(), 1));
}

#[test]
fn a_stop_or_the_deadline_breaks_off_the_preparation() {
    for (input, summary) in [(Some(stop()), "a: cancelled: so far"), (None, "a: timeout: so far")] {
        let mut run = Run::queued(task(&["a"]));
        if run.feed([Input::Admitted(TIMING)]).feed(input).ended().is_none() {
            run.skip();
        }
        assert_eq!((run.summary().as_str(), run.effects.contains(&Effect::StopScanning)), (summary, true));
    }
}

#[test]
fn a_closing_that_hangs_is_given_up_and_the_answer_stands() {
    for (input, waited) in [(Some(stop()), CLOSING_GRACE), (None, seconds(1800) + CLOSING_GRACE)] {
        let mut run = Run::working(task(&["a"]));
        run.closing = None;
        assert_eq!(run.feed([answer("done")]).feed(input).skip(), waited);
        assert_eq!((run.summary().as_str(), &run.outcome().changes), ("a: success: done", &None));
        assert!(run.effects.contains(&Effect::Kill) && run.outcome().notes[0].contains("not listed"));
    }
}

#[test]
fn a_read_only_turn_fails_only_for_changes_that_its_backend_reported() {
    let change = Change { path: "a".to_owned(), change: ChangeKind::Added, added: None, removed: None };
    for (changes, input, summary) in [
        (vec![change.clone()], Some(Input::Wrote), "a: failed: so far"),
        (vec![change], None, "a: success: done"),
        (vec![], Some(Input::Wrote), "a: success: done"),
    ] {
        let mut run = Run::working(Task { permission: Permission::ReadOnly, ..task(&["a"]) });
        run.closing = Some(Closing { changes: Some(changes), text_so_far: "so far".to_owned() });
        assert_eq!(run.feed(input).feed([answer("done")]).summary(), summary);
    }
}

#[test]
fn a_failed_check_goes_back_to_the_agent_as_often_as_asked_and_then_to_the_fallback() {
    let retrying = |backends| Run::working(Task { check_retries: 2, ..checked(task(backends)) });
    let mut run = retrying(&["a"]);
    run.feed([answer("first"), check(false), answer("second"), check(true)]);
    assert_eq!((run.summary().as_str(), run.prompts()), ("a: success: second", vec![(0, false); 2]));

    let mut run = retrying(&["a", "b"]);
    (0..3).for_each(|_| _ = run.feed([answer("a's"), check(false)]));
    run.feed([answer("b's"), check(true)]);
    assert_eq!(run.prompts(), [(0, false), (0, false), (0, false), (1, false)]);
    assert_eq!(run.summary(), "b: success: b's");
}

#[test]
fn a_check_that_no_change_could_make_pass_is_not_paid_for_again() {
    let Input::Checked(mut result) = check(false) else { unreachable!() };
    result.report.problem = Some("It does not count.".to_owned());
    let mut run = Run::working(Task { check_retries: 2, ..checked(task(&["a", "b"])) });
    run.feed([answer("a's"), Input::Checked(result)]);
    assert_eq!((run.summary().as_str(), run.prompts().len()), ("a: check_failed: a's", 1));
}
