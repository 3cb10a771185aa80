//! Small programs for the sandbox's tests. Each exits with 1 and prints the error if it fails.
//!
//! - `tcp ADDRESS`, `udp ADDRESS`, `unix PATH`, `own-unix PATH`: connects or sends; the last listens first
//! - `get URL`, `tunnel URL`: fetches a page through `$http_proxy`, and prints the reply
//! - `without-landlock COMMAND…`, `with-a-listener COMMAND…`, `killed-for-landlock COMMAND…`: runs a command as on a
//!   lesser kernel

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};

pub fn run(args: &[String]) {
    let target = args[1].as_str();
    let done = match args[0].as_str() {
        "tcp" => TcpStream::connect(target).map(drop),
        "udp" => UdpSocket::bind("0.0.0.0:0").and_then(|socket| socket.send_to(b"x", target)).map(drop),
        "unix" => UnixStream::connect(target).map(drop),
        "own-unix" => UnixListener::bind(target).and_then(|_listener| UnixStream::connect(target)).map(drop),
        "get" => fetch(target, false),
        "tunnel" => fetch(target, true),
        #[cfg(target_os = "linux")]
        kind @ ("without-landlock" | "with-a-listener" | "killed-for-landlock") => {
            lesser_kernel(kind, &args[1..])
        }
        other => panic!("no probe is called {other}"),
    };
    if let Err(error) = done {
        eprintln!("{target}: {error}");
        std::process::exit(1);
    }
}

fn fetch(url: &str, is_tunnel: bool) -> io::Result<()> {
    let proxy = std::env::var("http_proxy").map_err(io::Error::other)?;
    let mut stream = TcpStream::connect(proxy.trim_start_matches("http://"))?;
    let mut reader = BufReader::new(stream.try_clone()?);
    let mut ask = |method: &str, target: &str, host: &str| {
        let closing = if method == "GET" { "connection: close\r\n" } else { "" };
        write!(stream, "{method} {target} HTTP/1.1\r\nhost: {host}\r\n{closing}\r\n")?;
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let status = head.first().cloned().unwrap_or_default();
        if status.contains(" 200") { Ok(()) } else { Err(io::Error::other(status)) }
    };
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    if is_tunnel {
        ask("CONNECT", host, host).and_then(|()| ask("GET", &format!("/{path}"), host))?;
    } else {
        ask("GET", url, host)?;
    }
    io::copy(&mut reader, &mut io::stdout()).map(drop)
}

/// A seccomp filter hides Landlock's calls, kills whoever confines itself, or takes the one place that there is for a
/// listener.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn lesser_kernel(kind: &str, command: &[String]) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let no_such_call = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    let (call, action, flags) = match kind {
        "without-landlock" => (libc::SYS_landlock_create_ruleset, no_such_call, 0),
        "killed-for-landlock" => (libc::SYS_landlock_restrict_self, libc::SECCOMP_RET_KILL_PROCESS, 0),
        _ => (libc::SYS_acct, no_such_call, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER),
    };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, call as u32),
        step(BPF_RET, 0, action),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: the program outlives the call. The listener, if there is one, stays open while we wait.
    if unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let status = std::process::Command::new(&command[0]).args(&command[1..]).status()?;
    std::process::exit(status.code().unwrap_or(1))
}
