//! Takes a command line apart into everything that it would run, open or set.
//!
//! This reads, in one pass, only the syntax that sh, bash and zsh agree on, and gives up on the rest. A
//! full parser does not fit: brush-parser 0.4 hangs, panics or overflows the stack on short malformed input.
//!
//! `posix` and `powershell` know the syntax. They hand each simple command to a `recorder`, which looks through
//! `wrappers` such as `env` and `sh -c`, and keeps track of the folder:
//!
//! ```text
//! cd src && env CI=1 make >log   ─►   Call(cd src)  Write(log)  Wrapper(env …)  Set(CI)  Call(make, in src)
//! ```

mod cursor;
mod limits;
mod part;
mod posix;
mod powershell;
mod recorder;
mod wrappers;

use std::path::Path;

pub use part::{PossibleFolders, ShellCall, ShellPart};
pub use powershell::PowerShellInvocation;
pub use wrappers::SHELLS;

use self::recorder::{Parsers, PartRecorder};

/// For a command line that starts in the workspace.
pub fn parse(source: &str) -> Vec<ShellPart> {
    parse_in(source, Path::new(""))
}

/// For a command line that starts in `folder`.
pub fn parse_in(source: &str, folder: &Path) -> Vec<ShellPart> {
    let parsers = Parsers { posix: posix::read, powershell: powershell::read };
    let mut recorder = PartRecorder::new(folder, parsers);
    recorder.read_posix(source);
    recorder.finish()
}
