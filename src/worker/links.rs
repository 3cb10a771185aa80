//! Answering front ends.

use std::rc::Rc;

use serde::de::IgnoredAny;
use tokio::task::spawn_local;

use super::job::Job;
use super::keeper::{Accepted, Keeper, NextSession, Ownership};
use super::protocol::{self, IfBusy, Plan, Request, Submission, Update};
use crate::config::Config;
use crate::domain::{Failure, Remedy};
use crate::process::{Link, Listener};

/// Serves the link of whoever started the worker. `submission` has been read from it already.
pub async fn serve_first(keeper: Rc<Keeper>, link: Link, submission: Option<Submission>) {
    match submission {
        Some(submission) => take_turn(keeper.clone(), submission, link).await,
        None => serve(keeper.clone(), link).await,
    }
    keeper.note_first_link_closed();
}

async fn listen(keeper: Rc<Keeper>, mut listener: Listener) {
    while let Some(link) = keeper.handed_back.run_until_cancelled(protocol::next_link(&mut listener)).await {
        spawn_local(serve(keeper.clone(), link));
    }
}

async fn serve(keeper: Rc<Keeper>, mut link: Link) {
    let last = match Request::receive(&mut link).await {
        Some(Request::StandBy(plan)) => return stand_by(keeper, *plan, link).await,
        Some(Request::GetReady(env)) => {
            Config::load(&env).into_iter().for_each(|config| keeper.executor.get_ready(config));
            return Box::pin(serve(keeper, link)).await;
        }
        Some(Request::Submit(submission)) => return take_turn(keeper, *submission, link).await,
        Some(Request::Watch { turn }) => return watch(&keeper, turn, link).await,
        Some(Request::Answer { question, reply }) => {
            match keeper.unfinished().iter().any(|job| job.answer(&question, reply.clone())) {
                true => Update::Done,
                false => Update::Refused(Failure::invalid(
                    "That question is no longer open.",
                    Remedy::WaitForSession,
                )),
            }
        }
        Some(Request::Cancel { turns }) => {
            let jobs: Vec<_> =
                keeper.unfinished().into_iter().filter(|job| turns.contains(&job.number())).collect();
            jobs.iter().for_each(|job| job.stop(protocol::stopped_on_request()));
            futures::future::join_all(jobs.iter().map(|job| job.ended())).await;
            Update::Done
        }
        Some(Request::Quit) => {
            keeper.unfinished().iter().for_each(|job| job.stop(protocol::stopped_on_request()));
            keeper.leaving.cancel();
            return keeper.handed_back.cancelled().await;
        }
        Some(Request::GiveWorker(_) | Request::Withdraw(_)) => Update::Done,
        Some(Request::Dismiss) | None => return,
    };
    link.sender.send(&last).await.ok();
}

async fn stand_by(keeper: Rc<Keeper>, mut plan: Plan, mut link: Link) {
    while let Ok(config) = Config::load(&plan.env).map(|config| config.in_project(&plan.origin)) {
        let _ownership = Ownership::new(&keeper, &config);
        keeper.executor.stand_by(plan, config).await;
        keeper.note_change();
        match Request::receive(&mut link).await {
            Some(Request::StandBy(again)) => plan = *again,
            Some(Request::Submit(submission)) => return take_turn(keeper, *submission, link).await,
            _ => return,
        }
    }
}

/// Takes the turn, and stays for as long as its owner does.
async fn take_turn(keeper: Rc<Keeper>, mut submission: Submission, mut link: Link) {
    if submission.if_busy == IfBusy::Steer
        && let Some(job) = keeper.unfinished().first()
    {
        match job.steer(&submission) {
            Ok(()) => return drop(link.sender.send(&Update::Steered { turn: job.number() }).await),
            Err(why) => {
                submission.notes.push(format!("This was queued as a turn of its own, because {why}."))
            }
        }
    }
    let accepted =
        keeper.accept(submission, |listener| drop(spawn_local(listen(keeper.clone(), listener)))).await;
    keeper.note_change();
    let Accepted { job, ownership } = match accepted {
        Ok(Some(accepted)) => accepted,
        Ok(None) => return drop(link.sender.send(&Update::Busy).await),
        Err(failure) => return drop(link.sender.send(&Update::Refused(failure)).await),
    };
    let Some(ended) = until_ended(&job, &mut link).await else { return };
    // The link is no longer watched, because the owner may offer the next session before this send has returned.
    link.sender.send(&ended).await.ok();
    drop(job);
    wait_for_next_session(&keeper, link).await;
    drop(ownership);
}

/// Returns `None` if the turn's owner goes away first. That stops the turn, unless it is detached.
async fn until_ended(job: &Job, link: &mut Link) -> Option<Update> {
    let ended = async {
        job.accepted().await;
        link.sender.send(&Update::Accepted { turn: job.number() }).await.ok();
        job.ended().await
    };
    tokio::select! {
        biased;
        ended = ended => return Some(ended),
        _ = link.receiver.next::<IgnoredAny>() => {}
    }
    if !job.submission.task.detach {
        job.stop(match job.submission.dispatched {
            Some(_) => protocol::dispatcher_went_away(),
            None => protocol::starter_went_away(),
        });
    }
    None
}

/// Once a turn has ended, its owner may offer the worker another session.
async fn wait_for_next_session(keeper: &Keeper, mut link: Link) {
    loop {
        let submission = match Request::receive(&mut link).await {
            Some(Request::Submit(submission)) => submission,
            Some(Request::Dismiss) => {
                if keeper.executor.has_only_backend().await {
                    link.sender.send(&Update::Done).await.ok();
                }
                return;
            }
            _ => return,
        };
        if keeper.free_for_next_session().await {
            return keeper.next_session.set(Some(NextSession { submission: *submission, link }));
        }
        link.sender.send(&Update::Declined).await.ok();
    }
}

/// Follows a turn, and before it those that it waits behind, whose questions hold it up.
async fn watch(keeper: &Keeper, turn: u32, mut link: Link) {
    let Some(own) = keeper.job(turn) else { return drop(link.sender.send(&Update::Ended(None)).await) };
    let jobs = keeper.unfinished().into_iter().filter(|job| job.number() < turn).chain([own.clone()]);
    let forward = async {
        for job in jobs {
            let (missed, mut updates) = job.watch();
            for update in missed {
                link.sender.send(&update).await?;
            }
            loop {
                tokio::select! {
                    biased;
                    update = updates.recv() => if let Ok(update) = update { link.sender.send(&update).await? },
                    _ = job.ended() => break,
                    _ = own.ended() => break,
                }
            }
        }
        link.sender.send(&own.ended().await).await
    };
    tokio::select! {
        _ = forward => {}
        _ = link.receiver.next::<IgnoredAny>() => {}
    }
}
