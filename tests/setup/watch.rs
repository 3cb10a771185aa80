use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc;

use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::support::{Gate, PATIENCE, Sandbox, assert_has, json, script};

/// `watch` in a terminal of its own.
struct Screen {
    child: Child,
    keys: File,
    output: mpsc::Receiver<Vec<u8>>,
    terminal: vt100::Parser,
}

impl Screen {
    fn of(sandbox: &Sandbox) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let mut command = sandbox.understudy(&["watch"]);
        command
            .process_group(0)
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave)
            .stderr(Stdio::null());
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
    fn until(&mut self, is_so: impl Fn(&vt100::Screen) -> bool) {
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
    fn press(&mut self, keys: &str, says: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self.until(|screen| screen.contents().contains(says));
    }

    #[track_caller]
    fn assert_restored(mut self) {
        self.until(|screen| !screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
        assert!(tcgetattr(&self.keys).unwrap().local_flags.contains(LocalFlags::ICANON | LocalFlags::ECHO));
    }
}

#[test]
fn a_session_is_followed_stopped_reviewed_and_undone() {
    let (sandbox, gate) = (Sandbox::new().with("AGENT_PERMISSION", "yolo"), Gate::new());
    let mut screen = Screen::of(&sandbox);
    screen.press("", "No sessions yet");
    let steps = json!([{"write": "README.md", "content": "changed\n"}, {"shell": gate.command()}]);
    let mut server = sandbox.server();
    let call = server.begin("run_agent", json!({"prompt": script(steps)}));
    let command = gate.arrival();
    screen.press("", "$ fake_cli wait");
    screen.press("\r", "edit ");
    screen.press("s", "[y/N]");
    screen.press("y", "Stopped");
    command.assert_dies();
    assert_has(&server.finish(call).value, json!({"reason": "cancelled"}));

    screen.press("d", "+changed");
    screen.press("u", "This restores README.md");
    screen.press("n", "q quit");
    assert_eq!(sandbox.read("README.md").unwrap(), "changed\n");
    screen.press("u", "[y/N]");
    screen.press("y", "Restored README.md");
    assert_eq!(sandbox.read("README.md").unwrap(), "hello\n");
    screen.press("q", "");
    screen.assert_restored();
}

#[test]
fn a_worktree_is_applied_and_a_signal_restores_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.cli(&[
        "run",
        "--worktree",
        &script(json!([{"write": "new.txt", "content": "x"}, {"text": "done"}])),
    ]);
    let mut screen = Screen::of(&sandbox);
    screen.press("", "success");
    screen.press("a", "[y/N]");
    screen.press("y", "Applied new.txt");
    assert_eq!(sandbox.read("new.txt").unwrap(), "x");
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(screen.child.id().cast_signed()),
        nix::sys::signal::SIGTERM,
    )
    .unwrap();
    screen.assert_restored();
}

#[test]
fn without_a_terminal_it_says_what_to_use() {
    let ran = Sandbox::bare().cli(&["watch"]);
    assert!(
        ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.contains("understudy sessions"),
        "{ran:?}"
    );
}
