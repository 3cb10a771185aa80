//! Finding and parsing agent files. Nothing is cached, so an edit counts from the next request.

mod definition;
mod entry;
mod field;
mod file;
mod header;
mod keys;
mod limits;
mod scan;
mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub use self::entry::{CatalogEntry, Problem};
use self::file::LoadedFile;
pub use self::header::Document;
pub use self::scan::DEFAULT_FOLDERS;
use crate::config::Config;
use crate::domain::Failure;
use crate::domain::text::one_line;

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    entries: Vec<CatalogEntry>,
    problems: Vec<Problem>,
    /// Names that belong to a file which cannot be used.
    refused: BTreeMap<String, Problem>,
    /// The names that the files with each stem go by.
    stems: BTreeMap<String, BTreeSet<String>>,
}

impl Catalog {
    pub fn load(config: &Config, workspace: Option<&Path>) -> Self {
        let mut catalog = Self::default();
        for source in scan::sources(config, workspace) {
            let candidates = source.scan(&mut catalog.problems);
            catalog.add(file::load(&candidates, None));
        }
        catalog
    }

    /// What [`Self::load`] and [`Self::find`] give, parsing only the files that could have that name.
    pub fn lookup(config: &Config, workspace: Option<&Path>, name: &str) -> Result<CatalogEntry, Failure> {
        let name = name.trim();
        let mut catalog = Self::default();
        for source in scan::sources(config, workspace) {
            let candidates = source.scan(&mut Vec::new());
            let (named, others): (Vec<_>, Vec<_>) =
                candidates.into_iter().partition(|file| file.stem == name);
            let mut files = file::load(&named, None);
            // A file named after its agent outranks the rest of its folder.
            if !files.iter().any(|file| file.name == name) {
                files.extend(file::load(&others, Some(name)));
            }
            catalog.add(files);
            if let Some(found) = catalog.named(name) {
                return found.cloned();
            }
        }
        match catalog.only_name_of(name) {
            Some(declared) => Self::lookup(config, workspace, declared),
            None => Self::load(config, workspace).find(name).cloned(),
        }
    }

    /// Workflows count on the built-in agents, even where `AGENTS_DIR` has replaced those.
    pub fn lookup_for_workflow(
        config: &Config,
        workspace: Option<&Path>,
        name: &str,
    ) -> Result<CatalogEntry, Failure> {
        let found = Self::lookup(config, workspace, name);
        if found.is_ok() || config.agent_dirs.is_none() {
            return found;
        }
        // A file of the user's that has this name and does not load is not passed over.
        if Self::load(config, workspace).named(name).is_some() {
            return found;
        }
        let mut built_in = Self::default();
        built_in.add(file::load(&scan::AgentSource::BuiltIn.scan(&mut Vec::new()), Some(name)));
        match built_in.named(name) {
            Some(entry) => entry.cloned(),
            None => found,
        }
    }

    /// Up to `limit` names that [`Self::find`] accepts, from about as many files. A clash with a file
    /// past the limit goes unseen unless that file is named after the agent.
    pub fn names(config: &Config, workspace: Option<&Path>, limit: usize) -> Vec<String> {
        let mut catalog = Self::default();
        let mut left = limit;
        let mut built_in = Vec::new();
        for source in scan::sources(config, workspace) {
            let mut candidates = source.scan(&mut Vec::new());
            // Ours are named after their files, so a launch need not load the parsers for them.
            if matches!(source, scan::AgentSource::BuiltIn) {
                built_in.extend(candidates.into_iter().map(|file| file.stem));
                built_in.retain(|name| catalog.named(name).is_none());
                break;
            }
            if candidates.len() <= left {
                left -= candidates.len();
                catalog.add(file::load(&candidates, None));
                continue;
            }

            let mut unread = candidates.split_off(left);
            let mut files = file::load(&candidates, None);
            // Of the unread files, only one named after an agent can outrank it.
            let names: BTreeSet<_> = files.iter().map(|file| file.name.clone()).collect();
            unread.retain(|file| names.contains(&file.stem));
            files.extend(file::load(&unread, None).into_iter().filter(|file| names.contains(&file.name)));
            catalog.add(files);
            break;
        }
        let mut names: Vec<_> =
            catalog.entries.into_iter().map(|entry| entry.agent.name).chain(built_in).collect();
        names.sort();
        names.truncate(limit);
        names
    }

