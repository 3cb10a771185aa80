//! Every shape of repository, and the questions that git answers.

use std::fs;

use understudy::policy::SecretPaths;
use understudy::workspace::{self, GitStatus};

use crate::desk::*;
use crate::undo::round_trip;

#[test]
fn files_that_git_stores_differently_come_back_as_they_were_on_disk() {
    let desk = Desk::plain(&[
        ("crlf", "a\r\n"),
        ("filtered", "abc"),
        ("ident", "$Id: x $"),
        ("assumed", "0"),
        ("forced.log", "0"),
    ]);
    desk.write(".gitattributes", "crlf text\nfiltered filter=upper\nident ident\n");
    desk.write(".gitignore", "*.log\nbuilt/\n");
    desk.write("built/kept", "0");
    desk.git("init -q");
    desk.git_in(&desk.root, &["config", "filter.upper.clean", "tr a-z A-Z"]);
    desk.git("add -f forced.log built/kept");
    desk.commit();
    desk.git("update-index --assume-unchanged assumed");
    desk.write("assumed", "1");
    let paths = ["crlf", "filtered", "ident", "assumed", "forced.log", "built/kept"];
    round_trip(&desk, || paths.iter().for_each(|path| desk.write(path, "agent")));
}

#[test]
fn tracking_undo_and_status_write_nothing_in_dot_git() {
    let desk = Desk::repo(&[("a", "0"), ("b", "0")]);
    desk.write("b", "0");
    let before = tree(&desk.path(".git"));
    round_trip(&desk, || desk.write("a", "1"));
    workspace::status(&desk.config.env, &desk.root).unwrap();
    workspace::diff_of(&desk.config.env, &desk.root, "HEAD", &SecretPaths::new(&[]).unwrap()).unwrap();
    assert_eq!(tree(&desk.path(".git")), before);
}

#[test]
fn undo_works_after_history_is_rewritten_and_collected() {
    let desk = Desk::repo(&[("a", "committed")]);
    desk.write("staged", "only staged");
    desk.git("add staged");
    let before = desk.tree();
    let tracking = desk.ledger().begin(1);
    command(&tracking, || {
        desk.git("rm -qf staged");
        desk.git("gc -q --prune=now");
        desk.write("a", "agent");
    });
    command(&tracking, || desk.forget_history());
    tracking.finish();
    desk.undo_with(naming(&["."]));
    assert_eq!(desk.tree(), before);
}

#[test]
fn content_that_git_stops_holding_is_copied_before_the_next_turn() {
    let desk = Desk::repo(&[("a", "once committed")]);
    desk.let_time_pass(std::time::Duration::from_millis(30));
    desk.turn(1, || {});
    desk.git("rm -q --cached a");
    desk.git("commit -q --amend --allow-empty -m without");
    desk.git("reflog expire --expire=now --all");
    desk.git("gc -q --prune=now");
    desk.turn(2, || desk.remove("a"));
    desk.undo();
    assert_eq!(desk.read("a"), "once committed");
}

#[test]
fn a_command_that_destroys_the_repository_is_reported() {
    let desk = Desk::repo(&[("a", "committed")]);
    desk.write("dirty", "mine");
    let tracked = desk.turn(1, || ["a", "dirty", ".git"].iter().for_each(|path| desk.remove(path)));
    assert_noted(&tracked.notes, &["cannot be undone: a."]);
    assert_noted(&tracked.notes, &["cannot be undone: .git."]);
    let report = desk.undo_with(forced());
    assert_eq!((report.restored, report.conflicts), (vec!["dirty".to_owned()], vec!["a".to_owned()]));
}

#[test]
fn a_subfolder_obeys_the_rules_above_it_and_reports_only_its_own_files() {
    let mut desk = Desk::repo(&[(".gitignore", "*.log\n{x,a}\n"), ("top", "0"), ("app/a", "0\n")]);
    write(&desk.base.join("home/.config/git/ignore"), "*.swp\n");
    desk.write(".git/info/exclude", "*.bak\n");
    desk.root.push("app");
    let tracked = desk.turn(1, || {
        ["a", "x", "b.log", "b.swp", "b.bak", "../top"].iter().for_each(|path| desk.write(path, "1\n"))
    });
    assert_eq!(rows(&tracked), ["modified a +1 -1", "added x +1 -0"]);
    assert_eq!(desk.undo().restored, ["a", "x"]);
}

#[test]
fn a_folder_that_its_repository_ignores_is_tracked_as_a_plain_one() {
    let mut desk = Desk::repo(&[(".gitignore", "*\n"), ("scratch/a", "0")]);
    desk.root.push("scratch");
    round_trip(&desk, || desk.write("a", "1"));
}

#[test]
fn a_linked_worktree_is_restored() {
    let mut desk = Desk::repo(&[("a", "lent by the main repository"), ("b", "0")]);
    desk.git("worktree add -q ../linked");
    desk.git("pack-refs --all");
    desk.root = desk.base.join("linked");
    round_trip(&desk, || desk.write("b", "1"));
    assert!(!desk.stores("lent by"));
}

#[test]
fn submodules_and_nested_repositories_are_restored() {
    let library = Desk::repo(&[("lib", "0"), (".gitignore", "*.o\n")]);
    let desk = Desk::repo(&[("a", "0")]);
    let url = library.root.to_str().unwrap();
    desk.git_in(&desk.root, &["-c", "protocol.file.allow=always", "submodule", "-q", "add", url, "module"]);
    desk.commit();
    desk.git_in(&desk.root, &["clone", "-q", url, "nested"]);
    desk.git("init -q unborn");
    desk.write("unborn/file", "0");
    round_trip(&desk, || {
        desk.write("module/lib", "1");
        desk.write("unborn/file", "1");
        desk.remove("nested");
    });
}

