//! The system calls that the listener hears of, and which of their arguments say what.

use libc::c_long;

/// The positions of a path, and of the folder descriptor that it is relative to.
#[derive(Clone, Copy)]
pub struct PathAt {
    pub folder: Option<usize>,
    pub path: usize,
}

/// Whether a call acts on a link at the end of its path, or on what the link leads to.
#[derive(Clone, Copy)]
pub enum LinkHandling {
    Followed,
    Kept,
    /// It is followed unless the argument at this position has `AT_SYMLINK_NOFOLLOW`.
    ByFlags(usize),
}

#[derive(Clone, Copy)]
pub enum Syscall {
    Open {
        at: PathAt,
        flags: usize,
    },
    /// `openat2`, whose flags are in memory.
    OpenWithOptions {
        at: PathAt,
        options: usize,
    },
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Creat(PathAt),
    Truncate(PathAt),
    /// Its first argument is a descriptor.
    TruncateOpenFile,
    MakeFolder(PathAt),
    /// A symbolic link, a pipe or a socket.
    MakeNode(PathAt),
    HardLink {
        from: PathAt,
        to: PathAt,
    },
    Remove(PathAt),
    Rename {
        from: PathAt,
        to: PathAt,
        flags: Option<usize>,
    },
    /// Sets a mode, an owner, times or extended attributes, none of which Landlock limits.
    SetAttribute(PathAt, LinkHandling),
    Bind,
    Connect,
    SendTo,
    SendMessage,
    SendMessages,
    /// Its arguments are a process or a group, and a signal.
    Signal,
    /// The same, with a descriptor for the process.
    SignalByDescriptor,
    /// Its arguments are a signal, and what is to be done when that arrives.
    SetHandler,
}

impl Syscall {
    /// False for a call that is about a socket, a process or a file that is open already.
    pub fn names_file(self) -> bool {
        !matches!(
            self,
            Self::TruncateOpenFile
                | Self::Bind
                | Self::Connect
                | Self::SendTo
                | Self::SendMessage
                | Self::SendMessages
                | Self::Signal
                | Self::SignalByDescriptor
                | Self::SetHandler
        )
    }
}

const fn at(folder: usize, path: usize) -> PathAt {
    PathAt { folder: Some(folder), path }
}

const fn plain(path: usize) -> PathAt {
    PathAt { folder: None, path }
}

/// Calls newer than the `libc` crate's tables have one number on every processor.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;
#[cfg(target_arch = "x86_64")]
const SYS_RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(not(target_arch = "x86_64"))]
const SYS_RENAMEAT: c_long = 38;

const EVERYWHERE: &[(c_long, Syscall)] = &[
    (libc::SYS_openat, Syscall::Open { at: at(0, 1), flags: 2 }),
    (libc::SYS_openat2, Syscall::OpenWithOptions { at: at(0, 1), options: 2 }),
    (libc::SYS_truncate, Syscall::Truncate(plain(0))),
    (libc::SYS_ftruncate, Syscall::TruncateOpenFile),
    (libc::SYS_mkdirat, Syscall::MakeFolder(at(0, 1))),
    (libc::SYS_mknodat, Syscall::MakeNode(at(0, 1))),
    (libc::SYS_symlinkat, Syscall::MakeNode(at(1, 2))),
    (libc::SYS_linkat, Syscall::HardLink { from: at(0, 1), to: at(2, 3) }),
    (libc::SYS_unlinkat, Syscall::Remove(at(0, 1))),
    (SYS_RENAMEAT, Syscall::Rename { from: at(0, 1), to: at(2, 3), flags: None }),
    (libc::SYS_renameat2, Syscall::Rename { from: at(0, 1), to: at(2, 3), flags: Some(4) }),
    (libc::SYS_fchmodat, Syscall::SetAttribute(at(0, 1), LinkHandling::Followed)),
    (SYS_FCHMODAT2, Syscall::SetAttribute(at(0, 1), LinkHandling::ByFlags(3))),
    (libc::SYS_fchownat, Syscall::SetAttribute(at(0, 1), LinkHandling::ByFlags(4))),
    (libc::SYS_utimensat, Syscall::SetAttribute(at(0, 1), LinkHandling::ByFlags(3))),
    (libc::SYS_setxattr, Syscall::SetAttribute(plain(0), LinkHandling::Followed)),
    (libc::SYS_lsetxattr, Syscall::SetAttribute(plain(0), LinkHandling::Kept)),
    (libc::SYS_removexattr, Syscall::SetAttribute(plain(0), LinkHandling::Followed)),
    (libc::SYS_lremovexattr, Syscall::SetAttribute(plain(0), LinkHandling::Kept)),
    (SYS_SETXATTRAT, Syscall::SetAttribute(at(0, 1), LinkHandling::ByFlags(2))),
    (SYS_REMOVEXATTRAT, Syscall::SetAttribute(at(0, 1), LinkHandling::ByFlags(2))),
    (SYS_FILE_SETATTR, Syscall::SetAttribute(at(0, 1), LinkHandling::ByFlags(4))),
    (libc::SYS_bind, Syscall::Bind),
    (libc::SYS_connect, Syscall::Connect),
    (libc::SYS_sendto, Syscall::SendTo),
    (libc::SYS_sendmsg, Syscall::SendMessage),
    (libc::SYS_sendmmsg, Syscall::SendMessages),
    (libc::SYS_kill, Syscall::Signal),
    (libc::SYS_rt_sigqueueinfo, Syscall::Signal),
    (libc::SYS_pidfd_send_signal, Syscall::SignalByDescriptor),
    (libc::SYS_rt_sigaction, Syscall::SetHandler),
];

#[cfg(target_arch = "x86_64")]
const OLDER: &[(c_long, Syscall)] = &[
    (libc::SYS_open, Syscall::Open { at: plain(0), flags: 1 }),
    (libc::SYS_creat, Syscall::Creat(plain(0))),
    (libc::SYS_mkdir, Syscall::MakeFolder(plain(0))),
    (libc::SYS_mknod, Syscall::MakeNode(plain(0))),
    (libc::SYS_symlink, Syscall::MakeNode(plain(1))),
    (libc::SYS_link, Syscall::HardLink { from: plain(0), to: plain(1) }),
    (libc::SYS_unlink, Syscall::Remove(plain(0))),
    (libc::SYS_rmdir, Syscall::Remove(plain(0))),
    (libc::SYS_rename, Syscall::Rename { from: plain(0), to: plain(1), flags: None }),
    (libc::SYS_chmod, Syscall::SetAttribute(plain(0), LinkHandling::Followed)),
    (libc::SYS_chown, Syscall::SetAttribute(plain(0), LinkHandling::Followed)),
    (libc::SYS_lchown, Syscall::SetAttribute(plain(0), LinkHandling::Kept)),
    (libc::SYS_utime, Syscall::SetAttribute(plain(0), LinkHandling::Followed)),
    (libc::SYS_utimes, Syscall::SetAttribute(plain(0), LinkHandling::Followed)),
    (libc::SYS_futimesat, Syscall::SetAttribute(at(0, 1), LinkHandling::Followed)),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[(c_long, Syscall)] = &[];

pub fn all() -> impl Iterator<Item = &'static (c_long, Syscall)> {
    EVERYWHERE.iter().chain(OLDER)
}

pub fn numbered(number: c_long) -> Option<Syscall> {
    all().find(|(known, _)| *known == number).map(|(_, call)| *call)
}
