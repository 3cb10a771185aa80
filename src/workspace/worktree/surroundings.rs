//! The variables that commands get in a worktree.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::contents::WorktreeContents;
use super::fixed_paths;
use super::layout::Worktree;
use crate::config::{Env, Footprint};
use crate::domain::Failure;
use crate::user_file::{self, IfNew};
use crate::workspace::ecosystems::relocation::{Mention, Relocation};
use crate::workspace::ecosystems::{cargo, python};
use crate::workspace::paths;

/// These are about the user and us, wherever they point.
const NOT_THE_PROJECTS: [&str; 7] =
    ["HOME", "USERPROFILE", "XDG_", "UNDERSTUDY_", "SESSION_", "AGENTS_", "LOG_FILE"];

#[derive(Clone)]
pub struct CommandEnvironment {
    worktree: Option<Worktree>,
    pub env: Env,
    /// The check, with the copy's paths in place of the original's.
    pub check: Option<String>,
    /// Why the check would reach the original, if that was found while these were worked out.
    way_to_original: Option<String>,
    /// The folders of the original that a Python falls back on, for a module that the copy no longer has.
    fallbacks: Vec<Mention>,
    pub notes: Vec<String>,
}

impl CommandEnvironment {
    /// For work in the project's own folder.
    pub fn plain(env: Env, check: Option<&str>) -> Self {
        Self {
            worktree: None,
            env,
            check: check.map(str::to_owned),
            way_to_original: None,
            fallbacks: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn of(worktree: &Worktree, mut env: Env, check: Option<&str>) -> Result<Self, Failure> {
        let failed = |error| Failure::cannot("prepare the worktree")(error);
        let top = worktree.top();
        let contents = WorktreeContents::read(&worktree.contents_file()).map_err(failed)?;
        let mut relocation = Relocation::new(worktree.source(), top);
        for folder in &contents.folders {
            if relocation.path(&folder.source).is_none() {
                relocation.add(&folder.source, &top.join(&folder.path));
            }
        }
        // What only the original has, such as a key file that git ignores, is still found there.
        let is_moved = |Mention { original, copy }: &Mention| {
            copy.symlink_metadata().is_ok()
                || !original.exists()
                || contents.pending().any(|folder| copy.starts_with(top.join(folder)))
        };

        let mut notes = Vec::new();
        let unmoved = relocate_variables(&mut env, &mut relocation, &is_moved);
        notes.extend(paths::note(
            "These variables name files that only the original has, and still point there",
            unmoved,
        ));
        // uv would install the copy into it, in place of the original.
        let uv_environment = env.text("UV_PROJECT_ENVIRONMENT").map(Path::new);
        if uv_environment.is_some_and(|folder| folder.is_absolute() && !folder.starts_with(top)) {
            env.remove("UV_PROJECT_ENVIRONMENT");
        }
        cargo::unshare_target(&mut env, worktree.path(), top).map_err(failed)?;

        let mut surroundings = Self { worktree: Some(worktree.clone()), notes, ..Self::plain(env, check) };
        surroundings.relocate_check(&mut relocation, &is_moved, top);
        let mut env = surroundings.env.clone();
        surroundings.import_from_copy(&mut env);
        surroundings.env = env;
        Ok(surroundings)
    }

    /// Why the check is expected to reach the original, as the files are now.
    pub fn way_to_original(&self) -> Option<String> {
        let module = self.fallbacks.iter().find_map(python::module_only_in_original);
        let falls_back = module.map(|module| {
            format!("Python would import {}, which the worktree no longer has", module.display())
        });
        let in_files = || fixed_paths::way_to_original(self.worktree.as_ref()?, self.check.as_ref()?);
        self.way_to_original.clone().or(falls_back).or_else(in_files)
    }

    pub fn return_outside_installs(&self) -> Vec<String> {
        let Some(worktree) = &self.worktree else { return Vec::new() };
        return_outside_installs(worktree, &self.env, self.check.as_deref().unwrap_or_default())
    }

    fn relocate_check(
        &mut self,
        relocation: &mut Relocation,
        is_moved: &impl Fn(&Mention) -> bool,
        top: &Path,
    ) {
        let Some(check) = &mut self.check else { return };
        check.split_whitespace().for_each(|word| relocation.learn_aliases(word.as_bytes()));
        let relocated = relocation.text_where(check.as_bytes(), is_moved).to_str_lossy().into_owned();
        let top = top.to_string_lossy();
        if relocated == *check {
            return;
        }
        // Whether such a path needs quotes depends on where in the command it stands.
        if shlex::try_quote(&top).is_ok_and(|quoted| quoted == top) {
            *check = relocated;
            self.notes.push(
                "The check names the original's folder, so it runs with the worktree's in its place.".into(),
            );
        } else {
            self.way_to_original = Some("it names the original's folder. Use relative paths".into());
        }
    }

    /// A Python outside the project is not ours to change. Its editable installs come after `PYTHONPATH`.
    pub fn import_from_copy(&mut self, env: &mut Env) {
        let Some(worktree) = self.worktree.clone() else { return };
        let top = worktree.top();
        let check = self.check.as_deref().unwrap_or_default();
        let mut relocation = Relocation::new(worktree.source(), top);
        let mut installs = Vec::new();
        for record in python::outside_records(env, check, top) {
            let text = as_for_original(&fs::read(&record).unwrap_or_default(), &worktree);
            installs.extend(python::installs_in(&record, &text, &mut relocation));
        }
        let mut folders: Vec<PathBuf> = Vec::new();
        for install in installs {
            match install.import_from {
                Some(folder) if folders.contains(&folder) => {}
                Some(folder) if folder.is_dir() => {
                    let original = worktree.source().join(folder.strip_prefix(top).unwrap_or(&folder));
                    self.fallbacks.push(Mention { original, copy: folder.clone() });
                    folders.push(folder);
                }
                _ => {
                    self.way_to_original = Some(format!(
                        "Python imports the original through {}. Keep the virtual environment in the project",
                        install.record.display()
                    ))
                }
            }
        }
        let own: Vec<_> = env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths).collect();
        folders.retain(|folder| !own.contains(folder));
        if !folders.is_empty() {
            let path = std::env::join_paths(own.into_iter().chain(folders)).unwrap_or_default();
            env.set("PYTHONPATH", path);
        }
    }
}

/// With no sandbox, `pip install -e .` in the copy makes a Python that the user shares import the copy. This has it
/// import the original. Returns a note for each file.
pub fn return_outside_installs(worktree: &Worktree, env: &Env, check: &str) -> Vec<String> {
    let to_original = Relocation::new(worktree.top(), worktree.source());
    let mend = |file: PathBuf| {
        let text = fs::read(&file).ok()?;
        let mended = to_original.text(&text);
        if mended == text {
            return None;
        }
        let outcome = match user_file::write(&file, &mended, IfNew::Usual) {
            Ok(()) => "It names the same place in the original now.".to_owned(),
            Err(error) => format!("That cannot be changed ({error}), so install the original again."),
        };
        Some(format!("An install made {} lead into the worktree. {outcome}", file.display()))
    };
    python::outside_records(env, check, worktree.top()).into_iter().filter_map(mend).collect()
}

/// `text`, with the original in place of any session's worktree. Candidates that share a Python install over each other.
fn as_for_original(text: &[u8], worktree: &Worktree) -> Vec<u8> {
    let store = regex::escape(&worktree.store().to_string_lossy());
    let any_worktree =
        regex::bytes::Regex::new(&format!(r"{store}[/\\][\w-]+[/\\]worktree")).expect("the path is escaped");
    any_worktree
        .replace_all(text, regex::bytes::NoExpand(worktree.source().as_os_str().as_encoded_bytes()))
        .into_owned()
}

/// Returns the names of those that still point into the original.
fn relocate_variables(
    env: &mut Env,
    relocation: &mut Relocation,
    is_moved: &impl Fn(&Mention) -> bool,
) -> Vec<String> {
    let before = env.clone();
    let variables = before.vars().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    let others = [&NOT_THE_PROJECTS[..], &Footprint::all(|cli| cli.variable_prefixes)].concat();
    let variables: Vec<_> =
        variables.filter(|(name, _)| !others.iter().any(|prefix| name.starts_with(prefix))).collect();
    variables.iter().for_each(|(_, value)| relocation.learn_aliases(value.as_bytes()));
    let mut unmoved = Vec::new();
    for (name, value) in variables {
        let relocated = relocation.text_where(value.as_bytes(), is_moved);
        if !relocation.mentions(&relocated).is_empty() {
            unmoved.push(name.to_owned());
        }
        env.set(name, &*relocated.to_str_lossy());
    }
    unmoved
}
