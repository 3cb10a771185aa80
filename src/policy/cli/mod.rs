//! What a CLI brings to a turn: files and tools for its model, rules of its own, and a shell.
//!
//! A backend reports these as facts. What follows from them is decided here.

mod provided;
mod rules;
mod shell;

pub use provided::{Files, Provided};
pub use shell::script_in_trusted_shell;
