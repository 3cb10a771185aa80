//! `[projects."FOLDER"]`: settings that hold in one folder and below it.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::Env;
use super::error::bad_config;
use super::file::{Settings, absolute};
use crate::domain::{Failure, Remedy};

/// A project's list adds to these, so that one more rule never switches off the general ones.
const RULES: [&str; 3] = ["allow_commands", "deny_commands", "secret_paths"];

/// The file's settings for every folder.
#[derive(Debug, Default)]
pub struct Projects {
    pub general: Settings,
    /// Inner folders come after those around them.
    projects: Vec<ProjectSettings>,
}

#[derive(Debug)]
pub struct ProjectSettings {
    /// Its real path, if it exists.
    pub folder: PathBuf,
    /// With the general settings and those of the projects around it filled in.
    pub settings: Settings,
    /// The backend that it or a project around it names.
    pub backend: Option<String>,
}

impl Projects {
    /// `file` is where `source` was read from.
    pub fn parse(source: &str, file: &Path, env: &Env) -> Result<Self, Failure> {
        let mut general = Settings::parse(source, file, env)?;
        let listed = std::mem::take(&mut general.projects);
        if listed.is_empty() {
            return Ok(Self { general, projects: Vec::new() });
        }
        let bad_table = |error: toml::de::Error| {
            bad_config(error.message(), Remedy::CorrectFile { path: file.to_owned() })
        };
        if let Some((name, _)) = listed.iter().find(|(_, settings)| !settings.projects.is_empty()) {
            return Err(bad_config(
                format!("{}: [projects.{name:?}] has projects of its own.", file.display()),
                "Give each its whole path.",
            ));
        }
        let mut whole: Table = toml::from_str(source).map_err(bad_table)?;
        let tables = whole.remove("projects").unwrap_or(Value::Table(Table::new()));
        let mut folders: Vec<_> = listed.keys().map(|name| (folder_of(name, file, env), name)).collect();
        folders.sort();

        let mut projects = Vec::new();
        for (folder, _) in &folders {
            let mut merged = whole.clone();
            let mut backend = None;
            for (_, name) in folders.iter().filter(|(outer, _)| folder.starts_with(outer)) {
                if let Some(table) = tables[name].as_table() {
                    lay_over(&mut merged, table);
                }
                backend = listed[*name].backend.clone().or(backend);
            }
            let settings: Settings = merged.try_into().map_err(bad_table)?;
            let settings = settings.with_absolute_roots(file, env);
            projects.push(ProjectSettings { folder: folder.clone(), settings, backend });
        }
        Ok(Self { general, projects })
    }

    /// The innermost one that holds the real path `workspace`.
    pub fn around(&self, workspace: &Path) -> Option<&ProjectSettings> {
        self.projects.iter().rfind(|project| workspace.starts_with(&project.folder))
    }
}

/// The folder that a table's name stands for.
pub fn folder_of(name: &str, file: &Path, env: &Env) -> PathBuf {
    let folder = absolute(name.as_ref(), file, env);
    dunce::canonicalize(&folder).unwrap_or(folder)
}

fn lay_over(settings: &mut Table, project: &Table) {
    for (key, value) in project {
        match (settings.get_mut(key), value) {
            (Some(Value::Table(inner)), Value::Table(table)) => lay_over(inner, table),
            (Some(Value::Array(rules)), Value::Array(more))
                if RULES.contains(&key.as_str()) && !more.is_empty() =>
            {
                rules.extend_from_slice(more)
            }
            _ => drop(settings.insert(key.clone(), value.clone())),
        }
    }
}
