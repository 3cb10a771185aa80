//! What the wrapper and the worker say to each other.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::kernel::Jail;
use crate::config::Env;

/// Sent with the wrapper's stdout and stderr.
#[derive(Serialize, Deserialize)]
pub struct CommandStart {
    /// What the shell was given with `-c`, or else the program's words.
    pub script: String,
    pub wants_login: bool,
    pub env: Env,
}

#[derive(Serialize, Deserialize)]
pub enum StartDecision {
    RunUnconfined,
    /// Let the user's profile set up the environment, outside the sandbox, and then ask again. A profile may write to the
    /// home folder, which the sandbox would refuse. It may also export keys, which are taken out afterwards.
    LogInFirst,
    Refuse(String),
    /// Sent with the new stdout and stderr, then the jail's descriptor and the way out, where there are any.
    Confine(Box<ConfinementPlan>),
}

#[derive(Serialize, Deserialize)]
pub struct ConfinementPlan {
    pub env: Env,
    pub jail: Jail,
    /// Variables that the shell's own start-up files must not bring back.
    pub withheld: Vec<String>,
    /// The programs of the calls that may run outside.
    pub leaving: Vec<String>,
}

/// The last message of each side: the shell's exit code, and then that all its output has been passed on.
#[derive(Serialize, Deserialize)]
pub struct CommandEnded(pub i32);

/// Asks for a call to be run outside the sandbox. Sent from inside it, with the three standard streams.
#[derive(Serialize, Deserialize)]
pub struct OutsideRequest {
    pub words: Vec<OsString>,
    pub env: Env,
}

#[derive(Serialize, Deserialize)]
pub enum OutsideReply {
    Ran(CommandEnded),
    NotAllowed,
}
