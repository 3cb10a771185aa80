//! Bounds on the work that one command line can cause. Past one of them, the line counts as not understood.

pub const MAX_COMMAND_BYTES: usize = 256 * 1024;
pub const MAX_PARTS: usize = 1000;
pub const MAX_FOLDERS: usize = 16;
/// Commands within commands: subshells, substitutions, `sh -c` and wrappers.
pub const MAX_DEPTH: usize = 16;
