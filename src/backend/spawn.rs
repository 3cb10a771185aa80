//! Starting a backend's program.

use std::io;

use super::Launch;
use crate::domain::{Failure, Reason};
use crate::process::{LogFilter, Pipe, Program};

/// Starts the program with pipes for its input and output. Its stderr goes to the launch's.
pub fn piped(launch: &Launch, program: Program) -> Result<Pipe, Failure> {
    piped_with_log(launch, program, None)
}

pub fn piped_with_log(
    launch: &Launch,
    mut program: Program,
    log: Option<LogFilter>,
) -> Result<Pipe, Failure> {
    // ssh joins its arguments and gives them to a shell at the other end, so those that we added are quoted.
    if program.path.file_stem().is_some_and(|name| name == "ssh") {
        let users_arguments = launch.backend.settings.args.as_ref().map_or(0, Vec::len);
        for arg in program.args.iter_mut().skip(users_arguments) {
            *arg = shlex::try_quote(&arg.to_string_lossy()).unwrap_or_default().into_owned().into();
        }
    }
    let mut command = program.command();
    let watched = launch.write_watch.iter().try_for_each(|watch| watch.attach(&mut command));
    let started = watched.and_then(|()| Pipe::of_command(command, launch.stderr.clone(), log));
    started.map_err(|error| failure(launch, &program, &error))
}

/// The failure of a program that could not be started.
pub fn failure(launch: &Launch, program: &Program, error: &io::Error) -> Failure {
    let cause = format!("Cannot start {}: {error}.", program.path.display());
    Failure::new(Reason::NotInstalled, cause).and(launch.backend.profile().install)
}
