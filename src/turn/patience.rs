//! How long one backend's faults are waited out.

use std::time::Duration;

use super::{Fault, Moment};
use crate::domain::{Outlook, Reason};

/// For an endpoint that has never answered. It may be a server that is just starting.
const FOR_UNKNOWN_ENDPOINT: Duration = Duration::from_secs(3);
/// For a login that may be in the middle of a refresh.
const FOR_LOGIN: Duration = Duration::from_secs(6);
/// While a fallback is at hand, a backend gets only its quickest retries.
const BEFORE_FALLBACK: Duration = Duration::from_secs(2);

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Each piece of a reply starts the wait anew, so replies that keep breaking off need a limit of their own.
const MAX_BROKEN_REPLIES: u32 = 5;
const MAX_LOST_RACES: u32 = 3;

#[derive(Debug, Default)]
pub struct Patience {
    limit: Duration,
    /// When the first fault since the model's last output came.
    since: Option<Duration>,
    /// Since the model's last whole message or call.
    faults: u32,
    broken_replies: u32,
    is_in_reply: bool,
    has_model_spoken: bool,
    /// With anything at all, an HTTP error included.
    has_endpoint_answered: bool,
    lost_races: u32,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn note_piece_of_reply(&mut self) {
        self.since = None;
        self.is_in_reply = true;
        self.has_model_spoken = true;
        self.has_endpoint_answered = true;
    }

    /// The model has given a whole message or made a call.
    pub fn note_whole_reply(&mut self) {
        self.note_piece_of_reply();
        self.is_in_reply = false;
        self.faults = 0;
        self.broken_replies = 0;
    }

    pub fn note_fault(&mut self, now: Duration, fault: &Fault) {
        self.since.get_or_insert(now);
        self.faults += 1;
        self.broken_replies += u32::from(std::mem::take(&mut self.is_in_reply));
        self.has_endpoint_answered |= fault.has_answered_others || fault.failure.outlook == Outlook::Passing;
    }

    pub fn note_lost_race(&mut self) {
        self.lost_races += 1;
    }

    /// How long the faults have gone on. `None` when the model has spoken since the last one.
    pub fn waited(&self, now: Duration) -> Option<Duration> {
        self.since.map(|since| now - since)
    }

    /// The pause before the next try, or `None` if there is to be none. `time_left` is the turn's.
    pub fn pause(&self, now: Duration, fault: &Fault, time_left: Duration) -> Option<Duration> {
        let patience_left = self.allowance(fault).saturating_sub(self.waited(now)?);
        if patience_left.is_zero() || self.broken_replies > MAX_BROKEN_REPLIES {
            return None;
        }
        // A back-off may run a little past our patience. A service's own word is taken as it is.
        let is_dated = fault.failure.retry_at.is_some();
        let longest = if is_dated { patience_left.min(time_left) } else { self.limit };
        match fault.wait {
            Some(wait) if wait > longest => None,
            Some(wait) => Some(wait.max(FIRST_PAUSE)),
            None => Some(self.back_off().min(patience_left)),
        }
    }

    /// Whether a backend may go on retrying by itself.
    pub fn allows_retry(&self, now: Duration, fault: &Fault, time_left: Duration) -> bool {
        // One retry may refresh a token, and a second will not mend a login.
        let may_refresh =
            fault.failure.reason == Reason::SignedOut && self.faults == 1 && !self.limit.is_zero();
        may_refresh || self.pause(now, fault, time_left).is_some()
    }

    /// Whether its next retry comes soon enough to keep a fallback waiting.
    pub fn is_retry_quick(&self, now: Duration, fault: &Fault) -> bool {
        self.waited(now).unwrap_or_default().saturating_add(fault.wait.unwrap_or_default()) <= BEFORE_FALLBACK
    }

    /// Whether another start of the same program, at the same moment, could have caused this fault.
    pub fn suspects_race(&self, fault: &Fault) -> bool {
        let could_be_race = match fault.failure.reason {
            Reason::SignedOut => true,
            Reason::Failed | Reason::Empty => fault.moment == Moment::Starting,
            _ => false,
        };
        could_be_race && self.lost_races < MAX_LOST_RACES && !self.limit.is_zero()
    }

    fn allowance(&self, fault: &Fault) -> Duration {
        let had_login = fault.failure.reason == Reason::SignedOut && self.has_model_spoken;
        match fault.failure.outlook {
            Outlook::Passing => self.limit,
            Outlook::NoResponse if self.has_endpoint_answered => self.limit,
            Outlook::NoResponse => self.limit.min(FOR_UNKNOWN_ENDPOINT),
            Outlook::LoginRefresh => self.limit.min(FOR_LOGIN),
            Outlook::Final if had_login => self.limit.min(FOR_LOGIN),
            Outlook::Final => Duration::ZERO,
        }
    }

    fn back_off(&self) -> Duration {
        let doublings = self.faults.saturating_sub(1).min(4);
        (FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE)
    }
}
