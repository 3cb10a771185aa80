//! The credentials in the secret files that commands have opened.
//!
//! `grep -r TOKEN ~/code` reaches other projects' `.env` files. Refusing those would break a program that looks for its
//! settings in the folders above it. So they are masked in output, as the workspace's own are.

use std::collections::HashSet;
use std::sync::Mutex;

#[derive(Default)]
pub struct OpenedSecrets(Mutex<LearnedValues>);

#[derive(Default)]
struct LearnedValues {
    in_order: Vec<String>,
    known: HashSet<String>,
}

impl OpenedSecrets {
    /// Call this before the command gets the file that holds them.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn add(&self, found: Vec<String>) {
        let LearnedValues { in_order, known } = &mut *self.0.lock().unwrap();
        in_order.extend(found.into_iter().filter(|credential| known.insert(credential.clone())));
    }

    /// Those that were found after the first `count`.
    pub fn after(&self, count: usize) -> Vec<String> {
        self.0.lock().unwrap().in_order[count..].to_vec()
    }
}
