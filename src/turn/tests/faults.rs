//! What is waited out, for how long, and when a fallback takes over.

use super::*;

fn waiting(wait: u64, fault: Fault) -> Fault {
    Fault { wait: Some(seconds(wait)), ..fault }
}

fn quota_back_in(wait: u64) -> Fault {
    let mut fault = waiting(wait, fault(Reason::Quota, Outlook::Passing));
    fault.failure.retry_at = Some(Timestamp(1));
    fault
}

fn piece() -> Input {
    Input::Event(Event::Text { text: String::new() })
}

#[test]
fn each_kind_of_fault_is_borne_for_its_own_time() {
    let no_response = || fault(Reason::Unreachable, Outlook::NoResponse);
    let signed_out = || fault(Reason::SignedOut, Outlook::Final);
    for (before, fault, borne) in [
        (None, overload(), 300),
        (None, fault(Reason::Failed, Outlook::Passing), 300),
        (None, fault(Reason::Quota, Outlook::Final), 0),
        (None, quota_back_in(301), 0),
        (None, quota_back_in(120), 240),
        (None, no_response(), 3),
        (Some(command("1")), no_response(), 300),
        (None, Fault { has_answered_others: true, ..no_response() }, 300),
        (None, signed_out(), 0),
        (Some(command("1")), signed_out(), 6),
        (None, fault(Reason::SignedOut, Outlook::LoginRefresh), 6),
    ] {
        let mut run = Run::working(task(&["a"]));
        assert_eq!(run.feed(before).keep_failing(&fault), seconds(borne), "{fault:?}");
        assert_eq!(run.outcome().ending.reason(), Some(EndReason::Error(fault.failure.reason)));
    }
}

#[test]
fn a_backend_that_gives_up_is_told_to_go_on_and_is_not_stopped() {
    let mut run = Run::working(task(&["a"]));
    let pauses = [(); 6].map(|()| run.feed([Input::Prompted(Err(overload()))]).skip().as_secs());
    assert_eq!(pauses, [1, 2, 4, 8, 15, 15]);
    assert_eq!(run.feed([answer("done")]).summary(), "a: success: done");
    assert_eq!(run.prompts()[..2], [(0, false), (0, true)]);
    assert!(!run.effects.iter().any(|effect| matches!(effect, Effect::Start(Work::Examine { .. }))));
}

#[test]
fn a_backend_may_retry_by_itself_until_patience_ends_and_output_starts_that_anew() {
    let mut run = Run::working(task(&["a"]));
    let retry_for = |run: &mut Run, span: u64| {
        for _ in 0..span / 10 {
            run.feed([Input::Retrying(waiting(10, overload()))]).now += seconds(10);
        }
        run.ended().is_some()
    };
    assert!(!retry_for(&mut run, 300));
    assert!(!retry_for(run.feed([command("1")]), 300));
    assert!(retry_for(&mut run, 10));
    assert!(run.outcome().ending.failure().unwrap().cause.contains("300 s (retry_secs)"));
    assert_eq!(run.prompts().len(), 1);
}

#[test]
fn a_wait_that_the_backend_announced_is_no_stall() {
    let mut run = Run::working(task(&["a"]));
    assert_eq!(run.feed([Input::Retrying(waiting(200, overload()))]).skip(), seconds(200) + TIMING.stall);
}

#[test]
fn a_login_gets_one_retry_by_its_backend() {
    let refused = || Input::Retrying(waiting(1, fault(Reason::SignedOut, Outlook::Final)));
    let mut run = Run::working(task(&["a"]));
    assert!(run.feed([refused()]).ended().is_none());
    assert_eq!(run.feed([refused()]).summary(), "a: signed_out: so far");
}

#[test]
fn replies_that_keep_breaking_off_are_not_paid_for_without_end() {
    let mut run = Run::working(task(&["a"]));
    let tries = (1..100).find(|_| run.feed([piece(), Input::Retrying(overload())]).ended().is_some());
    assert_eq!(tries, Some(6));
}

