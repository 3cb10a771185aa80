//! Finding workflows: the workspace's, then the user's, then ours.

use std::path::{Path, PathBuf};

use super::definition::{self, MAX_BYTES, Workflow};
use crate::blocking::blocking;
use crate::catalog::Problem;
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{Failure, Remedy, ScriptFormat};
use crate::session::{self, Overview, Sessions};
use crate::{files, text_file};

const FOLDERS: [(&str, &[&str]); 2] = [(".agents/workflows", &["md", "js"]), (".claude/workflows", &["js"])];
const MAX_FILES: usize = 500;

const BUILT_IN: [(&str, &str); 4] = [
    ("best-of", include_str!("../../workflows/best-of.md")),
    ("each", include_str!("../../workflows/each.md")),
    ("review", include_str!("../../workflows/review.md")),
    ("ship", include_str!("../../workflows/ship.md")),
];

struct FoundWorkflow {
    stem: String,
    location: WorkflowLocation,
}

enum WorkflowLocation {
    File(PathBuf),
    BuiltIn(&'static str),
}

/// Sorted by name, with the files that do not load.
pub fn list(config: &Config, workspace: Option<&Path>) -> (Vec<Workflow>, Vec<Problem>) {
    let mut workflows: Vec<Workflow> = Vec::new();
    let mut problems = Vec::new();
    // A file that does not load still hides the later workflows of its name.
    let mut broken = Vec::new();
    for candidate in candidates(config, workspace) {
        match (candidate.load(), candidate.location) {
            (Some(Ok(workflow)), _) => {
                // A copy of a script has the original's `meta`, and can still be run by its file's name.
                let is_free =
                    |name: &String| !broken.contains(name) && workflows.iter().all(|it| it.name != *name);
                let name = [workflow.name.clone(), candidate.stem].into_iter().find(is_free);
                workflows.extend(name.map(|name| Workflow { name, ..workflow }));
            }
            (Some(Err(failure)), WorkflowLocation::File(path)) => {
                problems.push(Problem { path, message: failure.to_string() });
                broken.push(candidate.stem);
            }
            _ => {}
        }
    }
    workflows.sort_by(|one, other| one.name.cmp(&other.name));
    (workflows, problems)
}

/// [`session::overview`], with the workflows.
pub async fn overview(
    sessions: &Sessions,
    cwd: Option<&Path>,
    project: &Path,
    query: Option<String>,
) -> Result<Overview, Failure> {
    let mut overview = session::overview(sessions, cwd, project, query.clone()).await?;
    let config = sessions.config()?;
    let workspace = overview.workspace.as_ref().map(|row| row.path.clone());
    let (workflows, problems) = blocking(move || list(&config, workspace.as_deref())).await;
    let query = query.unwrap_or_default().to_lowercase();
    let matches = |it: &&Workflow| {
        query
            .split_whitespace()
            .all(|word| format!("{} {}", it.name, it.description).to_lowercase().contains(word))
    };
    overview.workflows = workflows.iter().filter(matches).map(Workflow::row).collect();
    overview.problems.extend(problems);
    Ok(overview)
}

/// The first whose file or whose own name is `name`. One that does not load is not passed over.
pub fn find(name: &str, config: &Config, workspace: &Path) -> Result<Workflow, Failure> {
    let name = name.trim();
    let mut known = Vec::new();
    // Markdown of that name with no script is an error only if no workflow has the name.
    let mut prose = None;
    for candidate in candidates(config, Some(workspace)) {
        let in_its_file = |failure: Failure| match &candidate.location {
            WorkflowLocation::File(path) => failure.within(&path.display().to_string()),
            WorkflowLocation::BuiltIn(_) => failure,
        };
        match candidate.load() {
            Some(Ok(workflow)) if candidate.stem == name || workflow.name == name => {
                return workflow.checked().map_err(in_its_file);
            }
            Some(Ok(workflow)) => known.push(workflow.name),
            Some(Err(failure)) if candidate.stem == name => return Err(in_its_file(failure)),
            None if candidate.stem == name => {
                prose = prose.or(Some(in_its_file(definition::not_one_block(0))))
            }
            Some(Err(_)) | None => {}
        }
    }
    if let Some(failure) = prose {
        return Err(failure);
    }
    known.sort();
    known.dedup();
    Err(Failure::invalid(
        format!("There is no workflow called '{}'.", one_line(name, 80)),
        format!("Use one of: {}.", one_line(&known.join(", "), 1000)),
    ))
}

pub fn read_file(path: &Path) -> Result<Workflow, Failure> {
    let loaded =
        read_text(path).and_then(|text| Workflow::parse(&stem_of(path), &text, format_of(path))?.checked());
    loaded.map_err(|failure| failure.within(&path.display().to_string()))
}

impl FoundWorkflow {
    /// `None` for Markdown with no script. Other tools keep their own kind of workflow in the same folder.
    fn load(&self) -> Option<Result<Workflow, Failure>> {
        let (text, format) = match &self.location {
            WorkflowLocation::BuiltIn(text) => (Ok((*text).to_owned()), ScriptFormat::Markdown),
            WorkflowLocation::File(path) => (read_text(path), format_of(path)),
        };
        let is_prose =
            |text: &String| format == ScriptFormat::Markdown && definition::script_blocks(text).is_empty();
        (!text.as_ref().is_ok_and(is_prose)).then(|| Workflow::parse(&self.stem, &text?, format))
    }
}

fn candidates(config: &Config, workspace: Option<&Path>) -> Vec<FoundWorkflow> {
    let mut bases: Vec<_> = workspace.map(Path::to_owned).into_iter().chain(config.env.home()).collect();
    bases.dedup();
    let mut found = Vec::new();
    for (folder, extensions) in
        bases.iter().flat_map(|base| FOLDERS.map(|(folder, extensions)| (base.join(folder), extensions)))
    {
        let mut names = files::names_in(&folder);
        names.retain(|name| !name.starts_with(['.', '~']) && !name.eq_ignore_ascii_case("readme.md"));
        names.sort();
        let is_wanted = |path: &PathBuf| {
            path.extension().is_some_and(|it| extensions.iter().any(|known| it.eq_ignore_ascii_case(known)))
        };
        let paths = names.iter().map(|name| folder.join(name)).filter(is_wanted).take(MAX_FILES);
        found.extend(
            paths.map(|path| FoundWorkflow { stem: stem_of(&path), location: WorkflowLocation::File(path) }),
        );
    }
    found.extend(BUILT_IN.map(|(name, text)| FoundWorkflow {
        stem: name.to_owned(),
        location: WorkflowLocation::BuiltIn(text),
    }));
    found
}

fn read_text(path: &Path) -> Result<String, Failure> {
    if path.metadata().is_ok_and(|found| found.len() > 2 * MAX_BYTES as u64) {
        return Err(definition::too_large());
    }
    text_file::read_lossy(path)
        .ok_or_else(|| Failure::invalid("It is no file that can be read.", Remedy::CorrectAndRetry))
}

fn stem_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn format_of(path: &Path) -> ScriptFormat {
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("md")) {
        ScriptFormat::Markdown
    } else {
        ScriptFormat::JavaScript
    }
}
