//! What holds whatever the executor, the caller and the clock do. `SEEDS` sets how many turns are played.

use fastrand::Rng;

use super::*;
use crate::turn::machine::CLOSING_GRACE;

fn random_fault(random: &mut Rng) -> Fault {
    use Reason::*;
    let reason = random.choice([SignedOut, Quota, Unreachable, NotInstalled, Failed, Empty]).unwrap();
    let outlooks = [Outlook::Final, Outlook::Passing, Outlook::NoResponse, Outlook::LoginRefresh];
    Fault {
        wait: random.bool().then(|| seconds(random.u64(..400))),
        moment: if random.bool() { Moment::Starting } else { Moment::Working },
        has_answered_others: random.bool(),
        ..fault(reason, random.choice(outlooks).unwrap())
    }
}

/// Any input at all, as replaced work may still report.
fn random_input(random: &mut Rng, backends: usize) -> Input {
    let id = random.u8(..2).to_string();
    match random.u8(..24) {
        0 => Input::Admitted(TIMING),
        1..=2 => {
            let spent = |_| (random.u8(..4) == 0).then(|| Failure::new(Reason::Quota, "spent"));
            Input::Prepared(Ok((0..backends).map(spent).collect()))
        }
        3..=4 => {
            let output =
                random.choice([None, None, Some(Err("no JSON".to_owned())), Some(Ok(1.into()))]).unwrap();
            Input::Prompted(Ok(Answer { text: "an answer".to_owned(), limit: None, output }))
        }
        5..=7 => Input::Prompted(Err(random_fault(random))),
        8..=9 => Input::Retrying(random_fault(random)),
        10..=12 => Input::Examined(Findings {
            has_changed_files: random.u8(..4) == 0,
            has_other_started: random.u8(..4) == 0,
        }),
        13..=14 => check(random.bool()),
        15 => Input::Closed(Closing::default()),
        16 => command(&id),
        17 => Input::Event(Event::Finished { id, ok: true }),
        18 => Input::Event(Event::Denied { action: Action::Tool { name: id } }),
        19 => Input::Event(Event::Usage(Usage { input_tokens: Some(random.u64(..9)), ..Usage::default() })),
        20 => question(&id),
        21 => Input::Answered { question: id, reply: Reply::Allow },
        22 if random.u8(..8) == 0 => stop(),
        _ => Input::MayWrite,
    }
}

/// Plays one turn, and returns how it ended.
fn play(seed: u64) -> Option<EndReason> {
    let mut random = Rng::with_seed(seed);
    let backends = random.usize(1..=3);
    let mut task = Task { timeout_ms: random.u64(1..3_000_000), ..task(&["a", "b", "c"][..backends]) };
    task.check = random.bool().then(|| "make test".to_owned());
    let mut machine = Machine::new(task.clone());
    let (mut now, mut tokens, mut effects) = (Duration::ZERO, None, Vec::new());
    // The latest time by which the turn must have ended.
    let mut end_by = Duration::MAX;

    while !matches!(effects.last(), Some(Effect::End(_))) {
        now += Duration::from_millis(random.u64(..20_000));
        let input = match machine.next_deadline().filter(|deadline| *deadline <= now) {
            Some(deadline) => {
                now = deadline;
                Input::Tick
            }
            None => random_input(&mut random, backends),
        };
        assert!(now <= end_by, "seed {seed}: the turn outlived its deadline or a stop");
        let (was_undecided, open) = (machine.is_undecided(), machine.open_question().cloned());
        let new = machine.handle(now, input.clone());
        match input {
            Input::Admitted(_) if new.contains(&Effect::Run) => {
                end_by = now + Duration::from_millis(task.timeout_ms) + CLOSING_GRACE
            }
            Input::Stop(_) => end_by = end_by.min(now + CLOSING_GRACE),
            Input::Event(Event::Usage(total)) => tokens = total.input_tokens,
            Input::Answered { question, .. } if open.is_none_or(|open| open.id != question) => {
                assert_eq!(new, [], "seed {seed}: an answer reached another question")
            }
            _ => {}
        }
        let starts_work = new.iter().any(|effect| matches!(effect, Effect::Start(_)));
        assert!(was_undecided || !starts_work, "seed {seed}: work was started after the closing");
        assert!(
            machine.next_deadline().is_none_or(|deadline| deadline >= now),
            "seed {seed}: a deadline in the past"
        );
        effects.extend(new);
    }
    assert_eq!(machine.handle(now, stop()), [], "seed {seed}: it went on after its end");

    let Some(Effect::End(ended)) = effects.pop() else { unreachable!() };
    let Ended { outcome, answered_by, text } = *ended;
    let mut replayed = Progress::new(&task);
    effects
        .iter()
        .for_each(|effect| _ = if let Effect::Log(event) = effect { replayed.record(event) } else { false });
    assert_eq!((outcome.usage.input_tokens, replayed.outcome.usage), (tokens, outcome.usage), "seed {seed}");
    assert_eq!(replayed.outcome.notes, outcome.notes, "seed {seed}");
    assert_eq!(answered_by.is_none(), outcome.ending.failure().is_some(), "seed {seed}");
    if let Some(backend) = answered_by {
        assert_eq!(
            (&outcome.backend, text.as_str()),
            (&task.engines().nth(backend).unwrap().backend, "an answer"),
            "seed {seed}"
        );
        assert_eq!(outcome.check.is_some(), task.check.is_some(), "seed {seed}: an answer without its check");
    }
    if outcome.ending == Ending::Success {
        assert!(outcome.denied.is_empty() && outcome.check.is_none_or(|check| check.passed), "seed {seed}");
    }
    outcome.ending.reason()
}

#[test]
fn every_turn_ends_once_in_time_and_as_its_log_says() {
    let seeds = std::env::var("SEEDS").map_or(5000, |count| count.parse().unwrap());
    let reasons: std::collections::BTreeSet<_> =
        (0..seeds).map(|seed| play(seed).map_or("success".to_owned(), |reason| reason.to_string())).collect();
    let wanted = [
        "success",
        "check_failed",
        "invalid_output",
        "denied",
        "cancelled",
        "timeout",
        "quota",
        "unreachable",
    ];
    assert!(wanted.iter().all(|reason| reasons.contains(*reason)), "the seeds reach only {reasons:?}");
}
