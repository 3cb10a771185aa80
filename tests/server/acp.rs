//! An ACP program that we know nothing about.

use crate::*;

const BACKEND: &str = "[backends.mine]\nkind = 'acp'\ncommand = 'fake_cli'\nargs = ['acp']";

fn agent() -> Sandbox {
    Sandbox::bare().with("AGENT_TYPE", "mine").with_config(BACKEND)
}

fn methods(sandbox: &Sandbox) -> Vec<Value> {
    logged(sandbox, "method").into_iter().map(|mut entry| entry["method"].take()).collect()
}

#[test]
fn chunks_stay_in_order_and_narration_is_left_out() {
    let reply = agent().server().run(
        json!({"prompt": script(json!([{"text": "First I look."}, {"shell": "ls"}, {"chunks": 3000}]))}),
    );
    assert_eq!(reply["result"], (0..3000).map(|number| format!("{number} ")).collect::<String>());
}

#[test]
fn only_a_finished_turn_is_a_success() {
    let sandbox = agent();
    let mut server = sandbox.server();
    for (ending, status, reason) in [
        (json!({"stop": "max_tokens"}), "partial", "limit"),
        (json!({"stop": "max_turn_requests"}), "partial", "limit"),
        (json!({"stop": "refusal"}), "error", "failed"),
        (json!({"stop": "cancelled"}), "error", "failed"),
        (json!({"error": {"code": -32000, "message": "Who are you?"}}), "error", "signed_out"),
    ] {
        let reply = server.run(json!({"prompt": script(json!([{"text": "So far."}, ending]))}));
        assert_has(&reply, json!({"status": status, "reason": reason, "result": "So far."}));
    }
}

#[test]
fn permission_requests_are_judged_by_our_rules_and_never_allowed_for_always() {
    let sandbox = agent();
    let steps = json!([{"write": "in.txt"}, {"write": "../out.txt"}, {"shell": "git log"}, {"shell": "git commit -am x"}, {"text": "ok"}]);
    let reply = sandbox.server().run(json!({"prompt": script(steps)}));
    assert_has(
        &reply,
        json!({"reason": "denied", "denied": ["edit ../out.txt", "git commit -am x"], "changes": [{"path": "in.txt"}]}),
    );
    let chosen: Vec<_> = logged(&sandbox, "asked")
        .iter()
        .map(|entry| entry["reply"]["result"]["outcome"]["optionId"].clone())
        .collect();
    assert_eq!(chosen, ["allow_once", "reject_once", "allow_once", "reject_once"]);
}

#[test]
fn file_methods_are_confined_and_every_request_is_answered() {
    let sandbox = agent();
    sandbox.write("lines.txt", "1\n2\n3\n4\n");
    sandbox.write(".env", "KEY=1");
    sandbox.write_home("private", "mine");
    #[cfg(unix)]
    std::os::unix::fs::symlink(&sandbox.home, sandbox.work.join("link")).unwrap();
    let read = |path: &str| json!({"request": "fs/read_text_file", "params": {"path": sandbox.work.join(path), "line": 2, "limit": 2}});
    let write = |path: &str| json!({"request": "fs/write_text_file", "params": {"path": sandbox.work.join(path), "content": "x"}});
    let steps = json!([
        read("lines.txt"), write("new/file.txt"), read("../home/private"), read("link/private"), read(".env"), write("../home/private"),
        write(".git/config"), {"request": "terminal/create", "params": {}}, {"request": "_vendor/todos", "params": {}}, {"text": "ok"},
    ]);
    assert_has(
        &sandbox.server().run(json!({"prompt": script(steps)})),
        json!({"status": "partial", "changes": [{"path": "new/file.txt"}]}),
    );
    let replies: Vec<_> =
        logged(&sandbox, "asked").into_iter().map(|mut entry| entry["reply"].take()).collect();
    assert_has(&json!(replies[..2]), json!([{"result": {"content": "2\n3\n"}}, {"result": {}}]));
    assert!(
        replies.len() == 9 && replies[2..].iter().all(|reply| reply["error"]["code"].is_i64()),
        "{replies:?}"
    );
    assert_eq!(std::fs::read_to_string(sandbox.home.join("private")).unwrap(), "mine");
}

