//! Telling the writes that go past a program's level from those that any program needs for its own files.
//!
//! Nothing says where an unknown program keeps its logs and its sessions. So the usual places for those count as its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::backend::Launch;
use crate::catalog;
use crate::domain::{Action, Permission};
use crate::policy::{self, Rules, Verdict, Zone};
use crate::repository::{Repository, folders_to_top};

const SYSTEM_FOLDERS: [&str; 6] = ["/dev", "/run", "/sys", "/var/cache", "/var/lib", "/var/log"];
const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];
/// The caches and state in a home folder that have no hidden name.
const VISIBLE_IN_HOME: [&str; 2] = ["go/pkg", "snap"];
/// The hidden places in a home folder that hold keys, or decide what runs later. No program's state is in these.
const PERSONAL_IN_HOME: &str = "\
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin .zlogout \
    .gitconfig .git-credentials .netrc .npmrc .ssh .aws/credentials .gnupg/private-keys-v1.d .kube/config \
    .docker/config.json .config/gh .claude/settings.json \
    .config/autostart .config/fish .config/git .config/systemd .local/bin";
/// Parts of the names of variables that say where programs keep their state.
const STATE_VARIABLES: [&str; 5] =
    ["cache", "xdg_config_home", "xdg_data_home", "xdg_state_home", "target_dir"];
/// What holds a person's work or settings in a `.git`. Programs keep their checkpoints beside these.
const PERSONAL_IN_GIT: [&str; 8] =
    ["HEAD", "config", "index", "hooks", "info/exclude", "packed-refs", "refs/heads", "refs/tags"];

pub struct StrayWrites<'a> {
    rules: &'a Rules,
    home: Option<PathBuf>,
    /// The workspace, and the folder that it was made from if it is a worktree.
    projects: [PathBuf; 2],
    /// A worktree has a repository of its own, in which the agent may commit.
    own_git: Option<PathBuf>,
    /// The backend's name and its program's, in lower case.
    names: Vec<String>,
    /// The places that the config gives the program, or that a variable names for its state.
    given: Vec<PathBuf>,
    /// Each both as it is named, and where its links lead.
    personal: Vec<PathBuf>,
    temporary: Vec<PathBuf>,
}

impl<'a> StrayWrites<'a> {
    pub fn new(launch: &Launch, rules: &'a Rules) -> Self {
        let (config, env) = (&launch.config, launch.env());
        let home = env.home().and_then(real);
        let projects =
            [&launch.cwd, &launch.origin].map(|folder| real(folder).unwrap_or_else(|| folder.clone()));
        let is_worktree = projects[0] != projects[1];
        let repository = Repository::around(rules.root()).filter(|_| is_worktree);

        let program = launch.backend.ready(config).ok().flatten().unwrap_or_default();
        let names = [launch.backend.name.as_ref(), program.file_stem().unwrap_or_default()].map(lower_case);
        let names: Vec<_> = names.into_iter().filter(|name| !name.is_empty()).collect();

        let holds_users_work = |place: &PathBuf| projects.iter().chain(&home).any(|it| it.starts_with(place));
        let given = places_named_for(launch, &names).into_iter().filter(|place| !holds_users_work(place));

        let in_home = PERSONAL_IN_HOME.split_whitespace().chain(catalog::DEFAULT_FOLDERS);
        let in_home = in_home.filter_map(|name| Some(home.as_ref()?.join(name)));
        let personal = in_home.chain([config.path.clone()]);
        Self {
            rules,
            own_git: repository.and_then(|repository| real(repository.common_dir)),
            given: given.chain(config.settings.extra_write_roots.iter().filter_map(real)).collect(),
            personal: personal.flat_map(|place| [real(&place), Some(place)]).flatten().collect(),
            temporary: TEMPORARY_FOLDERS.into_iter().chain(env.text("TMPDIR")).filter_map(real).collect(),
            names,
            home,
            projects,
        }
    }

    /// No folder in `path` is a link.
    pub fn is_stray(&self, path: &Path) -> bool {
        if self.own_git.as_ref().is_some_and(|git| path.starts_with(git)) || has_name(path, "__pycache__") {
            return false;
        }
        let is_forbidden = match path.strip_prefix(self.rules.root()) {
            Ok(relative) => self.is_forbidden_inside(relative),
            Err(_) => self.is_personal(path) || self.is_forbidden_outside(path),
        };
        let in_git = path
            .ancestors()
            .find(|folder| folder.ends_with(".git"))
            .and_then(|git| path.strip_prefix(git).ok());
        is_forbidden && in_git.is_none_or(|relative| is_personal_in_git(relative, path))
    }

