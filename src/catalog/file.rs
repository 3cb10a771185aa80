//! Reads the files that a scan found.

use std::fs::{self, File};
use std::io::Read;
use std::num::NonZero;
use std::path::PathBuf;
use std::thread;
use std::time::SystemTime;

use super::definition;
use super::entry::{CatalogEntry, Problem};
use super::header::Document;
use crate::domain::text;
use crate::policy::SecretPaths;

const MAX_FILE_BYTES: u64 = 1024 * 1024;
const MIN_FILES_PER_THREAD: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AgentFormat {
    Markdown,
    Toml,
    Text,
}

impl AgentFormat {
    pub fn of(extension: &str) -> Option<Self> {
        let formats = [("md", Self::Markdown), ("toml", Self::Toml), ("txt", Self::Text)];
        formats.into_iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|(_, format)| format)
    }
}

pub enum Origin {
    File,
    Link,
    BuiltIn(&'static str),
}

pub struct AgentFile {
    pub path: PathBuf,
    pub stem: String,
    pub format: AgentFormat,
    /// How many folders below the scanned one.
    pub depth: usize,
    pub origin: Origin,
}

/// A file, and the name that it claims even if it is refused.
pub struct LoadedFile {
    pub name: String,
    pub stem: String,
    pub path: PathBuf,
    pub entry: Result<CatalogEntry, Problem>,
    nested: bool,
    is_text: bool,
}

impl LoadedFile {
    /// Lower wins: a file named after its agent, then one at the top, then anything but `.txt`.
    pub fn rank(&self) -> [bool; 3] {
        [self.name != self.stem, self.nested, self.is_text]
    }
}

/// Loads the candidates in order. With `wanted`, files that cannot declare that name are left out.
pub fn load(candidates: &[AgentFile], wanted: Option<&str>) -> Vec<LoadedFile> {
    let load = |files: &[AgentFile]| files.iter().filter_map(|file| file.load(wanted)).collect::<Vec<_>>();
    if candidates.len() < 2 * MIN_FILES_PER_THREAD {
        return load(candidates);
    }
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let shares = candidates.chunks(candidates.len().div_ceil(threads).max(MIN_FILES_PER_THREAD));
    thread::scope(|scope| {
        let readers: Vec<_> = shares.map(|share| scope.spawn(move || load(share))).collect();
        let results = readers.into_iter().map(|reader| reader.join());
        results.flat_map(|files| files.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

impl AgentFile {
    /// `None` when the file is not an agent, or not the wanted one.
    fn load(&self, wanted: Option<&str>) -> Option<LoadedFile> {
        let mut name = self.stem.clone();
        let entry = match self.read() {
            Ok((source, _)) if wanted.is_some_and(|wanted| !definition::may_declare(&source, wanted)) => {
                return None;
            }
            Ok((source, modified)) => {
                let document = match self.format {
                    AgentFormat::Toml => Document::from_toml(&source)?,
                    AgentFormat::Markdown | AgentFormat::Text => Document::from_markdown(&source),
                };
                if let Some(declared) = definition::declared_name(&document, &source) {
                    name = declared;
                }
                let path = (!matches!(self.origin, Origin::BuiltIn(_))).then(|| self.path.clone());
                definition::agent(name.clone(), document).map(|agent| CatalogEntry {
                    agent,
                    path,
                    modified,
                    source,
                })
            }
            Err(message) => Err(message),
        };
        Some(LoadedFile {
            name,
            stem: self.stem.clone(),
            path: self.path.clone(),
            entry: entry.map_err(|message| Problem { path: self.path.clone(), message }),
            nested: self.depth > 0,
            is_text: self.format == AgentFormat::Text,
        })
    }

    fn read(&self) -> Result<(String, Option<SystemTime>), String> {
        let unreadable = |error| format!("The file cannot be read: {error}. Make it readable, or remove it.");
        match self.origin {
            Origin::BuiltIn(text) => return Ok((text.to_owned(), None)),
            Origin::File => {}
            // A cloned repository must not get a private file sent to a model by linking to it.
            Origin::Link => {
                let target = dunce::canonicalize(&self.path).map_err(unreadable)?;
                let format = target.extension().and_then(|extension| AgentFormat::of(extension.to_str()?));
                if format != Some(self.format) || SecretPaths::default().covers(&target) {
                    return Err("The link leads to a secret or another kind of file. Link to an agent file."
                        .to_owned());
                }
            }
        }
        // Opening a pipe would block.
        let metadata = fs::metadata(&self.path).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err("This is not a regular file. Remove or rename it.".to_owned());
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err("The file is larger than 1 MiB. Shorten it.".to_owned());
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        let file = File::open(&self.path).map_err(unreadable)?;
        file.take(metadata.len()).read_to_end(&mut bytes).map_err(unreadable)?;
        let source = text::decode(&bytes).filter(|source| !source.contains('\0'));
        let source = source.ok_or("The file is not UTF-8 text. Save it as UTF-8.")?;
        Ok((source.into_owned(), metadata.modified().ok()))
    }
}
