//! `files`

use crate::*;

#[test]
fn files_ranges_diffs_and_other_sessions_are_handed_over() {
    let sandbox = Sandbox::new();
    sandbox.write("lines.txt", "one\r\ntwo\r\nthree\r\nfour\r\n");
    sandbox.write(
        "wide.txt",
        "\u{feff}wide words".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    ["checkout -qb topic", "add wide.txt", "commit -qm wide"]
        .into_iter()
        .for_each(|args| drop(sandbox.git(args)));
    let mut server = sandbox.server();
    server.run(json!({"session_id": "other", "prompt": script(json!([{"write": "made.txt", "content": "made here\n"}, {"text": "My finding."}]))}));
    let files =
        ["wide.txt", "lines.txt:2-3", "git:main...HEAD", "session:other/answer", "session:other/diff"];
    let id = server.run(json!({"prompt": "Merge these.", "files": files})).id();
    let sent = last_prompt(&sandbox);
    ["wide words", ">\ntwo\r\nthree\r\n</file>", "b/wide.txt", "My finding.", "+made here"]
        .into_iter()
        .for_each(|part| assert_says(&sent, part));
    assert_has(
        &server.call("inspect_session", json!({}))["sessions"][0],
        json!({"session_id": id, "prompt": "Merge these."}),
    );
}

#[test]
fn a_reference_must_be_text_inside_the_workspace_and_no_secret() {
    let sandbox = Sandbox::new();
    sandbox.write(".env", "KEY=1");
    sandbox.write("image.png", [0x89, 0x50, 0xff, 0]);
    sandbox.write("large.txt", "x".repeat(5 << 20));
    let mut server = sandbox.server();
    for (reference, words) in [
        ("../home/.gitconfig", "outside"),
        (".env", "secret"),
        ("absent.txt", "no such file"),
        ("image.png", "not UTF-8"),
        ("large.txt", "limit of 4 MB"),
        ("README.md:5-9", "lines 1-1"),
        ("git:--output=x", "not a commit"),
        ("session:nobody/answer", "no session 'nobody'"),
    ] {
        let reply = server.run(json!({"prompt": "hi", "files": [reference]}));
        assert_has(&reply, json!({"reason": "invalid_request"}));
        assert_says(&reply["error"], words);
    }
    assert!(sandbox.fake_log().is_empty());
}

#[test]
fn a_diff_against_the_files_as_they_are_has_the_new_ones_too() {
    let sandbox = Sandbox::new();
    sandbox.write(".gitignore", "ignored\n");
    ["src/new.py", "ignored", ".env"]
        .iter()
        .for_each(|path| sandbox.write(path, format!("text of {path}\n")));
    sandbox.write("image.png", [0x89, 0x50, 0]);
    sandbox.write("large.txt", "x".repeat(2 << 20));
    let sent = |reference: &str| {
        sandbox.server().run(json!({"prompt": "Review.", "files": [reference]}));
        last_prompt(&sandbox).as_str().unwrap().to_owned()
    };
    let diff = sent("git:HEAD");
    assert!(diff.contains("+text of src/new.py") && diff.contains("image.png, large.txt"), "{diff}");
    assert!(!diff.contains("text of ignored") && !diff.contains("text of .env"), "{diff}");
    assert!(!sent("git:HEAD..HEAD").contains("new.py"));
}

#[test]
fn what_a_failed_turn_last_said_is_not_handed_over_as_its_answer() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    server.run(
        json!({"session_id": "review", "prompt": script(json!([{"text": "Let me look."}, {"exit": 3}]))}),
    );
    let reply = server.run(json!({"prompt": "Fix these.", "files": ["session:review/answer"]}));
    assert_says(&reply["error"], "ended as failed");
    assert_has(
        &server.run(json!({"prompt": "Go on.", "files": ["session:review/diff"]})),
        json!({"status": "success"}),
    );
}

#[test]
fn a_folder_and_the_staged_changes_are_handed_over_without_secrets_or_ignored_files() {
    let rig = crate::support::builtin::Rig::new();
    for (path, content) in [
        (".gitignore", "*.log"),
        ("src/a.rs", "staged-words"),
        ("src/.env", "KEY=secret-words"),
        ("src/x.log", "ignored-words"),
    ] {
        rig.write(path, content);
    }
    rig.git("add src/a.rs");
    rig.write("README.md", "unstaged-words");
    rig.write("src/big.txt", "large-words ".repeat(30_000));
    let mut server = rig.server();
    let mut sent = |reference: &str| {
        let reply = server.run(json!({"prompt": "ping", "files": [reference]}));
        let request = rig.model.requests().pop().unwrap().body.to_string();
        assert!(
            ["secret", "ignored", "unstaged", "large"]
                .iter()
                .all(|it| !request.contains(&format!("{it}-words"))),
            "{reference}"
        );
        assert!(request.contains("staged-words"));
        (reply, request)
    };
    sent("git:staged");
    let (reply, request) = sent("src");
    assert!(request.contains("src/big.txt"));
    assert_says(&reply["notes"][0], "only named");
}

#[test]
fn a_task_in_a_subfolder_reads_its_repository_unless_that_holds_the_home_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("app/a", "");
    let mut server = sandbox.server();
    let task = json!({"prompt": "hi", "cwd": sandbox.work.join("app"), "files": ["../README.md"]});
    assert_has(&server.run(task), json!({"status": "success"}));

    sandbox.write_home("diary", "private");
    sandbox.write_home("code/a", "");
    sandbox.git(&format!("init -q {}", sandbox.home.display()));
    let task = json!({"prompt": "hi", "cwd": sandbox.home.join("code"), "files": ["../diary"]});
    assert_says(&server.run(task)["error"], "outside the workspace");
}

#[test]
fn a_secret_path_holds_from_the_top_of_the_repository_for_a_task_in_a_subfolder() {
    let rig =
        crate::support::builtin::Rig::new().with_config("secret_paths = ['conf/prod.yml', 'app/private/**']");
    ["conf/prod.yml", "app/private/key"].iter().for_each(|path| rig.write(path, "hidden-words"));
    rig.write("app/a", "");
    let steps = json!([
        {"tool": "read_file", "input": {"path": "../conf/prod.yml"}}, {"shell": "cat private/key"},
        {"shell": "grep -r hidden .."}, {"text": "done"},
    ]);
    let task = json!({"prompt": script(steps), "cwd": rig.work.join("app"), "files": ["..", "git:HEAD"]});
    assert_has(&rig.server().run(task), json!({"result": "done"}));
    assert!(!rig.model.requests().pop().unwrap().body.to_string().contains("hidden-words"));
}
