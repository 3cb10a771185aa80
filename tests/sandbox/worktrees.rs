//! What comes along into a worktree, and what keeps it apart from the original. `tests/real/worktrees.rs` has the
//! real package managers.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::*;

impl Rig {
    /// Has the model run these commands in a new worktree. Returns what it was told of them.
    #[track_caller]
    fn run_in_copy(&self, commands: &[&str], check: Option<&str>) -> (Reply, String) {
        let mut task = task(commands);
        (task["isolation"], task["check"]) = ("worktree".into(), check.into());
        (self.server().run(task), self.told().concat())
    }

    fn shell(&self, line: &str) {
        engines::run(self.command("bash").args(["-c", line]), &self.work);
    }
}

fn copy_of(reply: &Reply) -> PathBuf {
    reply["worktree"].as_str().unwrap().into()
}

#[test]
fn links_scripts_and_variables_lead_into_the_copy_and_nothing_there_changes_the_original() {
    let rig =
        Rig::new().with("AGENT_PERMISSION", "yolo").ignoring("node_modules\nenv one\n.yalc\nkey.json\n");
    let work = rig.work.display().to_string();
    // pnpm's files are hard links into its store.
    rig.write_home("store/index.js", "shared\n");
    rig.write_home("sibling/index.js", "sibling\n");
    rig.write("packages/ui/index.js", "ui\n");
    rig.write("packages/ui/node_modules/deep/index.js", "deep\n");
    rig.write("key.json", "{}");
    rig.write("node_modules/.bin/tool", format!("#!/bin/sh\necho launched in {work}/node_modules"));
    rig.write("env one/pyvenv.cfg", "");
    rig.write("env one/bin/script", format!("#!/bin/sh\necho script in '{work}/env one'"));
    rig.shell(
        "chmod 555 node_modules/.bin/tool 'env one/bin/script' && ln ~/store/index.js node_modules/linked.js",
    );
    symlink(rig.work.join("packages/ui"), rig.work.join("node_modules/ui")).unwrap();
    symlink("../../home/sibling", rig.work.join("node_modules/sibling")).unwrap();
    symlink(&rig.work, rig.root.join("alias")).unwrap();
    let (data, path) = (
        format!("{}/alias/packages", rig.root.display()),
        format!("{work}/node_modules/.bin:{}", rig.bin.display()),
    );
    let rig = rig.with("DATA", &data).with("PATH", &path).with("KEY_FILE", &format!("{work}/key.json"));

    let edits = "for file in node_modules/linked.js node_modules/ui/index.js $DATA/ui/index.js; do echo edited >> $file; done";
    let reads = "tool; 'env one/bin/script'; cat node_modules/sibling/index.js packages/ui/node_modules/deep/index.js $KEY_FILE";
    let (reply, told) = rig.run_in_copy(&[edits, reads], None);
    let copy = copy_of(&reply).display().to_string();
    assert!(
        told.contains(&format!(
            "launched in {copy}/node_modules\nscript in {copy}/env one\nsibling\ndeep\n{{}}"
        )),
        "{told}"
    );
    assert_has(&reply, json!({"changes": [{"path": "packages/ui/index.js", "added": 2}]}));
    assert_eq!(
        [rig.read("node_modules/linked.js").unwrap(), rig.read("packages/ui/index.js").unwrap()],
        ["shared\n", "ui\n"]
    );
    ["still point there: KEY_FILE", "lists them: key.json"]
        .iter()
        .for_each(|note| assert_says(&reply["notes"], note));
    assert!(rig.model.last_request().contains(&format!("private copy of {work}")));
}

#[test]
fn a_linked_dependency_folder_is_copied_and_not_shared() {
    let rig = Rig::new().with("AGENT_PERMISSION", "yolo").ignoring(".venv\n");
    let real = rig.home.join("envs/app");
    rig.write_home("envs/app/pyvenv.cfg", "");
    rig.write_home("envs/app/bin/activate", format!("VIRTUAL_ENV={}\n", real.display()));
    symlink(&real, rig.work.join(".venv")).unwrap();
    let (reply, _) = rig.run_in_copy(&[". .venv/bin/activate && touch $VIRTUAL_ENV/installed"], None);
    assert!(copy_of(&reply).join(".venv/installed").exists() && !real.join("installed").exists());
}

