//! This binary as a CLI's shell, and as the stand-in for a call that runs outside the sandbox.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

use nix::sys::signal::{SigSet, Signal};
use rustix::io::{FdFlags, fcntl_setfd};

use super::messages::{
    CommandEnded, CommandStart, ConfinementPlan, OutsideReply, OutsideRequest, StartDecision,
};
use super::{INSIDE_FUNCTION, environment, wire};
use crate::config::Env;
use crate::domain::text::{command_line, quoted};

/// `__shell SOCKET SHELL ARGUMENTS…`, where the arguments are the shell's or `--exec PROGRAM ARGUMENTS…`.
pub const SHELL_ARGUMENT: &str = "__shell";
const EXEC_OPTION: &str = "--exec";
/// `__outside DESCRIPTOR PROGRAM ARGUMENTS…`
const OUTSIDE_ARGUMENT: &str = "__outside";
/// As a shell exits when it cannot run a command.
const NOT_RUN: u8 = 126;

/// The exit code, if this process was started in one of the two roles.
pub fn run_if_called() -> Option<u8> {
    let role =
        std::env::args_os().nth(1).filter(|role| role == SHELL_ARGUMENT || role == OUTSIDE_ARGUMENT)?;
    let ran = match &std::env::args_os().skip(2).collect::<Vec<_>>()[..] {
        [socket, shell, rest @ ..] if role == SHELL_ARGUMENT => act_as_shell(socket, shell, rest),
        [descriptor, words @ ..] if !words.is_empty() => ask_to_leave(descriptor, words),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    };
    Some(ran.map_or_else(
        |error| refuse(&format!("The sandbox failed ({error}), so this was not run.")),
        |code| code as u8,
    ))
}

pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// What a CLI asks its shell to run.
struct ShellRequest {
    program: OsString,
    args: Vec<OsString>,
    /// The text after `-c`, if the arguments have that form.
    script: Option<String>,
}

impl ShellRequest {
    fn read(shell: &OsString, given: &[OsString]) -> Self {
        let (program, args) = match given {
            [option, program, args @ ..] if option == EXEC_OPTION => (program.clone(), args.to_vec()),
            args => (shell.clone(), args.to_vec()),
        };
        Self { script: script_in(&args).map(str::to_owned), program, args }
    }

    fn wants_login(&self) -> bool {
        self.script.is_some() && self.args[..self.args.len() - 1].iter().any(|flag| flag != "-c")
    }

    fn text(&self) -> String {
        let words = std::iter::once(&self.program).chain(&self.args).map(|word| word.to_string_lossy());
        self.script.clone().unwrap_or_else(|| command_line(words))
    }

    fn is(&self, shell: &str) -> bool {
        Path::new(&self.program).ends_with(shell)
    }
}

/// The last argument, if those before it are `-c` and perhaps `-l`.
fn script_in(args: &[OsString]) -> Option<&str> {
    let (script, flags) = args.split_last()?;
    let is_known = |flag: &OsString| ["-c", "-l", "-lc", "-cl"].iter().any(|known| flag == known);
    let runs_script = flags.iter().any(|flag| flag != "-l");
    if runs_script && flags.iter().all(is_known) { script.to_str() } else { None }
}

