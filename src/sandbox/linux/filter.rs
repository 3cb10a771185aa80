//! The seccomp filter: which system calls wait for the listener, and which are refused outright.

use std::io;
use std::mem::{offset_of, size_of};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

use super::calls::{self, Syscall};
use crate::sandbox::attention::{Attention, ReadAttention};

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;
const NO_SUCH_CALL: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const NO_SUCH_FAMILY: u32 = libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32;
pub const WRITING_FLAGS: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
/// x32 programs use the same architecture's tag, with this bit in each call's number.
const X32_BIT: u32 = 0x4000_0000;

pub struct Filter {
    program: Vec<sock_filter>,
    /// Lets the one `sendmsg` through that hands the listener over, as nobody could answer it yet.
    password: u32,
}

impl Filter {
    pub fn for_command(attention: Attention) -> io::Result<Self> {
        let password = fastrand::u32(1..);
        let heard = calls::all().map(|(number, call)| (*number, when_to_notify(*call, attention, password)));
        let refused = [
            // These open and connect without any of the calls that the listener hears of.
            (libc::SYS_io_uring_setup, vec![give(NO_SUCH_CALL)]),
            (libc::SYS_open_by_handle_at, vec![give(NO_SUCH_CALL)]),
            (libc::SYS_socket, only_usual_sockets()),
        ];
        Ok(Self { program: by_call(heard.chain(refused))?, password })
    }

    /// For a listener that only hears of writes.
    pub fn for_writes() -> io::Result<Self> {
        let writes =
            calls::all().filter(|(_, call)| call.names_file() || matches!(call, Syscall::SetHandler));
        let heard = writes.map(|(number, call)| (*number, when_to_notify(*call, Attention::default(), 0)));
        let refused = [(libc::SYS_io_uring_setup, vec![give(NO_SUCH_CALL)])];
        Ok(Self { program: by_call(heard.chain(refused))?, password: 0 })
    }

    /// Puts this thread under the filter, and sends the listener as [`crate::sandbox::wire`] would. It
    /// runs between `fork` and `exec`, so it must not allocate.
    #[expect(unsafe_code)]
    pub fn install(&self, worker: &UnixStream) -> io::Result<()> {
        #[repr(C)]
        struct Rights(libc::cmsghdr, RawFd);

        let checked =
            |result: libc::c_long| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
        let program =
            libc::sock_fprog { len: self.program.len() as u16, filter: self.program.as_ptr().cast_mut() };
        // Once the listener has a call, a signal does not make it start again.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: each pointer is to a value that outlives its call, and all zeros are valid for both
        // headers. The listener is closed on `exec`, so the command never has it.
        unsafe {
            let listener =
                checked(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))?;
            let mut rights = Rights(std::mem::zeroed(), listener as RawFd);
            rights.0.cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
            (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            let mut length = [0_u8; 4];
            let mut data = libc::iovec { iov_base: length.as_mut_ptr().cast(), iov_len: length.len() };
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
            (message.msg_control, message.msg_controllen) =
                ((&raw mut rights).cast(), size_of::<Rights>() as _);
            checked(libc::syscall(libc::SYS_sendmsg, worker.as_raw_fd(), &message, 0, self.password))
                .map(drop)
        }
    }
}

/// A program that runs the instructions which are given for a call's number, and allows any other call.
fn by_call(cases: impl Iterator<Item = (libc::c_long, Vec<sock_filter>)>) -> io::Result<Vec<sock_filter>> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => 0xC000_003E,
        "aarch64" => 0xC000_00B7,
        other => return Err(io::Error::other(format!("there is no filter for {other} processors"))),
    };
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, architecture, 1, 0),
        give(NO_SUCH_CALL),
        load(offset_of!(seccomp_data, nr)),
        jump(BPF_JGE, X32_BIT, 0, 1),
        give(NO_SUCH_CALL),
    ];
    for (number, then) in cases {
        program.push(jump(BPF_JEQ, number as u32, 0, then.len() as u8));
        program.extend(then);
    }
    program.push(give(ALLOW));
    Ok(program)
}

fn when_to_notify(call: Syscall, attention: Attention, password: u32) -> Vec<sock_filter> {
    match call {
        Syscall::Open { flags, .. } if attention.to_reads == ReadAttention::Unheard => {
            vec![argument(flags), jump(BPF_JSET, WRITING_FLAGS as u32, 0, 1), give(NOTIFY), give(ALLOW)]
        }
        // Neither flag gives a way to a file's content.
        Syscall::Open { flags, .. } => vec![
            argument(flags),
            jump(BPF_JSET, (libc::O_DIRECTORY | libc::O_PATH) as u32, 1, 0),
            give(NOTIFY),
            give(ALLOW),
        ],
        Syscall::Signal | Syscall::SignalByDescriptor if !attention.to_signals => vec![give(ALLOW)],
        // Signal 0 only asks whether the process is there.
        Syscall::Signal | Syscall::SignalByDescriptor => {
            vec![argument(1), jump(BPF_JEQ, 0, 1, 0), give(NOTIFY), give(ALLOW)]
        }
        // With no new action, the call only asks for the present one.
        Syscall::SetHandler => {
            [vec![argument(0), jump(BPF_JEQ, libc::SIGCHLD as u32, 1, 0), give(ALLOW)], unless_null(1)]
                .concat()
        }
        // With no path these act on an open file, and with no address on a connected socket.
        Syscall::SetAttribute(at, _) => unless_null(at.path),
        Syscall::SendTo => unless_null(4),
        Syscall::SendMessage => vec![argument(3), jump(BPF_JEQ, password, 1, 0), give(NOTIFY), give(ALLOW)],
        _ => vec![give(NOTIFY)],
    }
}

/// SCTP connects through a socket option, and the other families have addresses that we do not read.
fn only_usual_sockets() -> Vec<sock_filter> {
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let mut program =
        vec![argument(2), jump(BPF_JEQ, libc::IPPROTO_SCTP as u32, 0, 1), give(NO_SUCH_FAMILY), argument(0)];
    program.extend(families.into_iter().flat_map(|family| [jump(BPF_JEQ, family as u32, 0, 1), give(ALLOW)]));
    program.push(give(NO_SUCH_FAMILY));
    program
}

fn unless_null(position: usize) -> Vec<sock_filter> {
    let upper_half = load(offset_of!(seccomp_data, args) + 8 * position + 4);
    vec![
        argument(position),
        jump(BPF_JEQ, 0, 0, 2),
        upper_half,
        jump(BPF_JEQ, 0, 1, 0),
        give(NOTIFY),
        give(ALLOW),
    ]
}

/// Loads the lower half of an argument.
fn argument(position: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + 8 * position)
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

/// Skips `if_true` or `if_false` instructions.
fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: if_true, jf: if_false, k: value }
}

fn give(verdict: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: verdict }
}
