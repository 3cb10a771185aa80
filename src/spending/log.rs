//! The files to which spending is appended.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use chrono::{Local, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::domain::{Budget, Spender, Usage, random_name};
use crate::files;

/// Who has spent something.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Payer {
    pub backend: String,
    pub agent: Option<String>,
    pub folder: PathBuf,
}

/// A cost below zero takes back an estimate, once the backend has given its own figure.
#[derive(Serialize, Deserialize)]
pub struct UsageLine {
    #[serde(flatten)]
    pub payer: Payer,
    pub usage: Usage,
    /// How much of the cost is an estimate.
    #[serde(default)]
    pub estimated_usd: f64,
    /// How many of the tokens have no cost, since no price is known.
    #[serde(default)]
    pub unpriced_tokens: i64,
}

/// One budget for several turns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SharedBudget {
    name: String,
    pub budget: Budget,
    pub spender: Spender,
}

/// The sum of a file that is growing. Each line is read once.
pub struct LogTotal {
    pub file: PathBuf,
    read_bytes: u64,
    total: Usage,
}

impl SharedBudget {
    /// `None` for a budget with no limit.
    pub fn new(budget: Budget, spender: Spender) -> Option<Self> {
        (!budget.is_unlimited()).then(|| Self { name: random_name(12), budget, spender })
    }

    pub(super) fn file(&self, config: &Config) -> PathBuf {
        shares_folder(config).join(&self.name).with_extension("jsonl")
    }
}

impl LogTotal {
    pub fn of(file: PathBuf) -> Self {
        Self { file, read_bytes: 0, total: Usage::default() }
    }

    pub fn total(&mut self) -> io::Result<Usage> {
        self.read_bytes = read_from(&self.file, self.read_bytes, |line| self.total.add(line.usage))?;
        Ok(self.total)
    }
}

impl UsageLine {
    /// One write, so that the lines of two processes do not mix. The line break comes first too, in case a full disk has
    /// cut the last line short.
    pub fn append_to(&self, file: &Path) -> io::Result<()> {
        files::private_dir(file.parent().unwrap_or(file))?;
        files::private_file(file)?.write_all(format!("\n{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

/// Hands each whole line after `offset` to `take`. Returns where the last of them ends.
pub fn read_from(file: &Path, mut offset: u64, mut take: impl FnMut(UsageLine)) -> io::Result<u64> {
    let mut reader = match File::open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(offset),
        opened => BufReader::new(opened?),
    };
    reader.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    while reader.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
        offset += bytes.len() as u64;
        if let Ok(line) = serde_json::from_slice(&bytes) {
            take(line);
        }
        bytes.clear();
    }
    Ok(offset)
}

pub fn today() -> NaiveDate {
    Local::now().date_naive()
}

pub fn folder(config: &Config) -> PathBuf {
    config.home.join("usage")
}

pub fn file_of(day: NaiveDate, config: &Config) -> PathBuf {
    folder(config).join(format!("{day}.jsonl"))
}

/// Removes what batches and runs have left, once it is as old as a session may get. The days stay.
pub fn remove_old_shares(config: &Config) {
    for entry in shares_folder(config).read_dir().into_iter().flatten().flatten() {
        let Ok(modified) = entry.metadata().and_then(|found| found.modified()) else { continue };
        if modified.elapsed().is_ok_and(|age| age > config.retention) {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}

fn shares_folder(config: &Config) -> PathBuf {
    folder(config).join("shared")
}
