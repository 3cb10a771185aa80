//! Where sessions are stored. That is never inside a project, where `git clean` would remove the means to undo it.

use std::path::{Path, PathBuf};

use super::Env;
use crate::files;
use crate::repository::Repository;

/// Whether the folder in use is the one that the user named.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StorePlace {
    /// It is. If the folder `otherwise` is made, the next look gives one of the other two cases.
    AsNamed { otherwise: Option<PathBuf> },
    /// The named folder is in a project, and is only a link to the one in use.
    LinkedFrom(PathBuf),
    /// The folder in use is in a project, and has an earlier version's sessions. They are to move here.
    MovingTo(PathBuf),
}

/// Returns the folder to use. `home` is our own state's folder.
pub fn find(env: &Env, home: &Path) -> (PathBuf, StorePlace) {
    let named = env.path("SESSION_DIR").unwrap_or_else(|| home.join("sessions"));
    let is_relative =
        |name| env.text(name).is_some_and(|path| Path::new(path).is_relative() && !path.starts_with('~'));
    let is_home_in_project = is_relative("UNDERSTUDY_HOME") || is_in_repository(env, home);
    let safe_home = if is_home_in_project { env.absolute("~/.understudy") } else { home.to_owned() };
    let elsewhere = safe_home.join("stores").join(files::name_for(&named));
    let is_named_in_project = match env.text("SESSION_DIR") {
        Some(_) => is_relative("SESSION_DIR") || is_in_repository(env, &named),
        None => is_home_in_project,
    };
    let is_in_project = is_named_in_project || elsewhere.exists();
    let link = named.read_link().ok();
    // A link that the user has made already leads out of the project.
    if !is_in_project || link.as_ref().is_some_and(|target| *target != elsewhere) {
        (named, StorePlace::AsNamed { otherwise: Some(elsewhere) })
    } else if link.is_none() && named.join(".index").exists() {
        (named, StorePlace::MovingTo(elsewhere))
    } else {
        (elsewhere, StorePlace::LinkedFrom(named))
    }
}

/// A repository of dotfiles, which is the whole home folder, is no project.
fn is_in_repository(env: &Env, folder: &Path) -> bool {
    let is_project = |repository: Repository| !env.absolute("~").starts_with(repository.top);
    folder.parent().and_then(Repository::around).is_some_and(is_project)
}
