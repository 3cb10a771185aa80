//! A first-come queue that any number of processes share, with no daemon.
//!
//! A ticket is a numbered file that its holder keeps locked, so a holder that is killed frees its
//! place at once. A ticket is admitted when fewer than `limit` live ones have a lower number.
//! Waiters form a chain through a second locked file each, so only the first watches those running, and the limit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use crate::domain::random_name;
use crate::files;

pub struct Ticket {
    slot: Locked,
    /// Held until this ticket is admitted.
    waiting: Option<Locked>,
    limit: usize,
    queue: String,
    number: u64,
    /// Orders the tickets that share a number.
    rank: u32,
}

impl Ticket {
    /// Joins the named queue. All queues keep their files in `folder`.
    pub fn take(folder: &Path, queue: &str, limit: usize) -> io::Result<Self> {
        let _turnstile = lock_folder(folder)?;
        let mut tickets = files::names_in(folder);
        tickets.retain(|name| {
            name != "lock"
                && (files::is_locked(&folder.join(name)) || fs::remove_file(folder.join(name)).is_err())
        });
        let number =
            tickets.iter().filter_map(|name| name.split('.').nth(1)?.parse::<u64>().ok()).max().unwrap_or(0)
                + 1;
        let slot = Locked::create(folder.join(slot_name(queue, number, 0)))?;
        tickets.retain(|name| name.starts_with(&format!("{queue}.")));
        let is_full = tickets.iter().filter(|name| name.ends_with(".slot")).count() >= limit;
        // A limit that has just been raised is for those who were waiting first.
        let is_behind = tickets.iter().any(|name| name.ends_with(".wait"));
        let waiting =
            (is_full || is_behind).then(|| Locked::create(slot.path.with_extension("wait"))).transpose()?;
        Ok(Self { slot, waiting, limit, queue: queue.to_owned(), number, rank: 0 })
    }

    pub fn must_wait(&self) -> bool {
        self.waiting.is_some()
    }

    pub async fn admitted(&mut self, period: Duration, latest_limit: impl Fn() -> Option<usize>) {
        self.until_place_is_free(period, latest_limit).await;
        self.enter();
    }

    /// At the head of the queue, it asks for the latest limit once in each `period`. Later tickets go on waiting
    /// until [`Self::enter`].
    pub async fn until_place_is_free(&mut self, period: Duration, latest_limit: impl Fn() -> Option<usize>) {
        if !self.must_wait() {
            return;
        }
        while let Some(before) = self.earlier(".wait").pop() {
            released(before).await;
        }
        let mut running: FuturesUnordered<_> = self.earlier(".slot").into_iter().map(released).collect();
        loop {
            self.limit = latest_limit().unwrap_or(self.limit);
            if running.len() < self.limit {
                break;
            }
            tokio::time::timeout(period, running.next()).await.ok();
        }
    }

    pub fn enter(&mut self) {
        self.waiting = None;
    }

    /// A ticket that stands right behind this one, which must be waiting. So one ticket at a time keeps the place of
    /// a whole batch.
    pub fn successor(&self) -> io::Result<Self> {
        let rank = self.rank + 1;
        let path = self.slot.path.with_file_name(slot_name(&self.queue, self.number, rank));
        let _turnstile = lock_folder(path.parent().unwrap_or(&path))?;
        let waiting = Some(Locked::create(path.with_extension("wait"))?);
        Ok(Self { slot: Locked::create(path)?, waiting, queue: self.queue.clone(), rank, ..*self })
    }

    /// The locked files of the tickets before this one, in order.
    fn earlier(&self, ending: &str) -> Vec<PathBuf> {
        let folder = self.slot.path.parent().unwrap_or(&self.slot.path);
        let own = self.slot.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut names = files::names_in(folder);
        names.retain(|name| {
            name.ends_with(ending) && name.split('.').next() == own.split('.').next() && **name < *own
        });
        names.sort();
        names.into_iter().map(|name| folder.join(name)).filter(|path| files::is_locked(path)).collect()
    }
}

