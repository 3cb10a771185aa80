//! Remembering that a backend is out of quota, so that a queue does not hit it once for each task.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::Launch;
use crate::domain::{Failure, Reason, Timestamp};
use crate::{files, policy};

/// How long a refusal that names no time is believed.
const UNDATED: Duration = Duration::from_secs(60);
/// A person may have bought more, so a request with nowhere else to go tries again after this.
const RECHECK: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
struct Spent {
    at: Timestamp,
    failure: Failure,
}

pub fn remember(launch: &Launch, failure: &Failure) {
    let path = path(launch);
    if failure.reason == Reason::Quota
        && path.parent().is_some_and(|folder| files::private_dir(folder).is_ok())
    {
        files::write_json(&path, &Spent { at: Timestamp::now(), failure: failure.clone() }).ok();
    }
}

/// The failure that this launch would meet, if that is known.
pub fn recall(launch: &Launch, submitted: Timestamp, has_fallback: bool) -> Option<Failure> {
    let Spent { at, failure } = files::read_json(&path(launch)).ok()?;
    let now = Timestamp::now();
    if now >= failure.retry_at.unwrap_or(at + UNDATED) {
        std::fs::remove_file(path(launch)).ok();
        return None;
    }
    let applies = has_fallback || submitted <= at || (failure.retry_at.is_some() && now < at + RECHECK);
    applies.then(|| {
        Failure { exit_code: None, ..failure }.and(format!("That was at {at}, so it was not tried again."))
    })
}

/// Quota belongs to a model and an account, and another key or endpoint is another account.
fn path(launch: &Launch) -> PathBuf {
    let is_account = |name: &str| policy::is_secret_variable(name) || name.ends_with("_BASE_URL");
    let account: Vec<_> =
        launch.config.env.vars().filter(|(name, _)| is_account(&name.to_string_lossy())).collect();
    let identity = format!("{:?}", (&launch.backend.name, &launch.backend.settings, &launch.model, account));
    launch.config.home.join("quota").join(files::name_for(identity.as_ref()))
}