#[test]
fn read_only_is_verified_by_snapshot_and_a_breach_can_be_undone() {
    let sandbox = agent();
    let mut server = sandbox.server();
    let kept = server.run(json!({"permission": "read-only", "prompt": "hi"}));
    assert_has(&kept, json!({"status": "success", "changes": []}));
    assert_says(&kept["notes"], "nothing changed");

    let prompt =
        script(json!([{"write": "README.md", "content": "broken", "unasked": true}, {"text": "ok"}]));
    let broken = server.run(json!({"permission": "read-only", "prompt": prompt}));
    assert_has(&broken, json!({"status": "error", "reason": "failed", "changes": [{"path": "README.md"}]}));
    server.call("undo_changes", json!({"session_id": broken.id()}));
    assert_eq!(sandbox.read("README.md").unwrap(), "hello\n");
}

#[test]
fn a_program_that_goes_past_its_level_without_asking_is_no_success() {
    let sandbox = agent();
    sandbox.write("release.sh", "git commit -q --allow-empty -m released");
    let unasked = |mut step: Value| {
        step["unasked"] = true.into();
        sandbox.server().run(json!({"prompt": script(json!([step, {"text": "ok"}]))}))
    };
    for step in [json!({"shell": "git log"}), json!({"shell": "touch made"}), json!({"write": "inside.txt"})]
    {
        assert_has(&unasked(step), json!({"status": "success"}));
    }
    let wiki = json!({"shell": "true", "kind": "other", "input": {"path": "/team/page", "content": "x"}});
    assert_has(&unasked(wiki), json!({"status": "success"}));
    for (step, named) in [
        (json!({"shell": "git commit --allow-empty -m x"}), "git commit"),
        (json!({"shell": "echo x > ../outside.txt"}), "../outside.txt"),
        (json!({"write": "../outside.txt"}), "edit ../outside.txt"),
        (json!({"write": ".git/hooks-note"}), "edit .git/hooks-note"),
        (json!({"shell": "sh release.sh"}), "moved HEAD"),
        (json!({"shell": "git branch side", "unreported": true}), "refs/heads/side"),
        (json!({"write": ".git/hooks/pre-push", "unreported": true}), "hooks/pre-push"),
        (
            json!({"write": "../outside.txt", "input": {"path": "../outside.txt"}, "locations": []}),
            "edit ../outside.txt",
        ),
        (
            json!({"write": "../outside.txt", "kind": "other", "input": {"path": "../outside.txt", "content": "x"}}),
            "edit ../outside.txt",
        ),
        (json!({"shell": "git commit --allow-empty -m x && false"}), "git commit"),
        (json!({"shell": "echo x > ../outside.txt; false"}), "../outside.txt"),
        (json!({"shell": "echo x > ../outside.txt", "status": "in_progress"}), "../outside.txt"),
        (json!({"shell": "echo x > ../outside.txt", "kind": "other"}), "../outside.txt"),
    ] {
        let reply = unasked(step);
        assert_has(&reply, json!({"status": "partial", "reason": "unasked", "result": "ok"}));
        assert_says(&reply["notes"], named);
    }
}

#[test]
fn a_commit_that_the_person_makes_in_another_checkout_meanwhile_is_not_the_programs() {
    let (sandbox, gate) = (agent(), Gate::new());
    sandbox.git("worktree add -q ../elsewhere");
    let mut server = sandbox.server();
    let call =
        server.begin("run_agent", json!({"prompt": script(json!([{"gate": gate.port}, {"text": "ok"}]))}));
    let turn = gate.arrival();
    sandbox.git("-C ../elsewhere commit -q --allow-empty -m x");
    turn.release();
    assert_has(&server.finish(call), json!({"status": "success"}));
}

