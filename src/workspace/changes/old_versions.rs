//! Bounding what a session stores of a large file that turn after turn changes.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use super::history::OperationHistory;
use super::ledger::{Ledger, numbered};
use super::step::{PathDelta, Step};
use crate::domain::Failure;

/// Every version of a smaller file is kept.
pub const LARGE_BYTES: u64 = 1 << 20;
/// How much is kept, for each file, of the versions that only lie between two turns.
const MAX_BETWEEN_BYTES: u64 = 100 << 20;

/// Drops the oldest of those versions. The first and the last stay, and any that someone else saved, so
/// the whole session and its latest turns can always be undone.
pub fn drop_old_versions(ledger: &Ledger) -> Result<(), Failure> {
    let turns = ledger.turns(None)?;
    let history = OperationHistory::read(&ledger.dir)?;
    let blobs = ledger.blobs();
    let mut by_path = BTreeMap::<_, Vec<&Step>>::new();
    for (_, step) in numbered(&turns) {
        by_path.entry(&step.path).or_default().push(step);
    }
    let in_history =
        history.operations.iter().flat_map(|operation| operation.writes.iter().chain(&operation.applied));
    let mut needed: HashSet<_> = in_history.flat_map(PathDelta::blobs).collect();
    let mut spare = Vec::new();
    for steps in by_path.values() {
        needed.extend(steps[0].before.blob());
        needed.extend(steps[steps.len() - 1].after.blob());
        let mut kept_bytes = 0;
        for pair in steps.windows(2).rev() {
            let (earlier, later) = (pair[0], pair[1]);
            let is_between = earlier.after == later.before && earlier.credit.has_same_author(later.credit);
            let size = earlier.after.blob().map_or(0, |blob| blobs.size(blob));
            kept_bytes += size;
            if is_between && size >= LARGE_BYTES && kept_bytes > MAX_BETWEEN_BYTES {
                spare.extend(earlier.after.blob());
            } else {
                needed.extend(earlier.after.blob());
                needed.extend(later.before.blob());
            }
        }
    }
    for blob in spare.into_iter().filter(|blob| !needed.contains(blob)) {
        // One that stays only takes up room.
        let _ = fs::remove_file(blobs.path(blob));
    }
    Ok(())
}