#[test]
fn worktreeinclude_works_as_people_save_it_and_reaches_into_ignored_folders() {
    let rig = Rig::new().ignoring(".env\ndata\n");
    ["data/small/a.json", "data/small/b.bin", "data/large/c.json"]
        .iter()
        .for_each(|path| rig.write(path, ""));
    rig.write(".env", format!("UPLOADS={}/uploads\n", rig.work.display()));
    let text = "# for tests\r\n.env \r\n/data/small/*.json\r\n";
    let utf16 = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in [text.as_bytes().to_vec(), format!("\u{feff}{text}").into_bytes(), utf16] {
        rig.write(".worktreeinclude", saved);
        let (reply, told) = rig.run_in_copy(&["find data -type f"], None);
        assert_eq!(told, "Exit code 0.\ndata/small/a.json\n");
        let copy = copy_of(&reply);
        assert_eq!(
            std::fs::read_to_string(copy.join(".env")).unwrap(),
            format!("UPLOADS={}/uploads\n", copy.display())
        );
    }
}

#[test]
fn a_cache_that_ignores_itself_is_no_work() {
    let rig = Rig::new();
    let cache = "[ -d .cache_x ] || { mkdir .cache_x; echo '*' > .cache_x/.gitignore; touch .cache_x/CACHEDIR.TAG; }; ls > .cache_x/last";
    let (new, _) = rig.run_in_copy(&["touch one"], Some(cache));
    assert_has(
        &rig.server().call("apply_changes", json!({"session_id": new.id()})),
        json!({"applied": ["one"], "notes": null}),
    );
    assert!(!rig.work.join(".cache_x").exists());
    rig.shell(cache);
    let (known, _) = rig.run_in_copy(&["touch two"], Some(cache));
    assert_has(
        &rig.server().call("apply_changes", json!({"session_id": known.id()})),
        json!({"applied": ["two"], "notes": null}),
    );
}

#[test]
fn a_check_that_names_the_original_runs_on_the_copy() {
    let rig = Rig::new();
    let check = format!("cd {} && grep -q hello README.md", rig.work.display());
    let (reply, _) = rig.run_in_copy(&["echo broken > README.md"], Some(&check));
    assert_has(&reply, json!({"check": {"command": check, "passed": false, "problem": null}}));
}

#[cfg(target_os = "linux")]
#[test]
fn a_check_that_reads_the_original_does_not_pass() {
    let rig = Rig::new().ignoring("data.csv\n");
    rig.write("data.csv", "");
    rig.write("test.sh", format!("grep -q hello {}/README.md", rig.work.display()));
    rig.write("data.sh", format!("git log -1 -p && cat {}/data.csv", rig.work.display()));
    let (reply, _) = rig.run_in_copy(&["echo broken > README.md"], Some("bash test.sh"));
    assert_has(&reply, json!({"reason": "check_failed", "check": {"passed": false}}));
    assert_says(&reply["check"]["problem"], &format!("it read {}/README.md", rig.work.display()));
    assert_has(&rig.run_in_copy(&[], Some("bash data.sh")).0, json!({"status": "success"}));
}

#[test]
fn with_no_sandbox_a_check_does_not_pass_if_its_scripts_or_settings_name_the_original() {
    let rig = Rig::new().with("AGENT_PERMISSION", "yolo").ignoring("data.csv\n");
    let work = rig.work.display();
    rig.write("data.csv", "");
    rig.write("NOTES.md", format!("It lives in {work}."));
    rig.write("tests/data.sh", format!("# Run this in {work}\ncat {work}/data.csv"));
    rig.write("scripts/fetch_latest.sh", format!("cd {work}"));
    rig.write("Makefile", format!("deploy:\n\tcp -r {work} /srv"));
    rig.write("sub/outer.sh", "bash ../scripts/../verify.sh || bash verify.sh");
    rig.write("verify.sh", format!("grep -q hello {work}/README.md"));
    assert_has(&rig.run_in_copy(&[], Some("bash tests/data.sh")).0, json!({"status": "success"}));

    let (reply, _) = rig.run_in_copy(&["echo broken > README.md"], Some("cd sub && bash outer.sh"));
    assert_has(&reply, json!({"reason": "check_failed"}));
    assert_says(&reply["check"]["problem"], &format!("verify.sh names {work}/README.md"));
    rig.write("conftest.py", format!("sys.path.insert(0, '{work}')"));
    assert_says(&rig.run_in_copy(&[], Some("true")).0["check"]["problem"], "conftest.py names");
}

