//! Worktrees: their start, apply and discard.

use std::fs;

use understudy::workspace::{self, ApplyReport};

use crate::desk::*;

#[test]
fn a_worktree_starts_from_the_files_as_they_are_and_git_works_in_it() {
    let mut desk =
        Desk::repo(&[(".gitignore", ".env\nout/\n*.log\n"), ("a", "0"), ("b", "0"), ("gone", "0")]);
    desk.config.settings.worktree_copy = vec![".env".into(), "out/needed".into(), "../home".into()];
    desk.git("config user.name local");
    desk.write("a", "staged");
    desk.git("add a");
    desk.remove("gone");
    ["b", "untracked", ".env", "out/needed"].iter().for_each(|path| desk.write(path, "1"));
    let (wanted, dot_git) = (desk.tree(), tree(&desk.path(".git")));
    ["out/other", "debug.log"].iter().for_each(|path| desk.write(path, "1"));

    let copy = Copy::of(&desk, "one");
    let git = |args: &[&str]| desk.git_in(copy.worktree.path(), args);
    assert_eq!(tree(copy.worktree.path()), wanted);
    assert!(!copy.has_work());
    assert_eq!(git(&["status", "-sb"]), desk.git("--no-optional-locks status -sb"));
    git(&["commit", "-qam", "inside"]);
    assert_eq!(git(&["log", "--format=%an %s", "main"]), "local inside\nt work\n");
    assert_eq!(workspace::discard(&copy.worktree, &copy.ledger).unwrap().patch, None);
    assert!(!copy.worktree.path().exists());
    assert_eq!(tree(&desk.path(".git")), dot_git);
}

#[test]
fn apply_merges_with_newer_work_leaves_the_index_alone_and_can_be_taken_back() {
    for desk in Desk::both(&[("a", "1\n2\n3\n4\n5\n"), ("old/file", "0")]) {
        let copy = Copy::of(&desk, "one");
        copy.turn(1, &[("a", "one\n2\n3\n4\n5\n"), ("new/bin", "\0")]);
        remove(&copy.worktree.path().join("old"));
        desk.write("a", "1\n2\n3\n4\nfive\n");
        let (before, index) = (desk.tree(), fs::read(desk.path(".git/index")).ok());
        assert!(copy.has_work());
        assert_eq!(copy.apply(&[]).applied, ["a", "new/bin", "old/file"]);
        assert_eq!(desk.read("a"), "one\n2\n3\n4\nfive\n");
        assert!(!desk.path("old").exists() && !copy.has_work());
        assert_eq!(fs::read(desk.path(".git/index")).ok(), index);
        copy.ledger.redo().unwrap();
        assert_eq!(desk.tree(), before);
        assert!(copy.has_work());
    }
}

#[test]
fn one_conflict_applies_nothing_and_paths_choose_the_rest() {
    let desk = Desk::repo(&[("text", "0\n"), ("bin", "\0"), ("deleted", "0"), ("fine", "0")]);
    let copy = Copy::of(&desk, "one");
    copy.turn(
        1,
        &[("text", "1\n"), ("bin", "\0a"), ("deleted", "1"), ("fine", "1"), ("both", "1"), ("place/x", "1")],
    );
    [("text", "2\n"), ("bin", "\0b"), ("both", "2"), ("place", "2")]
        .iter()
        .for_each(|(path, text)| desk.write(path, text));
    desk.remove("deleted");
    let before = desk.tree();
    let report = copy.apply(&[]);
    assert_eq!(report.conflicts, ["bin", "both", "deleted", "place", "place/x", "text"]);
    assert_eq!((report.applied, desk.tree()), (vec![], before));
    assert_eq!(copy.apply(&["fine"]).applied, ["fine"]);
    assert!(copy.has_work());
    assert!(workspace::apply(&copy.worktree, &copy.ledger, &["nope".into()]).is_err());
}

#[test]
fn apply_can_be_repeated_after_more_turns_and_after_an_undo() {
    let desk = Desk::repo(&[("a", "0\n"), ("b", "0\n")]);
    let copy = Copy::of(&desk, "one");
    copy.turn(1, &[("a", "1\n"), ("b", "1\n")]);
    copy.apply(&[]);
    desk.write("b", "typed\n");
    desk.forget_history();
    assert_eq!(copy.apply(&[]), ApplyReport::default());
    copy.turn(2, &[("a", "2\n")]);
    assert_eq!(copy.apply(&[]).applied, ["a"]);
    assert_noted(&copy.ledger.undo(&naming(&["a"])).unwrap().notes, &["Apply again"]);
    copy.apply(&[]);
    assert_eq!([desk.read("a"), desk.read("b")], ["0\n", "typed\n"]);
}

