use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::{Child, Command};

use super::{Link, os, tree};
use crate::config::{Env, Footprint};

/// A command as data. No shell is involved, and the environment is exactly `env`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<OsString>,
    pub env: Env,
    pub cwd: PathBuf,
}

impl Program {
    pub fn new(path: impl Into<PathBuf>, env: Env, cwd: &Path) -> Self {
        Self { path: path.into(), args: Vec::new(), env, cwd: cwd.to_owned() }
    }

    pub fn args<S: AsRef<OsStr>>(&mut self, args: impl IntoIterator<Item = S>) -> &mut Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds `flag value`, if there is a value.
    pub fn option(&mut self, flag: &str, value: Option<impl AsRef<OsStr>>) -> &mut Self {
        self.args(value.iter().flat_map(|value| [flag.as_ref(), value.as_ref()]))
    }

    /// The command, set to lead its own process group and to carry this worker's marker.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args).current_dir(&self.cwd).env_clear().envs(self.env.vars());
        // Some CLIs take their folder from this variable and not from the system.
        command.env("PWD", &self.cwd);
        tree::mark(&mut command);
        os::bind_to_us(&mut command);
        command
    }
}

/// The environment less what ties it to the host's own session.
pub fn inherited(env: &Env) -> Env {
    const NAMES: &[&str] = &[
        "UNDERSTUDY_SANDBOX",
        // A git hook sets these. They would send an agent's git to that repository, even from a worktree.
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
        // These change from one shell command to the next, and would keep a process from reuse.
        "_",
        "OLDPWD",
        "PWD",
    ];
    let of_sessions = Footprint::all(|cli| cli.session_variables);
    let fits = |name: &str, pattern: &str| {
        pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
    };
    let mut env = env.clone();
    env.retain(|name| !NAMES.contains(&name) && !of_sessions.iter().any(|pattern| fits(name, pattern)));
    env
}

/// Starts this binary as a worker, out of reach of signals to our group, with a link to its stdio.
pub fn spawn_self(flags: &[&str]) -> io::Result<(Child, Link)> {
    let mut command = os::own_program()?;
    command.arg(tree::WORKER_ARGUMENT).args(flags).stdin(Stdio::piped()).stdout(Stdio::piped());
    // A host waits for our stderr to close, so a worker that may outlive us must not hold it.
    let mut child = os::spawn_apart(command.stderr(Stdio::null()))?;
    let pipes = child.stdout.take().zip(child.stdin.take());
    let (output, input) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    Ok((child, Link::new(output, input)))
}
