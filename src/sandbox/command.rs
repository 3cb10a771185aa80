//! The worker's side of one command, from the wrapper's call until the last of its processes has gone.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::attention::Attention;
use super::blame::{CommandEnding, CommandRefusals};
use super::enforcement::KernelEnforcement;
use super::limits::{AreaAccess, Network, SandboxLimits};
use super::messages::{CommandEnded, CommandStart, ConfinementPlan, StartDecision};
use super::output::OutputRelay;
use super::outside::OutsideRunner;
use super::shared::{CommandWatch, SharedState};
use super::{
    Protection, SandboxEvent, SandboxedTurn, ShellInput, TurnSetup, environment, kernel, wire, words,
};
use crate::config::Env;
use crate::domain::Blocked;
use crate::policy::{OutsideCall, only_reads};

pub fn serve(shared: &Arc<SharedState>, wrapper: &UnixStream) {
    if let Err(error) = decide(shared, wrapper) {
        tracing::debug!("a command in the sandbox ended early: {error}");
        let refusal = StartDecision::Refuse(format!("The sandbox failed ({error}), so this was not run."));
        wire::send(wrapper, &refusal, &[]).ok();
    }
}

fn decide(shared: &Arc<SharedState>, wrapper: &UnixStream) -> io::Result<()> {
    let (CommandStart { script, wants_login, env }, streams) = wire::receive(wrapper)?;
    let reply = |decision: StartDecision| wire::send(wrapper, &decision, &[]);
    let Some(sandboxed_turn) = shared.sandboxed_turn() else {
        return reply(StartDecision::Refuse("No turn is running.".to_owned()));
    };
    let command = match (sandboxed_turn.setup.shell_hook.read)(&script) {
        ShellInput::SetUp => return reply(StartDecision::RunUnconfined),
        ShellInput::Command(_) if wants_login => return reply(StartDecision::LogInFirst),
        ShellInput::Command(command) => command,
    };
    match sandboxed_turn.admit(&command, env.cwd()) {
        Ok(outside_calls) => {
            let admitted = AdmittedCommand { command, env, outside_calls, streams };
            RunningCommand::start(shared, &sandboxed_turn, admitted, wrapper)?.follow(
                shared,
                sandboxed_turn,
                wrapper,
            )
        }
        Err(why) => reply(StartDecision::Refuse(why)),
    }
}

struct AdmittedCommand {
    command: String,
    env: Env,
    outside_calls: Vec<OutsideCall>,
    /// The wrapper's stdout and stderr.
    streams: Vec<OwnedFd>,
}

struct RunningCommand {
    command: String,
    enforcement: KernelEnforcement,
    jail: kernel::Jail,
    limits: Arc<SandboxLimits>,
    refusals: Arc<CommandRefusals>,
    output: OutputRelay,
}

impl RunningCommand {
    /// Prepares the command's limits, environment and pipes, and has the wrapper start it with them.
    fn start(
        shared: &SharedState,
        sandboxed_turn: &Arc<SandboxedTurn>,
        admitted: AdmittedCommand,
        wrapper: &UnixStream,
    ) -> io::Result<Self> {
        let AdmittedCommand { command, env, outside_calls, streams } = admitted;
        let setup = &sandboxed_turn.setup;
        let protection = Protection::of(&setup.config);
        let enforcement =
            if protection.is_whole() { KernelEnforcement::Whole } else { KernelEnforcement::FilesOnly };
        let limits = sandboxed_turn
            .limits
            .get_or_init(|| Arc::new(SandboxLimits::new(setup, &shared.temporary)))
            .clone();
        let refusals = Arc::new(CommandRefusals::default());
        let proxy = match limits.network {
            Network::Proxied { .. } if protection.is_whole() => {
                Some(shared.proxy(&setup.config.env, &limits, &refusals)?)
            }
            _ => None,
        };
        let mut masker = sandboxed_turn.masker();
        masker.learn_from(&env);
        let (mut output, pipes) = OutputRelay::new(streams, masker, shared.opened_secrets.clone())?;
        output.is_from_git = command.split([' ', '\n', ';', '&', '|', '(']).any(|word| word == "git");

        let unsaved = save_in_advance(&command, env.cwd(), setup, &protection);
        let attention = Attention::for_command(&command, env.cwd(), &limits.workspace);
        let (jail, jail_descriptor) = kernel::Jail::build(&limits, enforcement, attention, &unsaved)?;
        let inside = environment::inside(&command, &env, setup, &limits, proxy);
        let confinement = ConfinementPlan {
            withheld: names_missing_from(&inside, &env),
            env: inside,
            jail: jail.clone(),
            leaving: outside_calls.iter().map(|way_out| way_out.words[0].clone()).collect(),
        };
        let exit_socket = OutsideRunner {
            outside_calls,
            env,
            limits: limits.clone(),
            sandboxed_turn: Arc::downgrade(sandboxed_turn),
        }
        .open()?;

        // Our own copies of these are closed as this returns, so that the pipes end when the command's copies do.
        let descriptors: Vec<_> = pipes.into_iter().chain(jail_descriptor).chain(exit_socket).collect();
        let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        wire::send(wrapper, &StartDecision::Confine(Box::new(confinement)), &borrowed)?;
        Ok(Self { command, enforcement, jail, limits, refusals, output })
    }