#[test]
fn what_setup_wrote_is_not_applied() {
    let desk = Desk::repo(&[("lock", "0"), ("a", "0")]);
    let copy = Copy::of(&desk, "one");
    copy.write("lock", "by setup");
    copy.write("generated", "by setup");
    copy.worktree.settle(&desk.config, &Default::default()).unwrap();
    assert!(!copy.has_work());
    copy.turn(1, &[("a", "1")]);
    assert_eq!(copy.apply(&[]).applied, ["a"]);
}

#[test]
fn the_worktree_of_a_subfolder_has_the_whole_repository_and_applies_only_the_subfolder() {
    let mut desk = Desk::repo(&[("top", "0"), ("app/a", "0")]);
    desk.root.push("app");
    let copy = Copy::of(&desk, "one");
    assert!(copy.worktree.path().ends_with("app") && copy.worktree.path().join("../top").exists());
    copy.turn(1, &[("a", "1"), ("../top", "1")]);
    let report = copy.apply(&[]);
    assert_eq!((report.applied, desk.read("../top")), (vec!["a".to_owned()], "0".into()));
    assert_noted(&report.notes, &["outside the workspace", "top"]);
    assert!(copy.has_work());
}

#[test]
fn worktrees_do_not_overlap_with_each_other_and_apply_waits_for_a_live_turn() {
    let mut desk = Desk::plain(&[("a", "0")]);
    desk.git("init -q");
    desk.config.sessions_dir = desk.path(".sessions");
    let (one, two) = (Copy::of(&desk, "one"), Copy::of(&desk, "two"));
    let (home, _other) = (desk.ledger_at("home", &desk.root).begin(1), two.ledger.begin(1));
    assert_eq!(turn(&one.ledger, 1, || one.write("a", "1")).notes, [""; 0]);
    assert!(
        workspace::apply(&one.worktree, &one.ledger, &[])
            .unwrap_err()
            .to_string()
            .contains("home is still writing")
    );
    assert!(workspace::discard(&two.worktree, &two.ledger).is_err());
    home.finish();
    assert_eq!(one.apply(&[]).applied, ["a"]);
}

#[test]
fn a_second_worktree_applies_only_its_own_work_and_the_first_apply_can_still_be_taken_back() {
    let desk = Desk::repo(&[("a", "1\n2\n3\n4\n5\n")]);
    let first = Copy::of(&desk, "one");
    first.turn(1, &[("a", "one\n2\n3\n4\n5\n")]);
    first.apply(&[]);
    workspace::discard(&first.worktree, &first.ledger).unwrap();
    desk.write("a", "one\n2\n3\n4\n5\ndebug\n");
    let second = Copy::of(&desk, "one");
    second.turn(2, &[("b", "new")]);
    desk.write("a", "one\n2\n3\n4\n5\n");
    assert_eq!(second.apply(&[]).applied, ["b"]);
    while second.ledger.redo().is_ok() {}
    assert_eq!(desk.git("status -s"), "");
}

#[test]
fn what_a_redo_of_an_apply_leaves_alone_stays_applied_and_the_rest_can_be_applied_again() {
    let desk = Desk::repo(&[("a", "0"), ("sub/a", "0")]);
    let copy = Copy::of(&desk, "one");
    copy.turn(1, &[("a", "1"), ("sub/a", "1")]);
    copy.apply(&[]);
    desk.write("a", "typed");
    assert_eq!(copy.ledger.redo().unwrap().conflicts, ["a"]);
    assert_eq!(copy.apply(&[]).applied, ["sub/a"]);
    assert_eq!(desk.read("a"), "typed");
}

#[test]
fn a_half_made_worktree_is_replaced() {
    let desk = Desk::repo(&[("a", "0")]);
    write(&desk.session_dir("one").join("worktree/half"), "");
    write(&desk.session_dir("one").join("worktree.base"), "cut short");
    assert_eq!(tree(Copy::of(&desk, "one").worktree.path()), desk.tree());
}

#[test]
fn dependencies_whose_copying_was_cut_short_are_whole_after_the_next_turn_begins() {
    let desk = Desk::repo(&[(".gitignore", "node_modules\n")]);
    let paths: Vec<_> = (0..2000).map(|n| format!("node_modules/{}/{n}.js", n % 40)).collect();
    paths.iter().for_each(|path| desk.write(path, path));
    let (worktree, delivery) =
        workspace::create_worktree(&desk.config, &desk.session_dir("one"), &desk.root, &Default::default())
            .unwrap();
    delivery.abandon();
    delivery.wait();

    assert_eq!(workspace::DependencyCopy::resume(&worktree, &Default::default()).unwrap().wait(), [""; 0]);
    paths
        .iter()
        .for_each(|path| assert_eq!(std::fs::read_to_string(worktree.path().join(path)).unwrap(), *path));
    assert!(!workspace::has_unapplied_work(&worktree, &desk.ledger_at("one", worktree.path())));
}
