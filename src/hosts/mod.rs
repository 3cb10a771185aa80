//! The MCP hosts: where each keeps its list of servers, and our entry in it.

mod entry;
mod file;
mod format;
mod host;
mod json;
mod program;
mod toml;

pub use entry::{Registered, ServerEntry};
pub use file::HostFile;
pub use host::{Host, SettingsScope};
pub use program::lasting_program;
