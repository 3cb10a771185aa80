//! Telling the writes that go past a program's level from those that any program needs for its own files.
//!
//! Nothing says where an unknown program keeps its logs and its sessions. So the usual places for those count as its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::backend::Launch;
use crate::domain::{Action, Permission};
use crate::policy::{self, Rules, Verdict, Zone};
use crate::repository::{Repository, folders_to_top};

const SYSTEM_FOLDERS: [&str; 6] = ["/dev", "/run", "/sys", "/var/cache", "/var/lib", "/var/log"];
const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];
/// The caches and state in a home folder that have no hidden name.
const VISIBLE_IN_HOME: [&str; 2] = ["go/pkg", "snap"];
/// The hidden files in a home folder that decide what runs later, or who may log in. No program's state is in these.
const PERSONAL_IN_HOME: [&str; 16] = [
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".gitconfig",
    ".npmrc",
    ".ssh/config",
    ".ssh/authorized_keys",
    ".config/autostart",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".local/bin",
];

pub struct StrayWrites<'a> {
    rules: &'a Rules,
    home: Option<PathBuf>,
    /// The workspace, and for a worktree the folder that it was made from.
    projects: [PathBuf; 2],
    git_folder: Option<PathBuf>,
    /// The backend's name and its program's, in lower case.
    names: Vec<String>,
    /// The places that the config, the program's arguments or its variables name.
    given: Vec<PathBuf>,
    temporary: Vec<PathBuf>,
    our_config: Option<PathBuf>,
}

impl<'a> StrayWrites<'a> {
    pub fn new(launch: &Launch, rules: &'a Rules) -> Self {
        let (env, settings) = (launch.env(), &launch.backend.settings);
        let home = env.home().and_then(|home| policy::real_path(&home));
        let projects =
            [&launch.cwd, &launch.origin].map(|folder| real(folder).unwrap_or_else(|| folder.clone()));
        let program = launch.backend.ready(&launch.config).ok().flatten().unwrap_or_default();
        let names = [launch.backend.name.as_ref(), program.file_stem().unwrap_or_default()];

        let variables = env.text_vars().filter(|(name, _)| *name != "AGENTS_DIR").map(|(_, value)| value);
        let arguments = settings.args.iter().flatten().filter_map(|argument| argument.rsplit('=').next());
        let holds_users_work =
            |place: &PathBuf| projects.iter().chain(&home).any(|folder| folder.starts_with(place));
        let named = variables.chain(arguments).filter(|text| Path::new(text).is_absolute()).filter_map(real);
        let write_roots = launch.config.settings.extra_write_roots.iter().filter_map(real);
        Self {
            rules,
            names: names.iter().map(|name| lower_case(name)).filter(|name| !name.is_empty()).collect(),
            given: named.filter(|place| !holds_users_work(place)).chain(write_roots).collect(),
            temporary: TEMPORARY_FOLDERS.into_iter().chain(env.text("TMPDIR")).filter_map(real).collect(),
            git_folder: Repository::around(rules.root()).and_then(|repository| real(repository.common_dir)),
            our_config: real(&launch.config.path),
            home,
            projects,
        }
    }

    /// No folder in `path` is a link.
    pub fn is_stray(&self, path: &Path) -> bool {
        // A command that only reads may refresh git's index, and programs keep their checkpoints beside that.
        if let Some(git) = self.git_folder.as_ref().filter(|git| path.starts_with(git)) {
            let has_own_repository = self.projects[0] != self.projects[1];
            return path == git.join("config") && !has_own_repository;
        }
        match path.strip_prefix(self.rules.root()) {
            Ok(relative) => self.is_stray_inside(relative),
            Err(_) => self.is_stray_outside(path),
        }
    }

    fn is_stray_inside(&self, relative: &Path) -> bool {
        let is_allowed =
            matches!(self.rules.judge(&Action::Edit { path: relative.to_owned() }), Verdict::Allow);
        !is_allowed && !self.is_build_output(relative) && !self.is_named_after_program(relative)
    }

    fn is_stray_outside(&self, path: &Path) -> bool {
        let in_home = self.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        let is_personal = |relative: &Path| PERSONAL_IN_HOME.iter().any(|name| relative.starts_with(name));
        if in_home.is_some_and(is_personal) || self.our_config.as_deref() == Some(path) {
            return true;
        }
        if self.given.iter().any(|place| path.starts_with(place))
            || path.iter().any(|name| name == "__pycache__")
        {
            return false;
        }
        if self.projects.iter().any(|project| path.starts_with(project)) {
            return true;
        }
        // A build in one package of a repository writes to the folders above it.
        let in_repository =
            folders_to_top(self.rules.root()).find_map(|folder| path.strip_prefix(folder).ok());
        if let Some(relative) = in_repository {
            return !self.is_build_output(relative) && !self.is_named_after_program(relative);
        }
        match in_home {
            Some(relative) => !is_state_in_home(relative),
            None => !self.is_scratch(path),
        }
    }

    fn is_build_output(&self, relative: &Path) -> bool {
        match self.rules.level() {
            // Even a Python script that only reads leaves this behind.
            Permission::ReadOnly => relative.iter().any(|name| name == "__pycache__"),
            _ => relative.iter().any(policy::is_usual_output_name),
        }
    }

    /// As `.aider.chat.history.md` is.
    fn is_named_after_program(&self, relative: &Path) -> bool {
        let top = lower_case(relative.iter().next().unwrap_or_default());
        let is_own = |name: &str| self.names.iter().any(|own| name.starts_with(own));
        Zone::by_name(relative) == Zone::Workspace && top.strip_prefix('.').is_some_and(is_own)
    }

    /// A project may itself lie in a temporary folder. What lies beside it there is no scratch file.
    fn is_scratch(&self, path: &Path) -> bool {
        let is_temporary = |folder: &PathBuf| {
            let top = path.strip_prefix(folder).ok().and_then(|below| below.iter().next());
            top.is_some_and(|top| !self.projects.iter().any(|project| project.starts_with(folder.join(top))))
        };
        self.temporary.iter().any(is_temporary)
            || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
    }
}

fn is_state_in_home(relative: &Path) -> bool {
    relative.as_os_str().as_encoded_bytes().starts_with(b".")
        || VISIBLE_IN_HOME
            .iter()
            .any(|folder| relative.starts_with(folder) || Path::new(folder).starts_with(relative))
}

fn real(path: impl AsRef<Path>) -> Option<PathBuf> {
    policy::real_path(path.as_ref())
}

fn lower_case(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}
