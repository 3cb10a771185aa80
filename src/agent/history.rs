//! The conversation: whole in a file, and in memory as much of it as the model's context holds.
//!
//! The file is only appended to, an entry a line. Wherever a turn was cut off, the entries that
//! would make it a valid list of messages again are supplied before any other is added.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use bstr::ByteSlice;

use super::endpoint::{Message, Style};
use super::entry::{Call, Entry, Said};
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
const PAUSE: &str = "[I pause to read a new message.]";

pub struct History {
    file: File,
    vault: Vault,
    style: Style,
    messages: Vec<Message>,
}

impl History {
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
                    history.missing_before(&entry).into_iter().for_each(|missing| history.keep(missing));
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

    pub fn push(&mut self, entry: Entry, masker: &Masker) -> io::Result<()> {
        self.missing_before(&entry).into_iter().chain([entry]).try_for_each(|entry| self.store(entry, masker))
    }

    /// Gives a result to each call that has none.
    pub fn settle(&mut self, masker: &Masker) -> io::Result<()> {
        self.missing_results().into_iter().try_for_each(|entry| self.store(entry, masker))
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn bytes(&self) -> usize {
        self.messages.iter().map(Message::bytes).sum()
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
            bytes -= self.shorten(0, room / 2, "\n[Cut to save space.]");
        }
        while bytes > goal
            && let Some(step) = self.oldest_step()
        {
            bytes -= self.messages.drain(step).map(|message| message.bytes()).sum::<usize>();
        }
        let count = (0..self.messages.len()).rev().take_while(|at| self.is_result(*at)).count();
        let results = self.messages.len() - count..self.messages.len();
        if bytes > room && !results.is_empty() {
            let theirs: usize = self.messages[results.clone()].iter().map(Message::bytes).sum();
            let share = goal.saturating_sub(bytes - theirs).max(room / 4) / results.len();
            for at in results {
                self.shorten(at, share, "\n[Cut to save space. Ask for less at once.]");
            }
        }
    }

    /// Cuts a request or a tool's output, and returns the bytes saved.
    fn shorten(&mut self, at: usize, max_bytes: usize, notice: &str) -> usize {
        let message = &mut self.messages[at];
        let before = message.bytes();
        match &mut message.entry {
            Entry::Tool { text, .. } | Entry::User { text, .. } if text.len() > max_bytes + notice.len() => {
                *text = format!("{}{notice}", head(text, max_bytes));
                message.encode_again(self.style);
                before.saturating_sub(message.bytes())
            }
            _ => 0,
        }
    }

    /// A reply and what answered it. Without these the roles still alternate.
    fn oldest_step(&self) -> Option<std::ops::Range<usize>> {
        let request = self.last_request()?;
        let is_needed = |at: usize| at >= request && matches!(self.messages[at].entry, Entry::User { .. });
        let replies =
            (0..self.messages.len()).filter(|at| matches!(self.messages[*at].entry, Entry::Assistant(_)));
        replies
            .clone()
            .zip(replies.skip(1))
            .map(|(start, end)| start..end)
            .find(|step| !step.clone().any(is_needed))
    }

    fn is_result(&self, at: usize) -> bool {
        matches!(self.messages[at].entry, Entry::Tool { .. })
    }

    fn last_request(&self) -> Option<usize> {
        self.messages
            .iter()
            .rposition(|message| matches!(message.entry, Entry::User { is_addition: false, .. }))
    }

    fn last_reply(&self) -> Option<usize> {
        self.messages.iter().rposition(|message| matches!(message.entry, Entry::Assistant(_)))
    }

    /// Calls are answered in order, so these are the last ones.
    fn unanswered(&self) -> &[Call] {
        match self.last_reply().map(|at| (&self.messages[at].entry, self.messages.len() - at - 1)) {
            Some((Entry::Assistant(said), answered)) => said.calls.get(answered..).unwrap_or_default(),
            _ => &[],
        }
    }

    fn missing_results(&self) -> Vec<Entry> {
        self.unanswered()
            .iter()
            .map(|call| Entry::Tool { id: call.id.clone(), text: NO_RESULT.into() })
            .collect()
    }

    fn missing_before(&self, next: &Entry) -> Vec<Entry> {
        let mut missing =
            if matches!(next, Entry::Tool { .. }) { Vec::new() } else { self.missing_results() };
        let last = missing.last().or(self.messages.last().map(|message| &message.entry));
        // Many chat templates refuse a request that does not follow an answer.
        if matches!((last, next), (Some(Entry::User { .. } | Entry::Tool { .. }), Entry::User { .. })) {
            let text = if matches!(next, Entry::User { is_addition: true, .. }) { PAUSE } else { NO_ANSWER };
            missing.push(Entry::Assistant(Said { text: text.into(), ..Said::default() }));
        }
        missing
    }

    fn store(&mut self, entry: Entry, masker: &Masker) -> io::Result<()> {
        let exact = serde_json::to_string(&entry)?;
        let mut line = masker.mask_known(&exact).into_owned();
        if line != exact {
            line = [line, hex::encode(self.vault.encrypt(&exact)?)].join(BEFORE_EXACT);
        }
        self.file.write_all((line + "\n").as_bytes())?;
        self.keep(entry);
        Ok(())
    }

    fn keep(&mut self, entry: Entry) {
        if matches!(&entry, Entry::Assistant(said) if !said.reasoning.is_empty()) {
            self.start_sending_reasoning_content();
        }
        // In a damaged file, a result may have lost its call.
        if !matches!(&entry, Entry::Tool { id, .. } if self.unanswered().first().is_none_or(|call| call.id != *id))
        {
            self.messages.push(Message::new(entry, self.style));
        }
    }
}
