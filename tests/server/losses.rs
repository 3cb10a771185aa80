//! Nothing is lost or altered on its way through the server and the store.

use std::fs;

use crate::*;

const KEY: &str = "sk-ant-api03-made-up-0123456789abcdef";

fn doing(command: &str) -> String {
    script(json!([{"shell": command}, {"text": "done"}]))
}

#[test]
fn what_a_person_saves_during_a_test_run_or_the_check_is_not_the_agents() {
    for (steps, check) in
        [(json!([{"shell": "cargo test 2>&1 | sed -n p > agent.txt"}]), "true"), (json!([]), "sh verify.sh")]
    {
        let (sandbox, gate) = (yolo(), Gate::new());
        sandbox.write("verify.sh", format!("#!/bin/sh\n{}", gate.command()));
        understudy::files::set_mode(&sandbox.work.join("verify.sh"), 0o755).unwrap();
        sandbox.install("cargo", &sandbox.work.join("verify.sh"));
        let steps =
            [&[json!({"write": "agent.txt"})], &steps.as_array().unwrap()[..], &[json!({"text": "done"})]]
                .concat();
        let mut server = sandbox.server();
        let call = server.begin("run_agent", json!({"prompt": script(steps.into()), "check": check}));
        let tests = gate.arrival();
        sandbox.write("README.md", "typed\n");
        tests.release();
        let id = server.finish(call).id();
        let undone = server.call("undo_changes", json!({"session_id": id}));
        assert_has(&undone, json!({"restored": ["agent.txt"], "unattributed": ["README.md"]}));
    }
}

#[test]
fn a_store_that_is_named_inside_the_project_survives_its_removal() {
    for (variable, is_absolute) in [("SESSION_DIR", false), ("SESSION_DIR", true), ("UNDERSTUDY_HOME", true)]
    {
        let sandbox = yolo();
        let named = if is_absolute { sandbox.work.join(".state") } else { ".state".into() };
        let sandbox = sandbox.with(variable, named);
        sandbox.write("draft.md", "draft\n");
        sandbox.server().run(json!({"session_id": "s", "prompt": doing("git clean -qffdx")}));
        assert_eq!(sandbox.read("draft.md"), None);
        sandbox.cli(&["undo", "s"]);
        assert_eq!(sandbox.read("draft.md").as_deref(), Some("draft\n"), "{variable}");
    }
}

#[test]
fn a_replay_a_hand_over_and_output_have_the_exact_text_and_the_store_shows_no_key() {
    let sandbox = yolo().with("ANTHROPIC_API_KEY", KEY).with_fake("gemini");
    let sample = "postgres://app:hunter2@db/app";
    let mut server = sandbox.server();
    let steps = json!([{"write": "settings.py", "content": KEY}, {"text": format!("It is {KEY}.")}]);
    let first = server.run(json!({"session_id": "s", "prompt": format!("Use {sample}. {}", script(steps))}));
    assert_has(&first, json!({"result": "It is [redacted]."}));
    let shown = server.call("inspect_session", json!({"session_id": "s", "view": "prompt"}));
    assert_says(&shown["result"], "postgres://app:[redacted]@db/app");

    server.run(json!({"prompt": "Review.", "files": ["session:s/answer", "session:s/diff"]}));
    let handed = last_prompt(&sandbox).to_string();
    server.run(json!({"session_id": "s", "backend": "gemini", "prompt": script(json!([{"text": "ok"}]))}));
    let replayed = last_prompt(&sandbox).to_string();
    assert!(handed.contains(&format!("+{KEY}")) && replayed.contains(sample), "{handed}{replayed}");
    for text in [handed, replayed] {
        assert!(text.contains(&format!("It is {KEY}.")) && !text.contains("[redacted]"), "{text}");
    }
}

