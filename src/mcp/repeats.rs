//! Calls whose result may never have reached the model, which then tends to make them again.

use std::collections::VecDeque;

use tokio::time::Instant;

use crate::session::Subject;

const MAX_REMEMBERED: usize = 256;

pub const JOINED: &str = "An earlier call with these arguments is still running, so this one joined it and started \
    nothing. To run the task a second time, give it another `label`.";

#[derive(Default)]
pub struct Repeats(VecDeque<EarlierCall>);

struct EarlierCall {
    fingerprint: blake3::Hash,
    subjects: Vec<Subject>,
    /// Before this, the same arguments mean a second task. A host may give up on a call without telling us.
    joinable_from: Instant,
}

impl Repeats {
    pub fn remember(&mut self, fingerprint: blake3::Hash, subjects: Vec<Subject>, joinable_from: Instant) {
        self.forget(fingerprint);
        self.0.push_front(EarlierCall { fingerprint, subjects, joinable_from });
        self.0.truncate(MAX_REMEMBERED);
    }

    pub fn forget(&mut self, fingerprint: blake3::Hash) {
        self.0.retain(|call| call.fingerprint != fingerprint);
    }

    /// What a call with this fingerprint would join, if that is still running.
    pub fn earlier(&self, fingerprint: blake3::Hash) -> Option<Vec<Subject>> {
        let call = self.0.iter().find(|call| call.fingerprint == fingerprint)?;
        (call.joinable_from <= Instant::now()).then(|| call.subjects.clone())
    }
}
