//! The instructions and skills that a CLI will not give to its model, and that we therefore quote.

use std::path::{Path, PathBuf};

use super::{Launch, TurnHandle};
use crate::domain::Event;
use crate::domain::text::head;
use crate::instructions::{self, is_garbled};
use crate::text_file::read_lossy;

const SKILLS: &str = "The project has these skills. Before you do what one describes, read its file.";
const MAX_SKILL_HEADER_BYTES: usize = 1200;

pub struct Unread<'a> {
    launch: &'a Launch,
    files: Vec<PathBuf>,
    skills: Vec<PathBuf>,
}

impl<'a> Unread<'a> {
    pub fn new(launch: &'a Launch) -> Self {
        Self { launch, files: Vec::new(), skills: Vec::new() }
    }

    /// Adds those of the user's own instruction files that the CLI cannot decode.
    pub fn users(self, files: Vec<PathBuf>) -> Self {
        self.files(files.into_iter().filter(|file| is_garbled(file)))
    }

    /// Adds the project's instruction files. If the CLI loads the project, that is only those which it cannot decode.
    pub fn projects(self, patterns: &[impl AsRef<str>], is_loaded: bool) -> Self {
        let cwd = &self.launch.cwd;
        let files = patterns.iter().flat_map(|pattern| instructions::find(cwd, pattern.as_ref()));
        self.files(files.filter(|file| !is_loaded || is_garbled(file)))
    }

    pub fn files(mut self, files: impl IntoIterator<Item = PathBuf>) -> Self {
        self.files.extend(files);
        self
    }

    /// Adds the skills in these folders of the project, unless the CLI loads it. The model reads them as plain files,
    /// so none of their hooks run.
    pub fn skills(mut self, folders: &[&str], is_loaded: bool) -> Self {
        for folder in folders.iter().filter(|_| !is_loaded) {
            self.skills.extend(instructions::find(&self.launch.cwd, &format!("{folder}/*/SKILL.md")));
        }
        self
    }

    /// `None` when the CLI misses nothing. `turn` is told of any file that may have been misread.
    pub fn quote(self, turn: &dyn TurnHandle) -> Option<String> {
        let cwd = &self.launch.cwd;
        let secrets = self.launch.secret_paths();
        let files = instructions::with_imports(self.files, cwd, &secrets);
        for text in files.iter().filter_map(|file| instructions::note_on_encoding(file, cwd)) {
            turn.emit(Event::Note { text });
        }
        let skills = self.skills.iter().filter(|file| !instructions::is_secret(file, cwd, &secrets));
        let skills: String = skills.filter_map(|file| describe_skill(file, cwd)).collect();
        let skills = (!skills.is_empty()).then(|| format!("{SKILLS}{skills}"));
        instructions::quote(&files, cwd)
            .into_iter()
            .chain(skills)
            .reduce(|above, below| format!("{above}\n{below}"))
    }
}

/// A skill's header has its name and says when to use it.
fn describe_skill(file: &Path, cwd: &Path) -> Option<String> {
    let text = read_lossy(file)?;
    let (header, _) = text.trim_start().strip_prefix("---")?.split_once("\n---")?;
    let name = instructions::name_of(file, cwd);
    Some(format!(
        "\n<project-skill file={name:?}>\n{}\n</project-skill>",
        head(header.trim(), MAX_SKILL_HEADER_BYTES)
    ))
}
