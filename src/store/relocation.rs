//! Keeping the store out of the project in which the user has named a folder for it.

use std::path::Path;
use std::{fs, io};

use super::Store;
use crate::config::{Config, StorePlace};
use crate::{files, policy};

impl Store {
    /// Does nothing while a session there has a worker, which knows its path. It may
    /// be cut short at any point: the old index goes last, and until then the next call carries on.
    pub fn move_out_of_project(config: &Config) {
        let StorePlace::MovingTo(destination) = &config.store_place else { return };
        if let Err(error) = Self::new(config).move_to(destination) {
            tracing::warn!("the sessions stay in {} for now: {error}", config.sessions_dir.display());
        }
    }

    /// For a project without git, which only a task's workspace shows to be one. Returns whether the store was
    /// in it, so that the configuration has to be read again.
    pub fn leave_workspace(config: &Config, workspace: &Path) -> io::Result<bool> {
        let StorePlace::AsNamed { otherwise } = &config.store_place else { return Ok(false) };
        let holds = |path: &Path| policy::real_path(path).is_some_and(|real| real.starts_with(workspace));
        let Some(otherwise) =
            otherwise.as_ref().filter(|it| holds(&config.sessions_dir) && !holds(it) && !it.exists())
        else {
            return Ok(false);
        };
        files::private_dir(otherwise).map(|()| true)
    }

    /// Lets people and scripts find the sessions under the name that they gave.
    pub fn link_from_project(config: &Config) {
        if let StorePlace::LinkedFrom(named) = &config.store_place {
            // An empty folder can make way. One with other files in it stays, and so there is no link.
            let _ = fs::remove_dir(named);
            let _ = named.parent().map(fs::create_dir_all);
            let _ = files::symlink(&config.sessions_dir, named);
        }
    }

    fn move_to(&self, destination: &Path) -> io::Result<()> {
        if !self.live().is_empty() {
            return Ok(());
        }
        let new = Self { root: destination.to_owned(), ..self.clone() };
        files::private_dir(destination)?;
        for entry in self.entries(None) {
            let moved = new.folder(&entry.folder.id);
            if entry.folder.path.exists() {
                fs::rename(&entry.folder.path, &moved.path)?;
            }
            if let Ok(Some(record)) = moved.record() {
                new.index_as_of(&record, entry.used)?;
            }
        }
        // Only an unfinished turn needs what its workspace shares, and those are live.
        let _ = fs::remove_file(self.root.join(".swept"));
        [".workspaces", ".live", ".index"]
            .iter()
            .try_for_each(|name| files::remove_tree(&self.root.join(name)))
    }
}
