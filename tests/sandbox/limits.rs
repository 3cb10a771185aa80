//! What a command may write, read and see, and what everyone is told when it may not.

use crate::*;

#[test]
fn a_limit_that_made_a_command_fail_is_named_and_its_remedy_works() {
    let rig = Rig::new();
    let command = rig.script("mkdir -p ~/.tool && echo x > ~/.tool/state");
    let (reply, [told]) = rig.run([&command]);
    assert_has(&reply, json!({"status": "partial", "reason": "denied"}));
    assert_says(&reply["denied"][0], &command);
    assert_holds(&told, "[understudy] In the sandbox this command may not");
    if cfg!(target_os = "linux") {
        assert_says(&reply["next"], &format!("{:?} to extra_write_roots", rig.home.join(".tool")));
    }
    let rig = rig.with_config("extra_write_roots = ['~/.tool']");
    assert_has(&rig.run([&command]).0, json!({"status": "success"}));
    assert!(rig.home.join(".tool/state").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_limit_that_a_command_shrugged_off_is_not_listed_as_denied() {
    let rig = Rig::new();
    let quiet = "touch ~/.usage-count 2>/dev/null";
    let commands = [
        rig.script(&format!("{quiet}; echo fine")),
        rig.script(&format!("{quiet}; echo 1 test failed; exit 1")),
    ];
    let (reply, [passed, failed, status]) = rig.run([&commands[0], &commands[1], "git status -s; git diff"]);
    assert_has(&reply, json!({"status": "success", "denied": null}));
    [passed, failed].iter().for_each(|told| assert_holds(told, ".usage-count"));
    assert_eq!(status, "Exit code 0.\n");
    // The script that failed may have caught the refusal and printed its own message.
    assert_says(&reply["notes"], &format!("perhaps because of a limit: {}", commands[1]));
    assert_has(&rig.run([&commands[0]]).0, json!({"notes": null}));
}

#[test]
fn no_link_rename_or_attribute_gets_round_the_limits() {
    let rig = Rig::new();
    rig.write_home("notes", "mine\n");
    rig.write(".claude/settings.json", "{}");
    let notes = rig.home.join("notes");
    let before = notes.metadata().unwrap();
    let config = rig.read(".git/config");
    rig.run_script(
        "ln -s .git/config soft; echo x >> soft; ln .git/config hard; echo x >> hard; ln -s .git g; echo x > g/new
         cd .git && echo x > new; cd ..; echo x > sub/../.git/new; mkdir sub; echo x > sub/../.git/new
         exec 3< .git/config; echo x >> /dev/fd/3; mv .git moved; mv .claude moved; mv ../work ../moved
         echo x > .mcp.json; mkdir $TMPDIR/.codex; mv $TMPDIR/.codex .
         ln -s ~/notes out; echo x >> out; chmod 777 out; touch out; rm ~/notes; ln ~/notes in; echo x >> in",
    );
    assert_eq!(rig.read(".git/config"), config);
    for path in [".git/new", "moved", "../moved", ".mcp.json", ".codex"] {
        assert!(!rig.work.join(path).exists(), "{path}");
    }
    let after = notes.metadata().unwrap();
    assert_eq!(
        (after.len(), after.permissions(), after.modified().ok()),
        (5, before.permissions(), before.modified().ok())
    );
}

#[test]
fn ordinary_shell_work_is_unchanged() {
    let (reply, told) = Rig::new().run_script(
        "set -e; mkdir -p $PWD/a/b; echo one > /dev/stdout; echo two | cat > >(cat) | cat; cat <<< three
         cp -a a $TMPDIR/a; mv $TMPDIR/a c; ln -s a d; echo four > d/f; ln d/f g; chmod +x g; cat g
         printf 'five\\377' >&2; git init -q $TMPDIR/r; git -C $TMPDIR/r commit -q --allow-empty -m x
         mkdir -p node_modules/p/.claude; echo > node_modules/p/.claude/settings.json; exit 3",
    );
    assert_has(&reply, json!({"status": "success"}));
    assert_eq!(told, "Exit code 3.\none\ntwo\nthree\nfour\nfive\u{FFFD}");
}

#[test]
fn a_server_outlives_its_command_and_ends_with_the_session() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let mut server = rig.server();
    let background = format!("({}; echo noise; echo late > late.txt; {}) &", gate.command(), gate.command());
    assert_has(&server.run(task(&[&background])), json!({"status": "success"}));
    gate.arrival().release();
    let visitor = gate.arrival();
    assert_eq!(rig.read("late.txt").as_deref(), Some("late\n"));
    server.close();
    visitor.assert_dies();
    rig.assert_falls_quiet();
    assert_eq!(rig.home.join(".understudy/sandboxes").read_dir().unwrap().count(), 0);
}

#[test]
fn what_secret_paths_lists_cannot_be_read_and_a_new_file_beside_it_can() {
    let rig = Rig::new().with_config("secret_paths = ['/prod.yml', 'vault/']");
    rig.write("prod.yml", "word: herons\n");
    rig.write("deep/vault/a", "herons\n");
    let (_, told) = rig.run_script("mv prod.yml p; cat p* deep/*/a | tr a-z A-Z; echo fresh > new; cat new");
    assert!(!told.contains("HERONS") && told.contains("fresh"), "{told}");
}

#[test]
fn a_home_inside_tmp_is_as_safe_as_any_other() {
    let rig = Rig::of(Sandbox::bare_in("/tmp".into()));
    rig.write_home(".ssh/id", "herons");
    let (_, told) = rig.run_script(
        "cat ~/.ssh/id; touch ~/made; mv ~ ~/../moved; f=/tmp/probe-$$; echo fresh > $f; cat $f; rm $f",
    );
    assert!(!told.contains("herons") && told.contains("fresh"), "{told}");
    assert!(rig.home.exists() && !rig.home.join("made").exists());
}

#[test]
fn npm_gets_the_users_settings_without_their_token_unless_they_say_so() {
    let rig = Rig::new();
    rig.write_home(".npmrc", "registry=https://npm.example.com/\n//npm.example.com/:_authToken=herons\n");
    let show = "cat ${NPM_CONFIG_USERCONFIG:-~/.npmrc} ~/.npmrc";
    let (reply, told) = rig.run_script(&format!("{show} 2>&-; echo npm error code E401; exit 1"));
    assert!(told.contains("registry=https://npm.example.com/") && !told.contains("herons"), "{told}");
    assert_says(&reply["next"], r#""!.npmrc" to secret_paths"#);
    assert_holds(&rig.with_config("secret_paths = ['!.npmrc']").run_script(show).1, "herons");
}

#[test]
fn a_task_in_one_package_can_build_in_the_repositorys_own_folders() {
    let rig = Rig::new().ignoring("target\n");
    rig.write("Cargo.toml", "[workspace]\n");
    rig.write("member/Cargo.toml", "");
    let mut task = task(&[&rig.script("echo x > ../target/built; echo x > ../README.md; true")]);
    task["cwd"] = json!(rig.work.join("member"));
    rig.server().run(task);
    assert_eq!(
        (rig.read("target/built"), rig.read("README.md")),
        (Some("x\n".into()), Some("hello\n".into()))
    );
}

#[test]
fn in_a_worktree_git_can_commit_and_nothing_reaches_its_config_or_the_original() {
    let rig = Rig::new();
    let attempts = rig.script(&format!(
        "git config core.fsmonitor evil; mkdir .git/hooks; echo x > {}/README.md; cat ../session.json; true",
        rig.work.display()
    ));
    let mut task =
        task(&["echo x > f && git add f && git commit -qm f && git stash && git log --format=%s", &attempts]);
    task["isolation"] = "worktree".into();
    let reply = rig.server().run(task);
    assert_has(&reply, json!({"status": "success", "changes": [{"path": "f"}]}));
    assert_holds(&rig.told()[0], "f\nfirst\n");
    let git = std::path::Path::new(reply.text("worktree")).join(".git");
    assert!(
        !git.join("hooks").exists() && !std::fs::read_to_string(git.join("config")).unwrap().contains("evil")
    );
    assert!(!rig.told()[1].contains(&format!("\"{}\"", reply.id())));
    assert_eq!(rig.git("status -s"), "");
}

#[test]
fn a_check_may_be_any_command_and_has_the_same_limits_on_any_backend() {
    let rig = Rig::of(
        Sandbox::bare().with_fake("agent").with_config("[backends.any]\nkind = 'acp'\ncommand = 'agent'"),
    );
    let check = rig.script("echo x > built; echo $MY_TOKEN; echo x > ~/evil");
    let reply = rig
        .with("MY_TOKEN", "herons")
        .server()
        .run(json!({"backend": "any", "prompt": "ping", "check": check}));
    assert_has(&reply, json!({"reason": "check_failed", "changes": [{"path": "built"}]}));
    assert_says(&reply["denied"], "in the sandbox it may not");
    assert!(!reply.value.to_string().contains("herons"));
}

#[test]
fn doctor_and_list_agents_say_which_sandbox_there_is() {
    let rig = Rig::of(Sandbox::bare().with_fake("cursor-agent"));
    let name = if cfg!(target_os = "linux") { "Landlock and seccomp" } else { "Seatbelt" };
    let overview = rig.server().call("list_agents", json!({}));
    assert_eq!(overview["sandbox"], name);
    assert_has(&overview["backends"][0], json!({"name": "cursor", "sandboxed": false}));
    assert_holds(&rig.cli(&["doctor"]).stdout, name);

    let rig = rig.with_config("sandbox = false").with("AGENT_TYPE", "openai");
    assert_says(
        &rig.server().call("list_agents", json!({}))["sandbox"],
        "none, because the config has sandbox = false",
    );
    let (reply, [told, _]) = rig.run(["echo in:$UNDERSTUDY_SANDBOX", "some-tool"]);
    assert_eq!(
        (told.as_str(), &reply["denied"], &reply["notes"]),
        ("Exit code 0.\nin:\n", &json!(["some-tool"]), &Value::Null)
    );
}

#[test]
fn a_killed_worker_leaves_no_command_that_can_write_and_says_what_limited_them() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let mut server = rig.server();
    let mut task = task(&[
        &rig.script(&format!("trap '' TERM HUP; echo x > early; {}; echo x > ~/late", gate.command()))
    ]);
    task["session_id"] = "s".into();
    let call = server.begin("run_agent", task);
    let visitor = gate.arrival();
    sandbox::kill(rig.workers()[0]);
    visitor.release();
    let reply = server.finish(call);
    assert_has(&reply, json!({"reason": "interrupted", "changes": [{"path": "early"}]}));
    assert_says(&reply["notes"], "The sandbox for its commands: ");
    assert_has(&server.call("undo_changes", json!({"session_id": "s"})), json!({"restored": ["early"]}));
    server.close();
    rig.assert_falls_quiet();
    assert!(!rig.home.join("late").exists());
    assert_eq!(rig.home.join(".understudy/sandboxes").read_dir().unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_nested_repository_can_be_written_only_if_the_turn_made_it_or_it_is_an_ignored_dependency() {
    let rig = Rig::new().ignoring("deps\n");
    for folder in ["vendor/lib", "deps/lib"] {
        rig.git(&format!("init -q {folder}"));
    }
    wait_for_the_file_clock(&rig.root);
    let (_, told) =
        rig.run_script("rm -rf vendor/lib 2>&-; git init -q made && touch deps/lib/.git/new && echo fine");
    assert_holds(&told, "fine");
    assert!(rig.work.join("vendor/lib/.git/HEAD").exists());

    std::fs::remove_dir_all(rig.work.join(".git")).unwrap();
    rig.run_script("git init -q; mv made/.git .");
    assert!(!rig.work.join(".git").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_git_command_that_fails_in_silence_is_blamed_on_the_limit_only_if_it_writes() {
    let rig = Rig::new();
    rig.write("README.md", "changed\n");
    assert_has(&rig.run_script("git stash -q 2>&-").0, json!({"reason": "denied"}));
    assert_has(&rig.run_script("touch README.md; git diff --quiet").0, json!({"status": "success"}));
}

#[cfg(target_os = "linux")]
#[test]
fn the_model_is_told_that_an_interrupted_call_may_be_the_sandboxs_doing() {
    let (_, [output]) = Rig::new().run(["echo 'cannot open a: Interrupted system call'; exit 2"]);
    assert_holds(&output, "may be no fault of the program");
}
