//! The conversation: whole in a file, and in memory as much of it as the model's context holds.
//!
//! The file is only appended to, an entry a line. Wherever a turn was cut off, the entries that
//! would make it a valid list of messages again are supplied before any other is added.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use bstr::ByteSlice;

use super::endpoint::{EncodedEntry, Style};
use super::entry::{AssistantEntry, HistoryEntry, ModelCall};
use crate::config::ToolStyle;
use crate::domain::text::head;
use crate::files;
use crate::policy::Masker;
use crate::vault::Vault;

const TRIMMED: &str = "[This output was removed to save space. Call the tool again if you need it.]";
/// A line that masking changed is followed by this, which JSON never holds, and then by its encrypted original.
const BEFORE_EXACT: &str = "\t";
const NO_RESULT: &str =
    "[The turn was stopped before this call returned. It may or may not have taken effect.]";
const NO_ANSWER: &str = "[I was stopped here, before I could answer.]";
const CUT_REQUEST: &str = "\n[Cut to save space.]";
const CUT_OUTPUT: &str = "\n[Cut to save space. Ask for less at once.]";
const PAUSE: &str = "[I pause to read a new message.]";

pub struct ChatHistory {
    file: File,
    vault: Vault,
    style: Style,
    messages: Vec<EncodedEntry>,
}

impl ChatHistory {
    /// Reads what the file has, keeping no more than `room` bytes of it at any time.
    pub fn open(path: &Path, vault: Vault, style: ToolStyle, room: usize) -> io::Result<Self> {
        files::private_dir(path.parent().unwrap_or(path))?;
        let style = Style { tools: style, has_reasoning_content: false };
        let mut history = Self { file: files::private_file(path)?, vault, style, messages: Vec::new() };
        for line in BufReader::new(File::open(path)?).split(b'\n') {
            let line = line?;
            let (masked, encrypted) = line.split_once_str(BEFORE_EXACT).unwrap_or((&line, b""));
            let exact = hex::decode(encrypted).ok().and_then(|bytes| history.vault.decrypt(bytes));
            match serde_json::from_slice(exact.as_ref().map_or(masked, String::as_bytes)) {
                Ok(entry) => {
                    for missing in history.missing_before(&entry) {
                        history.keep(missing);
                    }
                    history.keep(entry);
                    history.fit(room);
                }
                Err(_) => tracing::debug!("skipped a line of a conversation that was cut short"),
            }
        }
        if !history.messages.is_empty() {
            // A write that was cut short has left its line open.
            history.file.write_all(b"\n")?;
        }
        Ok(history)
    }

    pub fn push(&mut self, entry: HistoryEntry, masker: &Masker) -> io::Result<()> {
        for missing in self.missing_before(&entry) {
            self.store(missing, masker)?;
        }
        self.store(entry, masker)
    }

    /// Gives a result to each call that has none.
    pub fn finish_open_calls(&mut self, masker: &Masker) -> io::Result<()> {
        self.missing_results().into_iter().try_for_each(|entry| self.store(entry, masker))
    }

    pub fn messages(&self) -> &[EncodedEntry] {
        &self.messages
    }

    pub fn bytes(&self) -> usize {
        self.messages.iter().map(EncodedEntry::bytes).sum()
    }

    /// From now on every reply goes back with `reasoning_content`. Returns false if that was so already.
    pub fn start_sending_reasoning_content(&mut self) -> bool {
        if self.style.has_reasoning_content {
            return false;
        }
        self.style.has_reasoning_content = true;
        self.messages.iter_mut().for_each(|message| message.encode_again(self.style));
        true
    }

    /// Gives up old tool output, then old steps, then the end of the latest output. The first
    /// request is always kept, and the latest is kept whole.
    pub fn fit(&mut self, room: usize) {
        let mut bytes = self.bytes();
        if bytes <= room {
            return;
        }
        // Going well below the limit keeps the server's cache of the prompt valid for some steps.
        let goal = room / 4 * 3;
        let latest = self.last_reply().unwrap_or_default();
        for at in 0..latest {
            if bytes > goal && self.is_result(at) {
                bytes -= self.shorten(at, 0, TRIMMED);
            }
        }
        // A first request that never fitted must not fail every one after it.
        if bytes > goal && self.last_request() > Some(0) {
            bytes -= self.shorten(0, room / 2, CUT_REQUEST);
        }
        while bytes > goal
            && let Some(step) = self.oldest_step()
        {
            bytes -= self.messages.drain(step).map(|message| message.bytes()).sum::<usize>();
        }
        if bytes > room {
            self.shorten_latest_results(goal, room / 4);
        }
    }

