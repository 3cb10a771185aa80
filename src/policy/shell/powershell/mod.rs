//! Reads a PowerShell script into the same parts as a POSIX command line.
//!
//! `grammar`, with `strings` and `tokens`, parses the subset that agents write into a `tree`, and gives up on the
//! rest. `walk` follows the tree. A cmdlet that touches files is recorded as its *twin*, the POSIX command that does
//! the same, so one set of rules serves both shells:
//!
//! ```text
//! ri -r -fo .\build, dist   ─►   rm -r -f ./build dist
//! ```

mod arguments;
mod characters;
mod cmdlets;
mod commands;
mod dotnet;
mod grammar;
mod invocation;
mod objects;
mod strings;
mod tokens;
mod tree;
mod twins;
mod variables;
mod walk;

pub use arguments::with_forward_slashes;
pub use invocation::{Edition, PowerShellInvocation};
pub use walk::read;
