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
pub enum Link {
    Followed,
    Kept,
    /// It is followed unless the argument at this position has `AT_SYMLINK_NOFOLLOW`.
    ByFlags(usize),
}

#[derive(Clone, Copy)]
pub enum Call {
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
    SetAttribute(PathAt, Link),
    Bind,
    Connect,
    SendTo,
    SendMessage,
    SendMessages,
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

const EVERYWHERE: &[(c_long, Call)] = &[
    (libc::SYS_openat, Call::Open { at: at(0, 1), flags: 2 }),
    (libc::SYS_openat2, Call::OpenWithOptions { at: at(0, 1), options: 2 }),
    (libc::SYS_truncate, Call::Truncate(plain(0))),
    (libc::SYS_mkdirat, Call::MakeFolder(at(0, 1))),
    (libc::SYS_mknodat, Call::MakeNode(at(0, 1))),
    (libc::SYS_symlinkat, Call::MakeNode(at(1, 2))),
    (libc::SYS_linkat, Call::HardLink { from: at(0, 1), to: at(2, 3) }),
    (libc::SYS_unlinkat, Call::Remove(at(0, 1))),
    (SYS_RENAMEAT, Call::Rename { from: at(0, 1), to: at(2, 3), flags: None }),
    (libc::SYS_renameat2, Call::Rename { from: at(0, 1), to: at(2, 3), flags: Some(4) }),
    (libc::SYS_fchmodat, Call::SetAttribute(at(0, 1), Link::Followed)),
    (SYS_FCHMODAT2, Call::SetAttribute(at(0, 1), Link::ByFlags(3))),
    (libc::SYS_fchownat, Call::SetAttribute(at(0, 1), Link::ByFlags(4))),
    (libc::SYS_utimensat, Call::SetAttribute(at(0, 1), Link::ByFlags(3))),
    (libc::SYS_setxattr, Call::SetAttribute(plain(0), Link::Followed)),
    (libc::SYS_lsetxattr, Call::SetAttribute(plain(0), Link::Kept)),
    (libc::SYS_removexattr, Call::SetAttribute(plain(0), Link::Followed)),
    (libc::SYS_lremovexattr, Call::SetAttribute(plain(0), Link::Kept)),
    (SYS_SETXATTRAT, Call::SetAttribute(at(0, 1), Link::ByFlags(2))),
    (SYS_REMOVEXATTRAT, Call::SetAttribute(at(0, 1), Link::ByFlags(2))),
    (SYS_FILE_SETATTR, Call::SetAttribute(at(0, 1), Link::ByFlags(4))),
    (libc::SYS_bind, Call::Bind),
    (libc::SYS_connect, Call::Connect),
    (libc::SYS_sendto, Call::SendTo),
    (libc::SYS_sendmsg, Call::SendMessage),
    (libc::SYS_sendmmsg, Call::SendMessages),
];

#[cfg(target_arch = "x86_64")]
const OLDER: &[(c_long, Call)] = &[
    (libc::SYS_open, Call::Open { at: plain(0), flags: 1 }),
    (libc::SYS_creat, Call::Creat(plain(0))),
    (libc::SYS_mkdir, Call::MakeFolder(plain(0))),
    (libc::SYS_mknod, Call::MakeNode(plain(0))),
    (libc::SYS_symlink, Call::MakeNode(plain(1))),
    (libc::SYS_link, Call::HardLink { from: plain(0), to: plain(1) }),
    (libc::SYS_unlink, Call::Remove(plain(0))),
    (libc::SYS_rmdir, Call::Remove(plain(0))),
    (libc::SYS_rename, Call::Rename { from: plain(0), to: plain(1), flags: None }),
    (libc::SYS_chmod, Call::SetAttribute(plain(0), Link::Followed)),
    (libc::SYS_chown, Call::SetAttribute(plain(0), Link::Followed)),
    (libc::SYS_lchown, Call::SetAttribute(plain(0), Link::Kept)),
    (libc::SYS_utime, Call::SetAttribute(plain(0), Link::Followed)),
    (libc::SYS_utimes, Call::SetAttribute(plain(0), Link::Followed)),
    (libc::SYS_futimesat, Call::SetAttribute(at(0, 1), Link::Followed)),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[(c_long, Call)] = &[];

pub fn all() -> impl Iterator<Item = &'static (c_long, Call)> {
    EVERYWHERE.iter().chain(OLDER)
}

pub fn numbered(number: c_long) -> Option<Call> {
    all().find(|(known, _)| *known == number).map(|(_, call)| *call)
}
