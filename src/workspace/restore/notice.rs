//! Telling a session's agent, in its next prompt, that its files were changed under it.

use std::fs;
use std::io::Write;

use super::plan::WritePlan;
use crate::files;
use crate::workspace::changes::Ledger;
use crate::workspace::paths;

/// What the session's next prompt should say about undos since its last one. It is given out once.
pub fn take_undo_notice(ledger: &Ledger) -> Option<String> {
    let file = ledger.dir.join("notice");
    let notice = fs::read_to_string(&file).ok()?;
    fs::remove_file(file).ok()?;
    Some(format!("{notice}Read them again before you rely on them."))
}

pub fn leave_notice(ledger: &Ledger, lead: &str, plan: &WritePlan) {
    let Some(notice) = paths::note(lead, plan.files()) else { return };
    let file = files::private_file(&ledger.dir.join("notice"));
    if let Err(error) = file.and_then(|mut file| write!(file, "{notice} ")) {
        tracing::warn!("the next turn will not hear of this undo: {error}");
    }
}
