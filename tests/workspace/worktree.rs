//! Worktrees: their start, apply and discard.

use std::fs;

use understudy::workspace::{ApplyReport, Ledger, MAX_FILE_BYTES, UndoRequest, Worktree};

use crate::desk::*;

struct Copy {
    worktree: Worktree,
    ledger: Ledger,
}

impl Copy {
    fn of(desk: &Desk, session: &str) -> Self {
        let created = Worktree::create(&desk.config, &desk.session_dir(session), &desk.root).unwrap();
        let worktree: Worktree = serde_json::from_value(serde_json::to_value(created).unwrap()).unwrap();
        Self { ledger: desk.ledger_at(session, worktree.path()), worktree }
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        write(&self.worktree.path().join(path), bytes);
    }

    fn turn(&self, number: u32, files: &[(&str, &str)]) {
        turn(&self.ledger, number, || files.iter().for_each(|(path, text)| self.write(path, text)));
    }

    fn apply(&self, paths: &[&str]) -> ApplyReport {
        self.worktree.apply(&self.ledger, &naming(paths).paths).unwrap()
    }

    fn has_work(&self) -> bool {
        self.worktree.has_unapplied_work(&self.ledger)
    }
}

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
    assert_eq!(copy.worktree.discard(&copy.ledger).unwrap(), None);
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
    assert!(copy.worktree.apply(&copy.ledger, &["nope".into()]).is_err());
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

#[cfg(unix)]
#[test]
fn an_apply_that_fails_part_of_the_way_is_rolled_back() {
    let desk = Desk::repo(&[("a", "0"), ("gone", "0"), ("locked/b", "0")]);
    let copy = Copy::of(&desk, "one");
    copy.turn(1, &[("a", "1"), ("locked/b", "1")]);
    remove(&copy.worktree.path().join("gone"));
    chmod(&desk.path("locked"), 0o500);
    let before = desk.tree();
    let report = copy.apply(&[]);
    if nix::unistd::geteuid().is_root() {
        assert_eq!(report.applied, ["a", "gone", "locked/b"], "no mode stops root");
    } else {
        assert_eq!((report.conflicts, desk.tree()), (vec!["locked/b".to_owned()], before));
    }
    chmod(&desk.path("locked"), 0o700);
}

#[test]
fn what_setup_wrote_is_not_applied() {
    let desk = Desk::repo(&[("lock", "0"), ("a", "0")]);
    let copy = Copy::of(&desk, "one");
    copy.write("lock", "by setup");
    copy.write("generated", "by setup");
    copy.worktree.settle(&copy.ledger).unwrap();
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
    assert!(one.worktree.apply(&one.ledger, &[]).unwrap_err().message.contains("home is still writing"));
    assert!(two.worktree.discard(&two.ledger).is_err());
    home.finish();
    assert_eq!(one.apply(&[]).applied, ["a"]);
}

#[test]
fn discard_saves_a_patch_that_git_applies() {
    let desk = Desk::repo(&[
        ("text", "a\r\nb"),
        ("bin", "\0old"),
        ("gone", "x\n"),
        ("empty", ""),
        ("swap", "x"),
        ("run", "x"),
    ]);
    let copy = Copy::of(&desk, "one");
    let inside = |path: &str| copy.worktree.path().join(path);
    turn(&copy.ledger, 1, || {
        copy.write("text", "a\r\nc\rd");
        copy.write("bin", (0..=255).cycle().step_by(7).take(999).collect::<Vec<u8>>());
        copy.write("new/é space", b"caf\xe9\n");
        copy.write("new/empty", "");
        ["gone", "empty", "swap"].iter().for_each(|path| remove(&inside(path)));
        #[cfg(unix)]
        {
            std::os::unix::fs::symlink("text", inside("swap")).unwrap();
            copy.write("quote\"\ttab", "x");
            chmod(&inside("run"), 0o755);
        }
    });
    let wanted = tree(copy.worktree.path());
    fs::File::create(inside("huge")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert_eq!(copy.apply(&[]).conflicts, ["huge"]);

    let patch = copy.worktree.discard(&copy.ledger).unwrap().unwrap();
    desk.git_in(&desk.root, &["apply", patch.to_str().unwrap()]);
    assert_eq!(desk.tree(), wanted);
    assert!(desk.session_dir("one").join("discarded/huge").exists() && !copy.has_work());
    assert_eq!(copy.worktree.discard(&copy.ledger).unwrap(), Some(patch));
    assert!(
        copy.worktree.apply(&copy.ledger, &[]).is_err() && copy.ledger.undo(&UndoRequest::default()).is_err()
    );
}

#[test]
fn work_in_a_stash_or_on_another_branch_counts_as_unapplied() {
    let desk = Desk::repo(&[("a", "0")]);
    let hidings: [&[&str]; 2] = [&["stash"], &["checkout -qb side", "commit -qam aside", "checkout -q main"]];
    for (session, commands) in ["stashed", "branched"].into_iter().zip(hidings) {
        let copy = Copy::of(&desk, session);
        copy.turn(1, &[("a", "1")]);
        for command in commands {
            desk.git_in(copy.worktree.path(), &command.split(' ').collect::<Vec<_>>());
        }
        assert_eq!(fs::read(copy.worktree.path().join("a")).unwrap(), b"0");
        assert!(copy.has_work(), "{session}");
    }
}