#[test]
fn an_inherited_git_dir_does_not_send_a_worktrees_commit_home() {
    let sandbox = yolo();
    let (git, index) = (sandbox.work.join(".git"), sandbox.work.join(".git/index"));
    let before = (sandbox.git("log --oneline"), fs::read(&index).unwrap());
    let mut server = sandbox.understudy(&[]);
    server.env("GIT_DIR", &git).env("GIT_INDEX_FILE", &index).env("GIT_WORK_TREE", &sandbox.work);
    let prompt = doing("echo two > README.md && git commit -qam two");
    let reply = Client::start(server).run(json!({"prompt": prompt, "isolation": "worktree"}));
    assert_says(&reply["notes"], "HEAD moved");
    assert_eq!((sandbox.git("log --oneline"), fs::read(&index).unwrap()), before);
}

#[test]
fn a_redirected_diff_is_the_exact_patch() {
    let sandbox = yolo();
    sandbox.server().run(json!({"session_id": "s", "prompt": doing(r"printf 'caf\351\033\n' >> README.md")}));
    let wanted = fs::read(sandbox.work.join("README.md")).unwrap();
    let printed = |args: &[&str]| sandbox.understudy(args).output().unwrap().stdout;
    let patch = printed(&["diff", "s"]);
    assert_eq!(printed(&["show", "s", "--view", "diff"]), patch);
    fs::write(sandbox.root.join("patch"), patch).unwrap();
    ["checkout -q .", "apply ../patch"].iter().for_each(|args| drop(sandbox.git(args)));
    assert_eq!(fs::read(sandbox.work.join("README.md")).unwrap(), wanted);
}

#[test]
fn a_base_url_that_a_cli_would_pass_over_is_refused() {
    let sandbox =
        Sandbox::new().with_config("[backends.gemini]\nbase_url = 'http://localhost:1'").with_fake("gemini");
    let reply = sandbox.server().run(json!({"backend": "gemini", "prompt": "hi"}));
    assert_says(&reply["error"], "would not use the base_url");
}

#[test]
fn a_store_that_is_named_inside_a_project_without_git_survives_too() {
    let sandbox = yolo();
    fs::remove_dir_all(sandbox.work.join(".git")).unwrap();
    let named = sandbox.work.join("sessions");
    let sandbox = sandbox.with("SESSION_DIR", named);
    sandbox.server().run(json!({"session_id": "s", "prompt": doing("rm -rf ./*")}));
    sandbox.cli(&["undo", "s"]);
    assert_eq!(sandbox.read("README.md").as_deref(), Some("hello\n"));
}

#[test]
fn a_worktree_moves_out_of_the_project_with_its_store() {
    let sandbox = yolo();
    sandbox
        .server()
        .run(json!({"session_id": "s", "isolation": "worktree", "prompt": doing("echo work > new")}));
    sandbox.cli(&["stop", "s"]);
    fs::rename(sandbox.store(), sandbox.work.join("kept")).unwrap();
    let sandbox = sandbox.with("SESSION_DIR", "kept");
    sandbox.cli(&["sessions"]);
    sandbox.git("clean -qffdx");
    assert_has(&sandbox.cli(&["apply", "s", "--json"]).json(), json!({"applied": ["new"]}));
}

#[test]
fn taking_back_an_apply_after_a_discard_saves_the_work_as_a_patch() {
    let sandbox = yolo();
    sandbox
        .server()
        .run(json!({"session_id": "s", "isolation": "worktree", "prompt": doing("echo work > new")}));
    [&["apply", "s"][..], &["stop", "s", "--discard"]].iter().for_each(|args| drop(sandbox.cli(args)));
    let report = sandbox.cli(&["undo", "s", "--redo", "--json"]).json();
    assert_eq!(sandbox.read("new"), None);
    let patch =
        report["notes"][1].as_str().unwrap().split(" saved in ").nth(1).unwrap().trim_end_matches('.');
    sandbox.git(&format!("apply {patch}"));
    assert_eq!(sandbox.read("new").as_deref(), Some("work\n"));
}
