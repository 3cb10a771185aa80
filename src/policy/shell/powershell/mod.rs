//! Reads a PowerShell script into the same parts as a POSIX command line.
//!
//! `statements`, `expressions` and `words` parse the subset that agents write into a `tree`, and give up on the
//! rest. `walk` follows the tree. A cmdlet that touches files is recorded as its POSIX twin, so one set of rules
//! serves both shells:
//!
//! ```text
//! ri -r -fo .\build, dist   ─►   rm -r -f ./build dist
//! ```

mod arguments;
mod cmdlets;
mod commands;
mod cursor;
mod dotnet;
mod expressions;
mod invocation;
mod objects;
mod statements;
mod tree;
mod twins;
mod variables;
mod walk;
mod words;

pub use arguments::with_forward_slashes;
pub use invocation::{Edition, Invocation};

use self::cursor::Cursor;
use self::walk::Walk;
use super::{MAX_COMMAND_BYTES, Script};

impl Script {
    pub(super) fn powershell(&mut self, source: &str, edition: Edition) {
        let is_odd = |character: char| character.is_control() && !matches!(character, '\n' | '\r' | '\t');
        let is_readable = source.len() <= MAX_COMMAND_BYTES && !source.contains(is_odd);
        match is_readable.then(|| Cursor::new(source).script()).flatten() {
            Some(statements) => self.maybe(|script| Walk::new(script, edition).script(&statements)),
            None => self.unknown_call(),
        }
    }
}
