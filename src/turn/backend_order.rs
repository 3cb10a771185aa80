//! The order in which a task's backends get it.

use crate::domain::Failure;

#[derive(Debug, Default)]
pub struct BackendOrder {
    /// For each backend, the spent quota that another turn has met there.
    spent_quotas: Vec<Option<Failure>>,
    current: usize,
    /// How many have had their turn or been skipped.
    reached: usize,
    /// Those that were left for a fallback, and may still serve if no fallback does.
    set_aside: Vec<usize>,
}

impl BackendOrder {
    pub fn new(spent_quotas: Vec<Option<Failure>>) -> Self {
        Self { spent_quotas, reached: 1, ..Self::default() }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn has_fallback(&self) -> bool {
        self.reached < self.spent_quotas.len()
    }

    pub fn has_set_aside(&self) -> bool {
        !self.set_aside.is_empty()
    }

    /// Why the current backend is not worth trying. The last one always is.
    pub fn reason_to_skip(&self) -> Option<Failure> {
        self.spent_quotas[self.current].clone().filter(|_| self.has_fallback())
    }

    pub fn set_aside(&mut self) {
        self.set_aside.push(self.current);
    }

    /// Moves on to the next fallback, or back to the first backend that was set aside.
    pub fn advance(&mut self) {
        if self.has_fallback() {
            self.current = self.reached;
            self.reached += 1;
        } else {
            self.current = self.set_aside.remove(0);
        }
    }
}
