//! A turn's event log: one JSON object a line.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Folder, Held, Part};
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
    state: State,
    written: usize,
}

enum State {
    Unopened,
    Open(File),
    /// It is full, or a write has failed. The turn goes on without it.
    Closed,
}

impl Held {
    pub fn event_log(&self, turn: u32) -> EventLog {
        EventLog { path: self.folder.turn_path(turn, Part::Events), state: State::Unopened, written: 0 }
    }
}

impl EventLog {
    /// Only the first write that fails is an error.
    pub fn append(&mut self, event: &Event, masker: &Masker) -> io::Result<()> {
        let mut file = match std::mem::replace(&mut self.state, State::Closed) {
            State::Unopened => files::private_file(&self.path)?,
            State::Open(file) => file,
            State::Closed => return Ok(()),
        };
        let is_full = self.written >= MAX_LOG_BYTES;
        let event = match is_full {
            true => Event::Note {
                text: format!("This log ends here, at its limit of {} MB.", MAX_LOG_BYTES >> 20),
            },
            false => event.clone(),
        };
        let mut entry = json!(Logged { at: Timestamp::now(), event });
        tidy(&mut entry, masker);
        let line = format!("{entry}\n");
        self.written += line.len();
        file.write_all(line.as_bytes())?;
        if !is_full {
            self.state = State::Open(file);
        }
        Ok(())
    }
}

fn tidy(value: &mut Value, masker: &Masker) {
    match value {
        // The margin lets a key that straddles the cut be recognised whole.
        Value::String(text) => {
            *text = head(&masker.mask(head(text, MAX_TEXT_BYTES + 8192)), MAX_TEXT_BYTES).to_owned()
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| tidy(field, masker)),
        _ => {}
    }
}

impl Folder {
    /// The events in the last `max_bytes` of a turn's log. A line that a kill cut short is skipped.
    pub fn events(&self, turn: u32, max_bytes: u64) -> Vec<Logged> {
        let read = || -> io::Result<Vec<u8>> {
            let (mut file, mut bytes) = (File::open(self.turn_path(turn, Part::Events))?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(max_bytes)))?;
            file.read_to_end(&mut bytes).map(|_| bytes)
        };
        read().unwrap_or_default().split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect()
    }
}
