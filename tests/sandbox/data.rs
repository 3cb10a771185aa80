//! `rm` and `mv` are ordinary, so neither they nor an undo may lose a file that git does not hold.

use std::time::{Duration, SystemTime};

use understudy::workspace::MAX_FILE_BYTES;

use crate::*;

const FILES: [&str; 4] = ["data/survey.csv", "data/target/labels.csv", "notes.local", "pkg/state.local"];

fn with_data(rig: Rig) -> Rig {
    rig.write("pkg/code.py", "code\n");
    let rig = rig.ignoring("data/\n*.local\nnode_modules\n");
    FILES.iter().for_each(|path| write_old(&rig, path, path));
    rig
}

/// A file that is plainly older than the turn, on a disk whose clock ticks slowly too.
fn write_old(rig: &Rig, path: &str, text: &str) {
    rig.write(path, text);
    let file = std::fs::File::options().write(true).open(rig.work.join(path)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
}

/// Single files are copied first, so that the folders then have no copy.
fn use_up_the_copies_in_advance(rig: &Rig) {
    rig.write(".git/info/exclude", "*.filler\n");
    (0..500).for_each(|number| rig.write(&format!("{number}.filler"), ""));
}

fn each_kind_of_protection() -> [Rig; 3] {
    [Rig::new(), Rig::new().with_config("sandbox = false"), Rig::new().with("AGENT_PERMISSION", "yolo")]
}

#[track_caller]
fn assert_undo_brings_all_back(rig: &Rig, command: &str) {
    let (reply, [told]) = rig.run([command]);
    assert_eq!((told.as_str(), reply.text("status")), ("Exit code 0.\n", "success"), "{command}");
    assert_ne!(reply["changes"], json!([]), "{command}");
    assert_has(&rig.undo(&reply), json!({"conflicts": [], "unattributed": []}));
    for path in FILES {
        assert_eq!(rig.read(path).as_deref(), Some(path), "{command}");
    }
    assert_eq!(rig.git("status -s"), "", "{command}");
}

#[test]
fn undo_brings_back_ignored_data_that_a_command_removed_moved_or_overwrote() {
    for rig in each_kind_of_protection().map(with_data) {
        for command in [
            "rm -rf data notes.local",
            "echo x > data/survey.csv; echo x > notes.local",
            "mv data/survey.csv survey.csv",
            "mv data archive",
            "mv pkg lib",
            "cp README.md notes.local; mv README.md data/survey.csv",
            "sed -i.local s/survey/x/ data/survey.csv",
        ] {
            assert_undo_brings_all_back(&rig, command);
        }
    }
}

#[test]
fn undo_brings_it_back_after_a_script_or_an_allowed_git_clean_too() {
    let rig = with_data(Rig::new().with_config("allow_commands = ['git clean']"));
    assert_undo_brings_all_back(
        &rig,
        &rig.script("find data -type f -delete; ls *.local | xargs rm; : > pkg/state.local"),
    );
    assert_undo_brings_all_back(&rig, "git clean -qfdx");
}

#[test]
fn undo_brings_it_back_after_a_script_that_runs_outside_the_sandbox() {
    let rigs =
        [Rig::new().with_config("allow_commands = ['bash']"), Rig::new().with("AGENT_PERMISSION", "yolo")];
    for rig in rigs.map(with_data) {
        wait_for_the_file_clock(&rig.root);
        assert_undo_brings_all_back(&rig, &rig.script("rm -r data notes.local"));
    }
}

#[test]
fn an_ignored_file_that_changes_during_an_unseen_script_is_neither_undone_nor_shown_and_its_copy_is_kept() {
    let (rig, gate) = (with_data(Rig::new().with("AGENT_PERMISSION", "yolo")), Gate::new());
    wait_for_the_file_clock(&rig.root);
    let mut server = rig.server();
    let call = server.begin("run_agent", task(&[&rig.script(&format!("echo x > made; {}", gate.command()))]));
    let script = gate.arrival();
    rig.write("notes.local", "the person's own");
    rig.write("data/survey.csv", "data/survey.csv and a line more");
    script.release();
    let reply = server.finish(call);
    assert_has(&reply, json!({"changes": [{"path": "made"}]}));
    let (_, named) = reply["notes"][0].as_str().unwrap().split_once("earlier versions are in ").unwrap();
    let folder = named.strip_suffix(": notes.local.").unwrap();
    assert_eq!(std::fs::read_to_string(format!("{folder}/notes.local")).unwrap(), "notes.local");
    let undone =
        server.call("undo_changes", json!({"session_id": reply.id(), "force": true, "paths": ["."]}));
    assert!(!undone["restored"].to_string().contains("notes"), "{}", undone.value);
    assert_eq!(rig.read("notes.local").as_deref(), Some("the person's own"));
}

#[test]
fn undo_brings_back_a_file_that_the_agent_named_in_a_build_or_among_vendored_code() {
    for rig in each_kind_of_protection() {
        let rig = rig.ignoring("build\nvendor\n");
        let files = ["build/report.txt", "build/notes.txt", "vendor/patched.php"];
        files.iter().for_each(|path| write_old(&rig, path, "mine"));
        let (reply, _) =
            rig.run(["rm build/report.txt; echo x > build/notes.txt; sed -i s/mine/x/ vendor/patched.php"]);
        assert_has(&rig.undo(&reply), json!({"conflicts": [], "unattributed": []}));
        files.iter().for_each(|path| assert_eq!(rig.read(path).as_deref(), Some("mine"), "{path}"));
    }
}

#[test]
fn undo_brings_back_the_documents_that_a_script_cleaned_out_of_a_build() {
    for rig in each_kind_of_protection() {
        let rig = rig.ignoring("build\n");
        let files = ["build/results.csv", "build/settings.json", "build/app.js", "build/CMakeFiles/link.txt"];
        files.iter().for_each(|path| write_old(&rig, path, "old"));
        rig.write("clean.sh", "rm -r build");
        wait_for_the_file_clock(&rig.root);
        let (reply, _) = rig.run(["sh clean.sh"]);
        rig.undo(&reply);
        assert_eq!(files.map(|path| rig.read(path).is_some()), [true, true, false, false], "{}", reply.value);
    }
}

#[test]
fn undo_brings_back_an_ignored_file_that_an_edit_tool_overwrote() {
    let rig = with_data(Rig::new());
    wait_for_the_file_clock(&rig.root);
    let edits = FILES.iter().flat_map(|path| {
        [json!({"tool": "read_file", "input": {"path": path}}), json!({"write": path, "content": "new"})]
    });
    let reply = rig.server().run(json!({"prompt": script(edits.chain([json!({"text": "done"})]).collect())}));
    assert_eq!((rig.read(FILES[0]).as_deref(), &reply["notes"]), (Some("new"), &Value::Null));
    assert_has(&rig.undo(&reply), json!({"conflicts": [], "unattributed": []}));
    FILES.iter().for_each(|path| assert_eq!(rig.read(path).as_deref(), Some(*path)));
}

#[test]
fn without_git_a_folder_of_sources_that_is_called_build_is_tracked() {
    let rig = Rig::new();
    std::fs::remove_dir_all(rig.work.join(".git")).unwrap();
    rig.write("src/build/steps.py", "mine");
    let (reply, _) = rig.run_script("rm src/*/*.py");
    assert_has(&rig.undo(&reply), json!({"restored": ["src/build/steps.py"]}));
}

#[cfg(target_os = "linux")]
#[test]
fn undo_takes_back_a_change_in_place_but_not_an_addition_to_a_large_file() {
    let rig = with_data(Rig::new());
    assert_undo_brings_all_back(&rig, &rig.script("echo more >> data/survey.csv; echo x 1<> notes.local"));

    // A file that is opened and left as it was is no change.
    let (reply, _) = rig.run_script(": 1<> data/survey.csv");
    assert_has(&reply, json!({"changes": []}));

    std::fs::File::create(rig.work.join("data/big")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    wait_for_the_file_clock(&rig.work);
    let (reply, _) = rig.run_script("echo x >> data/big");
    assert_has(&reply, json!({"status": "success", "changes": []}));
    assert_says(&reply["notes"], "too large or too busy to be saved for undo: data/big.");
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_file_that_is_changed_in_place_has_its_earlier_version_kept() {
    let rig = with_data(Rig::new());
    std::fs::File::create(rig.work.join("data/big")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    let mut server = rig.server();
    let mut earlier_version_after = |command: &str| {
        wait_for_the_file_clock(&rig.work);
        let mut task = task(&[&rig.script(command)]);
        task["session_id"] = "one".into();
        let reply = server.run(task);
        assert_has(&reply, json!({"status": "success", "changes": []}));
        let (_, named) = reply["notes"][0].as_str()?.split_once("earlier versions are in ")?;
        Some(named.replace(": data/big.", "/data/big"))
    };
    assert_eq!(earlier_version_after(": 1<> data/big"), None);
    let copies =
        ["a", "b", "c"].map(|text| earlier_version_after(&format!("printf {text} 1<> data/big")).unwrap());
    let first_bytes = copies.map(|copy| std::fs::read(copy).ok().map(|bytes| bytes[0]));
    assert_eq!(first_bytes, [Some(0), Some(b'a'), Some(b'b')]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_file_has_its_earlier_version_kept_though_the_change_is_well_hidden() {
    for command in [
        "touch -r data/big $TMPDIR/date; printf x 1<> data/big; touch -r $TMPDIR/date data/big",
        r#"perl -e 'open(my $file, ">>", "data/big"); truncate($file, 0)'"#,
    ] {
        let rig = with_data(Rig::new());
        std::fs::File::create(rig.work.join("data/big")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
        wait_for_the_file_clock(&rig.work);
        let (reply, told) = rig.run_script(command);
        let notes = reply["notes"].to_string();
        assert!(notes.contains("earlier versions"), "{command}: {told}{}", reply.value);
        let (_, named) = notes.split_once("earlier versions are in ").unwrap();
        let (folder, _) = named.split_once(": data/big").unwrap();
        let copy = std::fs::read(format!("{folder}/data/big")).unwrap();
        assert_eq!((copy.len() as u64, copy[0]), (MAX_FILE_BYTES + 1, 0), "{command}");
    }
}

#[test]
fn data_that_is_too_large_to_keep_cannot_be_removed_and_a_dependency_can() {
    for (rig, command) in
        [(Rig::new(), "sh clean.sh"), (Rig::new().with_config("sandbox = false"), "rm data/big")]
    {
        let rig = with_data(rig);
        rig.write("clean.sh", "rm data/big || mv data gone\n");
        rig.write("node_modules/p/index.js", "");
        for path in ["data/big", "node_modules/big"] {
            std::fs::File::create(rig.work.join(path)).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
        }
        let (reply, _) = rig.run([command, "rm -r node_modules"]);
        assert_has(&reply, json!({"reason": "denied", "changes": []}));
        assert!(rig.work.join("data/big").exists() && !rig.work.join("node_modules").exists());
    }
}

#[test]
fn no_undo_deletes_the_only_copy_of_a_file_that_was_moved_in() {
    let other_disk = if cfg!(target_os = "linux") { "/dev/shm" } else { "/tmp" };
    for (rig, outside) in [
        (Rig::new(), "/tmp"),
        (Rig::new(), other_disk),
        (Rig::new().with("AGENT_PERMISSION", "yolo"), other_disk),
    ] {
        let (rig, outside) = (with_data(rig), tempfile::tempdir_in(outside).unwrap());
        let outside = outside.path().display();
        write_old(&rig, &format!("{outside}/a"), "a");
        write_old(&rig, &format!("{outside}/b"), "b");
        write_old(&rig, "node_modules/patched.js", "c");
        let (reply, _) = rig.run([&rig.script(&format!(
            "mv {outside}/a . && mv {outside}/b README.md && mv node_modules/*.js c && echo d > d"
        ))]);
        assert_says(&reply["notes"], "may be the only copy: README.md, a, c.");
        for more in [json!({}), json!({"paths": ["a", "README.md"]}), json!({"force": true})] {
            let mut request = more;
            request["session_id"] = reply.id().into();
            rig.server().call("undo_changes", request);
            assert_eq!(
                ["a", "README.md", "c", "d"].map(|path| rig.read(path).unwrap_or_default()),
                ["a", "b", "c", ""]
            );
        }
        std::fs::rename(rig.work.join("README.md"), rig.root.join("b")).unwrap();
        assert_has(&rig.undo(&reply), json!({"restored": ["README.md"]}));
        assert_eq!(rig.read("README.md").as_deref(), Some("hello\n"));
    }
}

#[test]
fn a_file_of_the_project_that_is_renamed_or_copied_with_its_date_is_undone_as_usual() {
    for rig in each_kind_of_protection().map(with_data) {
        write_old(&rig, "pkg/old.py", "old\n");
        rig.commit();
        assert_undo_brings_all_back(
            &rig,
            "cp -p pkg/old.py copy.py && mv pkg/old.py new.py && echo more >> new.py",
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn undo_brings_back_a_file_that_was_moved_in_and_then_rewritten_or_removed() {
    for then in ["sed -i s/only/changed/ a", "cp a b && rm a", "mv a b && echo more > b"] {
        let (rig, outside) = (Rig::new(), tempfile::tempdir_in("/tmp").unwrap());
        let original = format!("{}/a", outside.path().display());
        write_old(&rig, &original, "only copy");
        let (reply, _) = rig.run([&rig.script(&format!("mv {original} . && {then}"))]);
        rig.undo(&reply);
        assert_eq!(rig.read("a").as_deref(), Some("only copy"), "{then}");
    }
}

#[test]
fn with_no_sandbox_undo_keeps_what_may_be_the_last_copy_of_data_that_a_script_removed() {
    let rig = with_data(Rig::new().with("AGENT_PERMISSION", "yolo"));
    use_up_the_copies_in_advance(&rig);
    wait_for_the_file_clock(&rig.root);
    let (reply, _) = rig.run([&rig.script(
        "cp data/survey.csv copy.txt; echo x > new.txt; cat data/target/* data/survey.csv > all.tgz",
    )]);
    let mut next = task(&[&rig.script("rm -r data/*")]);
    next["session_id"] = reply.id().into();
    assert_says(
        &rig.server().run(next)["notes"],
        "removed or cut short, which cannot be undone: data/survey.csv",
    );
    assert_has(&rig.undo(&reply), json!({"restored": ["new.txt"], "conflicts": ["all.tgz", "copy.txt"]}));
    let named = rig.server().call("undo_changes", json!({"session_id": reply.id(), "paths": ["all.tgz"]}));
    assert_has(&named, json!({"restored": ["all.tgz"]}));
}

#[test]
fn an_allowed_git_clean_is_refused_if_it_would_remove_data_that_is_too_large_to_keep() {
    let rig = with_data(Rig::new().with_config("allow_commands = ['git clean']"));
    std::fs::File::create(rig.work.join("data/big")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    wait_for_the_file_clock(&rig.root);
    let (reply, [plain, _]) = rig.run(["git clean -qfd", "git clean -qfdx"]);
    assert_has(&reply, json!({"reason": "denied", "changes": []}));
    assert!(plain == "Exit code 0.\n" && rig.work.join("data/big").exists(), "{plain}");
}

#[cfg(target_os = "linux")]
#[test]
fn an_ignored_file_that_an_editor_saved_during_the_command_is_still_copied() {
    let (rig, gate) = (with_data(Rig::new()), Gate::new());
    let mut server = rig.server();
    let call =
        server.begin("run_agent", task(&[&format!("{}; echo x > data/own; rm -r data", gate.command())]));
    let command = gate.arrival();
    rig.write("data/survey.new", "saved");
    std::fs::rename(rig.work.join("data/survey.new"), rig.work.join("data/survey.csv")).unwrap();
    command.release();
    rig.undo(&server.finish(call));
    assert_eq!([rig.read("data/survey.csv"), rig.read("data/own")], [Some("saved".to_owned()), None]);
}

#[test]
fn undo_keeps_what_was_made_from_a_file_that_is_gone_for_good() {
    for (level, command) in [
        #[cfg(target_os = "linux")]
        ("safe-edit", "cp build/report.js made && rm -r build"),
        ("yolo", "cp build/report.js made && rm -r build"),
        ("yolo", "cat data/*.csv README.md > made && ls data/*.csv | xargs rm"),
        ("yolo", "mv ../made . && sed -i.local s/a/aa/ made"),
    ] {
        let rig = with_data(Rig::new().with("AGENT_PERMISSION", level)).ignoring("data/\n*.local\nbuild\n");
        ["build/report.js", "../made"].iter().for_each(|path| write_old(&rig, path, "a report"));
        use_up_the_copies_in_advance(&rig);
        wait_for_the_file_clock(&rig.root);
        let (reply, _) = rig.run([command]);
        assert_has(&rig.undo(&reply), json!({"conflicts": ["made"]}));
    }
}

#[test]
fn with_no_sandbox_a_script_that_changes_ignored_data_is_reported() {
    let rig = Rig::new().ignoring("data\ntarget\n").with("AGENT_PERMISSION", "yolo");
    for path in ["data/appended.csv", "data/replaced.csv", "data/untouched.csv", "target/debug/app.d"] {
        rig.write(path, "1\n");
    }
    rig.write("target/CACHEDIR.TAG", "");
    use_up_the_copies_in_advance(&rig);
    wait_for_the_file_clock(&rig.root);
    let script =
        "echo 2 | tee -a data/appended.csv target/debug/app.d data/new.csv > copy; mv copy data/replaced.csv";
    let (reply, _) = rig.run_script(script);
    let notes = reply["notes"].to_string();
    assert_holds(&notes, "Files in ignored folders changed during the turn");
    let names = ["appended.csv", "replaced.csv", "untouched.csv", "new.csv", "app.d"];
    assert_eq!(names.map(|name| notes.contains(name)), [true, true, false, false, false], "{notes}");
}

#[test]
fn with_no_sandbox_a_loss_among_many_ignored_files_is_told_from_an_addition() {
    let rig = Rig::new().ignoring("data\n").with("AGENT_PERMISSION", "yolo");
    (0..25_000).for_each(|n| rig.write(&format!("data/{}/{n}", n % 25), ""));
    use_up_the_copies_in_advance(&rig);
    wait_for_the_file_clock(&rig.root);
    let (reply, _) = rig.run_script("echo 1 > data/0/result.csv; echo 1 > made.txt");
    assert_has(&rig.undo(&reply), json!({"restored": ["made.txt"]}));

    wait_for_the_file_clock(&rig.root);
    let (reply, _) = rig.run_script("echo 1 > made.txt; for n in $(seq 0 24); do rm data/$n/$n; done");
    assert_says(&reply["notes"], "removed or cut short, which cannot be undone: data/0/0");
    assert_says(&reply["notes"], "and 15 more");
    assert_has(&rig.undo(&reply), json!({"conflicts": ["made.txt"]}));
}

#[test]
fn with_no_sandbox_files_that_are_removed_along_with_their_repository_come_back() {
    for command in
        ["rm -rf .git README.md", "rm -rf .g* *", "cd .. && rm -rf work/.git/objects work/README.md"]
    {
        let rig = Rig::new().with("AGENT_PERMISSION", "yolo");
        let (reply, _) = rig.run([command]);
        assert_eq!(rig.read("README.md"), None);
        rig.server().call("undo_changes", json!({"session_id": reply.id(), "force": true}));
        assert_eq!(rig.read("README.md").as_deref(), Some("hello\n"), "{command}: {}", reply.value);
    }
}