#[test]
fn a_repository_with_no_commit_is_restored() {
    let desk = Desk::plain(&[("a", "0"), ("b", "0")]);
    desk.git("init -q");
    desk.git("add a");
    round_trip(&desk, || ["a", "b"].iter().for_each(|path| desk.remove(path)));
}

#[test]
fn without_the_git_program_undo_works_and_a_note_says_what_is_left_out() {
    let mut desk = Desk::repo(&[("a", "0")]);
    desk.config.env.set("PATH", "");
    desk.config.env.set("UNDERSTUDY_SEARCH_PATH", &desk.base);
    round_trip(&desk, || desk.write("a", "1"));
    assert_noted(&desk.turn(2, || {}).notes, &["git program", "snapshot_ignore", "cannot be undone"]);
    assert_eq!(workspace::status(&desk.config.env, &desk.root), None);
}

#[test]
fn inherited_git_variables_are_ignored() {
    let (mut desk, other) = (Desk::repo(&[("a", "0")]), Desk::repo(&[("other", "0")]));
    desk.config.env.set("GIT_DIR", other.path(".git"));
    desk.config.env.set("GIT_INDEX_FILE", other.path(".git/index"));
    assert_eq!(workspace::status(&desk.config.env, &desk.root).unwrap().uncommitted, [""; 0]);
    round_trip(&desk, || desk.write("a", "1"));
}

#[cfg(unix)]
#[test]
fn a_follow_up_turn_starts_no_git_process() {
    let mut desk = Desk::repo(&[("a", "0")]);
    desk.turn(1, || {});
    let (fake, marker) = (desk.base.join("bin/git"), desk.base.join("ran"));
    write(&fake, format!("#!/bin/sh\n: > '{}'\nexit 1\n", marker.display()));
    chmod(&fake, 0o755);
    desk.config.env.set("PATH", desk.base.join("bin"));
    let tracking = desk.ledger().begin(2);
    desk.edit(&tracking, "a", "1");
    command(&tracking, || desk.write("new", "1"));
    assert_eq!(tracking.finish().notes, [""; 0]);
    assert!(!marker.exists());
}

#[cfg(unix)]
#[test]
fn programs_that_the_repository_names_do_not_run() {
    let desk = Desk::repo(&[("a", "0\n"), (".gitattributes", "* filter=x diff=x\n")]);
    let (program, marker) = (desk.base.join("program"), desk.base.join("ran"));
    write(&program, format!("#!/bin/sh\n: > '{}'\n", marker.display()));
    chmod(&program, 0o755);
    for key in ["core.fsmonitor", "filter.x.clean", "diff.external", "diff.x.textconv"] {
        desk.git_in(&desk.root, &["config", key, program.to_str().unwrap()]);
    }
    desk.turn(1, || desk.write("a", "1\n"));
    assert_eq!(workspace::status(&desk.config.env, &desk.root).unwrap().uncommitted, ["a"]);
    let diff = workspace::diff_of(&desk.config.env, &desk.root, "HEAD", &SecretPaths::new(&[]).unwrap());
    assert!(diff.unwrap().contains("+1"));
    desk.try_worktree("two", &desk.root).unwrap();
    assert!(!marker.exists());
}

#[test]
fn status_gives_the_branch_and_the_workspaces_uncommitted_paths() {
    let desk = Desk::plain(&[("top", "0"), ("app/a", "0"), ("app/b", "0")]);
    let status = |path: &str| workspace::status(&desk.config.env, &desk.root.join(path));
    let expected = |branch: Option<&str>, paths: &[&str]| {
        Some(GitStatus {
            branch: branch.map(Into::into),
            uncommitted: paths.iter().map(|it| it.to_string()).collect(),
        })
    };
    assert_eq!(status(""), None);
    desk.git("init -q");
    assert_eq!(status(""), expected(Some("main"), &["app", "top"]));
    desk.commit();
    desk.git("checkout -q --detach");
    desk.write("top", "1");
    desk.write("app/é new", "1");
    fs::remove_file(desk.path("app/b")).unwrap();
    assert_eq!(status("app"), expected(None, &["b", "é new"]));
}

#[test]
fn a_range_is_never_an_option_and_never_shows_a_secret() {
    let desk = Desk::repo(&[("a", "0\n"), ("conf/.env", "hush 0\n")]);
    desk.git("checkout -qb topic");
    desk.write("a", "1\n");
    desk.write("conf/.env", "hush 1\n");
    desk.commit();
    let diff = |range: &str| {
        workspace::diff_of(&desk.config.env, &desk.root, range, &SecretPaths::new(&[]).unwrap())
    };
    for range in ["main...HEAD", "main..", "main", "HEAD^!"] {
        let text = diff(range).unwrap();
        assert!(
            text.contains("+1\n") && text.contains("left out: conf/.env") && !text.contains("hush"),
            "{text}"
        );
    }
    let blobs = desk.git("rev-parse main:conf/.env HEAD:conf/.env").trim().replace('\n', "..");
    for range in ["--output=written", "", "nope...HEAD", "a", "main:conf/.env..HEAD:a", &blobs] {
        assert!(diff(range).unwrap_err().to_string().contains("git:main...HEAD"), "{range}");
    }
    assert!(!desk.path("written").exists());
    desk.write("a", "line\n".repeat(300_000));
    assert!(diff("HEAD").unwrap_err().to_string().contains("over 1 MiB"));
}
