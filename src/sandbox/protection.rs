use std::fmt;
use std::sync::OnceLock;

use serde::Serialize;

use crate::config::Config;

/// What this machine's kernel does for us.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Protection {
    /// Landlock, and a seccomp listener that sees each write and connection.
    Landlock,
    Seatbelt,
    /// Landlock without the listener. It limits files, and the rules decide which commands run.
    FilesOnly {
        why: String,
    },
    None {
        why: String,
    },
}

impl Protection {
    /// The first call builds a sandbox around a small program, and sees whether it holds.
    pub fn of(config: &Config) -> Self {
        static TESTED: OnceLock<Protection> = OnceLock::new();
        if !config.settings.sandbox {
            return Self::None { why: "the config has sandbox = false".to_owned() };
        }
        TESTED.get_or_init(Self::by_self_test).clone()
    }

    #[cfg(unix)]
    fn by_self_test() -> Self {
        use super::enforcement::SelfTestFailure;

        match super::kernel::self_test() {
            Ok(()) if cfg!(target_os = "linux") => Self::Landlock,
            Ok(()) => Self::Seatbelt,
            Err(SelfTestFailure::NoListener(why)) => Self::FilesOnly { why },
            Err(SelfTestFailure::NoSandbox(why)) => Self::None { why },
        }
    }

    #[cfg(not(unix))]
    fn by_self_test() -> Self {
        Self::None { why: "there is none for this system".to_owned() }
    }

    /// Whether any command may run in it.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Landlock | Self::Seatbelt)
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::None { .. })
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Landlock => f.write_str("Landlock and seccomp"),
            Self::Seatbelt => f.write_str("Seatbelt"),
            Self::FilesOnly { why } => {
                write!(f, "Landlock alone, which limits files but not .git or the network, because {why}")
            }
            Self::None { why } => write!(f, "none, because {why}"),
        }
    }
}

impl Serialize for Protection {
    fn serialize<S: serde::Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        target.collect_str(self)
    }
}
