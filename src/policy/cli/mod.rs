//! What a CLI brings to a turn: files and tools for its model, rules of its own, and a shell.
//!
//! A backend reports these as facts. What follows from them is decided here.

mod denials;
mod provided;
mod shell;

pub(super) use denials::ProjectDenials;
pub use denials::{Denial, FilePattern};
pub use provided::{Provided, ProvidedFiles};
pub use shell::script_in_trusted_shell;
