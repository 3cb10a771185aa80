//! A system call that waits for our answer, and what its arguments mean in the process that made it.

use std::ffi::{OsStr, OsString};
use std::fs::FileType;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::calls::{LinkHandling, PathAt};

const PAGE_BYTES: usize = 4096;
const MAX_LINKS: usize = 40;

/// What a path means if its last name is a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Followed,
    Kept,
}

pub struct HeldSyscall(libc::seccomp_notif);

/// Where a path leads. No folder in it is a link.
pub struct ResolvedPath {
    pub path: PathBuf,
    /// `None` when nothing is there.
    pub kind: Option<FileType>,
}

pub enum SocketTarget {
    Internet(SocketAddr),
    /// As the process wrote it.
    Socket(PathBuf),
    /// A Unix socket with no file, named with `@` first.
    Abstract(PathBuf),
    /// The kernel itself, or no address at all.
    Harmless,
}

impl HeldSyscall {
    #[expect(unsafe_code)]
    pub fn receive(listener: &OwnedFd) -> io::Result<Self> {
        // SAFETY: the structure holds only integers, and the kernel wants it zeroed before it fills it.
        unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            match libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) {
                0 => Ok(Self(call)),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    /// For a call that was interrupted before we received it. It needs no answer.
    pub fn from_registers(caller: Pid, number: u64, args: [u64; 6]) -> Self {
        let data = libc::seccomp_data { nr: number as i32, arch: 0, instruction_pointer: 0, args };
        Self(libc::seccomp_notif { id: 0, pid: caller.as_raw().cast_unsigned(), flags: 0, data })
    }

    /// Lets the call go on, or has it fail with this error number. A process that has died needs neither.
    #[expect(unsafe_code)]
    pub fn answer(&self, listener: &OwnedFd, verdict: Result<(), i32>) {
        let (error, flags) = match verdict {
            Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(number) => (-number, 0),
        };
        let mut answer = libc::seccomp_notif_resp { id: self.0.id, val: 0, error, flags };
        // SAFETY: the kernel only reads the structure.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }

    pub fn number(&self) -> libc::c_long {
        self.0.data.nr.into()
    }

    /// The thread that made the call.
    pub fn caller(&self) -> u32 {
        self.0.pid
    }

    /// The file that the calling process runs.
    pub fn program(&self) -> io::Result<PathBuf> {
        std::fs::read_link(self.proc_entry("exe"))
    }

    /// LeakSanitizer traces its own process as that exits, and fails if another tracer is there.
    pub fn has_leak_checker(&self) -> bool {
        let libraries = std::fs::read_to_string(self.proc_entry("maps")).unwrap_or_default();
        ["libasan", "liblsan", "libclang_rt"].iter().any(|name| libraries.contains(name))
    }

    pub fn argument(&self, position: usize) -> usize {
        self.0.data.args[position] as usize
    }

    pub fn last_link(&self, handling: LinkHandling) -> LastLink {
        match handling {
            LinkHandling::Followed => LastLink::Followed,
            LinkHandling::ByFlags(flags) if self.argument(flags) as i32 & libc::AT_SYMLINK_NOFOLLOW == 0 => {
                LastLink::Followed
            }
            LinkHandling::Kept | LinkHandling::ByFlags(_) => LastLink::Kept,
        }
    }

    /// Whether the process may be one of git's commands that only read, but also refresh the index.
    pub fn is_by_reading_git(&self) -> bool {
        let line = std::fs::read(self.proc_entry("cmdline")).unwrap_or_default();
        let mut words = line.split(|byte| *byte == 0).skip(1);
        while let Some(word) = words.next() {
            match word {
                b"-C" | b"-c" | b"--git-dir" | b"--work-tree" => _ = words.next(),
                [b'-', ..] => {}
                b"update-index" => return words.any(|option| option.ends_with(b"-refresh")),
                command => return matches!(command, b"diff" | b"status" | b"describe"),
            }
        }
        false
    }

    pub fn bytes(&self, address: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address, len: length }];
        let count = process_vm_readv(
            Pid::from_raw(self.0.pid.cast_signed()),
            &mut [IoSliceMut::new(&mut bytes)],
            &remote,
        )?;
        if count < length { Err(io::Error::from_raw_os_error(libc::EFAULT)) } else { Ok(bytes) }
    }

    pub fn word(&self, address: usize) -> io::Result<usize> {
        Ok(usize::from_ne_bytes(self.bytes(address, size_of::<usize>())?.try_into().unwrap_or_default()))
    }

    pub fn set_word(&self, address: usize, word: usize) -> io::Result<()> {
        let bytes = word.to_ne_bytes();
        let remote = [RemoteIoVec { base: address, len: bytes.len() }];
        process_vm_writev(Pid::from_raw(self.0.pid.cast_signed()), &[IoSlice::new(&bytes)], &remote)?;
        Ok(())
    }

