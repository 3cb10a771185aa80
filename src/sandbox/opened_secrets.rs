//! The credentials in the secret files that commands have opened.
//!
//! `grep -r TOKEN ~/code` reaches other projects' `.env` files. Refusing those would break a program that looks for its
//! settings in the folders above it. So they are masked in output, as the workspace's own are.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;

use crate::policy;

#[derive(Default)]
pub struct OpenedSecrets(Mutex<LearnedValues>);

#[derive(Default)]
struct LearnedValues {
    in_order: Vec<String>,
    known: HashSet<String>,
}

impl OpenedSecrets {
    /// Call this before the command gets the file.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn note(&self, path: &Path) {
        let found = policy::credential_values_below(path);
        let LearnedValues { in_order, known } = &mut *self.0.lock().unwrap();
        in_order.extend(found.into_iter().filter(|credential| known.insert(credential.clone())));
    }

    /// Those that were found after the first `count`.
    pub fn after(&self, count: usize) -> Vec<String> {
        self.0.lock().unwrap().in_order[count..].to_vec()
    }
}
