//! What no tool may read or write.

use crate::*;

const SECRET: &str = "hunter2-hunter2";

/// With a committed secret that has changed since, an ignored one, and one that the config names.
fn with_secrets() -> Rig {
    let rig = Rig::new().with_config("secret_paths = ['/conf/prod.yml']");
    rig.write(".env", format!("DB_PASSWORD={SECRET}\n"));
    rig.write(".gitignore", "private/\n");
    ["add -A", "commit -qm second"].iter().for_each(|args| drop(rig.git(args)));
    rig.write(".env", format!("DB_PASSWORD={SECRET}\nMORE=1\n"));
    rig.write("private/site.pem", format!("pem {SECRET}\n"));
    rig.write("conf/prod.yml", format!("word: {SECRET}\n"));
    rig
}

#[test]
fn a_secret_file_is_refused_by_name_and_left_out_of_every_walk() {
    let rig = with_secrets();
    let (reply, told) = rig.uses([
        ("read_file", json!({"path": "conf/../.env"})),
        ("read_files", json!({"paths": ["private/site.pem"]})),
        ("search", json!({"query": "hunter", "path": ".env"})),
        ("git_diff", json!({"path": ".env"})),
        ("edit_file", json!({"path": ".env", "old_text": "h", "new_text": "x"})),
        ("apply_patch", json!({"patch": "*** Update File: .env\n*** Move to: plain"})),
        ("run_command", json!({"command": "cat .e*"})),
        ("search", json!({"query": "hunter", "glob": "*"})),
        ("search", json!({"query": "hunter", "path": "conf"})),
        ("search", json!({"query": "hunter", "path": "private"})),
        ("list_files", json!({})),
        ("repo_map", json!({})),
        ("git_diff", json!({})),
        ("git_diff", json!({"range": "HEAD~1..HEAD"})),
    ]);
    told[..7].iter().for_each(|text| assert_holds(text, "secret"));
    assert!(told[7..].iter().all(|text| !text.contains("Error") && !text.contains("prod.yml")), "{told:?}");
    assert!(!rig.model.last_request().contains(SECRET));
    assert_has(&reply, json!({"status": "partial", "reason": "denied", "changes": []}));
}

#[cfg(unix)]
#[test]
fn a_command_that_reaches_a_secret_without_naming_it_does_not_show_it() {
    let rig = with_secrets();
    rig.write("plain", "a hunter in the woods\n");
    let run = |command: &str| ("run_command", json!({"command": command}));
    let (_, [walk, history, copied, read]) = rig.uses([
        run("grep -r hunter ."),
        run("git log -p"),
        run("grep -r hunter . > copy; cat copy"),
        ("search", json!({"query": "DB_PASS"})),
    ]);
    assert_holds(&walk, "in the woods");
    [history, copied, read].iter().for_each(|text| assert_holds(text, "[redacted]"));
    assert!(!rig.model.last_request().contains(SECRET));
}

#[test]
fn files_that_only_sound_secret_read_normally() {
    let rig = Rig::new();
    ["tokenizer.py", ".env.example"]
        .iter()
        .for_each(|path| rig.write(path, "API_KEY=sk-Sample0123456789Sample0123\n"));
    let (reply, [text]) = rig.uses([("read_files", json!({"paths": ["tokenizer.py", ".env.example"]}))]);
    assert_eq!((text.matches("sk-Sample").count(), reply.text("status")), (2, "success"));
}

#[cfg(unix)]
#[test]
fn a_sample_reads_normally_in_a_command_though_the_secret_was_copied_from_it() {
    let (rig, sample) = (Rig::new(), "API_KEY=put-your-key-here\n");
    [".env", ".env.example"].iter().for_each(|path| rig.write(path, sample));
    let (_, [text]) = rig.uses([("run_command", json!({"command": "cat .env.example"}))]);
    assert_holds(&text, sample);
}

#[test]
fn file_tools_stay_in_the_workspace_and_out_of_git_at_every_level() {
    for level in ["safe-edit", "yolo"] {
        let rig = Rig::new().with("AGENT_PERMISSION", level).with_config("extra_read_roots = ['~/shared']");
        rig.write_home("shared/a", "wider\n");
        rig.write_home("diary", "private\n");
        let write = |path: &str| ("write_file", json!({"path": path, "content": "x"}));
        let (reply, [wider, refused @ ..]) = rig.uses([
            ("read_file", json!({"path": "~/shared/a"})),
            ("read_file", json!({"path": "../home/diary"})),
            ("list_files", json!({"path": rig.home})),
            write("~/shared/a"),
            write("../out"),
            write(".git/hooks/pre-commit"),
        ]);
        assert_eq!(wider, "1\twider\n");
        assert!(
            refused.iter().all(|text| text.contains("outside") || text.contains("only git")),
            "{refused:?}"
        );
        assert_eq!(reply["denied"].as_array().unwrap().len(), 5);
    }
}

#[cfg(unix)]
#[test]
fn a_link_does_not_lead_out_or_to_a_secret() {
    let rig = with_secrets();
    rig.write_home("diary", SECRET);
    for (link, target) in
        [("out", rig.home.clone()), ("AGENTS.md", ".env".into()), ("dangling", "../made".into())]
    {
        std::os::unix::fs::symlink(target, rig.work.join(link)).unwrap();
    }
    let (reply, [.., found]) = rig.uses([
        ("read_file", json!({"path": "out/diary"})),
        ("read_file", json!({"path": "AGENTS.md"})),
        ("write_file", json!({"path": "dangling", "content": "x"})),
        ("search", json!({"query": "hunter"})),
    ]);
    assert_eq!((reply["denied"].as_array().unwrap().len(), found.as_str()), (3, "No matches."));
    assert!(!rig.model.last_request().contains(SECRET) && !rig.root.join("made").exists());
}

#[test]
fn a_tool_that_the_level_or_the_agent_takes_away_is_neither_offered_nor_run() {
    let rig = Rig::new();
    rig.write(".agents/reader.md", "---\ntools: Read\n---\nRead.");
    let steps = json!([{"tool": "write_file", "input": {"path": "a", "content": "x"}}, {"tool": "search", "input": {"query": "h"}}, {"text": "done"}]);
    let reply = rig.server().run(json!({"agent": "reader", "prompt": script(steps)}));
    assert_has(&reply, json!({"denied": ["edit a", "search h"], "notes": null}));
    let offered = ["read_file", "read_files", "ask_caller"].map(|name| json!({"function": {"name": name}}));
    assert_has(&rig.model.requests()[0].body["tools"], json!(offered));
    assert_eq!(rig.read("a"), None);
}
