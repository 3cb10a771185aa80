//! Answering front ends.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::Worker;
use super::job::Job;
use super::protocol::{IfBusy, Plan, Request, Submission, Update};
use super::session::Session;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Failure, Reason, Remedy};
use crate::policy::Masker;
use crate::process::{Link, Listener};
use crate::store::{SessionRecord, Store};

pub async fn serve_first(worker: Rc<Worker>, link: Link) {
    serve(worker.clone(), link).await;
    // A worker that was never given anything to do has nothing to wait for.
    worker.keep_until.update(|until| until.or(Some(Instant::now())));
    worker.changed.notify_one();
}

async fn listen(worker: Rc<Worker>, mut listener: Listener) {
    loop {
        match listener.accept().await {
            Ok(link) => drop(spawn_local(serve(worker.clone(), link))),
            // Out of descriptors, most likely, and some will be closed soon.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn serve(worker: Rc<Worker>, mut link: Link) {
    let cancelled = Failure::new(Reason::Cancelled, "The turn was stopped on request.");
    let last = match Request::receive(&mut link).await {
        Some(Request::StandBy(plan)) => return stand_by(worker, *plan, link).await,
        Some(Request::GetReady(env)) => {
            Config::load(&env).into_iter().for_each(|config| worker.executor.get_ready(config));
            return Box::pin(serve(worker, link)).await;
        }
        Some(Request::Submit(submission)) => return own(worker, *submission, link).await,
        Some(Request::Watch { turn }) => return watch(&worker, turn, link).await,
        Some(Request::Answer { question, reply }) => {
            match worker.unfinished().iter().any(|job| job.answer(&question, reply.clone())) {
                true => Update::Done,
                false => Update::Refused(Failure::invalid(
                    "That question is no longer open.",
                    Remedy::WaitForSession,
                )),
            }
        }
        Some(Request::Cancel { turns }) => {
            let jobs: Vec<_> =
                worker.unfinished().into_iter().filter(|job| turns.contains(&job.number())).collect();
            jobs.iter().for_each(|job| job.stop(cancelled.clone()));
            futures::future::join_all(jobs.iter().map(|job| job.ended())).await;
            Update::Done
        }
        Some(Request::Quit) => {
            worker.unfinished().iter().for_each(|job| job.stop(cancelled.clone()));
            worker.leaving.cancel();
            return std::future::pending().await;
        }
        None => return,
    };
    link.sender.send(&last).await.ok();
}

async fn stand_by(worker: Rc<Worker>, mut plan: Plan, mut link: Link) {
    while let Ok(config) = Config::load(&plan.env).map(|config| config.in_project(&plan.origin)) {
        let _ownership = Ownership::new(&worker, &config);
        worker.executor.stand_by(plan, config).await;
        worker.changed.notify_one();
        match Request::receive(&mut link).await {
            Some(Request::StandBy(again)) => plan = *again,
            Some(Request::Submit(submission)) => return own(worker, *submission, link).await,
            _ => return,
        }
    }
}

/// Takes the turn, and stays for as long as its owner does.
async fn own(worker: Rc<Worker>, mut submission: Submission, mut link: Link) {
    if submission.if_busy == IfBusy::Steer
        && let Some(job) = worker.unfinished().first()
    {
        match job.steer(&submission) {
            Ok(()) => return drop(link.sender.send(&Update::Steered { turn: job.number() }).await),
            Err(why) => {
                submission.notes.push(format!("This was queued as a turn of its own, because {why}."))
            }
        }
    }
    let accepted = accept(&worker, submission).await;
    worker.changed.notify_one();
    let (job, _ownership) = match accepted {
        Ok(Some(accepted)) => accepted,
        Ok(None) => return drop(link.sender.send(&Update::Busy).await),
        Err(failure) => return drop(link.sender.send(&Update::Refused(failure)).await),
    };
    let report = async {
        job.accepted().await;
        link.sender.send(&Update::Accepted { turn: job.number() }).await.ok();
        link.sender.send(&job.ended().await).await.ok();
        std::future::pending().await
    };
    tokio::select! {
        () = report => {}
        _ = link.receiver.next::<IgnoredAny>() => {}
    }
    if !job.submission.task.detach {
        let cause = "The host or terminal that started this turn went away.";
        job.stop(Failure::new(Reason::Interrupted, cause).and(Remedy::Detach));
    }
}

async fn accept(
    worker: &Rc<Worker>,
    mut submission: Submission,
) -> Result<Option<(Rc<Job>, Ownership)>, Failure> {
    let _accepting = worker.accepting.lock().await;
    // Our front end has just read the file. If it has been spoiled since, the turn waits for it in the queue.
    let config = submission.load_config().or_else(|_| Config::without_file(&submission.env))?;
    let ownership = Ownership::new(worker, &config);
    if worker.session.get().is_none() && !worker.leaving.is_cancelled() {
        let Some((session, listener)) = Session::take(&config, &submission.session, worker.marker).await?
        else {
            return Ok(None);
        };
        worker.session.get_or_init(|| Arc::new(session));
        spawn_local(listen(worker.clone(), listener));
    }
    let Some(session) = worker.session.get().filter(|_| !worker.leaving.is_cancelled()).cloned() else {
        return Ok(None);
    };
    // Two callers invented one id at the same moment. The second must look again at what it names.
    let identity = |record: &SessionRecord| {
        (record.agent_name().map(str::to_owned), record.workspace.clone(), record.isolation)
    };
    if identity(&session.record()) != identity(&submission.session) {
        return Ok(None);
    }

    if submission.as_turn.is_some_and(|number| number <= session.record().turns) {
        return Err(Failure::invalid("The session has this turn already.", Remedy::WaitForSession));
    }

    let ahead: Vec<_> = worker
        .unfinished()
        .into_iter()
        .filter(|job| submission.if_busy == IfBusy::Interrupt && job.is_undecided())
        .collect();
    if ahead.len() > 1 {
        let note = "The running turn was stopped, but prompts that were already queued come before this one. stop_sessions drops them all.";
        submission.notes.push(note.to_owned());
    }
    let (submission, masker) = (Arc::new(submission), Masker::new(&config));
    let record = blocking({
        let (session, submission, masker) = (session.clone(), submission.clone(), masker.clone());
        move || session.add_turn(&submission, &masker)
    });
    let record = record.await.map_err(|error| Store::new(&config).unwritable(&error))?;
    if let Some(current) = ahead.first() {
        current.stop(Failure::new(
            Reason::Cancelled,
            format!("The turn was replaced by turn {}.", record.number),
        ));
    }
    let job = Rc::new(Job::new(submission, config, session, masker, record));
    worker.jobs.borrow_mut().insert(job.number(), job.clone());
    let (worker, running) = (worker.clone(), job.clone());
    spawn_local(async move {
        if running.run(&worker.running, &worker.executor).await {
            worker.jobs.borrow_mut().remove(&running.number());
        }
        worker.keep_idle(&running.first_config);
        worker.changed.notify_one();
    });
    Ok(Some((job, ownership)))
}

/// Follows a turn, and before it those that it waits behind, whose questions hold it up.
async fn watch(worker: &Worker, turn: u32, mut link: Link) {
    let own = worker.jobs.borrow().get(&turn).cloned();
    let Some(own) = own else { return drop(link.sender.send(&Update::Ended(None)).await) };
    let jobs = worker.unfinished().into_iter().filter(|job| job.number() < turn).chain([own.clone()]);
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

/// While one exists, the worker keeps its backend between turns.
struct Ownership(Rc<Worker>);

impl Ownership {
    fn new(worker: &Rc<Worker>, config: &Config) -> Self {
        worker.owners.update(|owners| owners + 1);
        worker.keep_idle(config);
        Self(worker.clone())
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.0.owners.update(|owners| owners - 1);
        self.0.changed.notify_one();
    }
}
