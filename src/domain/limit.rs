use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What a command is about to do to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    MakeFolder,
    /// Makes a file or a link that is not there yet.
    Create,
    /// Either keeps the old content.
    AppendOrSetMode,
    /// Opens it to read and write, as a database does. It may then change any part, or none.
    WriteInPlace,
    Overwrite,
    Remove,
    /// Renames it, with all that is below it.
    MoveAway,
    /// Renames something else to this name.
    MoveOnto,
}

impl Touch {
    /// Whether what is at the path now will be gone from there.
    pub fn destroys(self) -> bool {
        matches!(self, Self::Overwrite | Self::Remove | Self::MoveAway | Self::MoveOnto)
    }

    pub fn is_move(self) -> bool {
        matches!(self, Self::MoveAway | Self::MoveOnto)
    }
}

/// Something that the sandbox kept a command from doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "limit", rename_all = "snake_case")]
pub enum Limit {
    Write {
        path: PathBuf,
        /// The entry of `extra_write_roots` that would allow it, unless that would open up the whole home folder.
        root: Option<PathBuf>,
    },
    Git {
        path: PathBuf,
    },
    /// A file through which a CLI grants permissions or runs code.
    Settings {
        path: PathBuf,
    },
    /// Data that git does not hold, and of which undo could not keep a copy.
    Irreplaceable {
        path: PathBuf,
    },
    /// An ignored file that can only be read, as there is no room for a copy.
    TooLargeToCopy {
        path: PathBuf,
    },
    Secret {
        path: PathBuf,
    },
    /// A host that the proxy does not serve.
    Host {
        host: String,
    },
    /// A connection that does not go through the proxy.
    Address {
        address: String,
    },
    NameLookup,
    Socket {
        path: PathBuf,
    },
    /// A process that no command of the session has started.
    Signal {
        pid: i32,
        program: String,
    },
    /// A system that does not tell which limit it was.
    Unnamed,
}

/// Reads after "it may not".
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write { path, .. } => write!(f, "write {}", path.display()),
            Self::Git { path } => write!(f, "change {}, which is git's", path.display()),
            Self::Settings { path } => write!(f, "change {}, a CLI's settings", path.display()),
            Self::Irreplaceable { path } => {
                write!(f, "move, remove or overwrite {}, which undo could not bring back", path.display())
            }
            Self::TooLargeToCopy { path } => {
                write!(f, "open {} for writing, as it is too large to be copied first", path.display())
            }
            Self::Secret { path } => write!(f, "open {}, which is private", path.display()),
            Self::Host { host } => write!(f, "reach {host}"),
            Self::Address { address } => write!(f, "connect to {address}"),
            Self::NameLookup => f.write_str("look up hosts by itself"),
            Self::Socket { path } => write!(f, "connect to the socket {}", path.display()),
            Self::Signal { pid, program } => {
                write!(f, "stop or signal {program} (pid {pid}), which this session's commands did not start")
            }
            Self::Unnamed => f.write_str("do what its output calls not permitted"),
        }
    }
}

/// A command that ran, and failed because of a limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    pub command: String,
    #[serde(flatten)]
    pub limit: Limit,
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (in the sandbox it may not {})", super::text::one_line(&self.command, 160), self.limit)
    }
}
