//! Noticing that a model is going round in a circle. A step is one reply's calls, with their results.

use std::collections::HashSet;
use std::sync::LazyLock;

use blake3::{Hash, Hasher};
use regex::Regex;

const REPEATS_BEFORE_WARNING: usize = 3;
pub const MAX_REPEATS: usize = 10;

pub const WARNING: &str =
    "\n[You have made this call before, with this same result. Do something else, or give your answer.]";

/// What differs each time that a command runs. A small number, such as a count of failures, is news.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let clock = "[0-9]+:[0-9]{2}:[0-9]{2}([.,][0-9]+)?";
    let duration = r"[0-9]+(\.[0-9]+)? ?([nµum]?s|secs?|seconds?)(?-u:\b)";
    let fraction = r"[0-9]+\.[0-9]+";
    let address_or_id = "0x[0-9a-fA-F]+|[0-9]{4,}";
    Regex::new(&[clock, duration, fraction, address_or_id].join("|")).expect("it is valid")
});

#[derive(Default)]
pub struct Repetition {
    calls: HashSet<Hash>,
    step: Hasher,
    /// Whether a call of this step has brought something new.
    has_news: bool,
    /// The latest steps in a row that have brought nothing new.
    repeats: Vec<Hash>,
}

impl Repetition {
    /// Returns whether the model should be warned.
    pub fn note(&mut self, name: &str, arguments: &str, result: &str) -> bool {
        let call = blake3::hash([name, arguments, &NOISE.replace_all(result, "0")].join("\0").as_bytes());
        self.step.update(call.as_bytes());
        self.has_news |= self.calls.insert(call);
        !self.has_news && self.repeats.len() + 1 >= REPEATS_BEFORE_WARNING
    }

    pub fn end_step(&mut self) {
        self.repeats.push(std::mem::take(&mut self.step).finalize());
        if std::mem::take(&mut self.has_news) {
            self.repeats.clear();
        }
    }

    /// A model that reads many files a second time is not stuck. So the run of steps with nothing new must also be
    /// at least twice as long as the number of different steps in it.
    pub fn is_stuck(&self) -> bool {
        let different = self.repeats.iter().collect::<HashSet<_>>().len();
        self.repeats.len() >= MAX_REPEATS.max(2 * different)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `step` gives the arguments and the result of each call in a step.
    fn steps_until_stuck(step: impl Fn(usize) -> Vec<(usize, String)>) -> Option<usize> {
        let mut repetition = Repetition::default();
        (1..=60).find(|number| {
            for (arguments, result) in step(*number) {
                repetition.note("tool", &arguments.to_string(), &result);
            }
            repetition.end_step();
            repetition.is_stuck()
        })
    }

    #[test]
    fn a_circle_is_noticed_however_wide_or_long() {
        assert_eq!(steps_until_stuck(|_| (0..5).map(|file| (file, String::new())).collect()), Some(11));
        assert_eq!(steps_until_stuck(|number| vec![(number % 7, String::new())]), Some(21));
    }

    #[test]
    fn a_time_or_an_id_in_a_result_is_no_news() {
        let result =
            |n: usize| format!("12:00:{n:02} thread ({}) at 0x{n:x} failed in 0.{n} s ({n}ms)", 4000 + n);
        assert_eq!(steps_until_stuck(|number| vec![(0, result(number))]), Some(11));
    }

    #[test]
    fn progress_and_a_second_reading_of_many_files_are_no_circle() {
        assert_eq!(steps_until_stuck(|number| vec![(0, format!("{number} of 60 done"))]), None);
        assert_eq!(steps_until_stuck(|number| vec![(number % 30, String::new())]), None);
    }
}