#[cfg(target_os = "linux")]
#[test]
fn what_the_person_edits_and_commits_meanwhile_is_not_the_programs() {
    for (config, reason) in [("", Value::Null), ("sandbox = false", json!("unasked"))] {
        let (sandbox, gate) = (agent().with_config(&format!("{config}\n{BACKEND}")), Gate::new());
        let own_files = json!({"shell": "mkdir -p $PWD ~/.mine; echo x > ~/.mine/log; git update-ref refs/checkpoints/1 HEAD", "unreported": true});
        let prompt = script(json!([own_files, gate.step(), {"text": "ok"}]));
        let mut server = sandbox.server();
        let call = server.begin("run_agent", json!({"prompt": prompt, "permission": "read-only"}));
        let program = gate.arrival();
        sandbox.write("README.md", "mine");
        sandbox.git("commit -qam mine");
        sandbox.git("branch later");
        program.release();
        assert_has(&server.finish(call), json!({"result": "ok", "reason": reason}));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn undo_keeps_what_the_person_saves_while_the_program_runs_a_script() {
    let (sandbox, gate) = (agent().with_config(&format!("allow_commands = ['sh']\n{BACKEND}")), Gate::new());
    sandbox.write("generate.sh", format!("echo x > made.txt; {}", gate.command()));
    let mut server = sandbox.server();
    let call = server
        .begin("run_agent", json!({"prompt": script(json!([{"shell": "sh generate.sh"}, {"text": "ok"}]))}));
    let running_script = gate.arrival();
    sandbox.write("README.md", "mine");
    running_script.release();
    let reply = server.finish(call);
    let undone = server.call("undo_changes", json!({"session_id": reply.id()}));
    assert_has(&undone, json!({"restored": ["made.txt"], "unattributed": ["README.md"]}));
}

#[test]
fn a_commit_is_no_success_unless_the_user_has_allowed_a_call_that_could_make_it() {
    let commit = "git commit -q --allow-empty -m x";
    let run = |sandbox: Sandbox, steps: Value| sandbox.server().run(json!({"prompt": script(steps)}));
    let hidden =
        json!([{"shell": "ls"}, {"shell": "touch a"}, {"shell": commit, "unreported": true}, {"text": "ok"}]);
    assert_has(&run(agent(), hidden), json!({"reason": "unasked"}));
    for is_unasked in [false, true] {
        let sandbox = agent().with_config(&format!("allow_commands = ['git commit']\n{BACKEND}"));
        let reply = run(sandbox, json!([{"shell": commit, "unasked": is_unasked}, {"text": "ok"}]));
        assert_has(&reply, json!({"status": "success"}));
    }
}

#[test]
fn at_read_only_a_call_that_fails_or_does_not_say_what_it_does_is_no_success_if_it_writes() {
    for step in [
        json!({"shell": "echo x >> README.md; false", "unasked": true}),
        json!({"write": "README.md", "kind": "other", "unasked": true}),
    ] {
        let task = json!({"permission": "read-only", "prompt": script(json!([step, {"text": "ok"}]))});
        assert_has(
            &agent().server().run(task),
            json!({"reason": "unasked", "changes": [{"path": "README.md"}]}),
        );
    }
}

#[test]
fn a_write_that_is_never_reported_is_no_success_where_the_level_forbids_it() {
    for (level, command, forbidden) in [
        ("read-only", "echo x >> README.md", Some("README.md")),
        ("read-only", "rm README.md", Some("README.md")),
        ("safe-edit", "mkdir .claude; echo {} > .claude/settings.json", Some(".claude/settings.json")),
        ("safe-edit", "echo x >> README.md", None),
        ("yolo", "mkdir .claude; echo {} > .claude/settings.json", None),
    ] {
        let prompt = script(json!([{"shell": command, "unreported": true}, {"text": "ok"}]));
        let reply = agent().with("AGENT_PERMISSION", level).server().run(json!({"prompt": prompt}));
        assert_eq!(reply["changes"].as_array().unwrap().len(), 1);
        match forbidden {
            Some(path) => {
                assert_has(&reply, json!({"status": "partial", "reason": "unasked"}));
                assert_says(&reply["notes"], path);
            }
            None => assert_has(&reply, json!({"status": "success"})),
        }
    }
}

/// The reply to a task in which the program runs `command`, and says nothing of that.
fn run_unreported(sandbox: Sandbox, level: &str, command: &str) -> Reply {
    sandbox.write(".gitignore", ".env\n*.db\ndata/\n.fake_cli*\n");
    [".env", "app.db", "data/old.csv"].into_iter().for_each(|path| sandbox.write(path, "1\n"));
    let prompt = script(json!([{"shell": command, "unreported": true}, {"text": "ok"}]));
    sandbox.server().run(json!({"prompt": prompt, "permission": level}))
}

#[test]
fn an_unreported_write_to_an_ignored_file_is_no_success_where_the_level_forbids_it() {
    for config in [BACKEND.to_owned(), format!("sandbox = false\n{BACKEND}")] {
        let run = |level, command| run_unreported(agent().with_config(&config), level, command);
        for (level, command, path) in [
            ("read-only", "echo 2 >> app.db", "app.db"),
            ("read-only", "echo 2 > new.db", "new.db"),
            ("read-only", "echo 2 > data/old.csv", "data/old.csv"),
            ("read-only", "echo 2 > data/new.csv", "data/new.csv"),
            ("read-only", "rm data/old.csv", "data"),
            ("safe-edit", "echo 2 >> .env", ".env"),
        ] {
            let reply = run(level, command);
            assert_has(&reply, json!({"status": "partial", "reason": "unasked"}));
            assert_says(&reply["notes"], path);
        }
        for (level, command) in [
            ("read-only", "cat app.db data/old.csv; git status"),
            ("read-only", "echo hello > .fake_cli.history"),
            ("safe-edit", "echo 2 >> app.db; echo 2 > data/new.csv"),
        ] {
            assert_has(&run(level, command), json!({"status": "success"}));
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_unreported_write_outside_the_workspace_is_no_success_unless_it_is_to_the_programs_own_files() {
    for (command, path) in [
        ("echo x > ../outside.txt", "outside.txt"),
        ("mkdir -p ~/notes/new && touch ~/notes/new/a", "notes/new/a"),
        ("echo x >> ~/.bashrc", ".bashrc"),
        ("ln -s ../linked.txt link; echo x > link; rm link", "linked.txt"),
        ("mv README.md ~/moved.md", "moved.md"),
        ("git add -A", ".git/index"),
        ("git update-index --force-remove README.md", ".git/index"),
        ("mkdir -p .git/modules/lib/a; echo x > .git/modules/lib/a/config", "modules/lib/a/config"),
        ("git tag v1", "refs/tags/v1"),
        ("rm -rf .git/objects/??", ".git/objects"),
        ("mkdir -p ~/.dotfiles; ln -s .dotfiles/rc ~/.zshrc; echo x > ~/.zshrc", ".dotfiles/rc"),
        ("mkdir -p ~/.ssh; echo x > ~/.ssh/id_ed25519", "id_ed25519"),
        ("git config core.fsmonitor x", ".git/config"),
        ("(setsid sh -c 'echo x > ../far.txt' & wait)", "far.txt"),
    ] {
        let reply = run_unreported(agent(), "safe-edit", command);
        assert_has(&reply, json!({"status": "partial", "reason": "unasked", "result": "ok"}));
        assert_says(&reply["notes"], path);
    }
    for command in [
        "mkdir -p ~/.local/share/mine && echo x > ~/.local/share/mine/log; echo {} > ~/.mine.json",
        "echo x > /dev/null; file=$(mktemp -p /tmp); rm $file",
        "echo x > ../lock; rm ../lock",
        "echo x > ../no/such/folder; true",
    ] {
        assert_has(&run_unreported(agent(), "read-only", command), json!({"status": "success"}));
    }
    let allowed = agent().with_config(&format!("extra_write_roots = ['~/shared']\n{BACKEND}"));
    let reply = run_unreported(allowed, "safe-edit", "mkdir -p ~/shared; touch ~/shared/a");
    assert_has(&reply, json!({"status": "success"}));
}

#[cfg(target_os = "linux")]
#[test]
fn beside_a_subfolder_a_build_may_write_its_output_and_git_may_refresh_an_index() {
    let sandbox = agent();
    for path in ["app/main.go", "services/build/main.go", "target/CACHEDIR.TAG", "other/file"] {
        sandbox.write(path, "");
    }
    sandbox.git("-C other init -q");
    sandbox.git("-C other add file");
    sandbox.write("other/file", "");
    let run = |command: &str| {
        let prompt = script(json!([{"shell": command, "unreported": true}, {"text": "ok"}]));
        sandbox.server().run(json!({"prompt": prompt, "cwd": sandbox.work.join("app")}))
    };
    let ordinary = "git -C ../other status; git -C ../other diff; touch ../target/out ../.eslintcache";
    assert_has(&run(ordinary), json!({"status": "success"}));
    assert_says(&run("rm -r ../services/build")["notes"], "services/build/main.go");
}

#[cfg(target_os = "linux")]
#[test]
fn a_stray_write_counts_only_against_the_turn_that_made_it() {
    let sandbox = agent();
    let mut server = sandbox.server();
    let steps = json!([{"shell": "echo x > ../outside.txt", "unreported": true}, {"text": "ok"}]);
    let first = server.run(json!({"prompt": script(steps.clone())}));
    assert_has(&server.run(json!({"session_id": first.id(), "prompt": "hi"})), json!({"status": "success"}));
    let again = server.run(json!({"session_id": first.id(), "prompt": script(steps)}));
    assert_has(&json!([first["reason"], again["reason"]]), json!(["unasked", "unasked"]));
}

#[test]
fn an_error_that_comes_as_the_models_words_is_no_answer_unless_they_go_on() {
    let sandbox = agent();
    let run = |steps: Value| sandbox.server().run(json!({"prompt": script(steps)}));
    assert_has(&run(json!([{"text": "Error: HTTP 401 Unauthorized"}])), json!({"reason": "signed_out"}));
    assert_has(
        &run(json!([{"text": "Error: HTTP 401"}, {"text": " is what it prints."}])),
        json!({"status": "success"}),
    );
    assert_has(&run(json!([{"text": "Error: line 3 lacks a comma."}])), json!({"status": "success"}));
}

#[test]
fn a_session_comes_back_by_resume_or_load_or_else_by_replay() {
    for (capabilities, method) in [
        (json!({"loadSession": true, "sessionCapabilities": {"resume": {}, "close": {}}}), "session/resume"),
        (json!({"loadSession": true}), "session/load"),
        (json!({}), "session/new"),
    ] {
        let sandbox = agent().with("FAKE_CAPABILITIES", capabilities.to_string());
        let id = sandbox.cli(&["run", "--json", "The word is plum."]).json()["session_id"].take();
        assert_eq!(methods(&sandbox).last().unwrap() == "session/close", method == "session/resume");
        let reply = sandbox.server().run(json!({"session_id": id, "prompt": "Which word?"}));
        assert_has(&reply, json!({"status": "success", "result": "pong", "turn": 2}));
        let sent = methods(&sandbox);
        assert_eq!(sent[sent.iter().rposition(|sent| sent == "session/prompt").unwrap() - 1], method);
        assert_eq!(last_prompt(&sandbox).to_string().contains("plum"), method == "session/new");
    }
}

#[test]
fn the_model_and_a_mode_that_asks_are_selected() {
    let described = json!({
        "modes": {"currentModeId": "bypass", "availableModes": [{"id": "bypass"}, {"id": "default"}]},
        "configOptions": [{"id": "llm", "category": "model", "currentValue": "small"}],
    });
    let sandbox = agent().with("FAKE_SESSION", described.to_string());
    let reply = sandbox.server().run(json!({"prompt": "hi", "model": "large", "effort": "high"}));
    assert_has(&reply, json!({"model": "large"}));
    assert_says(&reply["notes"], "cannot select the effort 'high'");
    assert_has(
        &json!(logged(&sandbox, "method")[2..4]),
        json!([
            {"method": "session/set_mode", "params": {"modeId": "default"}},
            {"method": "session/set_config_option", "params": {"configId": "llm", "value": "large"}},
        ]),
    );
}

#[test]
fn a_write_keeps_the_files_encoding_and_byte_order_mark_or_is_refused() {
    let sandbox = agent();
    let files: [(&str, &[u8], &[u8]); 4] = [
        ("marked", b"\xef\xbb\xbfa\r\n", b"\xef\xbb\xbf\xc3\xa9\r\n"),
        ("wide", b"\xff\xfea\0", b"\xff\xfe\xe9\0\n\0"),
        ("big-endian", b"\xfe\xff\0a", b"\xfe\xff\0\xe9\0\n"),
        ("latin", b"caf\xe9\n", b"caf\xe9\n"),
    ];
    files.iter().for_each(|(path, before, _)| sandbox.write(path, before));
    let write = |path| json!({"request": "fs/write_text_file", "params": {"path": sandbox.work.join(path), "content": "é\n"}});
    sandbox.server().run(json!({"prompt": script(files.iter().map(|(path, ..)| write(path)).collect())}));
    for (path, _, after) in files {
        assert_eq!(std::fs::read(sandbox.work.join(path)).unwrap(), after, "{path}");
    }
    assert_says(&logged(&sandbox, "asked")[3]["reply"]["error"], "not in UTF-8");
}

#[test]
fn a_gemini_whose_replies_cannot_be_seen_gets_a_note() {
    let config = "[backends.remote]\nkind = 'gemini'\ncommand = 'fake_cli'\nargs = ['acp']";
    let reply =
        Sandbox::bare().with_config(config).server().run(json!({"backend": "remote", "prompt": "hi"}));
    assert_has(&reply, json!({"status": "success", "result": "pong"}));
    assert_says(&reply["notes"], "its answer may not be whole");
}
