//! The worker's side of one command, from the wrapper's call until the last of its processes has gone.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use super::blame::{CommandEnding, CommandRefusals};
use super::enforcement::Enforcement;
use super::limits::{AreaAccess, Network, SandboxLimits};
use super::messages::{CommandEnded, CommandStart, ConfinementPlan, StartDecision};
use super::output::OutputRelay;
use super::outside::OutsideRunner;
use super::shared::{CommandWatch, SharedState};
use super::{Assignment, Duty, Finding, Invocation, Protection, environment, kernel, wire, words};
use crate::config::Env;
use crate::domain::Blocked;
use crate::policy::{WayOut, only_reads};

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
    let Some(duty) = shared.duty() else {
        return reply(StartDecision::Refuse("No turn is running.".to_owned()));
    };
    let command = match (duty.assignment.seam.read)(&script) {
        Invocation::SetUp => return reply(StartDecision::RunUnconfined),
        Invocation::Command(_) if wants_login => return reply(StartDecision::LogInFirst),
        Invocation::Command(command) => command,
    };
    match duty.admit(&command, env.cwd()) {
        Ok(ways_out) => {
            let admitted = AdmittedCommand { command, env, ways_out, streams };
            RunningCommand::start(shared, &duty, admitted, wrapper)?.follow(shared, duty, wrapper)
        }
        Err(why) => reply(StartDecision::Refuse(why)),
    }
}

struct AdmittedCommand {
    command: String,
    env: Env,
    ways_out: Vec<WayOut>,
    /// The wrapper's stdout and stderr.
    streams: Vec<OwnedFd>,
}

struct RunningCommand {
    command: String,
    enforcement: Enforcement,
    jail: kernel::Jail,
    limits: Arc<SandboxLimits>,
    refusals: Arc<CommandRefusals>,
    output: OutputRelay,
}

impl RunningCommand {
    /// Prepares the command's limits, environment and pipes, and has the wrapper start it with them.
    fn start(
        shared: &SharedState,
        duty: &Arc<Duty>,
        admitted: AdmittedCommand,
        wrapper: &UnixStream,
    ) -> io::Result<Self> {
        let AdmittedCommand { command, env, ways_out, streams } = admitted;
        let assignment = &duty.assignment;
        let protection = Protection::of(&assignment.config);
        let enforcement = if protection.is_whole() { Enforcement::Whole } else { Enforcement::FilesOnly };
        let limits =
            duty.limits.get_or_init(|| Arc::new(SandboxLimits::new(assignment, &shared.temporary))).clone();
        let refusals = Arc::new(CommandRefusals::default());
        let proxy = match limits.network {
            Network::Proxied { .. } if protection.is_whole() => {
                Some(shared.proxy(&assignment.config.env, &limits, &refusals)?)
            }
            _ => None,
        };
        let mut masker = duty.masker();
        masker.learn_from(&env);
        let (output, pipes) = OutputRelay::new(streams, masker)?;

        let undeletable = save_in_advance(&command, assignment, &protection);
        let (jail, jail_descriptor) = kernel::Jail::build(&limits, enforcement, &undeletable)?;
        let inside = environment::inside(&command, &env, assignment, &limits, proxy);
        let confinement = ConfinementPlan {
            withheld: names_missing_from(&inside, &env),
            env: inside,
            jail: jail.clone(),
            leaving: ways_out.iter().map(|way_out| way_out.words[0].clone()).collect(),
        };
        let exit_socket =
            OutsideRunner { ways_out, env, limits: limits.clone(), duty: Arc::downgrade(duty) }.open()?;

        // Our own copies of these are closed as this returns, so that the pipes end when the command's copies do.
        let descriptors: Vec<_> = pipes.into_iter().chain(jail_descriptor).chain(exit_socket).collect();
        let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        wire::send(wrapper, &StartDecision::Confine(Box::new(confinement)), &borrowed)?;
        Ok(Self { command, enforcement, jail, limits, refusals, output })
    }

    /// Passes on its output until its shell ends, and then drains what it has left in the background.
    fn follow(mut self, shared: &Arc<SharedState>, duty: Arc<Duty>, wrapper: &UnixStream) -> io::Result<()> {
        // A turn that ends must not be kept alive by a server that it left running.
        let weak_duty = Arc::downgrade(&duty);
        drop(duty);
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
            && let Some(duty) = weak_duty.upgrade()
        {
            self.report_limits(code, &duty);
            if let Some(recorder) = &duty.assignment.recorder
                && watcher.has_followed_writes()
            {
                recorder.take_stock();
            }
        }
        if self.output.has_masked
            && let Some(duty) = weak_duty.upgrade()
        {
            duty.report(Finding::Masked);
        }
        let leftovers = self.output.close();
        wire::send(wrapper, &CommandEnded(0), &[]).ok();
        drop(self.refusals);
        leftovers.discard();
        Ok(())
    }

    /// Tells the model which limits the command has met, and the turn which of them made it fail.
    fn report_limits(&mut self, code: i32, duty: &Duty) {
        let text = self.output.tail();
        let hidden = self.limits.with(&[AreaAccess::Hidden]);
        self.refusals.add_from_output(&text, hidden, kernel::refusal_sign(self.enforcement));
        let blame = self.refusals.blame(&CommandEnding { command: &self.command, code, output: &text });
        self.output.append(&words::notice(&blame.met));
        if !blame.fatal.is_empty() && words::can_ask(duty.assignment.rules.level(), &duty.assignment.config) {
            self.output.append(words::HOW_TO_ASK);
        }
        for limit in blame.fatal {
            duty.report(Finding::Blocked(Blocked { command: self.command.clone(), limit }));
        }
    }
}

/// Seatbelt cannot hold a write until its file has been copied, so ignored data is copied before the command starts.
/// Returns what could not be copied, which the command must then not delete.
fn save_in_advance(command: &str, assignment: &Assignment, protection: &Protection) -> Vec<PathBuf> {
    match &assignment.recorder {
        Some(recorder) if *protection == Protection::Seatbelt && !only_reads(command) => {
            recorder.save_in_advance()
        }
        _ => Vec::new(),
    }
}

fn names_missing_from(inside: &Env, outside: &Env) -> Vec<String> {
    let names = outside.vars().filter_map(|(name, _)| name.to_str());
    names.filter(|name| inside.get(name).is_none()).map(str::to_owned).collect()
}
