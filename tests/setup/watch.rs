use crate::support::screen::Screen;
use crate::support::{Gate, Sandbox, assert_has, json, script};

#[test]
fn a_session_is_followed_stopped_reviewed_and_undone() {
    let (sandbox, gate) = (Sandbox::new().with("AGENT_PERMISSION", "yolo"), Gate::new());
    let mut screen = Screen::of(sandbox.understudy(&["watch"]));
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
    let mut screen = Screen::of(sandbox.understudy(&["watch"]));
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

#[test]
fn a_request_is_approved_and_a_session_is_replied_to() {
    let rig = crate::support::builtin::Rig::new().with_config("approvals = 'user'");
    let commit = script(json!([{"shell": "git commit --allow-empty -m approved"}, {"text": "committed"}]));
    rig.cli(&["run", "--detach", "--session", "s", &commit]);
    let mut screen = Screen::of(rig.understudy(&["watch"]));
    screen.press("", "waiting_input");
    screen.press("r", "s allow any `git commit` command");
    screen.press("y", "success");
    assert_eq!(rig.git("log -1 --format=%s").trim(), "approved");

    screen.press("r", "to s:");
    screen.press(&format!("{}\r", script(json!([{"text": "second answer"}]))), "Sent to s, as turn 2");
    screen.press("\r", "second answer");
    screen.press("[", "committed");
    screen.press("/none", "No session matches");
    screen.press("", "today: 54 tokens");
    screen.press("\rq", "");
    screen.assert_restored();
}