    /// As the process wrote it.
    pub fn path(&self, at: PathAt) -> io::Result<OsString> {
        self.text(self.argument(at.path))
    }

    /// `None` for a pipe, a deleted file or anything in `/proc`, which we leave to Landlock.
    pub fn find(&self, at: PathAt, last_link: LastLink) -> io::Result<Option<ResolvedPath>> {
        let folder =
            at.folder.map(|position| self.argument(position) as i32).filter(|it| *it != libc::AT_FDCWD);
        self.resolve(folder, self.path(at)?.as_ref(), last_link)
    }

    pub fn resolve(
        &self,
        folder: Option<i32>,
        path: &Path,
        last_link: LastLink,
    ) -> io::Result<Option<ResolvedPath>> {
        let base = || {
            folder.map_or_else(
                || self.proc_entry("cwd"),
                |descriptor| self.proc_entry(format!("fd/{descriptor}")),
            )
        };
        // An empty path stands for the descriptor itself.
        let follows_link = last_link == LastLink::Followed || path.as_os_str().is_empty();
        let mut path = match path.is_absolute() {
            true => path.to_owned(),
            false => std::fs::read_link(base())?.join(path),
        };
        for _ in 0..MAX_LINKS {
            path = self.with_real_folders(&path)?;
            let kind = path.symlink_metadata().ok().map(|metadata| metadata.file_type());
            if !(follows_link && kind.is_some_and(|kind| kind.is_symlink())) {
                return Ok((!path.starts_with("/proc")).then_some(ResolvedPath { path, kind }));
            }
            let target = std::fs::read_link(&path)?;
            if path.starts_with("/proc") && target.is_absolute() && !target.exists() {
                return Ok(None);
            }
            path = path.with_file_name(target);
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }

    pub fn address(&self, pointer: usize, length: usize) -> io::Result<SocketTarget> {
        // The kernel takes the length as 32 bits, whatever the rest of the register holds.
        let length = (length as u32 as usize).min(size_of::<libc::sockaddr_storage>());
        if pointer == 0 || length < 2 {
            return Ok(SocketTarget::Harmless);
        }
        let bytes = self.bytes(pointer, length)?;
        let port = || u16::from_be_bytes([bytes[2], bytes[3]]);
        Ok(match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
            // UDP sends to an address of no family as if it were IPv4. All zeros undo a `connect`.
            libc::AF_INET | libc::AF_UNSPEC if length >= 8 && bytes[..8] != [0; 8] => {
                SocketTarget::Internet((Ipv4Addr::new(bytes[4], bytes[5], bytes[6], bytes[7]), port()).into())
            }
            libc::AF_INET6 if length >= 24 => SocketTarget::Internet(
                (Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|at| bytes[8 + at])), port()).into(),
            ),
            libc::AF_UNIX => match &bytes[2..] {
                [] => SocketTarget::Harmless,
                [0, name @ ..] => SocketTarget::Abstract(format!("@{}", name.escape_ascii()).into()),
                name => SocketTarget::Socket(
                    OsStr::from_bytes(name.split(|byte| *byte == 0).next().unwrap_or(name)).into(),
                ),
            },
            _ => SocketTarget::Harmless,
        })
    }

    /// Reads no further than each page's end, as the next page may not be mapped.
    fn text(&self, mut address: usize) -> io::Result<OsString> {
        let mut text = Vec::new();
        while text.len() <= libc::PATH_MAX as usize {
            let piece = self.bytes(address, (PAGE_BYTES - address % PAGE_BYTES).min(256))?;
            address += piece.len();
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
        Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
    }

    /// A path in the folder that `/proc` has for the calling process.
    fn proc_entry(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/{}", self.0.pid)).join(name)
    }

    fn with_real_folders(&self, path: &Path) -> io::Result<PathBuf> {
        // These would lead to our own process.
        let own = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")];
        let own = own
            .iter()
            .find_map(|(name, within)| Some(self.proc_entry(within).join(path.strip_prefix(name).ok()?)));
        let path: PathBuf = own.as_deref().unwrap_or(path).components().collect();
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return path.canonicalize() };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mode = Mode::empty();
        // Nearly always the folder is already written as it is, which one call proves.
        let has_dots = folder.components().any(|part| part == std::path::Component::ParentDir);
        if !has_dots && rustix::fs::openat2(CWD, folder, flags, mode, ResolveFlags::NO_SYMLINKS).is_ok() {
            return Ok(path);
        }
        let opened = rustix::fs::open(folder, flags, mode)?;
        Ok(std::fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd()))?.join(name))
    }
}

/// From Linux 6.6 this makes each answer several times quicker. An older kernel refuses it, to no harm.
#[expect(unsafe_code)]
pub fn wake_on_the_same_core(listener: &OwnedFd) {
    const SET_FLAGS: u32 = 0x4008_2104;
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: the request takes a number, and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS as _, SYNC_WAKE_UP) };
}
