//! One session's folder. Anyone may read it through a [`SessionFolder`], and writing its records takes a [`LockedSession`].

use std::borrow::Cow;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::Value;

use super::events::{self, EventLog, Logged};
use super::index;
use super::journal::{self, RunEntry, RunJournal};
use super::promise::{Promise, Promised, Promises};
use super::record::{Live, SessionRecord, Totals, TurnRecord};
use super::root::StoreRoot;
use super::takeover::Takeover;
use super::texts::{Prompt, TextForm, TurnText};
use super::versions::{self, with_unknown_fields};
use crate::config::Config;
use crate::domain::{Failure, Remedy, SessionId};
use crate::files;
use crate::policy::Masker;
use crate::workspace::Ledger;

/// Names the exact form of a turn's `output`, whose masked form is in the turn's record.
const OUTPUT: &str = "output";

/// Enough for a turn's record and a long answer.
const RESERVE_BYTES: usize = 256 << 10;

/// One session's folder, which need not exist.
#[derive(Debug, Clone)]
pub struct SessionFolder {
    pub id: SessionId,
    path: PathBuf,
    root: StoreRoot,
}

/// A session's folder with its lock, which the system frees however this process ends.
#[derive(Debug)]
pub struct LockedSession {
    pub folder: SessionFolder,
    _lock: File,
}

