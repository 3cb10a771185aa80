//! Clearing up after workers that were killed.

use crate::config::Config;
use crate::store::{SessionFolder, Store};
use crate::worker;

/// A session that has a worker on record, though nobody holds its lock, has lost that worker.
pub async fn recover_if_killed(folder: &SessionFolder, config: &Config) {
    if folder.live().is_some() && !folder.is_attended() {
        worker::recover(folder, config).await;
    }
}

pub async fn recover_all_killed(config: &Config) {
    for folder in Store::new(config).live() {
        recover_if_killed(&folder, config).await;
    }
}
