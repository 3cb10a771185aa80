//! The worker's side of one command, from the wrapper's call until the last of its processes has gone.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::blame::{Ending, Refusals};
use super::limits::{Access, Limits, Network};
use super::output::Output;
use super::outside::Doorway;
use super::wire::{self, Confinement, Decision, Ended, Start};
use super::{Duty, Finding, Invocation, Protection, Sandbox, environment, kernel, words};
use crate::config::Env;
use crate::domain::Blocked;
use crate::policy::{WayOut, only_reads};

/// What the kernel's side needs to watch over one command.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Watch {
    pub sandbox: Arc<Sandbox>,
    pub limits: Arc<Limits>,
    pub refusals: Arc<Refusals>,
}

pub fn serve(sandbox: &Arc<Sandbox>, wrapper: &UnixStream) {
    if let Err(error) = decide(sandbox, wrapper) {
        tracing::debug!("a command in the sandbox ended early: {error}");
        wire::send(
            wrapper,
            &Decision::Refuse(format!("The sandbox failed ({error}), so this was not run.")),
            &[],
        )
        .ok();
    }
}

fn decide(sandbox: &Arc<Sandbox>, wrapper: &UnixStream) -> io::Result<()> {
    let (Start { script, wants_login, env }, streams) = wire::receive(wrapper)?;
    let reply = |decision: Decision| wire::send(wrapper, &decision, &[]);
    let Some(duty) = sandbox.duty() else { return reply(Decision::Refuse("No turn is running.".to_owned())) };
    let command = match (duty.assignment.seam.read)(&script) {
        Invocation::SetUp => return reply(Decision::RunUnconfined),
        Invocation::Command(_) if wants_login => return reply(Decision::LogInFirst),
        Invocation::Command(command) => command,
    };
    match duty.admit(&command, env.cwd()) {
        Ok(ways_out) => run(sandbox, duty, Admitted { command, env, ways_out, streams }, wrapper),
        Err(why) => reply(Decision::Refuse(why)),
    }
}

struct Admitted {
    command: String,
    env: Env,
    ways_out: Vec<WayOut>,
    /// The wrapper's stdout and stderr.
    streams: Vec<OwnedFd>,
}

fn run(sandbox: &Arc<Sandbox>, duty: Arc<Duty>, admitted: Admitted, wrapper: &UnixStream) -> io::Result<()> {
    let Admitted { command, env, ways_out, streams } = admitted;
    let assignment = &duty.assignment;
    let protection = Protection::of(&assignment.config);
    let limits = duty.limits.get_or_init(|| Arc::new(Limits::new(assignment, sandbox.temporary()))).clone();
    let refusals = Arc::new(Refusals::default());
    let proxy = match limits.network {
        Network::Proxied { .. } if protection.is_whole() => {
            Some(sandbox.proxy(&assignment.config.env, &limits, &refusals)?)
        }
        _ => None,
    };
    let mut masker = duty.masker();
    masker.learn_from(&env);
    let (mut output, pipes) = Output::new(streams, masker)?;

    let undeletable = match &assignment.recorder {
        Some(recorder) if protection == Protection::Seatbelt && !only_reads(&command) => {
            recorder.save_in_advance()
        }
        _ => Vec::new(),
    };
    let (jail, jail_descriptor) = kernel::Jail::build(&limits, &protection, &undeletable)?;
    let inside = environment::inside(&command, &env, assignment, &limits, proxy);
    let withheld = env.vars().filter_map(|(name, _)| name.to_str()).filter(|name| inside.get(name).is_none());
    let withheld = withheld.map(str::to_owned).collect();
    let leaving = ways_out.iter().map(|way_out| way_out.words[0].clone()).collect();
    let doorway = Doorway { ways_out, env, limits: limits.clone(), duty: Arc::downgrade(&duty) }.open()?;

    let confinement = Confinement { env: inside, jail: jail.clone(), withheld, leaving };
    let descriptors: Vec<_> = pipes.into_iter().chain(jail_descriptor).chain(doorway).collect();
    let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    wire::send(wrapper, &Decision::Confine(Box::new(confinement)), &borrowed)?;
    drop(descriptors);
    // A turn that ends must not be kept alive by a server that it left running.
    let (turn, can_ask) =
        (Arc::downgrade(&duty), words::can_ask(assignment.rules.level(), &assignment.config));
    drop(duty);
    let watcher = jail.watch(
        wrapper,
        Watch { sandbox: sandbox.clone(), limits: limits.clone(), refusals: refusals.clone() },
    )?;

    output.pass_on_until_readable(wrapper)?;
    let ended = wire::receive::<Ended>(wrapper);
    output.pass_on_what_is_waiting();
    if let (Ok((Ended(code), _)), Some(duty)) = (&ended, turn.upgrade()) {
        let text = output.end();
        refusals.add_from_output(&text, limits.with(&[Access::Hidden]), kernel::refusal_sign(&protection));
        let blame = refusals.blame(&Ending { command: &command, code: *code, output: &text });
        output.append(&words::notice(&blame.met, can_ask && !blame.fatal.is_empty()));
        for limit in blame.fatal {
            duty.report(Finding::Blocked(Blocked { command: command.clone(), limit }));
        }
        if let Some(recorder) = duty.assignment.recorder.as_ref().filter(|_| watcher.has_followed_writes()) {
            recorder.take_stock();
        }
    }
    if output.has_masked {
        turn.upgrade().iter().for_each(|duty| duty.report(Finding::Masked));
    }
    let leftovers = output.close();
    wire::send(wrapper, &Ended(0), &[]).ok();
    drop(refusals);
    leftovers.discard();
    Ok(())
}
