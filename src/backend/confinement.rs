//! The sandbox in which a launch's commands run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::Env;
use crate::domain::Failure;
use crate::process::Program;
use crate::sandbox::{Protection, Sandbox, ShellHook};

#[derive(Clone)]
pub struct Confinement {
    pub sandbox: Arc<Sandbox>,
    pub shell_hook: &'static ShellHook,
    pub protection: Protection,
}

impl Confinement {
    /// The program that is to be a CLI's shell. `env` is the CLI's.
    pub fn shell(&self, env: &mut Env) -> Result<PathBuf, Failure> {
        self.sandbox.shell(self.shell_hook, env).map_err(Self::failed)
    }

    /// Like [`crate::process::shell`], through the wrapper.
    pub fn command(&self, line: &str, mut env: Env, cwd: &Path) -> Result<tokio::process::Command, Failure> {
        env.remove("BASH_ENV");
        let shell = self.shell(&mut env)?;
        Ok(Program::new(shell, env, cwd).args(["-c", line]).command())
    }

    pub fn failed(error: std::io::Error) -> Failure {
        Failure::invalid(
            format!("The sandbox cannot be set up: {error}."),
            "Make our state folder and /tmp writable, or set sandbox = false.",
        )
    }
}
