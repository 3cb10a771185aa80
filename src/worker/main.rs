//! A worker's process, from its start to its exit.

use std::rc::Rc;

use tokio::task::{LocalSet, spawn_local};

use super::executor::{Executor, RunScript};
use super::keeper::Keeper;
use super::links;
use crate::config::Env;
use crate::process::{self, Link, tree};
use crate::store::TemporaryStore;

/// Serves the front end on stdin and stdout, and others through a socket, until nothing is left to do.
/// The keeper then ends the process, even if the executor is stuck.
pub async fn run(env: &Env, run_script: RunScript) {
    let marker = tree::adopt(env);
    let (executor, orders) = Executor::new();
    let env = env.clone();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("the first thread has made the same runtime");
        let tasks = LocalSet::new();
        runtime.block_on(tasks.run_until(keep_sessions(marker, executor)));
        if let Ok(home) = env.state_home() {
            TemporaryStore::remove_abandoned(&home);
        }
        // A closed link tells its front end that this process is gone, so the links close with it.
        std::process::exit(0);
    });
    // Linux hands orphans to the first thread, so this one starts the backends.
    LocalSet::new().run_until(orders.serve(run_script)).await;
    std::future::pending().await
}

/// Each session has a keeper of its own, so that a late request for one cannot reach the next.
async fn keep_sessions(marker: &'static str, executor: Executor) {
    let mut terminated = std::pin::pin!(process::terminated());
    let mut link = Link::new(tokio::io::stdin(), tokio::io::stdout());
    let mut submission = None;
    loop {
        let keeper = Rc::new(Keeper::new(marker, executor.clone()));
        spawn_local(links::serve_first(keeper.clone(), link, submission));
        let is_terminated = tokio::select! {
            () = keeper.until_unneeded() => false,
            () = keeper.leaving.cancelled() => false,
            () = &mut terminated => true,
        };
        keeper.stop_turns().await;
        match keeper.next_session.take() {
            Some(next) if !is_terminated => {
                keeper.hand_back_session();
                (link, submission) = (next.link, Some(next.submission));
            }
            _ => return keeper.prepare_to_exit().await,
        }
    }
}