    /// Cuts the results at the end of the conversation to equal shares, so that the whole takes `goal` bytes.
    /// Together they keep at least `min_bytes`.
    fn shorten_latest_results(&mut self, goal: usize, min_bytes: usize) {
        let count = (0..self.messages.len()).rev().take_while(|at| self.is_result(*at)).count();
        if count == 0 {
            return;
        }
        let first = self.messages.len() - count;
        let earlier_bytes: usize = self.messages[..first].iter().map(EncodedEntry::bytes).sum();
        let share = goal.saturating_sub(earlier_bytes).max(min_bytes) / count;
        for at in first..self.messages.len() {
            self.shorten(at, share, CUT_OUTPUT);
        }
    }

    /// Cuts a request or a tool's output, and returns the bytes saved.
    fn shorten(&mut self, at: usize, max_bytes: usize, notice: &str) -> usize {
        let message = &mut self.messages[at];
        let before = message.bytes();
        match &mut message.entry {
            HistoryEntry::Tool { text, .. } | HistoryEntry::User { text, .. }
                if text.len() > max_bytes + notice.len() =>
            {
                *text = format!("{}{notice}", head(text, max_bytes));
                message.encode_again(self.style);
                before.saturating_sub(message.bytes())
            }
            _ => 0,
        }
    }

    /// The oldest step that can be dropped. A step is a reply and all up to the next reply, so the roles still
    /// alternate without it. One that holds the latest request, or an addition to that, is kept.
    fn oldest_step(&self) -> Option<std::ops::Range<usize>> {
        let request = self.last_request()?;
        let is_needed =
            |at: usize| at >= request && matches!(self.messages[at].entry, HistoryEntry::User { .. });
        let replies = (0..self.messages.len())
            .filter(|at| matches!(self.messages[*at].entry, HistoryEntry::Assistant(_)));
        let mut steps = replies.clone().zip(replies.skip(1)).map(|(start, end)| start..end);
        steps.find(|step| !step.clone().any(is_needed))
    }

    fn is_result(&self, at: usize) -> bool {
        matches!(self.messages[at].entry, HistoryEntry::Tool { .. })
    }

    fn last_request(&self) -> Option<usize> {
        self.messages
            .iter()
            .rposition(|message| matches!(message.entry, HistoryEntry::User { is_addition: false, .. }))
    }

    fn last_reply(&self) -> Option<usize> {
        self.messages.iter().rposition(|message| matches!(message.entry, HistoryEntry::Assistant(_)))
    }

    /// The calls of the last reply that have no result yet. Calls are answered in order, so these are its last ones.
    fn unanswered(&self) -> &[ModelCall] {
        let Some(at) = self.last_reply() else { return &[] };
        let HistoryEntry::Assistant(said) = &self.messages[at].entry else { return &[] };
        let answered = self.messages.len() - at - 1;
        said.calls.get(answered..).unwrap_or_default()
    }

    fn missing_results(&self) -> Vec<HistoryEntry> {
        self.unanswered()
            .iter()
            .map(|call| HistoryEntry::Tool { id: call.id.clone(), text: NO_RESULT.into() })
            .collect()
    }

    /// The entries that must come before `next`, for the conversation to be valid.
    fn missing_before(&self, next: &HistoryEntry) -> Vec<HistoryEntry> {
        if matches!(next, HistoryEntry::Tool { .. }) {
            return Vec::new();
        }
        let mut missing = self.missing_results();
        let last = missing.last().or(self.messages.last().map(|message| &message.entry));
        let lacks_answer = matches!(last, Some(HistoryEntry::User { .. } | HistoryEntry::Tool { .. }));
        // Many chat templates refuse a request that does not follow an answer.
        if lacks_answer && let HistoryEntry::User { is_addition, .. } = next {
            let text = if *is_addition { PAUSE } else { NO_ANSWER };
            let answer = AssistantEntry { text: text.into(), ..AssistantEntry::default() };
            missing.push(HistoryEntry::Assistant(answer));
        }
        missing
    }

    fn store(&mut self, entry: HistoryEntry, masker: &Masker) -> io::Result<()> {
        let exact = serde_json::to_string(&entry)?;
        let mut line = masker.mask_known(&exact).into_owned();
        if line != exact {
            line = [line, hex::encode(self.vault.encrypt(&exact)?)].join(BEFORE_EXACT);
        }
        self.file.write_all((line + "\n").as_bytes())?;
        self.keep(entry);
        Ok(())
    }

    fn keep(&mut self, entry: HistoryEntry) {
        if matches!(&entry, HistoryEntry::Assistant(said) if !said.reasoning.is_empty()) {
            self.start_sending_reasoning_content();
        }
        // In a damaged file, a result may have lost its call.
        if let HistoryEntry::Tool { id, .. } = &entry
            && self.unanswered().first().is_none_or(|call| call.id != *id)
        {
            return;
        }
        self.messages.push(EncodedEntry::new(entry, self.style));
    }
}
