//! The commands.

use std::io::Write;
use std::process::Stdio;

use crate::support::sandbox::Ran;
use crate::*;

#[test]
fn run_puts_the_answer_on_stdout_the_steps_on_stderr_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let ran = sandbox.cli(&[
        "run",
        "implementer",
        "--label",
        "between the two",
        &script(json!([{"shell": "git log"}, {"write": "a.txt", "content": "a\n"}, {"text": "Done."}])),
    ]);
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "Done.\n"));
    assert!(
        ran.stderr.starts_with("$ git log\nedit a.txt\nsuccess · session ")
            && ran.stderr.contains("added    a.txt +1 -0"),
        "{ran:?}"
    );
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn the_exit_code_follows_the_status() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let code = |args: &[&str]| sandbox.cli(args).code.unwrap();
    assert_eq!(code(&["run", &script(json!([{"shell": "git push"}, {"text": "ok"}]))]), 3);
    assert_eq!(code(&["run", &script(json!([{"exit": 9}]))]), 1);
    assert_eq!(code(&["run", "--timeout-ms", "100", &held_at(&gate)]), 124);
    assert_eq!(
        [
            code(&["run", "nobody", "hi"]),
            code(&["run", "explorer"]),
            code(&["show", "nobody"]),
            code(&["run"])
        ],
        [1, 1, 1, 2]
    );
    assert_has(
        &sandbox.cli(&["--json", "run", "nobody", "hi"]).json(),
        json!({"status": "error", "reason": "invalid_request"}),
    );
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_the_turn_and_says_how_to_go_on() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let child = sandbox.understudy(&["run", &held_at(&gate)]).stderr(Stdio::piped()).spawn().unwrap();
    let turn = gate.arrival();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id().cast_signed()), nix::sys::signal::SIGINT)
        .unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert!(
        ran.code == Some(130) && ran.stderr.contains("understudy run --session") && !turn.is_alive(),
        "{ran:?}"
    );
}

#[test]
fn a_prompt_can_come_from_stdin() {
    let sandbox = Sandbox::new();
    let mut child = sandbox
        .understudy(&["run", "explorer", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all("\u{feff}From a pipe.".as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(last_prompt(&sandbox), "From a pipe.");
}

#[test]
fn a_detached_run_is_listed_shown_stopped_and_continued() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let id =
        sandbox.cli(&["run", "--detach", "--label", "slow one", &held_at(&gate)]).stdout.trim().to_owned();
    let turn = gate.arrival();
    let table = sandbox.cli(&["sessions"]).stdout;
    assert!(
        table.starts_with("SESSION   STATE ")
            && table.contains(&format!("{id}  running"))
            && table.ends_with("slow one\n"),
        "{table}"
    );
    assert_has(&sandbox.cli(&["show", &id, "--json"]).json(), json!({"status": "running"}));
    assert_eq!(sandbox.cli(&["stop", &id]).stdout, format!("{id} is stopped (cancelled)\n"));
    assert!(!turn.is_alive());
    assert_eq!(sandbox.cli(&["run", "--session", &id, "hi"]).stdout, "pong\n");
    assert_eq!(sandbox.cli(&["show", &id, "--view", "prompt", "--turn", "1"]).stdout.trim(), held_at(&gate));
}

#[test]
fn diff_undo_redo_and_apply() {
    let sandbox = Sandbox::new();
    let prompt = script(json!([{"write": "README.md", "content": "changed\r\n"}, {"text": "ok"}]));
    sandbox.cli(&["run", "--session", "a", &prompt]);
    let patch = sandbox.cli(&["diff", "a"]).stdout;
    assert_eq!(sandbox.cli(&["undo", "a"]).stdout, "restored README.md\n");
    sandbox.write_home("patch", patch);
    sandbox.git("apply --check ../home/patch");
    sandbox.cli(&["undo", "a", "--redo"]);
    assert_eq!(sandbox.read("README.md").unwrap(), "changed\r\n");
    sandbox.write("README.md", "mine\n");
    assert_eq!(sandbox.cli(&["undo", "a"]).code, Some(3));

    assert_eq!(
        sandbox
            .cli(&["run", "--session", "b", "--worktree", "--check", "grep -q changed README.md", &prompt])
            .code,
        Some(0)
    );
    assert_eq!(sandbox.read("README.md").unwrap(), "mine\n");
    assert_eq!(sandbox.cli(&["apply", "b"]).stdout, "applied README.md\n");
    assert_eq!(sandbox.read("README.md").unwrap(), "changed\r\n");
}

#[test]
fn nothing_that_an_agent_wrote_can_steer_the_terminal() {
    let sandbox = yolo();
    let evil = "\u{1b}]0;title\u{7}\u{9b}2J";
    sandbox.write(".agents/odd.md", format!("Does {evil} things."));
    let steps = json!([{"shell": format!("echo '{evil}'")}, {"stderr": evil}, {"write": format!("f{evil}"), "content": evil}, {"text": evil}]);
    let prompt = format!("{evil} {}", script(steps));
    let views =
        ["answer", "diff", "events", "prompt", "stderr"].map(|view| vec!["show", "a", "--view", view]);
    let others =
        [vec!["sessions"], vec!["agents"], vec!["show", "a"], vec!["show", "a", "--json"], vec!["undo", "a"]];
    for args in [vec!["run", "-s", "a", &prompt]].into_iter().chain(views).chain(others) {
        let ran = sandbox.cli(&args);
        let all = ran.stdout + &ran.stderr;
        assert!(!all.is_empty() && !all.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{args:?}: {all:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::from(sandbox.understudy(&["agents", "--json"]).stdout(writer).output().unwrap());
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
    assert!(sandbox.cli(&["completions", "zsh"]).stdout.contains("--worktree"));
}