    /// Sorted by name.
    pub fn entries(&self) -> &[CatalogEntry] {
        &self.entries
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// The agent with this name, else the only one whose file has this stem.
    pub fn find(&self, name: &str) -> Result<&CatalogEntry, Failure> {
        let name = name.trim();
        let by_stem = || self.named(self.only_name_of(name)?);
        self.named(name).or_else(by_stem).unwrap_or_else(|| Err(self.not_found(name)))
    }

    /// The agents whose name or description holds every word of `query`; matches by name come first.
    pub fn search(&self, query: &str) -> Vec<&CatalogEntry> {
        let query = query.to_lowercase();
        let holds = |text: &str| {
            let text = text.to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        let described =
            |entry: &&CatalogEntry| holds(&format!("{} {}", entry.agent.name, entry.agent.description));
        let mut found: Vec<_> = self.entries.iter().filter(described).collect();
        found.sort_by_cached_key(|entry| !holds(&entry.agent.name));
        found
    }

    /// Adds one folder's files. Names that an earlier folder took stay with it.
    fn add(&mut self, files: Vec<LoadedFile>) {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for file in files {
            self.problems.extend(file.entry.as_ref().err().cloned());
            self.stems.entry(file.stem.clone()).or_default().insert(file.name.clone());
            claims.entry(file.name.clone()).or_default().push(file);
        }
        claims.retain(|name, _| self.named(name).is_none());
        for (name, files) in claims {
            match self.choose(files) {
                Ok(entry) => self.entries.push(entry),
                Err(problem) => _ = self.refused.insert(name, problem),
            }
        }
        self.entries.sort_by(|a, b| a.agent.name.cmp(&b.agent.name));
    }

    /// Picks among files of one folder that claim one name. Copies count once; a tie is refused.
    fn choose(&mut self, mut files: Vec<LoadedFile>) -> Result<CatalogEntry, Problem> {
        files.sort_by_key(LoadedFile::rank);
        let first = files.remove(0);
        let rank = first.rank();
        let mut chosen = first.entry.clone();
        for other in files {
            match (&first.entry, &other.entry) {
                (_, Err(problem)) if other.rank() == rank => chosen = Err(problem.clone()),
                (Ok(entry), Ok(rival)) if entry.agent != rival.agent => {
                    let message = format!(
                        "{} and {} both define '{}'. Rename or remove one.",
                        first.path.display(),
                        other.path.display(),
                        first.name
                    );
                    let problem = Problem { path: other.path.clone(), message };
                    if other.rank() == rank {
                        chosen = Err(problem.clone());
                    }
                    self.problems.push(problem);
                }
                _ => {}
            }
        }
        chosen
    }

    /// `None` if no file claims the name, and a failure if the file that does cannot be used.
    fn named(&self, name: &str) -> Option<Result<&CatalogEntry, Failure>> {
        if let Some(Problem { path, message }) = self.refused.get(name) {
            return Some(Err(Failure::invalid(
                format!("Agent '{name}' cannot be used."),
                format!("{}: {message}", path.display()),
            )));
        }
        let at = self.entries.binary_search_by(|entry| entry.agent.name.as_str().cmp(name)).ok()?;
        Some(Ok(&self.entries[at]))
    }

    fn only_name_of(&self, stem: &str) -> Option<&str> {
        self.stems.get(stem).filter(|names| names.len() == 1)?.first().map(String::as_str)
    }

    fn not_found(&self, name: &str) -> Failure {
        let shown = one_line(name, 100);
        let not_found = |remedy: String| Failure::invalid(format!("Agent '{shown}' not found."), remedy);
        if let Some(names) = self.stems.get(name) {
            let names: Vec<_> = names.iter().take(10).map(String::as_str).collect();
            return not_found(format!("Several files have that stem; use one of: {}.", names.join(", ")));
        }
        let nearest = self.nearest_entry(&shown);
        match (nearest, self.problems.first()) {
            (Some((closeness, entry)), _) if closeness >= 0.6 => {
                not_found(format!("Did you mean '{}'?", entry.agent.name))
            }
            (None, Some(problem)) => not_found(format!("{}: {}", problem.path.display(), problem.message)),
            _ => not_found("Name one of the listed agents, or leave the agent out.".to_owned()),
        }
    }

    /// The agent whose name is most like `wanted`, with a likeness from 0 to 1. Of equals, the first by name.
    fn nearest_entry(&self, wanted: &str) -> Option<(f64, &CatalogEntry)> {
        let wanted = wanted.to_lowercase();
        let closeness = |entry: &CatalogEntry| {
            let name = entry.agent.name.to_lowercase();
            let by_spelling = strsim::normalized_damerau_levenshtein(&wanted, &name);
            let is_part_of_name = wanted.len() > 2 && name.contains(&wanted);
            if is_part_of_name { by_spelling.max(0.7) } else { by_spelling }
        };
        let rated = self.entries.iter().rev().map(|entry| (closeness(entry), entry));
        rated.max_by(|a, b| a.0.total_cmp(&b.0))
    }
}