fn slot_name(queue: &str, number: u64, rank: u32) -> String {
    format!("{queue}.{number:020}.{rank:06}{}.slot", random_name(6))
}

/// Resolves when nobody holds the file's lock. One thread for each file sleeps in the kernel until then, however
/// many waits there are for it.
pub fn released(path: PathBuf) -> impl Future<Output = ()> {
    static WATCHED: Mutex<BTreeMap<PathBuf, CancellationToken>> = Mutex::new(BTreeMap::new());
    let mut watched = WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
    let is_released = watched.entry(path.clone()).or_insert_with(|| {
        std::thread::spawn(move || {
            // A file that cannot be opened has been removed by its holder.
            File::open(&path).and_then(|file| file.lock_shared()).ok();
            let is_released = WATCHED.lock().unwrap_or_else(PoisonError::into_inner).remove(&path);
            is_released.inspect(CancellationToken::cancel);
        });
        CancellationToken::new()
    });
    is_released.clone().cancelled_owned()
}

/// A file that another process can wait on with [`released`], until this is dropped.
pub struct Barrier(Locked);

impl Barrier {
    pub fn raise(folder: &Path) -> io::Result<Self> {
        let _turnstile = lock_folder(folder)?;
        Locked::create(folder.join(random_name(12))).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

/// Files are made under this lock, because a newcomer removes those that it finds unlocked.
fn lock_folder(folder: &Path) -> io::Result<File> {
    files::private_dir(folder)?;
    let turnstile = files::private_file(&folder.join("lock"))?;
    turnstile.lock()?;
    Ok(turnstile)
}

struct Locked {
    path: PathBuf,
    _file: File,
}

impl Locked {
    fn create(path: PathBuf) -> io::Result<Self> {
        let file = files::private_file(&path)?;
        file.lock()?;
        Ok(Self { path, _file: file })
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const PERIOD: Duration = Duration::from_millis(1);

    #[tokio::test]
    async fn tickets_are_admitted_in_order_as_any_running_one_ends() {
        let folder = tempfile::tempdir().unwrap();
        let take = |queue| Ticket::take(folder.path(), queue, 2).unwrap();
        let [first, second, mut third, leaver, mut last] = ["all"; 5].map(take);
        assert_eq!(
            [&first, &second, &third, &take("other")].map(Ticket::must_wait),
            [false, false, true, false]
        );

        drop(second);
        assert!(last.admitted(PERIOD, || None).now_or_never().is_none());
        third.admitted(PERIOD, || None).await;
        drop(leaver);
        assert!(last.admitted(PERIOD, || None).now_or_never().is_none());
        drop(third);
        last.admitted(PERIOD, || None).await;
        assert!(!last.must_wait() && take("all").must_wait());
    }

    #[tokio::test]
    async fn a_successor_comes_before_those_who_joined_after_its_predecessor() {
        let folder = tempfile::tempdir().unwrap();
        let [running, mut head, mut newcomer] =
            [(); 3].map(|()| Ticket::take(folder.path(), "all", 1).unwrap());
        drop(running);
        head.until_place_is_free(PERIOD, || None).await;
        let mut successor = head.successor().unwrap();
        head.enter();
        assert!(successor.admitted(PERIOD, || None).now_or_never().is_none());
        drop(head);
        assert!(newcomer.admitted(PERIOD, || None).now_or_never().is_none());
        successor.admitted(PERIOD, || None).await;
        drop(successor);
        newcomer.admitted(PERIOD, || None).await;
    }

    #[tokio::test]
    async fn a_raised_limit_goes_to_those_who_waited_and_in_their_order() {
        let folder = tempfile::tempdir().unwrap();
        let take = |limit| Ticket::take(folder.path(), "all", limit).unwrap();
        let [_running, mut first, mut second, mut newcomer] = [1, 1, 1, 9].map(take);
        assert!(newcomer.admitted(PERIOD, || Some(9)).now_or_never().is_none());
        assert!(second.admitted(PERIOD, || Some(9)).now_or_never().is_none());
        for ticket in [&mut first, &mut second, &mut newcomer] {
            ticket.admitted(PERIOD, || Some(9)).await;
        }
    }
}
