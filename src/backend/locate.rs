//! Finding a backend's program.

use std::path::PathBuf;

use super::Profile;
use crate::config::Config;
use crate::domain::{Failure, Reason};
use crate::process;

/// The program of the backend called `name`: the config's `command`, else the first with one of its usual names.
pub fn program(
    name: &str,
    command: Option<&str>,
    profile: &Profile,
    config: &Config,
) -> Result<PathBuf, Failure> {
    let file = config.path.display();
    let find = |program: &str| process::find_all(program, &config.env).next();
    let missing = |cause: String| Failure::new(Reason::NotInstalled, cause);
    if let Some(command) = command {
        return find(command).ok_or_else(|| {
            let remedy =
                format!("Install it, or set command under [backends.{name}] in {file} to its absolute path.");
            missing(format!("'{command}' was not found.")).and(remedy)
        });
    }
    let Some(usual_name) = profile.programs.first() else {
        return Err(missing(format!("[backends.{name}] has no command.")).and(format!("Add one in {file}.")));
    };
    profile.programs.iter().find_map(|program| find(program)).ok_or_else(|| {
        let remedy = format!("If it is somewhere unusual, set command under [backends.{name}] in {file}.");
        missing(format!("{usual_name} is not installed.")).and(profile.install).and(remedy)
    })
}
