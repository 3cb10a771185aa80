//! A dispatcher's process, from its start to its exit.

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use tokio_util::sync::CancellationToken;

use super::messages::{Listening, News};
use super::waiting::WaitingTurn;
use super::waiting_list::WaitingList;
use crate::config::Env;
use crate::domain::{Failure, random_name};
use crate::files;
use crate::process::{self, Link, Listener, Receiver, Sender, tree};
use crate::store::{Live, TemporaryStore};
use crate::worker::protocol::{self, Request, Submission, Update};

/// A worker that someone has given a follow-up stays longer, and is not waited for.
const TIME_FOR_WORKERS_TO_LEAVE: Duration = Duration::from_secs(3);

/// Serves the front end on stdin and stdout, and others through a socket, until its last turn has ended.
pub async fn run(env: &Env) -> Result<(), Failure> {
    tree::leave_parents_session();
    let home = env.state_home()?;
    let (listener, live, lock) = open(&home.join("run"))
        .map_err(|error| Failure::failed(format!("A batch's dispatcher cannot start: {error}.")))?;
    LocalSet::new().run_until(dispatch(listener, live.clone())).await;
    drop(lock);
    live.dispatchers_lock.iter().for_each(|path| drop(std::fs::remove_file(path)));
    TemporaryStore::remove_abandoned(&home);
    Ok(())
}

fn open(folder: &Path) -> io::Result<(Listener, Live, File)> {
    let name = random_name(12);
    let listener = Listener::bind(folder, &name)?;
    let lock_path = folder.join(format!("{name}.lock"));
    files::private_dir(folder)?;
    let lock = files::private_file(&lock_path)?;
    lock.lock()?;
    let live = Live {
        pid: std::process::id(),
        address: listener.address().to_owned(),
        marker: name,
        protocol: protocol::VERSION,
        dispatchers_lock: Some(lock_path),
    };
    Ok((listener, live, lock))
}

async fn dispatch(listener: Listener, live: Live) {
    let terminated = process::terminated();
    let Link { receiver, mut sender } = Link::new(tokio::io::stdin(), tokio::io::stdout());
    sender.send(&Listening(live.address.clone())).await.ok();
    let (news, unsent) = mpsc::unbounded_channel();
    let list = Rc::new(WaitingList::new(news));
    let all_submitted = CancellationToken::new();
    let is_done = CancellationToken::new();
    let telling = spawn_local(tell_front_end(unsent, sender, is_done.clone()));
    spawn_local(listen_to_front_end(list.clone(), receiver, all_submitted.clone()));
    spawn_local(listen(list.clone(), listener, live));
    spawn_local(list.clone().start_turns());

    let all_ended = async {
        all_submitted.cancelled().await;
        list.until_empty().await;
        list.running.close();
        list.running.wait().await;
        list.workers.processes.close();
        tokio::time::timeout(TIME_FOR_WORKERS_TO_LEAVE, list.workers.processes.wait()).await.ok();
    };
    tokio::select! {
        () = all_ended => {}
        () = terminated => list.end_where(|_| true, protocol::told_to_stop()).await,
    }
    is_done.cancel();
    tokio::time::timeout(TIME_FOR_WORKERS_TO_LEAVE, telling).await.ok();
}

async fn tell_front_end(
    mut unsent: mpsc::UnboundedReceiver<News>,
    mut sender: Sender,
    is_done: CancellationToken,
) {
    loop {
        tokio::select! {
            biased;
            Some(news) = unsent.recv() => drop(sender.send(&news).await),
            () = is_done.cancelled() => return,
        }
    }
}

async fn listen_to_front_end(
    list: Rc<WaitingList>,
    mut receiver: Receiver,
    all_submitted: CancellationToken,
) {
    while receiver.next::<IgnoredAny>().await.is_some() {
        all_submitted.cancel();
    }
    list.front_end_gone.cancel();
    list.end_where(|turn| !turn.submission.task.detach, protocol::starter_went_away()).await;
    all_submitted.cancel();
}

async fn listen(list: Rc<WaitingList>, mut listener: Listener, live: Live) {
    loop {
        spawn_local(serve(list.clone(), protocol::next_link(&mut listener).await, live.clone()));
    }
}

async fn serve(list: Rc<WaitingList>, mut link: Link, live: Live) {
    let reply = match Request::receive(&mut link).await {
        Some(Request::Submit(submission)) => accept(&list, *submission, live).await,
        Some(Request::GiveWorker(session)) => {
            list.give_worker(&session);
            Update::Done
        }
        Some(Request::Withdraw(session)) => {
            list.end_where(|turn| turn.id.session == session, protocol::stopped_on_request()).await;
            Update::Done
        }
        _ => return,
    };
    link.sender.send(&reply).await.ok();
}

async fn accept(list: &WaitingList, submission: Submission, live: Live) -> Update {
    let turn = match WaitingTurn::store(submission, live).await {
        Ok(Some(turn)) => turn,
        Ok(None) => return Update::Busy,
        Err(failure) => return Update::Refused(failure),
    };
    let number = turn.id.number;
    if list.front_end_gone.is_cancelled() && !turn.submission.task.detach {
        turn.end(protocol::starter_went_away()).await;
    } else {
        list.add(turn).await;
    }
    Update::Accepted { turn: number }
}
