//! The exit codes of the commands.

pub const SUCCESS: u8 = 0;
pub const ERROR: u8 = 1;
/// The command did its job only in part.
pub const PARTIAL: u8 = 3;
/// As the program `timeout` has it.
pub const TIMEOUT: u8 = 124;
/// As a shell has it for Ctrl-C.
pub const CANCELLED: u8 = 130;
