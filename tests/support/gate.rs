//! A place where a scripted process stops until the test lets it go. Its connection also tells the
//! moment when that process dies.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use serde_json::{Value, json};

use super::PATIENCE;

pub struct Gate {
    pub port: u16,
    arrivals: mpsc::Receiver<Visitor>,
}

/// A process that is waiting at a gate. Dropping this lets it go on.
pub struct Visitor {
    pub pid: u32,
    line: TcpStream,
}

impl Gate {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, (sender, arrivals)) = (listener.local_addr().unwrap().port(), mpsc::channel());
        std::thread::spawn(move || {
            for mut line in listener.incoming().flatten() {
                let mut pid = [0; 4];
                if line.read_exact(&mut pid).is_ok()
                    && sender.send(Visitor { pid: u32::from_be_bytes(pid), line }).is_err()
                {
                    return;
                }
            }
        });
        Self { port, arrivals }
    }

    /// A step at which the fake CLI, or the scripted model, waits here.
    pub fn step(&self) -> Value {
        json!({"gate": self.port})
    }

    /// A shell command that waits here.
    pub fn command(&self) -> String {
        format!("fake_cli wait {}", self.port)
    }

    /// A shell command that leaves a process waiting here, in an OS session of its own, deaf to
    /// SIGTERM and with no parent.
    pub fn escaping_command(&self) -> String {
        format!("fake_cli escape {}", self.port)
    }

    #[track_caller]
    pub fn arrival(&self) -> Visitor {
        self.arrivals.recv_timeout(PATIENCE).expect("nothing came to the gate")
    }

    pub fn is_empty(&self) -> bool {
        self.arrivals.try_recv().is_err()
    }
}

impl Visitor {
    pub fn release(mut self) {
        self.line.write_all(&[1]).ok();
    }

    /// Returns once the process has died.
    #[track_caller]
    pub fn assert_dies(mut self) {
        self.line.set_read_timeout(Some(PATIENCE)).unwrap();
        let read = self.line.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)),
            "process {} was left running",
            self.pid
        );
    }

    pub fn is_alive(&self) -> bool {
        self.line.set_nonblocking(true).unwrap();
        let is_open = self.line.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.line.set_nonblocking(false).unwrap();
        is_open
    }
}