fn act_as_shell(address: &OsString, shell: &OsString, given: &[OsString]) -> io::Result<i32> {
    let request = ShellRequest::read(shell, given);
    let env = environment::as_the_user_has_it(Env::current());
    let socket = UnixStream::connect(address)?;
    let start = CommandStart { script: request.text(), wants_login: request.wants_login(), env: env.clone() };
    wire::send(&socket, &start, &[io::stdout().as_fd(), io::stderr().as_fd()])?;
    let (decision, descriptors) = wire::receive(&socket)?;
    // Never the program in the request, which the model may have chosen.
    let mut unconfined = Command::new(shell);
    unconfined.env_clear().envs(env.vars());
    match decision {
        StartDecision::Refuse(why) => Ok(refuse(&why).into()),
        StartDecision::RunUnconfined => Err(unconfined.args(&request.args).exec()),
        StartDecision::LogInFirst => {
            // The login shell reads the profile, and then starts this binary again with a plain `-c`.
            unconfined.args(["-lc", r#"exec "$0" "$@""#]).arg(std::env::args_os().next().unwrap_or_default());
            unconfined.arg(SHELL_ARGUMENT).args([address, shell]).arg(EXEC_OPTION).arg(&request.program);
            Err(unconfined.args(["-c", &request.text()]).exec())
        }
        StartDecision::Confine(confinement) => run_confined(&request, *confinement, descriptors, &socket),
    }
}

fn run_confined(
    request: &ShellRequest,
    confinement: ConfinementPlan,
    mut descriptors: Vec<OwnedFd>,
    socket: &UnixStream,
) -> io::Result<i32> {
    let ConfinementPlan { env, jail, withheld, leaving } = confinement;
    let way_out = descriptors.pop_if(|_| !leaving.is_empty());
    let mut descriptors = descriptors.into_iter();
    let (stdout, stderr) = descriptors.next().zip(descriptors.next()).ok_or(io::ErrorKind::InvalidData)?;
    let mut command = jail.command(&request.program, descriptors.next(), socket)?;
    match &request.script {
        Some(script) if request.is("bash") || request.is("zsh") => {
            let prelude = prelude(&withheld, &leaving, way_out.as_ref())?;
            // bash reads `.bashrc`, with any keys in it, if its input is a socket, as claude's is.
            command.args(request.is("bash").then_some("--norc"));
            command.args(["-c", &format!("{prelude} {script}")])
        }
        _ => command.args(&request.args),
    };
    let mut child = command.env_clear().envs(env.vars()).stdout(stdout).stderr(stderr).spawn()?;
    drop((command, way_out));
    // A terminal sends these to the command too, which may well go on.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT]).thread_block()?;
    let code = exit_code(child.wait()?);
    let is_flushed =
        wire::send(socket, &CommandEnded(code), &[]).and_then(|()| wire::receive::<CommandEnded>(socket));
    Ok(if is_flushed.is_ok() { code } else { code.max(1) })
}

/// Shell code that unsets the withheld variables, and defines a function in place of each program that may leave.
/// It has no line break, which keeps the line numbers in error messages right.
fn prelude(withheld: &[String], leaving: &[String], way_out: Option<&OwnedFd>) -> io::Result<String> {
    let is_plain = |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./+".contains(c));
    let is_variable = |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut code: String = withheld.iter().filter(is_variable).map(|name| format!("unset {name};")).collect();
    code += &format!("function {INSIDE_FUNCTION} {{ :; }};");
    if let Some(way_out) = way_out {
        fcntl_setfd(way_out, FdFlags::empty())?;
        let binary = quoted(&std::env::current_exe()?.to_string_lossy());
        let descriptor = way_out.as_raw_fd();
        for name in leaving.iter().filter(is_plain) {
            code +=
                &format!(r#"function {name} {{ {binary} {OUTSIDE_ARGUMENT} {descriptor} {name} "$@"; }};"#);
        }
    }
    Ok(code)
}

/// Has the worker run these words outside. If they are not the call that was allowed, they run here.
fn ask_to_leave(descriptor: &OsString, words: &[OsString]) -> io::Result<i32> {
    let number = descriptor.to_str().and_then(|text| text.parse::<u16>().ok()).filter(|number| *number > 2);
    #[expect(unsafe_code)]
    // SAFETY: this process has opened nothing yet, so nothing else in it owns this descriptor. If the
    // shell has closed it, using it fails, and it is never closed here.
    let way_out = std::mem::ManuallyDrop::new(unsafe {
        UnixStream::from_raw_fd(number.ok_or(io::ErrorKind::InvalidInput)?.into())
    });
    let (ours, theirs) = UnixStream::pair()?;
    wire::send_header(&way_out, 0, &[theirs.as_fd()])?;
    drop(theirs);
    let leaving = OutsideRequest { words: words.to_vec(), env: Env::current() };
    wire::send(&ours, &leaving, &[io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
    match wire::receive(&ours)?.0 {
        OutsideReply::Ran(CommandEnded(code)) => Ok(code),
        OutsideReply::NotAllowed => {
            let error = Command::new(&words[0]).args(&words[1..]).exec();
            writeln!(io::stderr(), "{}: {error}", words[0].display()).map(|()| 127)
        }
    }
}

fn refuse(why: &str) -> u8 {
    writeln!(io::stderr(), "understudy: {why}").ok();
    NOT_RUN
}
