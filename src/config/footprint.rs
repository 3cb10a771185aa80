//! What a CLI keeps in projects, in the home folder and in variables.
//!
//! The rules and the sandbox need this for every CLI, whichever one is running. Each vendor's module registers its own
//! with `inventory::submit!`, so that they need not know the vendors.

use std::path::PathBuf;

use super::Env;

pub struct Footprint {
    /// Its own folders in a project.
    pub project_folders: &'static [&'static str],
    /// The files and folders in a project through which it grants permissions or runs code. Each is in lower case, has
    /// at most three names, and at most one `*` in a name.
    pub controls: &'static [&'static str],
    /// Its credentials that can be told by name wherever they lie, in the same form.
    pub secret_names: &'static [&'static str],
    /// Settings files count, since they hold keys in their `env` blocks.
    pub credentials: &'static [Credentials],
    /// Where its installer puts it, below the home folder.
    pub install_folders: &'static [&'static str],
    /// How the names of its variables start.
    pub variable_prefixes: &'static [&'static str],
    /// The variables that tie a process to one of its sessions. A `*` stands for any ending.
    pub session_variables: &'static [&'static str],
    /// The variables that a host has to pass on for it to find its login and its model.
    pub needed_variables: &'static [&'static str],
}

pub struct Credentials {
    pub usual_folder: &'static str,
    /// The variable that names another folder, if there is one.
    pub moved_by: Option<&'static str>,
    pub names: &'static [&'static str],
}

inventory::collect!(Footprint);

impl Footprint {
    pub const NONE: Self = Self {
        project_folders: &[],
        controls: &[],
        secret_names: &[],
        credentials: &[],
        install_folders: &[],
        variable_prefixes: &[],
        session_variables: &[],
        needed_variables: &[],
    };

    /// One list of every CLI's, sorted. The order in which they register is the linker's.
    pub fn all(list: fn(&Self) -> &'static [&'static str]) -> Vec<&'static str> {
        let mut entries: Vec<_> = inventory::iter::<Self>().flat_map(list).copied().collect();
        entries.sort_unstable();
        entries.dedup();
        entries
    }

    /// Where any CLI may have credentials. A second account leaves the first one's in the usual folder.
    pub fn credential_paths(env: &Env) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for Credentials { usual_folder, moved_by, names } in
            inventory::iter::<Self>().flat_map(|it| it.credentials)
        {
            let moved = moved_by.and_then(|variable| env.path(variable));
            for folder in moved.into_iter().chain([env.absolute(usual_folder)]) {
                paths.extend(names.iter().map(|name| folder.join(name)));
            }
        }
        paths.sort();
        paths.dedup();
        paths
    }
}
