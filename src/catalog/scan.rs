//! Where agent files are looked for, and which files there may be agents.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::entry::Problem;
use super::file::{AgentFile, AgentFormat, Origin};
use crate::config::Config;
use crate::policy::SecretPaths;

pub const DEFAULT_FOLDERS: [&str; 5] =
    [".agents", ".claude/agents", ".cursor/agents", ".gemini/agents", ".codex/agents"];
const MAX_DEPTH: usize = 8;
const MAX_FILES: usize = 10_000;
const MAX_ENTRIES: usize = 100_000;

const OTHER_FOLDERS: &[&str] = &["skills", "commands", "node_modules"];
/// In capitals only: `changelog.md` may well be an agent.
const OTHER_FILES: &[&str] =
    &["AGENTS", "CLAUDE", "GEMINI", "CHANGELOG", "CONTRIBUTING", "CODE_OF_CONDUCT", "SECURITY", "NOTICE"];

macro_rules! built_in {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../agents/", $name, ".md")))),*] };
}

const BUILT_IN: [(&str, &str); 8] = built_in! {
    "bug-investigator" "code-reviewer" "doc-writer" "explorer"
    "implementer" "security-checker" "sql-expert" "test-writer"
};

pub enum AgentSource {
    /// From `AGENTS_DIR`, so it must exist.
    Named(PathBuf),
    Default(PathBuf),
    BuiltIn,
}

/// In order of priority.
pub fn sources(config: &Config, workspace: Option<&Path>) -> Vec<AgentSource> {
    if let Some(folders) = &config.agent_dirs {
        return folders.iter().cloned().map(AgentSource::Named).collect();
    }
    let mut bases: Vec<_> = workspace.map(Path::to_owned).into_iter().chain(config.env.home()).collect();
    bases.dedup();
    let folders =
        bases.iter().flat_map(|base| DEFAULT_FOLDERS.map(|folder| AgentSource::Default(base.join(folder))));
    folders.chain([AgentSource::BuiltIn]).collect()
}

impl AgentSource {
    pub fn scan(&self, problems: &mut Vec<Problem>) -> Vec<AgentFile> {
        let folder = match self {
            Self::BuiltIn => {
                let candidate = |(name, text): (&str, _)| AgentFile {
                    path: name.into(),
                    stem: name.to_owned(),
                    format: AgentFormat::Markdown,
                    depth: 0,
                    origin: Origin::BuiltIn(text),
                };
                return BUILT_IN.map(candidate).into();
            }
            Self::Default(folder) if !folder.is_dir() => return Vec::new(),
            Self::Default(folder) | Self::Named(folder) => folder,
        };
        let mut walk =
            FolderWalk { found: Vec::new(), visited: HashSet::new(), entries_left: MAX_ENTRIES, problems };
        walk.folder(folder, 0);
        if walk.entries_left == 0 || walk.found.len() > MAX_FILES {
            let message = format!(
                "The folder holds over {MAX_FILES} agent files or {MAX_ENTRIES} entries, and only some were read. Use a smaller folder."
            );
            walk.problems.push(Problem { path: folder.clone(), message });
            walk.found.truncate(MAX_FILES);
        }
        walk.found
    }
}

struct FolderWalk<'a> {
    found: Vec<AgentFile>,
    visited: HashSet<PathBuf>,
    entries_left: usize,
    problems: &'a mut Vec<Problem>,
}

impl FolderWalk<'_> {
    fn folder(&mut self, folder: &Path, depth: usize) {
        let entries = match self.list(folder, depth) {
            Ok(entries) => entries,
            Err(message) => return self.problems.push(Problem { path: folder.to_owned(), message }),
        };
        let holds = |wanted: &str| depth > 0 && entries.iter().any(|(name, _)| name == wanted);
        if holds("SKILL.md") {
            return;
        }
        if holds("agents") && folder.join("agents").is_dir() {
            return self.folder(&folder.join("agents"), depth + 1);
        }
        for (name, entry) in entries {
            let Ok(kind) = entry.file_type() else { continue };
            let path = entry.path();
            if kind.is_dir() || (kind.is_symlink() && path.is_dir()) {
                if !OTHER_FOLDERS.contains(&name.as_str()) && !path.ends_with(".agents/workflows") {
                    self.folder(&path, depth + 1);
                }
            } else if let Some((stem, format)) = agent_file(&name) {
                let origin = if kind.is_symlink() { Origin::Link } else { Origin::File };
                self.found.push(AgentFile { path, stem: stem.to_owned(), format, depth, origin });
            }
        }
    }

    /// The visible entries by name; none if a link has led here before.
    fn list(&mut self, folder: &Path, depth: usize) -> Result<Vec<(String, DirEntry)>, String> {
        let unreadable = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => "The folder does not exist. Create it, or correct AGENTS_DIR.".to_owned(),
            ErrorKind::NotADirectory => {
                "This is not a folder. Set AGENTS_DIR to the folder that holds it.".to_owned()
            }
            _ => format!("The folder cannot be read: {error}. Make it readable."),
        };
        let real = dunce::canonicalize(folder).map_err(unreadable)?;
        let secrets = SecretPaths::default();
        if secrets.covers(&real) && !secrets.covers(folder) {
            return Err("The link leads to a secret folder. Link to a folder of agents.".to_owned());
        }
        if !self.visited.insert(real) {
            return Ok(Vec::new());
        }
        if depth > MAX_DEPTH {
            return Err(format!("The folder is more than {MAX_DEPTH} levels deep. Move its agents higher."));
        }
        let entries = fs::read_dir(folder).map_err(unreadable)?.take(self.entries_left).flatten();
        let mut entries: Vec<_> =
            entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry)).collect();
        self.entries_left -= entries.len();
        entries.retain(|(name, _)| !name.starts_with('.') && !name.starts_with("~$"));
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }
}

/// The stem and format of a file that may be an agent.
fn agent_file(name: &str) -> Option<(&str, AgentFormat)> {
    let (stem, extension) = name.rsplit_once('.')?;
    let first = stem.split('.').next()?;
    let is_other_in_any_case =
        ["readme", "license", "licence", "skill"].iter().any(|other| first.eq_ignore_ascii_case(other));
    if is_other_in_any_case || first.starts_with("README") || OTHER_FILES.contains(&first) {
        return None;
    }
    let format = AgentFormat::of(extension)?;
    Some((stem.strip_suffix(".agent").unwrap_or(stem), format))
}
