//! The credentials in the secret files that commands have opened.
//!
//! `grep -r TOKEN ~/code` reaches other projects' `.env` files. Refusing those would break a program that looks for its
//! settings in the folders above it. So they are masked in output, as the workspace's own are.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::policy::Credential;

#[derive(Default)]
pub struct OpenedSecrets(Mutex<LearnedValues>);

#[derive(Default)]
struct LearnedValues {
    in_order: Vec<Credential>,
    known: HashSet<Credential>,
}

impl OpenedSecrets {
    /// Call this before the command gets the file that holds them.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn add(&self, found: Vec<impl Into<Credential>>) {
        let LearnedValues { in_order, known } = &mut *self.0.lock().unwrap();
        let found = found.into_iter().map(Into::into);
        in_order.extend(found.filter(|credential| known.insert(credential.clone())));
    }

    /// Those that were found after the first `count`.
    pub fn after(&self, count: usize) -> Vec<Credential> {
        self.0.lock().unwrap().in_order[count..].to_vec()
    }
}
