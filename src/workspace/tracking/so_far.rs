//! What a turn that is still running has changed, as another process works it out.

use std::io;

use super::closing::steps_so_far;
use super::journal::JOURNAL_FILE;
use super::watcher::TurnWatcher;
use crate::domain::Failure;
use crate::workspace::blobs::Blobs;
use crate::workspace::changes::{Ledger, RunningTurn, Step};
use crate::workspace::snapshot::FIRST_SNAPSHOT_FILE;

/// The ledger as it would be if this turn ended now. It is only for reading. Nothing of the turn's own is written.
pub fn with_work_so_far(ledger: Ledger, number: u32) -> Result<Ledger, Failure> {
    let is_running = || ledger.turn_dir(number).join(FIRST_SNAPSHOT_FILE).exists();
    let has_begun = ledger.turn_dir(number).join(JOURNAL_FILE).exists();
    if !(has_begun && is_running()) {
        return Ok(ledger);
    }
    match read_running_turn(&ledger, number) {
        Ok(running) => ledger.with_running(running),
        // It has ended meanwhile, and has its record.
        Err(_) if !is_running() => Ok(ledger),
        Err(error) => Err(Failure::cannot("compare the workspace")(error)),
    }
}

fn read_running_turn(ledger: &Ledger, number: u32) -> io::Result<RunningTurn> {
    let folder = tempfile::tempdir_in(&ledger.dir)?;
    let mut watcher = TurnWatcher::reopen(ledger, &ledger.turn_dir(number))?;
    let turns_own = std::mem::replace(&mut watcher.scratch, Blobs(folder.path().to_owned()));
    let steps = steps_so_far(&watcher)?;
    let named = || steps.iter().flat_map(Step::blobs);
    named().try_for_each(|blob| watcher.scratch.adopt(blob, &turns_own))?;
    ledger.fetch_blobs(named(), &watcher.scratch, watcher.first())?;
    Ok(RunningTurn { number, steps, folder })
}
