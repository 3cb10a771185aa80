//! Writing to a terminal or a pipe. Text that an agent wrote cannot steer the terminal.

use std::io::{IsTerminal, Write};

use serde::Serialize;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::exit_code;
use super::wording::for_person;
use crate::config::Env;
use crate::domain::text::{one_line, printable};
use crate::session::{Front, Report, ReportJson, Status};

pub struct Output {
    pub is_json: bool,
    pub allows_colour: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Quiet,
    Strong,
    Good,
    Warning,
    Bad,
}

impl Tone {
    pub fn of(status: Status) -> Self {
        match status {
            Status::Success => Self::Good,
            Status::Partial | Status::WaitingInput => Self::Warning,
            Status::Error => Self::Bad,
            Status::Running => Self::Strong,
            Status::Queued => Self::Quiet,
        }
    }

    pub fn of_diff_line(line: &str) -> Self {
        match line.as_bytes() {
            _ if ["diff ", "--- ", "+++ "].iter().any(|head| line.starts_with(head)) => Self::Strong,
            [b'+', ..] => Self::Good,
            [b'-', ..] => Self::Bad,
            [b'@', ..] => Self::Quiet,
            _ => Self::Plain,
        }
    }
}

impl Output {
    pub fn new(env: &Env, is_json: bool) -> Self {
        Self { is_json, allows_colour: env.text("NO_COLOR").is_none() && env.text("TERM") != Some("dumb") }
    }

    /// Prints `value` if JSON was asked for, and otherwise lets `for_people` print.
    pub fn json_or(&self, value: &impl Serialize, for_people: impl FnOnce()) {
        if !self.is_json {
            return for_people();
        }
        // JSON leaves the C1 controls as they are, and some terminals obey them.
        let json = serde_json::to_string(value).unwrap_or_default();
        let mut escaped = String::with_capacity(json.len() + 1);
        json.chars().for_each(|c| {
            if c.is_control() { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
        });
        self.exact(&(escaped + "\n"));
    }

    /// Lines on stdout.
    pub fn line(&self, tone: Tone, text: &str) {
        self.exact(&self.painted(tone, text, std::io::stdout().is_terminal()));
    }

    /// Lines on stderr.
    pub fn aside(&self, tone: Tone, text: &str) {
        std::io::stderr()
            .write_all(self.painted(tone, text, std::io::stderr().is_terminal()).as_bytes())
            .ok();
    }

    /// One of our own messages, on stderr.
    pub fn message(&self, tone: Tone, text: &str) {
        self.aside(tone, &for_person(text));
    }

    /// The JSON for a command that takes several sessions.
    pub fn one_or_several(&self, mut results: Vec<Value>) {
        let result = if results.len() == 1 { results.remove(0) } else { json!({"sessions": results}) };
        self.json_or(&result, || {});
    }

    /// Bytes on stdout, as they are. A reader that has gone is no error.
    pub fn exact(&self, text: &str) {
        let mut stdout = std::io::stdout().lock();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).ok();
    }

    /// Aligned columns under a header. The last column is cut to the terminal's width.
    pub fn table<const N: usize>(
        &self,
        header: [&str; N],
        rows: impl IntoIterator<Item = (Tone, [String; N])>,
    ) {
        let rows = std::iter::once((Tone::Quiet, header.map(str::to_owned))).chain(rows);
        let rows: Vec<_> = rows.map(|(tone, cells)| (tone, cells.map(|cell| one_line(&cell, 300)))).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|(_, cells)| cells[column].width()).max().unwrap_or(0)
        });
        let is_terminal = std::io::stdout().is_terminal();
        let screen = is_terminal
            .then(|| ratatui::crossterm::terminal::size().ok())
            .flatten()
            .map_or(usize::MAX, |(columns, _)| columns.into());
        let mut text = String::new();
        for (tone, cells) in rows {
            let padded = cells
                .iter()
                .zip(widths)
                .take(N - 1)
                .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width() + 2));
            let start: String = padded.collect();
            let last = one_line(&cells[N - 1], screen.saturating_sub(start.width()).max(20));
            text += &self.painted(tone, (start + &last).trim_end(), is_terminal);
        }
        self.exact(&text);
    }

    /// Reports what kept a command from its job, and returns the exit code.
    pub fn fail(&self, report: &Report) -> u8 {
        let report = ReportJson::new(report, Front::Terminal);
        self.json_or(&report, || {
            self.message(Tone::Bad, &format!("error: {}", report.result));
            if !report.available_agents.is_empty() {
                self.aside(Tone::Plain, &format!("agents: {}", report.available_agents.join(", ")));
            }
        });
        exit_code::ERROR
    }

    fn painted(&self, tone: Tone, text: &str, is_terminal: bool) -> String {
        let text = printable(text.strip_suffix('\n').unwrap_or(text));
        let code = match tone {
            _ if !(self.allows_colour && is_terminal) => return text + "\n",
            Tone::Plain => return text + "\n",
            Tone::Quiet => 2,
            Tone::Strong => 1,
            Tone::Good => 32,
            Tone::Warning => 33,
            Tone::Bad => 31,
        };
        format!("\x1b[{code}m{text}\x1b[0m\n")
    }
}

/// A span such as `850ms`, `12s` or `3m05s`.
pub fn span(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        0 => format!("{milliseconds}ms"),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn cost(usd: f64) -> String {
    if usd < 0.01 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}
