//! The way out: running one allowed call outside the sandbox, while the rest of its line stays inside.
//!
//! The command's shell gets a function in place of that program. The function sends its words here, and
//! they run only if they are those of a call that was allowed. So the command's own text is never rewritten.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::limits::SandboxLimits;
use super::messages::{CommandEnded, OutsideReply, OutsideRequest};
use super::wrapper::exit_code;
use super::{SandboxEvent, SandboxedTurn, wire, words};
use crate::config::Env;
use crate::domain::text::command_line;
use crate::domain::{Blocked, Limit, Touch, random_name};
use crate::policy::{self, OutsideCall, OutsideScope};
use crate::workspace::CommandPurpose;

/// Runs the allowed calls of one command line outside the sandbox.
pub struct OutsideRunner {
    pub outside_calls: Vec<OutsideCall>,
    /// As the CLI gave it to the wrapper, credentials included.
    pub env: Env,
    pub limits: Arc<SandboxLimits>,
    pub sandboxed_turn: Weak<SandboxedTurn>,
}

impl OutsideRunner {
    /// Returns the socket for the command's shell. `None` when no call may leave.
    pub fn open(self) -> io::Result<Option<OwnedFd>> {
        if self.outside_calls.is_empty() {
            return Ok(None);
        }
        let (ours, theirs) = UnixStream::pair()?;
        let runner = Arc::new(self);
        thread::Builder::new().spawn(move || {
            // Each caller brings a socket of its own, as those of a pipeline call at once.
            while let Ok((_, sockets)) = wire::receive_header(&ours) {
                for caller in sockets.into_iter().map(UnixStream::from) {
                    let runner = runner.clone();
                    thread::Builder::new().spawn(move || runner.serve(&caller)).ok();
                }
            }
        })?;
        Ok(Some(theirs.into()))
    }

    fn serve(&self, caller: &UnixStream) -> io::Result<()> {
        let (OutsideRequest { words, env: inside }, streams) = wire::receive(caller)?;
        let texts: Vec<String> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let folder = dunce::canonicalize(inside.cwd())?;
        let refuse = || wire::send(caller, &OutsideReply::NotAllowed, &[]);
        let Some(sandboxed_turn) = self.sandboxed_turn.upgrade() else { return refuse() };
        let Ok([stdin, stdout, stderr]) = <[OwnedFd; 3]>::try_from(streams) else { return refuse() };
        let rules = &sandboxed_turn.setup.rules;
        let Some(way_out) =
            self.outside_calls.iter().find(|way_out| rules.lets_out(way_out, &texts, &folder))
        else {
            return refuse();
        };

        let env = self.environment(way_out, &inside, &folder);
        let mut errors = std::fs::File::from(stderr.try_clone()?);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&folder).env_clear().envs(env.vars()).process_group(0);
        command.stdin(stdin).stdout(stdout).stderr(stderr);

        // Nothing sees what it writes, so it is tracked as where there is no sandbox.
        let id = random_name(8);
        let recorder = sandboxed_turn.setup.recorder.clone();
        if let Some(recorder) = &recorder {
            let line = command_line(&texts);
            let unsaved = recorder.save(&rules.endangered_by(&line, &folder));
            let data = unsaved.into_iter().find(|path| !path.ends_with(".git"));
            // A rule, unlike an approval, does not allow the loss of data that undo could not bring back.
            if let Some(path) = data.filter(|_| way_out.leave == OutsideScope::ByRule) {
                let limit = Limit::Irreplaceable { path };
                write!(errors, "{}", words::notice(std::slice::from_ref(&limit))).ok();
                sandboxed_turn.report(SandboxEvent::Blocked(Blocked { command: texts.join(" "), limit }));
                return wire::send(caller, &OutsideReply::Ran(CommandEnded(1)), &[]);
            }
            recorder.save_in_advance();
            recorder.will_run(&id, CommandPurpose::of(&line, &folder, rules));
        }
        drop(sandboxed_turn);
        let code = run(command, caller).unwrap_or_else(|error| {
            writeln!(errors, "{}: {error}", texts[0]).ok();
            127
        });
        recorder.iter().for_each(|recorder| recorder.has_run(&id));
        wire::send(caller, &OutsideReply::Ran(CommandEnded(code)), &[])
    }

    /// The CLI's environment, with those of the shell's variables that the call is allowed to get.
    fn environment(&self, way_out: &OutsideCall, inside: &Env, folder: &Path) -> Env {
        let mut env = self.env.clone();
        for name in &way_out.variables {
            if let Some(value) = inside.get(name) {
                env.set(name, value);
            }
        }
        if !way_out.variables.iter().any(|name| name == "PATH") {
            env.set("PATH", std::env::join_paths(self.trusted_path(inside)).unwrap_or_default());
        }
        env.set("PWD", folder);
        env
    }

    /// The shell's own `PATH`, which has what the user's start-up files add, less the folders in which a
    /// command could have put a program of the same name.
    fn trusted_path(&self, inside: &Env) -> Vec<PathBuf> {
        let folders =
            |env: &Env| std::env::split_paths(env.get("PATH").unwrap_or_default()).collect::<Vec<_>>();
        let is_writable = |folder: &PathBuf| {
            policy::real_path(folder)
                .is_none_or(|real| self.limits.may_write(&real.join("program"), Touch::Create).is_ok())
        };
        let users = folders(&self.env);
        let mut path = folders(inside);
        path.retain(|folder| folder.is_absolute() && (users.contains(folder) || !is_writable(folder)));
        path
    }
}

/// Runs it to its end. If the caller is killed first, as by a CLI's timeout, it is stopped too.
fn run(mut command: Command, caller: &UnixStream) -> io::Result<i32> {
    let mut child = command.spawn()?;
    // It still holds the caller's streams.
    drop(command);
    let group = Pid::from_raw(child.id().cast_signed());
    let has_ended = Arc::new(AtomicBool::new(false));
    let mut caller = caller.try_clone()?;
    let has_child_ended = has_ended.clone();
    thread::Builder::new().spawn(move || {
        while caller.read(&mut [0]).is_ok_and(|count| count > 0) {}
        if !has_child_ended.load(SeqCst) {
            killpg(group, Signal::SIGTERM).ok();
        }
    })?;
    let status = child.wait();
    has_ended.store(true, SeqCst);
    status.map(exit_code)
}