#[test]
fn an_install_into_a_shared_python_is_left_leading_to_the_original() {
    let rig = Rig::new().with("AGENT_PERMISSION", "yolo");
    let record = ".local/lib/python3.12/site-packages/__editable__.lamp-1.0.pth";
    let original = format!("{}\n", rig.work.display());
    rig.write_home(record, &original);
    let (reply, _) = rig.run_in_copy(&[&format!("pwd > ~/{record}")], None);
    assert_says(&reply["notes"], "the same place in the original now.");
    assert_eq!(std::fs::read_to_string(rig.home.join(record)).unwrap(), original);
}

#[test]
fn a_check_imports_its_own_copy_when_another_candidate_has_since_installed_over_it() {
    let rig = Rig::new().with("AGENT_PERMISSION", "yolo");
    rig.write("src/lamp.py", "");
    let site = ".local/lib/python3.12/site-packages";
    rig.write_home(&format!("{site}/keep"), "");
    let install = format!("echo $(dirname $(dirname $PWD))/other/worktree/src > ~/{site}/lamp.pth");
    let (reply, _) = rig.run_in_copy(&[&install], Some("test $PYTHONPATH = $PWD/src"));
    assert_has(&reply, json!({"status": "success"}));
}

#[test]
fn git_sees_a_sparse_checkout_submodules_and_hooks_and_outlives_an_amend_and_gc() {
    let rig = Rig::new();
    rig.shell(
        "git init -q ~/lib && cd ~/lib && echo lib > lib.c && git add . && git commit -qm library && cd - &&
         mkdir app rest && touch app/a rest/r && git -c protocol.file.allow=always submodule -q add ~/lib app/lib &&
         git add . && git commit -qm two && git sparse-checkout set app && echo more >> app/lib/lib.c &&
         touch intended && git add -N intended && mkdir -p .git/hooks &&
         printf '#!/bin/sh\necho hook ran' > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit",
    );
    let look = "git status --short && git submodule status && git -C app/lib log --format=%s && git sparse-checkout list";
    let original =
        String::from_utf8(rig.command("bash").args(["-c", look]).output().unwrap().stdout).unwrap();
    let (reply, told) =
        rig.run_in_copy(&[look, "echo changed > README.md && git commit -qm own README.md"], None);
    assert_eq!(told, format!("Exit code 0.\n{original}Exit code 0.\nhook ran\n"));

    rig.shell("echo other > README.md && git commit -qa --amend -m rewritten && git reflog expire --expire=now --all && git gc -q --prune=now");
    let copy = copy_of(&reply);
    assert_eq!(rig.git(&format!("-C {} log --format=%s", copy.display())).trim(), "own\ntwo\nfirst");
    rig.git(&format!("-C {} fsck --no-dangling", copy.display()));
    rig.write("README.md", "hello\n");
    assert_has(
        &rig.server().call("apply_changes", json!({"session_id": reply.id()})),
        json!({"applied": ["README.md"]}),
    );
}

#[test]
fn a_crlf_checkout_is_stored_once_and_is_merged_and_undone_exactly() {
    let rig = Rig::new();
    rig.write(".gitattributes", "*.txt text eol=crlf\n");
    (0..20).for_each(|n| rig.write(&format!("{n}.txt"), format!("{n}\r\nb\r\nc\r\nd\r\n")));
    rig.write("mixed.txt", "a\r\nb\n");
    rig.commit();
    let (reply, _) = rig.run_in_copy(&["sed -i.bak s/d/D/ 1.txt && rm 1.txt.bak 2.txt mixed.txt"], None);
    let stored = |folder: &Path| folder.read_dir().map_or(0, Iterator::count);
    assert_eq!(stored(&copy_of(&reply).with_extension("blobs")), 1);

    let mut server = rig.server();
    server.call("undo_changes", json!({"session_id": reply.id(), "paths": ["2.txt", "mixed.txt"]}));
    assert_eq!(std::fs::read(copy_of(&reply).join("2.txt")).unwrap(), b"2\r\nb\r\nc\r\nd\r\n");
    rig.write("1.txt", "mine\r\nb\r\nc\r\nd\r\n");
    assert_has(
        &server.call("apply_changes", json!({"session_id": reply.id()})),
        json!({"applied": ["1.txt"]}),
    );
    assert_eq!(rig.read("1.txt").unwrap(), "mine\r\nb\r\nc\r\nD\r\n");
}

