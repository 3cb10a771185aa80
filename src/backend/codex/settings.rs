//! Where codex keeps its settings.

use std::path::PathBuf;

use crate::backend::Launch;

pub const SYSTEM_FOLDER: &str = "/etc/codex";

pub fn home(launch: &Launch) -> PathBuf {
    launch.backend.settings_path.clone().unwrap_or_else(|| launch.settings_folder("CODEX_HOME", ".codex"))
}

/// The user's folder, the system's, and the `.codex` of each folder from the workspace up.
pub fn folders(launch: &Launch) -> impl Iterator<Item = PathBuf> {
    let projects = launch.cwd.ancestors().map(|folder| folder.join(".codex"));
    [home(launch), SYSTEM_FOLDER.into()].into_iter().chain(projects)
}