    fn is_forbidden_inside(&self, relative: &Path) -> bool {
        let verdict = self.rules.judge(&Action::Edit { path: relative.to_owned() });
        // A package or a build may bring files with the names of secrets and settings.
        let is_output = self.may_build() && relative.iter().any(policy::is_usual_output_name);
        !matches!(verdict, Verdict::Allow) && !is_output && !self.is_named_after_program(relative)
    }

    fn is_personal(&self, path: &Path) -> bool {
        let is_gone = path.symlink_metadata().is_err();
        // ssh adds to this by itself.
        let is_known_hosts = path.ends_with("known_hosts") && !is_gone;
        let covers = |place: &PathBuf| path.starts_with(place) || (is_gone && place.starts_with(path));
        self.personal.iter().any(covers) && !is_known_hosts
    }

    fn is_forbidden_outside(&self, path: &Path) -> bool {
        if self.given.iter().any(|place| path.starts_with(place)) {
            return false;
        }
        // A build in one package of a repository writes to the folders above it.
        let in_repository =
            folders_to_top(self.rules.root()).find_map(|top| Some((top, path.strip_prefix(top).ok()?)));
        if let Some((top, relative)) = in_repository {
            let mut folders = path.ancestors().take_while(|folder| *folder != top);
            let is_output = policy::is_disposable_file(relative) || folders.any(policy::is_dependency_folder);
            let is_built = self.may_build() && is_output;
            return !is_built && !self.is_named_after_program(relative);
        }
        if self.projects.iter().any(|project| path.starts_with(project)) {
            return true;
        }
        match self.home.as_ref().and_then(|home| path.strip_prefix(home).ok()) {
            Some(relative) => !is_state_in_home(relative),
            None => !self.is_scratch(path),
        }
    }

    fn may_build(&self) -> bool {
        self.rules.level() > Permission::ReadOnly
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

/// The absolute paths in the backend's `args` and `env`, and in the variables that are about a program's state.
fn places_named_for(launch: &Launch, program_names: &[String]) -> Vec<PathBuf> {
    let (env, settings) = (launch.env(), &launch.backend.settings);
    let is_about_state = |variable: &str| {
        let parts = STATE_VARIABLES.into_iter().chain(program_names.iter().map(String::as_str));
        settings.env.contains_key(variable)
            || parts.into_iter().any(|part| variable.to_lowercase().contains(part))
    };
    let variables = env.text_vars().filter(|(name, _)| is_about_state(name)).map(|(_, value)| value);
    let arguments = settings.args.iter().flatten().filter_map(|argument| argument.rsplit('=').next());
    variables.chain(arguments).filter(|text| Path::new(text).is_absolute()).filter_map(real).collect()
}

fn is_personal_in_git(relative: &Path, path: &Path) -> bool {
    // In a submodule or a linked worktree, `.git` is a file.
    if relative.as_os_str().is_empty() {
        return !path.is_dir();
    }
    let is_personal = |relative: &Path| {
        PERSONAL_IN_GIT.iter().any(|name| relative.starts_with(name))
            || (relative.starts_with("objects") && !path.exists())
    };
    // Those have a folder of the same form here, below a name that may have several parts.
    let is_nested = relative.starts_with("modules") || relative.starts_with("worktrees");
    let mut endings = relative.ancestors().filter_map(|start| relative.strip_prefix(start).ok());
    if is_nested { endings.any(is_personal) } else { is_personal(relative) }
}

fn is_state_in_home(relative: &Path) -> bool {
    let is_at_or_above =
        |folder: &&str| relative.starts_with(folder) || Path::new(folder).starts_with(relative);
    relative.as_os_str().as_encoded_bytes().starts_with(b".") || VISIBLE_IN_HOME.iter().any(is_at_or_above)
}

fn has_name(path: &Path, name: &str) -> bool {
    path.iter().any(|part| part == name)
}

fn real(path: impl AsRef<Path>) -> Option<PathBuf> {
    policy::real_path(path.as_ref())
}

fn lower_case(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}