#[test]
fn an_apply_frees_the_dependencies_until_the_next_turn_and_an_undo_takes_it_back() {
    let rig = Rig::new().ignoring("node_modules\n");
    rig.write("node_modules/wick/index.js", "wick\n");
    rig.write("web/node_modules/wax/index.js", "wax\n");
    let (reply, _) = rig.run_in_copy(
        &["echo new > README.md; touch made; echo patched > web/node_modules/wax/index.js"],
        None,
    );
    let (id, copy, mut server) = (json!({"session_id": reply.id()}), copy_of(&reply), rig.server());
    let unapplied = || rig.cli(&["sessions", "--json"]).json()["sessions"][0]["unapplied"].clone();
    assert!(rig.cli(&["sessions"]).stdout.contains("success, 2 unapplied"));

    assert_says(
        &server.call("apply_changes", id.clone())["notes"],
        "install them in the workspace too: web/node_modules.",
    );
    assert!(!copy.join("node_modules").exists() && copy.join("web/node_modules/wax").exists());
    assert_eq!(unapplied(), 0);
    rig.write("made", "the person's");
    assert_has(
        &server.call("undo_changes", id.clone()),
        json!({"restored": ["README.md"], "conflicts": ["made"]}),
    );
    assert_eq!((rig.read("README.md").unwrap().as_str(), unapplied()), ("hello\n", 1.into()));
    assert_has(&server.call("apply_changes", id.clone()), json!({"applied": ["README.md"]}));

    let mut follow_up = task(&["cat node_modules/wick/index.js"]);
    follow_up["session_id"] = reply.id().into();
    assert_has(&server.run(follow_up), json!({"status": "success", "changes": [], "notes": null}));
    assert_eq!(rig.told().pop().unwrap(), "Exit code 0.\nwick\n");

    server.call("stop_sessions", json!({"session_ids": [reply.id()], "discard": true}));
    assert_has(
        &server.call("undo_changes", json!({"session_id": reply.id(), "force": true})),
        json!({"restored": ["README.md", "made"]}),
    );
    assert_eq!(rig.git("status --short"), "");
    rig.cli(&["undo", &reply.id(), "--redo"]);
    assert_eq!([rig.read("README.md").unwrap(), rig.read("made").unwrap()], ["new\n", "the person's"]);
}

#[test]
fn a_reviewer_of_one_worktrees_diff_reads_that_worktree_and_never_writes_there() {
    let rig = Rig::new();
    let (written, _) = rig.run_in_copy(&["echo new > README.md"], None);
    let mut server = rig.server();
    let mut review = |command: &str, more: Value| {
        let mut task = task(&[command]);
        task["session_id"] = "review".into();
        task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        server.run(task);
        rig.told().pop().unwrap()
    };
    let diff = json!({"permission": "read-only", "files": [format!("session:{}/diff", written.id())]});
    assert_eq!(review("cat README.md && git status --short", diff), "Exit code 0.\nnew\n M README.md\n");
    assert_eq!(review("cat README.md", json!({})), "Exit code 0.\nnew\n");
    assert_eq!(
        review("touch fix && cat README.md", json!({"permission": "safe-edit"})),
        "Exit code 0.\nhello\n"
    );
    assert!(!copy_of(&written).join("fix").exists());
}

#[test]
fn what_may_keep_the_copy_from_running_or_from_testing_its_sources_is_said_first() {
    let rig = Rig::new();
    rig.write_home("lib/Cargo.toml", "");
    rig.write("Cargo.toml", "[dependencies]\nlib = { path = '../home/lib' }\n");
    rig.write("ui/package.json", r#"{"exports": {".": "./dist/index.js"}}"#);
    rig.write("ui/dist/index.js", "");
    symlink("../home/lib", rig.work.join("shared")).unwrap();
    let rig = rig.ignoring("dist\n");
    let (reply, told) = rig.run_in_copy(&["git status --short; ls shared/ ui/dist"], None);
    assert_eq!(told, "Exit code 0.\nshared/:\nCargo.toml\n\nui/dist:\nindex.js\n");
    ["what imports them: ui/dist.", "home/lib."].iter().for_each(|note| assert_says(&reply["notes"], note));
    let events = rig.server().call("inspect_session", json!({"session_id": reply.id(), "view": "events"}));
    assert_says(&events["result"].as_str().unwrap().lines().next().into(), "ui/dist");
}

#[test]
fn an_apply_keeps_what_was_generated_among_the_dependencies() {
    let rig =
        Rig::new().ignoring("node_modules\n").with_config("worktree_setup = 'touch node_modules/.prisma'");
    rig.write("node_modules/wick/index.js", "");
    let (reply, _) =
        rig.run_in_copy(&["touch made; mkdir node_modules/.cache; touch node_modules/.cache/a"], None);
    assert_has(
        &rig.server().call("apply_changes", json!({"session_id": reply.id()})),
        json!({"notes": null}),
    );
    assert!(copy_of(&reply).join("node_modules/.prisma").exists());
}
