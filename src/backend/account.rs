//! What the turns on one account tell each other, across processes.
//!
//! Each account has a folder with these files:
//!
//! | File | Meaning |
//! |---|---|
//! | `starting` | Every turn that has not heard from the model yet holds a shared lock on it. |
//! | `answered` | It was modified at the time of the last reply. |
//! | `refused` | It was modified at the time of the last refused login. |
//! | `windows` | What is left of a subscription |
//! | One for each model | A quota that was found spent |
//!
//! A bad login and a lost race to refresh it can have the same message. What happened to the other turns tells them apart.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Backend;
use crate::config::Config;
use crate::domain::{Failure, Outlook, QuotaWindow, Reason, Timestamp};
use crate::{files, policy};

/// How long a quota counts as spent, when the service did not say when it will be back.
const UNDATED_QUOTA_LIFETIME: Duration = Duration::from_secs(60);
/// How long to wait for other turns' starts. One that takes longer is not what made our own login fail.
const LONGEST_START: Duration = Duration::from_secs(60);
/// How long a refused login is believed. After that the user may well have signed in again.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(600);
/// How long a reply is taken to show that the login works.
const REPLY_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Account {
    folder: PathBuf,
    quota_file: PathBuf,
    /// When this turn last started its backend.
    started_at: Cell<Timestamp>,
    /// The lock on `starting`, which this turn holds until it has heard from the model.
    start_lock: RefCell<Option<File>>,
}

/// What recent turns have shown of an account's login.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LoginStatus {
    Worked,
    Refused,
    Unchecked,
}

#[derive(Serialize, Deserialize)]
struct SpentQuota {
    at: Timestamp,
    failure: Failure,
    /// A failure is stored without its outlook.
    #[serde(default)]
    is_final: bool,
}

impl Account {
    /// Another key or endpoint is another account.
    pub fn of(backend: &Backend, config: &Config, model: Option<&str>) -> Self {
        let is_of_account = |name: &str| policy::is_secret_variable(name) || name.ends_with("_BASE_URL");
        let variables: Vec<_> =
            config.env.vars().filter(|(name, _)| is_of_account(&name.to_string_lossy())).collect();
        let identity = format!("{:?}", (&backend.name, &backend.settings, variables));
        let folder = config.home.join("accounts").join(files::name_for(identity.as_ref()));
        let quota_file = folder.join(files::name_for(model.unwrap_or_default().as_ref()));
        Self { folder, quota_file, started_at: Cell::new(Timestamp::now()), start_lock: RefCell::new(None) }
    }

    pub fn note_starting(&self) {
        let lock = self.open("starting").and_then(|file| file.lock_shared().map(|()| file));
        self.started_at.set(Timestamp::now());
        self.start_lock.replace(lock.inspect_err(warn).ok());
    }

    /// The login works and the endpoint is there.
    pub fn note_answered(&self) {
        self.note_time("answered");
        self.note_start_ended();
    }

    /// The model has replied, so its quota is back.
    pub fn note_reply(&self) {
        self.note_answered();
        if self.quota_file.exists() {
            std::fs::remove_file(&self.quota_file).unwrap_or_else(|error| warn(&error));
        }
    }

    /// This turn is no longer starting, so the others need not wait for it.
    pub fn note_start_ended(&self) {
        self.start_lock.take();
    }

    pub fn has_answered_since(&self, time: Timestamp) -> bool {
        self.time("answered").is_some_and(|answered| Timestamp::from(answered) > time)
    }

    pub fn login_status(&self) -> LoginStatus {
        let answered = self.time("answered");
        let refused = self.time("refused");
        let is_refusal_latest = refused > answered;
        if is_refusal_latest && is_within(refused, REFUSAL_LIFETIME) {
            LoginStatus::Refused
        } else if !is_refusal_latest && is_within(answered, REPLY_LIFETIME) {
            LoginStatus::Worked
        } else {
            LoginStatus::Unchecked
        }
    }

