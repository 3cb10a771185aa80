//! Workflows: scripts that run agents.
//!
//! A run is a session whose worker carries out a script in place of a backend. Each agent that the script asks for is a
//! *step*, and a session of its own.
//!
//! ```text
//! library, definition, arguments   finding a workflow, and reading it
//! launch                           in a front end: checking a request, and starting the run
//! script, prelude.js               the script's engine, which knows only calls and their results
//! conductor                        in the run's worker: turning calls into steps, until the script ends
//! calls, nested, value             what a call asks for, within which limits, and what it gets back
//! history, recall                  what the journal has for a call, and whether that still answers it
//! steps, invention                 doing what is asked; a dry run's answer
//! table, verdict                   the steps' rows, and which failures were made good
//! ```

mod arguments;
mod calls;
mod conductor;
mod definition;
mod history;
mod invention;
mod launch;
mod library;
mod nested;
mod recall;
mod script;
mod steps;
mod table;
mod value;
mod verdict;

pub use arguments::GivenArguments;
pub use conductor::run_script;
pub use definition::Workflow;
pub use launch::{Launched, RunRequest, start};
pub use library::{list, overview};

/// How to write one.
pub const GUIDE: &str = include_str!("../../docs/writing-workflows.md");