    /// Passes on its output until its shell ends, and then drains what it has left in the background.
    fn follow(
        mut self,
        shared: &Arc<SharedState>,
        sandboxed_turn: Arc<SandboxedTurn>,
        wrapper: &UnixStream,
    ) -> io::Result<()> {
        // A turn that ends must not be kept alive by a server that it left running.
        let weak_duty = Arc::downgrade(&sandboxed_turn);
        drop(sandboxed_turn);
        let watch = CommandWatch {
            shared: shared.clone(),
            limits: self.limits.clone(),
            refusals: self.refusals.clone(),
        };
        let watcher = self.jail.watch(wrapper, watch)?;

        self.output.pass_on_until_readable(wrapper)?;
        let ended = wire::receive::<CommandEnded>(wrapper);
        self.output.pass_on_what_is_waiting();
        if let Ok((CommandEnded(code), _)) = ended
            && let Some(sandboxed_turn) = weak_duty.upgrade()
        {
            self.report_limits(code, &sandboxed_turn);
            if let Some(recorder) = &sandboxed_turn.setup.recorder
                && watcher.has_followed_writes()
            {
                recorder.scan_now();
            }
        }
        if self.output.has_masked
            && let Some(sandboxed_turn) = weak_duty.upgrade()
        {
            sandboxed_turn.report(SandboxEvent::Masked);
        }
        let leftovers = self.output.close();
        wire::send(wrapper, &CommandEnded(0), &[]).ok();
        drop(self.refusals);
        leftovers.discard();
        Ok(())
    }

    /// Tells the model which limits the command has met, and the turn which of them made it fail.
    fn report_limits(&mut self, code: i32, sandboxed_turn: &SandboxedTurn) {
        let text = self.output.tail();
        let hidden = self.limits.with(&[AreaAccess::Hidden]);
        self.refusals.add_from_output(&text, hidden, kernel::refusal_sign(self.enforcement));
        let blame = self.refusals.blame(&CommandEnding { command: &self.command, code, output: &text });
        self.output.append(&words::notice(&blame.told_to_model));
        if self.enforcement == KernelEnforcement::Whole && text.contains("Interrupted system call") {
            self.output.append(words::INTERRUPTED);
        }
        if !blame.fatal.is_empty()
            && words::can_ask(sandboxed_turn.setup.rules.level(), &sandboxed_turn.setup.config)
        {
            self.output.append(words::HOW_TO_ASK);
        }
        if let Some(limit) = blame.suspected {
            sandboxed_turn
                .report(SandboxEvent::MaybeBlocked(Blocked { command: self.command.clone(), limit }));
        }
        for limit in blame.fatal {
            sandboxed_turn.report(SandboxEvent::Blocked(Blocked { command: self.command.clone(), limit }));
        }
    }
}

/// Copies the ignored data that would not be copied as it is written. Returns what the command must leave as it is,
/// because there is no copy.
fn save_in_advance(command: &str, folder: &Path, setup: &TurnSetup, protection: &Protection) -> Vec<PathBuf> {
    let Some(recorder) = setup.recorder.as_ref().filter(|_| !only_reads(command)) else { return Vec::new() };
    recorder.save_named_files(command, &setup.rules.endangered_by(command, folder));
    // Seatbelt cannot hold a write until its file has been copied.
    if *protection != Protection::Seatbelt {
        return Vec::new();
    }
    recorder.copy_databases_among(recorder.save_in_advance())
}

fn names_missing_from(inside: &Env, outside: &Env) -> Vec<String> {
    let names = outside.vars().filter_map(|(name, _)| name.to_str());
    names.filter(|name| inside.get(name).is_none()).map(str::to_owned).collect()
}
