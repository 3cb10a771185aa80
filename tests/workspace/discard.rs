//! Neither a discard nor retention loses what was done in a worktree.

use std::fs;

use understudy::workspace::{self, MAX_FILE_BYTES, UndoRequest};

use crate::desk::*;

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

    let patch = workspace::discard(&copy.worktree, &copy.ledger).unwrap().patch.unwrap();
    desk.git_in(&desk.root, &["apply", patch.to_str().unwrap()]);
    assert_eq!(desk.tree(), wanted);
    assert!(desk.session_dir("one").join("discarded/huge").exists() && !copy.has_work());
    assert_eq!(workspace::discard(&copy.worktree, &copy.ledger).unwrap(), Default::default());
    assert!(
        workspace::apply(&copy.worktree, &copy.ledger, &[]).is_err()
            && copy.ledger.undo(&UndoRequest::default()).is_err()
    );
}

#[test]
fn any_commit_that_the_origin_lacks_is_work_wherever_git_keeps_it() {
    let desk = Desk::repo(&[("a", "0")]);
    let hidings = [
        "stash",
        "stash; gc -q",
        "checkout -qb side; commit -qam aside; checkout -q main; gc -q",
        "commit -qam tagged; tag keep; reset -q --hard HEAD~; reflog expire --expire=now --all; gc -q",
        "checkout -q --detach; commit -qam loose; checkout -q main",
        "commit -qam tried; revert --no-edit HEAD",
    ];
    for (number, commands) in hidings.into_iter().enumerate() {
        let copy = Copy::of(&desk, &format!("s{number}"));
        copy.turn(1, &[("a", "1")]);
        for command in commands.split("; ") {
            desk.git_in(copy.worktree.path(), &command.split(' ').collect::<Vec<_>>());
        }
        assert_eq!(fs::read(copy.worktree.path().join("a")).unwrap(), b"0");
        assert!(copy.has_work(), "{commands}");
        assert_noted(&workspace::discard(&copy.worktree, &copy.ledger).unwrap().notes, &["commits", ".git"]);
        let kept = desk.session_dir(&format!("s{number}")).join("discarded");
        assert!(desk.git_in(&kept, &["log", "--all", "--reflog", "-p"]).contains("+1"), "{commands}");
    }
}

#[test]
fn commits_that_the_user_has_fetched_are_no_longer_work() {
    let desk = Desk::repo(&[("a", "0")]);
    let copy = Copy::of(&desk, "one");
    copy.turn(1, &[("a", "1")]);
    desk.git_in(copy.worktree.path(), &["commit", "-qam", "work"]);
    copy.apply(&[]);
    desk.git_in(&desk.root, &["fetch", "-q", copy.worktree.path().to_str().unwrap(), "main"]);
    assert!(copy.has_work(), "no branch keeps it");
    desk.git_in(&desk.root, &["fetch", "-q", copy.worktree.path().to_str().unwrap(), "main:agent"]);
    assert!(!copy.has_work());
}

#[test]
fn ignored_output_is_work_and_a_dependency_or_a_copied_file_is_not() {
    let mut desk = Desk::repo(&[(".gitignore", "reports\nbuild\ndata\nnode_modules\n*.log\n*.pyc\n")]);
    desk.config.settings.worktree_copy = vec!["data".into()];
    desk.write("data/input.csv", "copied");
    let outputs = ["reports/audit.md", "build/summary.html", "data/deep/result.csv", "run.log"];
    for (number, output) in outputs.into_iter().enumerate() {
        let copy = Copy::of(&desk, &format!("s{number}"));
        wait_for_the_file_clock(&desk.base);
        copy.turn(1, &[("node_modules/p/index.js", ""), ("a.pyc", ""), ("build/a.o", "")]);
        assert!(!copy.has_work());
        copy.turn(2, &[(output, "hours of work")]);
        assert!(copy.has_work(), "{output}");
        let top = output.split('/').next().unwrap();
        assert_noted(&copy.apply(&[]).notes, &["not applied", top]);
        assert_noted(&workspace::discard(&copy.worktree, &copy.ledger).unwrap().notes, &["discarded", top]);
        let kept = desk.session_dir(&format!("s{number}")).join("discarded");
        assert!(kept.join(output).exists() && !kept.join("node_modules").exists(), "{output}");
    }
}

#[test]
fn a_second_discard_leaves_the_first_ones_work_alone() {
    let desk = Desk::repo(&[("a", "0")]);
    let patches = [(1, "first"), (2, "second")].map(|(number, name)| {
        let copy = Copy::of(&desk, "one");
        copy.turn(number, &[(name, name)]);
        workspace::discard(&copy.worktree, &copy.ledger).unwrap().patch.unwrap()
    });
    patches.iter().for_each(|patch| drop(desk.git_in(&desk.root, &["apply", patch.to_str().unwrap()])));
    assert_eq!([desk.read("first"), desk.read("second")], ["first", "second"]);
}

#[test]
fn staged_content_a_linked_worktree_and_files_in_unlikely_places_are_work() {
    let mut desk = Desk::repo(&[(".gitignore", "data\ntarget\n"), ("a", "0")]);
    desk.config.settings.worktree_copy = vec!["data".into()];
    desk.write("data/input", "copied");
    write(&desk.base.join("download/only"), "the only copy");
    wait_for_the_file_clock(&desk.base);
    let git = |copy: &Copy, args: &[&str]| drop(desk.git_in(copy.worktree.path(), args));
    let acts: [&dyn Fn(&Copy); 4] = [
        &|copy| {
            copy.write("a", "staged");
            git(copy, &["add", "a"]);
            copy.write("a", "0");
        },
        &|copy| git(copy, &["worktree", "add", "-q", "../side"]),
        &|copy| fs::rename(desk.base.join("download"), copy.worktree.path().join("data/download")).unwrap(),
        &|copy| ["target/CACHEDIR.TAG", "target/audit.md"].iter().for_each(|path| copy.write(path, "text")),
    ];
    for (number, act) in acts.into_iter().enumerate() {
        let copy = Copy::of(&desk, &format!("s{number}"));
        assert!(!copy.has_work());
        act(&copy);
        assert!(copy.has_work(), "{number}");
        assert_ne!(workspace::discard(&copy.worktree, &copy.ledger).unwrap().notes, [""; 0], "{number}");
    }
}