impl SessionFolder {
    pub(super) fn new(root: &StoreRoot, id: &SessionId) -> Self {
        Self { id: id.clone(), path: root.path.join(id.as_str()), root: root.clone() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` when there is no such session.
    pub fn record(&self) -> Result<Option<SessionRecord>, Failure> {
        let Some(json) = self.record_json()? else { return Ok(None) };
        let mut record = SessionRecord::deserialize(json).map_err(|error| self.damaged(&error))?;
        if let Some(worktree) = &mut record.worktree {
            worktree.follow(&self.path);
        }
        Ok(Some(record))
    }

    /// The session's totals, brought forward over the turns that have ended since.
    pub fn totals(&self, record: &SessionRecord) -> Totals {
        let mut totals = record.totals;
        while totals.through_turn < record.turns
            && let Ok(turn) = self.turn(totals.through_turn + 1)
            && let Some(outcome) = turn.outcome()
        {
            totals.add(outcome.usage, outcome.execution_ms);
        }
        totals
    }

    pub fn turn(&self, number: u32) -> Result<TurnRecord, Failure> {
        let mut turn: TurnRecord =
            files::read_json(&self.turn_path(number, "json")).map_err(|error| self.damaged(&error))?;
        if let Some(output) = turn.output_mut()
            && let Some(json) = self.decrypt(number, OUTPUT)
            && let Ok(exact) = serde_json::from_str(&json)
        {
            *output = exact;
        }
        Ok(turn)
    }

    /// Empty when the turn has no such part.
    pub fn read(&self, number: u32, part: TurnText, form: TextForm) -> Result<String, Failure> {
        if form == TextForm::Exact
            && let Some(exact) = self.decrypt(number, part)
        {
            return Ok(exact);
        }
        match fs::read(self.turn_path(number, part)) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            Err(error) => Err(self.damaged(&error)),
        }
    }

    pub fn prompt(&self, number: u32, form: TextForm) -> Result<Prompt, Failure> {
        Ok(Prompt { attachments: self.attachments(number, form)?, request: self.request(number, form)? })
    }

    /// The caller's own words.
    pub fn request(&self, number: u32, form: TextForm) -> Result<String, Failure> {
        let stored = self.read(number, TurnText::Prompt, form)?;
        if self.has_attachments_file(number) {
            return Ok(stored);
        }
        let (_attachments, request) = versions::split_prompt(&stored);
        Ok(request.to_owned())
    }

    /// The turns whose result no caller has been given, in order.
    pub fn unseen_turns(&self) -> Vec<u32> {
        let mut turns: Vec<u32> =
            files::names_in(&self.unseen_path()).iter().flat_map(|name| name.parse()).collect();
        turns.sort_unstable();
        turns
    }

    /// This needs no lock. If it fails, the turn is only reported once more.
    pub fn mark_seen(&self, number: u32) {
        if let Err(error) = fs::remove_file(self.unseen_path().join(number.to_string()))
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!(session = %self.id, turn = number, %error, "cannot mark a turn as seen");
        }
    }

    /// Whether the session's model has ever been shown a mask in place of a credential.
    pub fn has_seen_masks(&self) -> bool {
        self.masks_path().exists()
    }

    /// A session is alive when its lock is held, and never because a file says so.
    pub fn is_alive(&self) -> bool {
        files::is_locked(&self.lock_path())
    }

    pub fn is_waiting_in_batch(&self) -> bool {
        self.live().is_some_and(|live| live.is_waiting_in_batch())
    }

    /// Whether some process will see the session's turns to their end.
    pub fn is_attended(&self) -> bool {
        // In this order, as a worker takes the lock before it takes the dispatcher's place on record.
        self.is_waiting_in_batch() || self.is_alive()
    }

    pub fn live(&self) -> Option<Live> {
        files::read_json(&self.live_path()).ok()
    }

    /// The record of what the session's turns changed.
    pub fn ledger(&self, config: &Config, record: &SessionRecord) -> Ledger {
        Ledger::new(&config.in_project(&record.workspace), &self.path, self.id.clone(), record.cwd())
    }

    /// The events in the last `max_bytes` of a turn's log.
    pub fn events(&self, turn: u32, max_bytes: u64) -> Vec<Logged> {
        events::read_tail(&self.turn_path(turn, TurnText::Events), max_bytes).unwrap_or_default()
    }

    /// Empty unless the session is a workflow's run.
    pub fn journal(&self) -> Result<RunJournal, Failure> {
        journal::read(&self.journal_path()).map_err(|error| self.damaged(&error))
    }

    /// Keys sort in the order in which the prompts came.
    pub fn promise(&self, key: &str) -> io::Result<Promise> {
        Promises::of(&self.path).add(key)
    }

    /// Each with its key, in order.
    pub fn promises(&self) -> Vec<(String, Promised)> {
        Promises::of(&self.path).list()
    }

    pub fn has_promise_before(&self, key: &str) -> bool {
        Promises::of(&self.path).coming().any(|other| *other < *key)
    }

    /// Ends those that are coming. Their servers notice before they submit them, or just after.
    pub fn withdraw_promises(&self, why: &Failure) -> io::Result<()> {
        Promises::of(&self.path).withdraw_all(why)
    }

    /// For when a later prompt has become a turn.
    pub fn forget_promises_before(&self, key: &str) {
        Promises::of(&self.path).forget_before(key);
    }

    /// `None` when someone has it already.
    pub fn take_over(&self) -> io::Result<Option<Takeover>> {
        Takeover::acquire(&self.takeover_path())
    }

    pub fn is_taken_over(&self) -> bool {
        files::is_locked(&self.takeover_path())
    }

    /// Whether a person has taken it over since [`Self::forget_takeover`].
    pub fn was_taken_over(&self) -> bool {
        self.takeover_path().exists()
    }

    pub fn forget_takeover(&self) {
        std::fs::remove_file(self.takeover_path()).ok();
    }

    /// A private folder for the session's backends. It may not exist.
    pub fn backends_path(&self) -> PathBuf {
        self.path.join("backend")
    }

    /// Takes the lock, creating the folder if need be. `None` when another process holds it.
    pub fn hold(&self) -> io::Result<Option<LockedSession>> {
        if self.is_other_folder() {
            return Err(io::Error::other(format!("'{}' is a folder there that is not a session", self.id)));
        }
        files::private_dir(&self.path)?;
        let lock = files::private_file(&self.lock_path())?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(LockedSession { folder: self.clone(), _lock: lock })),
                Err(TryLockError::WouldBlock) if self.is_alive() => return Ok(None),
                // Another process had a shared lock for a moment, to see whether the session is alive.
                Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// Whether the path is taken by a folder that has files in it and is not a session.
    fn is_other_folder(&self) -> bool {
        if self.lock_path().exists() {
            return false;
        }
        let has_files = files::names_in(&self.path).iter().any(|name| name != "lock");
        // The lock is looked for again, as another process may have begun the session meanwhile.
        has_files && !self.record_path().exists() && !self.lock_path().exists()
    }

    /// The session's record as JSON, migrated to the present format.
    fn record_json(&self) -> Result<Option<Value>, Failure> {
        let mut json = match files::read_json(&self.record_path()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            read => read.map_err(|error| self.damaged(&error))?,
        };
        versions::migrate_session(&mut json).map_err(|newer| {
            Failure::failed(format!("Session '{}' is in format {newer}, from a newer Understudy.", self.id))
                .and("Upgrade to open it.")
        })?;
        Ok(Some(json))
    }

    fn attachments(&self, number: u32, form: TextForm) -> Result<String, Failure> {
        if self.has_attachments_file(number) {
            return self.read(number, TurnText::Files, form);
        }
        let stored = self.read(number, TurnText::Prompt, form)?;
        let (attachments, _request) = versions::split_prompt(&stored);
        Ok(attachments.to_owned())
    }

    /// False for a turn with no attachments, and for one in format 1, which kept them in the prompt.
    fn has_attachments_file(&self, number: u32) -> bool {
        self.turn_path(number, TurnText::Files).exists()
    }

    fn unseen_path(&self) -> PathBuf {
        self.path.join("unseen")
    }

    fn damaged(&self, error: &dyn std::error::Error) -> Failure {
        Failure::failed(format!(
            "Session '{}' cannot be read: {error}. Its files are in {}.",
            self.id,
            self.path.display()
        ))
        .and(Remedy::NewSession)
    }

    pub(super) fn record_path(&self) -> PathBuf {
        self.path.join("session.json")
    }

    fn turn_path(&self, number: u32, extension: impl std::fmt::Display) -> PathBuf {
        self.path.join(format!("{number:04}.{extension}"))
    }

    fn decrypt(&self, number: u32, part: impl std::fmt::Display) -> Option<String> {
        self.root.vault.decrypt(fs::read(self.exact_path(number, part)).ok()?)
    }

    fn exact_path(&self, number: u32, part: impl std::fmt::Display) -> PathBuf {
        self.turn_path(number, format!("{part}.exact"))
    }

    fn masks_path(&self) -> PathBuf {
        self.path.join("masked")
    }

    fn lock_path(&self) -> PathBuf {
        self.path.join("lock")
    }

    fn journal_path(&self) -> PathBuf {
        self.path.join("journal")
    }

    fn takeover_path(&self) -> PathBuf {
        self.path.join("takeover")
    }

    fn live_path(&self) -> PathBuf {
        self.root.live_path(&self.id)
    }
}

impl LockedSession {
    pub fn save(&self, record: &SessionRecord) -> io::Result<()> {
        // The index comes first, as retention finds sessions through it.
        index::note_use(&self.folder.root, record, SystemTime::now())?;
        let path = self.folder.record_path();
        match self.folder.record_json().map_err(io::Error::other)? {
            Some(stored) => files::write_json(&path, &with_unknown_fields(record, &stored)?),
            None => files::write_json(&path, record),
        }
    }

    /// Stores a new turn. One that was never acknowledged may have left files under its number.
    pub fn begin_turn(&self, turn: &TurnRecord, prompt: &Prompt, masker: &Masker) -> io::Result<()> {
        self.reserve_space()?;
        self.write_prompt(turn.number, prompt, masker)?;
        files::private_dir(&self.folder.unseen_path())?;
        files::private_file(&self.folder.unseen_path().join(turn.number.to_string()))?;
        files::write_json(&self.folder.turn_path(turn.number, "json"), turn)
    }

    pub fn write_prompt(
        &self,
        number: u32,
        Prompt { attachments, request }: &Prompt,
        masker: &Masker,
    ) -> io::Result<()> {
        self.write_masked(number, TurnText::Prompt, request, &masker.mask(request))?;
        if !attachments.is_empty() || self.folder.has_attachments_file(number) {
            self.write_masked(number, TurnText::Files, attachments, &masker.mask(attachments))?;
        }
        Ok(())
    }

    pub fn save_turn(&self, turn: &TurnRecord) -> io::Result<()> {
        let path = self.folder.turn_path(turn.number, "json");
        files::write_json(&path, &with_unknown_fields(turn, &files::read_json(&path)?)?)
    }

    pub fn write(&self, number: u32, part: TurnText, text: &str) -> io::Result<()> {
        files::replace(&self.folder.turn_path(number, part), text.as_bytes())
    }

    /// Stores the masked form of a text, and the exact one too if that differs.
    pub fn write_masked(&self, number: u32, part: TurnText, exact: &str, masked: &str) -> io::Result<()> {
        let path = self.folder.exact_path(number, part);
        if masked != exact {
            self.write_exact(number, part, exact)?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
        self.write(number, part, masked)
    }

    /// Records that the session's model has been shown a mask in place of a credential.
    pub fn note_masks(&self) -> io::Result<()> {
        files::private_file(&self.folder.masks_path()).map(drop)
    }

    /// Sets space aside, so that a disk that fills during a turn can still take its result.
    fn reserve_space(&self) -> io::Result<()> {
        let path = self.folder.path.join("reserve");
        if path.exists() { Ok(()) } else { files::replace(&path, &vec![1; RESERVE_BYTES]) }
    }

    /// Stores a turn that has ended. Its record goes last, so one that is there has its answer.
    pub fn finish_turn(&self, turn: &TurnRecord, answer: &str, masker: &Masker) -> io::Result<()> {
        let masked = masker.mask_known(answer);
        let mut turn = turn.clone();
        let exact_output = turn.output_mut().and_then(|output| mask_output(output, masker));
        let store = || {
            if let Some(exact) = &exact_output {
                self.write_exact(turn.number, OUTPUT, exact)?;
            }
            self.write_masked(turn.number, TurnText::Answer, answer, &masked)?;
            self.save_turn(&turn)
        };
        store().or_else(|_| {
            self.free_reserve();
            store()
        })
    }

    pub fn event_log(&self, turn: u32) -> EventLog {
        EventLog::new(self.folder.turn_path(turn, TurnText::Events))
    }

    pub fn add_to_journal(&self, entry: &RunEntry) -> io::Result<()> {
        journal::append(&self.folder.journal_path(), entry)
    }

    /// Tells other processes how to reach the session's worker.
    pub fn announce(&self, live: &Live) -> io::Result<()> {
        let path = self.folder.live_path();
        files::private_dir(path.parent().unwrap_or(&path))?;
        files::write_json(&path, live)
    }

    /// Marks the session as having no worker, and none of its processes.
    pub fn retire(&self) {
        self.free_reserve();
        if let Err(error) = fs::remove_file(self.folder.live_path())
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!(session = %self.folder.id, %error, "cannot remove the mark of a worker");
        }
    }

    fn write_exact(&self, number: u32, part: impl std::fmt::Display, text: &str) -> io::Result<()> {
        files::replace(&self.folder.exact_path(number, part), &self.folder.root.vault.encrypt(text)?)
    }

    fn free_reserve(&self) {
        fs::remove_file(self.folder.path.join("reserve")).ok();
    }
}

/// Masks `output` in place. Returns its exact JSON, if there was anything to mask.
fn mask_output(output: &mut Value, masker: &Masker) -> Option<String> {
    let exact = output.to_string();
    let Cow::Owned(masked) = masker.mask_known(&exact) else { return None };
    *output = serde_json::from_str(&masked).unwrap_or(Value::String(masked));
    Some(exact)
}
