//! Writing a session, which takes its lock.

use std::borrow::Cow;
use std::fs::{self, File, TryLockError};
use std::io;

use serde_json::Value;

use super::versions::with_unknown_fields;
use super::{Folder, Live, OUTPUT, Part, Prompt, SessionRecord, TurnRecord};
use crate::files;
use crate::policy::Masker;

/// Enough for a turn's record and a long answer.
const RESERVE_BYTES: usize = 256 << 10;

/// A session's folder with its lock, which the system frees however this process ends.
#[derive(Debug)]
pub struct Held {
    pub folder: Folder,
    _lock: File,
}

impl Folder {
    /// Takes the lock, creating the folder if need be. `None` when another process holds it.
    pub fn hold(&self) -> io::Result<Option<Held>> {
        let is_foreign =
            !self.lock_path().exists() && files::names_in(&self.path).iter().any(|name| name != "lock");
        if is_foreign && !self.record_path().exists() && !self.lock_path().exists() {
            return Err(io::Error::other(format!("'{}' is a folder there that is not a session", self.id)));
        }
        files::private_dir(&self.path)?;
        let lock = files::private_file(&self.lock_path())?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(Held { folder: self.clone(), _lock: lock })),
                Err(TryLockError::WouldBlock) if self.is_alive() => return Ok(None),
                // What was in the way was only someone's probe.
                Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}

impl Held {
    pub fn save(&self, record: &SessionRecord) -> io::Result<()> {
        // The index comes first, as retention finds sessions through it.
        self.folder.store.index(record)?;
        match self.folder.record_json().map_err(io::Error::other)? {
            Some(stored) => {
                files::write_json(&self.folder.record_path(), &with_unknown_fields(record, &stored)?)
            }
            None => files::write_json(&self.folder.record_path(), record),
        }
    }

    /// Stores a new turn. One that was never acknowledged may have left files under its number.
    pub fn begin_turn(&self, turn: &TurnRecord, prompt: &Prompt, masker: &Masker) -> io::Result<()> {
        self.reserve()?;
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
        self.write_masked(number, Part::Prompt, request, &masker.mask(request))?;
        if !attachments.is_empty() || self.folder.has_files_apart(number) {
            self.write_masked(number, Part::Files, attachments, &masker.mask(attachments))?;
        }
        Ok(())
    }

    pub fn save_turn(&self, turn: &TurnRecord) -> io::Result<()> {
        let path = self.folder.turn_path(turn.number, "json");
        files::write_json(&path, &with_unknown_fields(turn, &files::read_json(&path)?)?)
    }

    pub fn write(&self, number: u32, part: Part, text: &str) -> io::Result<()> {
        files::replace(&self.folder.turn_path(number, part), text.as_bytes())
    }

    /// Stores the masked form of a text, and the exact one too if that differs.
    pub fn write_masked(&self, number: u32, part: Part, exact: &str, masked: &str) -> io::Result<()> {
        let path = self.folder.exact_path(number, part);
        if masked != exact {
            self.write_exact(number, part, exact)?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
        self.write(number, part, masked)
    }

    pub fn note_masks(&self) -> io::Result<()> {
        files::private_file(&self.folder.masks_path()).map(drop)
    }

    /// Sets space aside, so that a disk that fills during a turn can still take its result.
    fn reserve(&self) -> io::Result<()> {
        let path = self.folder.path.join("reserve");
        if path.exists() { Ok(()) } else { files::replace(&path, &vec![1; RESERVE_BYTES]) }
    }

    /// Stores a turn that has ended. Its record goes last, so one that is there has its answer.
    pub fn finish_turn(&self, turn: &TurnRecord, answer: &str, masker: &Masker) -> io::Result<()> {
        let (masked, mut turn) = (masker.mask_known(answer), turn.clone());
        let output = turn.output_mut().and_then(|output| mask_output(output, masker));
        let store = || {
            if let Some(exact) = &output {
                self.write_exact(turn.number, OUTPUT, exact)?;
            }
            self.write_masked(turn.number, Part::Answer, answer, &masked)?;
            self.save_turn(&turn)
        };
        store().or_else(|_| {
            self.free_reserve();
            store()
        })
    }

    pub fn announce(&self, live: &Live) -> io::Result<()> {
        let path = self.folder.live_path();
        files::private_dir(path.parent().unwrap_or(&path))?;
        files::write_json(&path, live)
    }

    /// Marks the session as having no worker, and none of its processes.
    pub fn retire(&self) {
        self.free_reserve();
        if let Err(error) = fs::remove_file(self.folder.live_path())
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(session = %self.folder.id, %error, "cannot remove the mark of a worker");
        }
    }

    fn write_exact(&self, number: u32, part: impl std::fmt::Display, text: &str) -> io::Result<()> {
        files::replace(&self.folder.exact_path(number, part), &self.folder.store.vault.encrypt(text)?)
    }

    fn free_reserve(&self) {
        fs::remove_file(self.folder.path.join("reserve")).ok();
    }
}

/// Returns its exact JSON, if there was anything to mask.
fn mask_output(output: &mut Value, masker: &Masker) -> Option<String> {
    let exact = output.to_string();
    let Cow::Owned(masked) = masker.mask_known(&exact) else { return None };
    *output = serde_json::from_str(&masked).unwrap_or(Value::String(masked));
    Some(exact)
}
