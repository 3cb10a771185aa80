//! Finding the folder that a call works in.

use std::path::{Path, PathBuf};

use super::guards::check_root;
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{Failure, Remedy};

/// The real path of the folder to work in. `project` is what the host or the shell implies.
pub fn workspace_for(cwd: Option<&Path>, project: &Path, config: &Config) -> Result<PathBuf, Failure> {
    let depends_on_project = cwd.is_none_or(|cwd| cwd.is_relative() && !cwd.starts_with("~"));
    if depends_on_project && is_plugins_folder(project, config) {
        return Err(Failure::invalid(
            "No project is known, as the host has started us in a plugin's folder.",
            Remedy::GiveFolder,
        ));
    }
    let named = match cwd {
        Some(cwd) if cwd.starts_with("~") => config.env.absolute(cwd),
        Some(cwd) => project.join(cwd),
        None => project.to_owned(),
    };
    let Some(path) = real_path(&named).filter(|path| path.is_dir() && path.to_str().is_some()) else {
        let named = one_line(&named.to_string_lossy(), 300);
        return Err(Failure::invalid(format!("There is no folder {named}."), Remedy::GiveFolder));
    };
    if cwd.is_none() && is_root_or_home(&path, config) {
        return Err(Failure::invalid(
            format!("No project is known, and {} is too wide to assume.", path.display()),
            Remedy::GiveFolder,
        ));
    }
    check_root(&path, config)?;
    Ok(path)
}

fn is_root_or_home(path: &Path, config: &Config) -> bool {
    path.parent().is_none() || config.env.home().and_then(|home| real_path(&home)).as_deref() == Some(path)
}

fn is_plugins_folder(folder: &Path, config: &Config) -> bool {
    if config.env.path("PLUGIN_ROOT").is_some_and(|root| real_path(&root) == real_path(folder)) {
        return true;
    }
    let is_in_plugin_cache = folder.ancestors().any(|above| above.ends_with("plugins/cache"));
    is_in_plugin_cache && folder.join("plugin.json").is_file()
}

fn real_path(path: &Path) -> Option<PathBuf> {
    dunce::canonicalize(path).ok()
}
