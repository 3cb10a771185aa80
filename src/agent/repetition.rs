//! Noticing that a model is going round in a circle.

use std::collections::VecDeque;

/// The longest circle that is noticed.
const REMEMBERED_STEPS: usize = 4;
const REPEATS_BEFORE_WARNING: u32 = 3;
pub const MAX_REPEATS: u32 = 10;

pub const WARNING: &str =
    "\n[You have made this call before, with this same result. Do something else, or give your answer.]";

#[derive(Default)]
pub struct Repetition {
    latest: VecDeque<blake3::Hash>,
    /// How many calls in a row have brought nothing new.
    repeats: u32,
}

impl Repetition {
    /// Returns whether the model should be warned.
    pub fn note(&mut self, name: &str, arguments: &str, result: &str) -> bool {
        let step = blake3::hash([name, arguments, result].join("\0").as_bytes());
        self.repeats = if self.latest.contains(&step) { self.repeats + 1 } else { 0 };
        self.latest.push_front(step);
        self.latest.truncate(REMEMBERED_STEPS);
        self.repeats >= REPEATS_BEFORE_WARNING
    }

    pub fn is_stuck(&self) -> bool {
        self.repeats >= MAX_REPEATS
    }
}
