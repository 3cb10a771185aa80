//! A turn's event log: one JSON object a line.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::domain::text::head;
use crate::domain::{Event, Timestamp};
use crate::files;
use crate::policy::Masker;

const MAX_LOG_BYTES: usize = 8 << 20;
const MAX_TEXT_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Logged {
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

pub struct EventLog {
    path: PathBuf,
    state: LogState,
    written_bytes: usize,
}

enum LogState {
    Unopened,
    Open(File),
    /// It is full, or a write has failed. The turn goes on without it.
    Closed,
}

impl EventLog {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, state: LogState::Unopened, written_bytes: 0 }
    }

    /// Only the first write that fails is an error.
    pub fn append(&mut self, event: &Event, masker: &Masker) -> io::Result<()> {
        let mut file = match std::mem::replace(&mut self.state, LogState::Closed) {
            LogState::Unopened => files::private_file(&self.path)?,
            LogState::Open(file) => file,
            LogState::Closed => return Ok(()),
        };
        let is_full = self.written_bytes >= MAX_LOG_BYTES;
        let event = if is_full {
            Event::Note { text: format!("This log ends here, at its limit of {} MB.", MAX_LOG_BYTES >> 20) }
        } else {
            event.clone()
        };
        let mut entry = json!(Logged { at: Timestamp::now(), event });
        mask_and_shorten(&mut entry, masker);
        let line = format!("{entry}\n");
        self.written_bytes += line.len();
        file.write_all(line.as_bytes())?;
        if !is_full {
            self.state = LogState::Open(file);
        }
        Ok(())
    }
}

fn mask_and_shorten(value: &mut Value, masker: &Masker) {
    match value {
        // The margin lets a key that straddles the cut be recognised whole.
        Value::String(text) => {
            let masked = masker.mask(head(text, MAX_TEXT_BYTES + 8192));
            *text = head(&masked, MAX_TEXT_BYTES).to_owned();
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| mask_and_shorten(field, masker)),
        _ => {}
    }
}

/// The events in the last `max_bytes` of a log. A line that a kill cut short is skipped.
pub fn read_tail(path: &Path, max_bytes: u64) -> io::Result<Vec<Logged>> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(max_bytes);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect())
}
