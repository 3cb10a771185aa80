//! A program in a terminal of its own.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;

use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

use super::PATIENCE;

pub struct Screen {
    pub child: Child,
    keys: File,
    output: mpsc::Receiver<Vec<u8>>,
    terminal: vt100::Parser,
}

impl Screen {
    pub fn of(mut command: Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        command
            .process_group(0)
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave);
        let (keys, (sender, output)) = (File::from(pty.master), mpsc::channel());
        let (mut source, mut buffer) = (keys.try_clone().unwrap(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(count @ 1..) = source.read(&mut buffer)
                && sender.send(buffer[..count].to_vec()).is_ok()
            {}
        });
        // The size may come from the terminal that the tests run in, so there is room for any.
        let room = 500.try_into().unwrap();
        Self { child: command.spawn().unwrap(), keys, output, terminal: vt100::Parser::new(room, room, 0) }
    }

    #[track_caller]
    pub fn until(&mut self, is_so: impl Fn(&vt100::Screen) -> bool) {
        let deadline = std::time::Instant::now() + PATIENCE;
        while !is_so(self.terminal.screen()) {
            let bytes =
                self.output.recv_timeout(deadline.saturating_duration_since(std::time::Instant::now()));
            self.terminal.process(
                &bytes.unwrap_or_else(|_| panic!("stuck at:\n{}", self.terminal.screen().contents())),
            );
        }
    }

    /// Presses keys, and waits for the screen to say something.
    #[track_caller]
    pub fn press(&mut self, keys: &str, says: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self.until(|screen| screen.contents().contains(says));
    }

    #[track_caller]
    pub fn assert_restored(mut self) {
        self.until(|screen| !screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
        assert!(tcgetattr(&self.keys).unwrap().local_flags.contains(LocalFlags::ICANON | LocalFlags::ECHO));
    }
}
