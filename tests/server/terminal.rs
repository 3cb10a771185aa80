//! Naming sessions at the terminal, and commands that take several.

use std::io::Write;
use std::process::Stdio;

use crate::support::builtin::Rig;
use crate::support::sandbox::Ran;
use crate::support::*;

fn writing(path: &str, content: &str) -> String {
    script(json!([{"write": path, "content": content}, {"text": "done"}]))
}

fn start(rig: &Rig, prompt: &str) -> String {
    rig.cli(&["run", prompt, "--json"]).json()["session_id"].as_str().unwrap().to_owned()
}

fn piping(rig: &Rig, args: &[&str], input: &str) -> Ran {
    let mut command = rig.understudy(args);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_session_is_named_by_the_start_of_its_id_or_as_last() {
    let rig = Rig::new();
    assert_holds(&rig.cli(&["diff", "last"]).stderr, "This folder has no session");
    let first = start(&rig, &writing("a", "1\n"));
    start(&rig, &writing("b", "1\n2\n"));
    assert_eq!(rig.cli(&["diff", "--stat", "last"]).stdout, "added    b +2 -0\n1 file, +2 -0\n");
    assert_holds(&rig.cli(&["diff", &first[..5]]).stdout, "+++ b/a");
    let both = rig.cli(&["diff", "--stat", "--json", &first[..5], "last"]).json();
    assert_has(&both, json!({"sessions": [{"changes": [{"path": "a"}]}, {"changes": [{"path": "b"}]}]}));
    assert_has(
        &rig.cli(&["wait", "--json", "last", &first]).json(),
        json!({"sessions": [{"status": "success"}, {"session_id": first}]}),
    );

    for name in ["job-1", "job-2"] {
        assert_holds(&rig.cli(&["run", "ping", "--session", name]).stderr, "starts a new conversation");
    }
    rig.server().run(json!({"prompt": "ping", "session_id": "last"}));
    let newest = start(&rig, "ping");
    assert_has(&rig.cli(&["show", "--json"]).json(), json!({"session_id": newest}));
    assert_holds(&rig.cli(&["stop", "job"]).stderr, "2 sessions start with 'job'");
}

#[test]
fn several_sessions_are_undone_latest_first_and_a_word_that_is_a_path_stays_one() {
    let rig = Rig::new();
    let (first, second) = (start(&rig, &writing("a", "1\n")), start(&rig, &writing("a", "2\n")));
    assert_eq!(rig.cli(&["undo", "-n", &first, &second]).code, Some(0));
    assert_eq!(rig.cli(&["undo", &first, &second[..5]]).code, Some(0));
    assert_eq!(rig.read("a"), None);
    assert_eq!(rig.cli(&["undo", "--redo", &second, &first]).code, Some(0));
    assert_eq!(rig.read("a").as_deref(), Some("2\n"));

    rig.cli(&["run", &writing("kept", "1\n"), "--session", "docs"]);
    let third = start(&rig, &writing("docs/page", "1\n"));
    assert_eq!(rig.cli(&["undo", &third, "docs"]).stdout, "restored docs/page\n");
    assert!(rig.read("kept").is_some());
}

#[test]
fn a_mistyped_session_starts_nothing() {
    let rig = Rig::new();
    let id = start(&rig, "ping");
    rig.cli(&["run", "ping", "--session", "fix-parser"]);
    for slip in [&format!("{}0", &id[..7]), "fix-parsre", "fix-pa", "k3v9x2m7", "lsat"] {
        let ran = rig.cli(&["run", "ping", "--session", slip]);
        assert_eq!((ran.code, ran.stderr.contains("add --new")), (Some(1), true), "{ran:?}");
    }
    assert_eq!(rig.model.requests().len(), 2);
    assert_has(
        &rig.cli(&["run", "ping", "-s", &id[..4], "--json"]).json(),
        json!({"session_id": id, "turn": 2}),
    );
    assert_has(&rig.cli(&["run", "ping", "-s", "fix-parsre", "--new", "--json"]).json(), json!({"turn": 1}));
}

#[test]
fn each_line_gets_the_task_and_the_results_keep_their_order() {
    let rig = Rig::new();
    rig.write("a.txt", "the first file");
    rig.write("b c.txt", "the second file");
    let ran = piping(
        &rig,
        &["run", "--each", "Look at {}.", "-f", "{}"],
        "\u{feff}a.txt\r\n\r\nmissing\r\nb c.txt",
    );
    assert_eq!(
        (ran.code, ran.stdout.as_str()),
        (Some(1), "==> a.txt <==\npong\n==> missing <==\n==> b c.txt <==\npong\n")
    );
    assert_holds(&ran.stderr, "2 succeeded, 0 fell short, 1 failed");
    let asked: Vec<_> = rig.model.requests().iter().map(|request| request.body.to_string()).collect();
    assert!(asked.iter().any(|body| body.contains("Look at b c.txt.") && body.contains("the second file")));

    rig.write(".env", "KEY=1");
    assert_holds(&piping(&rig, &["run", "--each", "Look", "-f", "{}"], ".env").stderr, "it is a secret file");

    let ids = piping(&rig, &["run", "--each", "ping", "--detach"], "1\n2\n").stdout;
    let waited = rig.cli(&[vec!["wait"], ids.lines().collect()].concat());
    assert_eq!((waited.code, waited.stdout.as_str()), (Some(0), "==> 1 <==\npong\n==> 2 <==\npong\n"));
    assert_holds(&piping(&rig, &["run", "--each", "ping"], &"x\n".repeat(257)).stderr, "at most 256");
}

#[test]
fn messages_have_the_terminals_own_words() {
    let rig = Rig::new();
    let refused = rig.cli(&["run", &script(json!([{"shell": "git commit -m x"}, {"text": "done"}]))]);
    assert_holds(&refused.stderr, "you can run `understudy allow");
    assert_holds(&rig.cli(&["run", &script(json!([{"status": 400}]))]).stderr, "another --backend");
}

#[test]
fn a_person_may_name_any_file_and_a_host_may_not() {
    let rig = Rig::new();
    rig.write_home("notes.txt", "from outside");
    let path = rig.home.join("notes.txt");
    assert_says(
        &rig.server().run(json!({"prompt": "ping", "files": [path]}))["error"],
        "outside the workspace",
    );
    assert_eq!(rig.cli(&["run", "ping", "-f", path.to_str().unwrap()]).code, Some(0));
    assert!(rig.model.requests()[0].body.to_string().contains("from outside"));
}

#[cfg(unix)]
#[test]
fn a_session_takes_no_turn_while_a_person_has_it_open() {
    let (sandbox, gate) = (Sandbox::new().with_config("standby = false"), Gate::new());
    let mut server = sandbox.server();
    let first = server.run(json!({"prompt": "hi", "session_id": "s"}));
    assert_holds(&sandbox.cli(&["resume", "s"]).stderr, "needs a terminal");
    let claude = std::fs::read_link(sandbox.bin.join("claude")).unwrap();
    std::fs::remove_file(sandbox.bin.join("claude")).unwrap();
    sandbox.install_script("claude", &format!("echo \"$@\" > arguments; {}", gate.command()));

    let screen = screen::Screen::of(sandbox.understudy(&["resume", "last"]));
    let person = gate.arrival();
    assert_holds(
        &sandbox.read("arguments").unwrap(),
        &format!("--resume {}", first.text("backend_session_id")),
    );
    assert_says(
        &server.run(json!({"prompt": "hi", "session_id": "s"}))["error"],
        "A person has session 's' open",
    );
    person.release();
    screen.assert_restored();

    std::fs::remove_file(sandbox.bin.join("claude")).unwrap();
    sandbox.install("claude", &claude);
    assert_has(
        &server.run(json!({"prompt": "hi", "session_id": "s"})),
        json!({"status": "success", "turn": 2}),
    );
}

#[cfg(unix)]
#[test]
fn a_check_finds_the_projects_own_programs_after_those_on_the_path() {
    use std::os::unix::fs::PermissionsExt;
    let rig = Rig::new();
    for (name, code) in [("own-tests", 0), ("git", 1)] {
        let path = format!(".venv/bin/{name}");
        rig.write(&path, format!("#!/bin/sh\nexit {code}"));
        std::fs::set_permissions(rig.work.join(path), std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    rig.write("app/a", "");
    let ran = rig.cli(&["run", "ping", "-C", "app", "--check", "own-tests && git status"]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[test]
fn a_new_name_for_a_session_is_announced_once() {
    let rig = Rig::new();
    let plain = rig.cli(&["run", "ping", "--session", "first"]);
    assert_eq!(plain.stderr.matches("no session 'first'").count(), 1, "{plain:?}");

    let as_json = rig.cli(&["run", "ping", "--session", "other", "--json"]);
    assert_says(&as_json.json()["notes"], "no session 'other'");
    assert!(!as_json.stderr.contains("no session"), "{as_json:?}");
}