    /// Waits for the turns that are starting now. Returns whether any has got through since our own start.
    pub async fn has_other_started(&self) -> bool {
        let own_start = self.started_at.get();
        let is_any_starting = || self.open("starting").is_ok_and(|file| file.try_lock().is_err());
        let waiting = async {
            while !self.has_answered_since(own_start) && is_any_starting() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::time::timeout(LONGEST_START, waiting).await.ok();
        self.has_answered_since(own_start)
    }

    /// Stores a refused login or a spent quota. Other turns can then go to their fallback without waiting for the
    /// same refusal, and a list of the backends does not call that login good.
    pub fn remember(&self, failure: &Failure) {
        if failure.reason == Reason::SignedOut {
            self.note_time("refused");
        }
        if failure.reason == Reason::Quota {
            let is_final = failure.outlook == Outlook::Final;
            let spent = SpentQuota { at: Timestamp::now(), failure: failure.clone(), is_final };
            files::write_json(&self.quota_file, &spent).unwrap_or_else(|error| warn(&error));
        }
    }

    /// The failure that a turn would meet, if that is known.
    pub fn spent_quota(&self) -> Option<Failure> {
        self.stored_quota().map(|spent| spent.failure)
    }

    /// The same, if another turn has met it since `time` and it will not pass within `patience`. Older news is not
    /// enough to refuse a turn, because the user may have bought more.
    pub fn quota_spent_since(&self, time: Timestamp, patience: Duration) -> Option<Failure> {
        let SpentQuota { at, failure, is_final } = self.stored_quota()?;
        let is_far_off = failure.retry_at.is_some_and(|back| back > Timestamp::now() + patience);
        (at >= time && (is_final || is_far_off)).then_some(failure)
    }

    fn stored_quota(&self) -> Option<SpentQuota> {
        let spent: SpentQuota = files::read_json(&self.quota_file).ok()?;
        let is_back = Timestamp::now() >= spent.failure.retry_at.unwrap_or(spent.at + UNDATED_QUOTA_LIFETIME);
        (!is_back).then_some(spent)
    }

    /// A backend may tell of one window at a time.
    pub fn note_quota(&self, windows: Vec<QuotaWindow>) {
        let known = self.quota();
        let mut all: Vec<_> =
            known.iter().filter(|old| windows.iter().all(|new| new.name != old.name)).cloned().collect();
        all.extend(windows);
        if all != known {
            let written = files::private_dir(&self.folder)
                .and_then(|()| files::write_json(&self.folder.join("windows"), &all));
            written.unwrap_or_else(|error| warn(&error));
        }
    }

    /// What the backend last said of the windows that have not been reset since.
    pub fn quota(&self) -> Vec<QuotaWindow> {
        let mut windows: Vec<QuotaWindow> =
            files::read_json(&self.folder.join("windows")).unwrap_or_default();
        let is_recent = is_within(self.time("windows"), REPLY_LIFETIME);
        windows.retain(|window| window.resets_at.map_or(is_recent, |time| time > Timestamp::now()));
        windows
    }

    /// What is left of each window, in words.
    pub fn describe_quota(&self) -> Option<String> {
        let describe = |QuotaWindow { name, used_percent, resets_at }| {
            let until = resets_at.map(|time| format!(" until {time}")).unwrap_or_default();
            format!("{:.0}% of {name} left{until}", (100.0 - used_percent).clamp(0.0, 100.0))
        };
        self.quota().into_iter().map(describe).reduce(|first, second| format!("{first}; {second}"))
    }

    fn note_time(&self, name: &str) {
        self.open(name)
            .and_then(|file| file.set_modified(SystemTime::now()))
            .unwrap_or_else(|error| warn(&error));
    }

    fn time(&self, name: &str) -> Option<SystemTime> {
        self.folder.join(name).metadata().and_then(|metadata| metadata.modified()).ok()
    }

    fn open(&self, name: &str) -> io::Result<File> {
        files::private_dir(&self.folder)?;
        files::private_file(&self.folder.join(name))
    }
}

/// Whether less than `span` has passed since `time`.
fn is_within(time: Option<SystemTime>, span: Duration) -> bool {
    time.is_some_and(|time| time + span > SystemTime::now())
}

fn warn(error: &io::Error) {
    tracing::warn!(%error, "cannot tell the other turns how this account stands");
}