#[test]
fn a_deadline_that_passes_during_a_wait_names_the_fault_and_a_quota_beyond_it_fails_at_once() {
    let short = || Task { timeout_ms: 20_000, ..task(&["a"]) };
    let mut run = Run::working(short());
    assert_eq!(run.keep_failing(&overload()), seconds(20));
    let failure = run.outcome().ending.failure().unwrap();
    assert!(failure.reason == Reason::Timeout && failure.cause.contains("it broke"), "{failure:?}");
    assert_eq!(Run::working(short()).keep_failing(&quota_back_in(21)), seconds(0));
}

#[test]
fn with_no_retry_time_nothing_is_tried_twice() {
    for fault in [overload(), fault(Reason::SignedOut, Outlook::LoginRefresh)] {
        let mut run = Run::queued(task(&["a"]));
        run.findings.has_other_started = true;
        run.feed([Input::Admitted(Timing { retry: seconds(0), ..TIMING }), Input::Prepared(Ok(vec![None]))]);
        assert_eq!((run.keep_failing(&fault), run.prompts().len()), (seconds(0), 1));
    }
}

#[test]
fn a_start_that_lost_a_race_is_made_again_but_not_for_ever() {
    let crash = |moment| Fault { moment, ..fault(Reason::Failed, Outlook::Final) };
    for (fault, has_other_started, prompts) in [
        (fault(Reason::SignedOut, Outlook::Final), true, 4),
        (fault(Reason::SignedOut, Outlook::Final), false, 1),
        (crash(Moment::Starting), true, 4),
        (crash(Moment::Working), true, 1),
    ] {
        let mut run = Run::working(task(&["a"]));
        run.findings.has_other_started = has_other_started;
        run.keep_failing(&fault);
        assert_eq!(run.prompts().len(), prompts, "{fault:?}");
    }
}

#[test]
fn a_fallback_waits_only_for_the_quickest_retries() {
    let mut run = Run::working(task(&["a", "b"]));
    assert_eq!(run.feed([Input::Retrying(waiting(1, overload()))]).prompts(), [(0, false)]);
    assert_eq!(run.feed([Input::Retrying(waiting(5, overload()))]).prompts(), [(0, false), (1, false)]);
}

#[test]
fn a_backend_that_has_changed_files_is_waited_for_in_spite_of_a_fallback() {
    let mut run = Run::working(task(&["a", "b"]));
    run.findings.has_changed_files = true;
    assert_eq!(run.feed([Input::MayWrite]).keep_failing(&overload()), TIMING.retry);
    assert!(run.prompts().iter().all(|(backend, _)| *backend == 0));
    assert!(run.outcome().notes.concat().contains("already changed files"));
}

#[test]
fn when_no_fallback_can_run_the_first_backend_is_waited_for_after_all() {
    let mut run = Run::working(task(&["a", "b"]));
    run.feed([
        Input::Prompted(Err(overload())),
        failed(Reason::NotInstalled),
        Input::Prompted(Err(overload())),
    ])
    .skip();
    assert_eq!(run.feed([answer("a's")]).summary(), "a: success: a's");
    assert_eq!(run.prompts(), [(0, false), (1, false), (0, false), (0, true)]);
}

#[test]
fn a_quota_that_another_turn_met_is_skipped_and_yet_no_turn_fails_untried() {
    let spent = || Some(Failure::new(Reason::Quota, "spent"));
    let mut run = Run::queued(task(&["a", "b"]));
    run.feed([
        Input::Admitted(TIMING),
        Input::Prepared(Ok(vec![spent(), spent()])),
        failed(Reason::Quota),
        answer("a's"),
    ]);
    assert_eq!((run.summary().as_str(), run.prompts()), ("a: success: a's", vec![(1, false), (0, false)]));
}

#[test]
fn a_backend_that_was_left_for_a_broken_fallback_is_gone_back_to() {
    let mut run = Run::working(task(&["a", "b"]));
    run.feed([Input::Prompted(Err(overload())), failed(Reason::Failed), answer("a's")]);
    assert_eq!(run.summary(), "a: success: a's");
}

#[test]
fn a_backend_that_was_left_for_a_fallback_that_stalls_is_gone_back_to() {
    let mut run = Run::working(task(&["a", "b"]));
    assert_eq!(run.feed([Input::Prompted(Err(overload()))]).skip(), TIMING.stall);
    assert_eq!(run.feed([answer("a's")]).summary(), "a: success: a's");
}
