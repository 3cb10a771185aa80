//! Making an undo, a redo or an apply all or nothing, even if its process is killed.
//!
//! ```text
//! 1. Save what will be overwritten, and draft the session's new history.
//! 2. Store the intent: the folder and its writes.
//! 3. Make the writes.
//! 4. Publish the draft. From this moment the work counts as done.
//! 5. Remove the intent.
//! ```
//!
//! So whoever finds an intent whose process has gone knows what to do. If the draft is still there, the writes
//! are rolled back. Otherwise only the intent is left to remove.

use std::path::{Path, PathBuf};
use std::sync::RwLock;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::plan::WritePlan;
use super::write::{carry_out, remove_staged};
use crate::config::Config;
use crate::domain::{Failure, Remedy, random_name};
use crate::files;
use crate::workspace::blobs::Blobs;
use crate::workspace::changes::{Ledger, OperationHistory, PathDelta};
use crate::workspace::codec::{self, any_path};
use crate::workspace::locks::{WorkspaceLock, shared_folder};
use crate::workspace::paths;

/// Held for reading by each transaction of this process.
static UNDER_WAY: RwLock<()> = RwLock::new(());

#[derive(Serialize, Deserialize)]
struct Intent {
    #[serde(with = "any_path")]
    root: PathBuf,
    /// The ledger's folder, which has the draft, and its blobs.
    #[serde(with = "any_path")]
    ledger: PathBuf,
    #[serde(with = "any_path")]
    blobs: PathBuf,
    writes: Vec<PathDelta>,
    /// Part of the name of each staged file.
    token: String,
}

/// Makes the plan's writes and stores `history`, or does neither. The caller has the plan's folder to itself.
pub fn commit(ledger: &Ledger, plan: &WritePlan, history: &OperationHistory) -> Result<(), Failure> {
    let _under_way = UNDER_WAY.read();
    let file = intent_file(ledger);
    let intent = Intent {
        root: plan.root.to_owned(),
        ledger: ledger.dir.clone(),
        blobs: plan.blobs.0.clone(),
        writes: plan.writes.values().cloned().collect(),
        token: random_name(8),
    };
    let prepare = || {
        plan.save_originals()?;
        history.write_draft()?;
        files::private_dir(&intents(&ledger.config))?;
        codec::write(&file, &intent)
    };
    prepare().map_err(Failure::cannot("save the files that would be overwritten, so nothing was changed"))?;

    let Err(error) = carry_out(plan, &intent.token).and_then(|()| history.publish()) else {
        // If it stays, the next command finds that there is nothing to roll back.
        let _ = fs::remove_file(&file);
        return Ok(());
    };
    let outcome = match roll_back(&file, &intent) {
        Ok(left) => left.unwrap_or_else(|| "Nothing was changed.".to_owned()),
        Err(_) => {
            "What was written could not be taken back yet. The next Understudy command does that.".into()
        }
    };
    Err(Failure::failed(format!("Cannot write {error}. {outcome}")).and(Remedy::CorrectAndRetry))
}

/// One look at one folder, so that every command can afford to ask.
pub fn has_interrupted(config: &Config) -> bool {
    !files::names_in(&intents(config)).is_empty()
}

/// Rolls back what killed processes left half done, in any workspace. Returns a sentence on each.
pub fn roll_back_interrupted(config: &Config) -> Vec<String> {
    let names = files::names_in(&intents(config)).into_iter().filter(|name| !name.starts_with('.'));
    let mut notes = Vec::new();
    for name in names {
        match roll_back_file(config, &intents(config).join(name)) {
            Ok(note) => notes.extend(note),
            Err(failure) => notes.push(failure.to_string()),
        }
    }
    notes
}

/// For a session's next transaction, which must not begin on top of an unfinished one.
pub fn roll_back_unfinished(ledger: &Ledger) -> Result<(), Failure> {
    roll_back_file(&ledger.config, &intent_file(ledger)).map(drop)
}

/// Returns once this process has no transaction under way. None begins afterwards, so call it just before exit.
pub fn wait_for_writes() {
    std::mem::forget(UNDER_WAY.write());
}

fn roll_back_file(config: &Config, file: &Path) -> Result<Option<String>, Failure> {
    let read =
        || codec::read_optional::<Intent>(file).map_err(Failure::cannot("read an interrupted undo or apply"));
    let Some(Intent { root, .. }) = read()? else { return Ok(None) };
    let failed = |failure: Failure| {
        failure.within(&format!(
            "An undo or apply in {} was interrupted, and cannot be rolled back yet",
            root.display()
        ))
    };
    // This waits for the intent's own process, if that is still at work.
    let _lock = WorkspaceLock::exclusive(config, &root).map_err(failed)?;
    let Some(intent) = read()?.filter(|intent| intent.root == root) else { return Ok(None) };
    let _under_way = UNDER_WAY.read();
    let was_unfinished = OperationHistory::draft_in(&intent.ledger).exists();
    let left = roll_back(file, &intent).map_err(|error| failed(Failure::failed(error.to_string())))?;
    if !was_unfinished {
        return Ok(None);
    }
    let report = format!("An undo or apply in {} was interrupted, and has been rolled back.", root.display());
    Ok(Some(match left {
        Some(left) => format!("{report} {left}"),
        None => report,
    }))
}

/// Returns a sentence on the files that stay as they are, because someone has changed them since.
fn roll_back(file: &Path, intent: &Intent) -> io::Result<Option<String>> {
    let draft = OperationHistory::draft_in(&intent.ledger);
    let blobs = Blobs(intent.blobs.clone());
    let mut left = None;
    // A folder that has gone has nothing to roll back.
    if draft.exists()
        && let Ok(mut plan) = WritePlan::new(&intent.root, &blobs)
    {
        remove_staged(&intent.root, &intent.writes, &intent.token)?;
        let changed_since = plan.reverse(&intent.writes);
        plan.check();
        carry_out(&plan, &intent.token)?;
        let paths = changed_since.iter().map(|write| &write.path).chain(plan.refused.keys());
        left = paths::note("These have changed since, and were left as they are", paths);
    }
    fs::remove_file(file)?;
    let _ = fs::remove_file(draft);
    Ok(left)
}

fn intents(config: &Config) -> PathBuf {
    shared_folder(config).join("intents")
}

fn intent_file(ledger: &Ledger) -> PathBuf {
    intents(&ledger.config).join(ledger.session.as_str())
}
