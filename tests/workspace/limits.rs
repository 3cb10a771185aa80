//! A limit gives up on what is too large, and never on the work beside it.

use understudy::workspace::{self, MAX_COPIED_BYTES, MAX_COPIED_FILES, MAX_FILE_BYTES, MAX_WORKTREE_BYTES};

use crate::desk::*;

fn flood(root: &std::path::Path, name: impl Fn(usize) -> String) {
    (0..=MAX_COPIED_FILES).for_each(|at| write(&root.join(name(at)), ""));
}

fn stored_bytes(desk: &Desk) -> u64 {
    let files = ignore::WalkBuilder::new(&desk.config.home).standard_filters(false).build().flatten();
    let blobs = files.filter(|file| file.file_name().len() == 40);
    let sizes: std::collections::HashMap<_, _> =
        blobs.map(|blob| (blob.file_name().to_owned(), blob.metadata().unwrap().len())).collect();
    sizes.values().sum()
}

#[test]
fn too_many_new_files_cost_only_their_own_folder_or_kind() {
    type Name = fn(usize) -> String;
    let floods: [(Name, &str); 2] = [
        (|at| format!("app/part{}/{at}.py", at % 3), "cannot be undone: app/part0, app/part1, app/part2."),
        (|at| format!("app/frame{at}.png"), "frame0.png"),
    ];
    for (desk, (name, note)) in Desk::both(&[("a", "1\n")]).into_iter().zip(floods) {
        let tracking = desk.ledger().begin(1);
        // This turns off the scans in the background. One of those would keep the files that are there by then.
        tracking.expect_reports_first();
        command(&tracking, || {
            flood(&desk.root, name);
            ["a", "app/main.py"].iter().for_each(|path| desk.write(path, "2\n"));
        });
        let tracked = tracking.finish();
        assert_eq!(rows(&tracked), ["modified a +1 -1", "added app/main.py +1 -0"]);
        assert_noted(&tracked.notes, &[note]);
        assert_eq!(desk.undo().restored, ["a", "app/main.py"]);
    }
}

#[test]
fn a_folder_that_is_too_large_from_the_start_hides_nothing_beside_it() {
    for desk in Desk::both(&[("a", "1\n")]) {
        desk.write("draft", "1\n");
        (0..=MAX_COPIED_BYTES / MAX_FILE_BYTES)
            .for_each(|at| sparse(&desk, &format!("data{at}.bin"), MAX_FILE_BYTES));
        let tracked = desk.turn(1, || {
            ["a", "draft"].iter().for_each(|path| desk.write(path, "2\n"));
            desk.remove("data0.bin");
        });
        assert_eq!(rows(&tracked), ["modified a +1 -1", "modified draft +1 -1"]);
        assert_noted(&tracked.notes, &["cannot be undone", "data0.bin"]);
    }
}

#[test]
fn an_apply_brings_the_work_home_and_leaves_an_oversized_folder_in_the_worktree() {
    let desk = Desk::repo(&[("a", "1\n")]);
    let copy = Copy::of(&desk, "one");
    flood(copy.worktree.path(), |at| format!("vendor/{at}"));
    copy.write("feature.py", "real\n");
    let report = copy.apply(&[]);
    assert_eq!(report.applied, ["feature.py"]);
    assert_noted(&report.notes, &["by hand: vendor."]);
    assert!(copy.has_work());
    assert_noted(&workspace::discard(&copy.worktree, &copy.ledger).unwrap().notes, &["vendor"]);
    assert!(desk.session_dir("one").join("discarded/vendor/0").exists());
}

#[test]
fn a_worktree_past_its_limit_is_refused_before_anything_is_copied() {
    let desk = Desk::repo(&[("a", "1\n"), ("models/notes", "")]);
    sparse(&desk, "models/weights", MAX_WORKTREE_BYTES);
    let refusal = desk.try_worktree("one", &desk.root).unwrap_err();
    assert!(refusal.to_string().contains("5 GiB, the most in models"), "{refusal}");
    assert!(!desk.session_dir("one").join("worktree").exists());
}

#[test]
fn a_repository_of_dotfiles_never_brings_the_home_folder_into_a_worktree() {
    let mut desk = Desk::plain(&[]);
    let home = desk.base.join("home");
    write(&home.join("Documents/diary"), "private");
    desk.git_in(&home, &["init", "-q"]);
    desk.root = home.join("code/app");
    desk.write("a", "1\n");
    let copy = Copy::of(&desk, "one");
    assert_eq!(tree(&desk.session_dir("one").join("worktree")), desk.tree());
    copy.turn(1, &[("a", "2\n")]);
    assert_eq!(copy.apply(&[]).applied, ["a"]);
    let refusal = desk.try_worktree("two", &home).unwrap_err();
    assert!(refusal.to_string().contains("home folder"), "{refusal}");
}

#[test]
fn lines_are_not_matched_where_that_would_take_long() {
    let lines = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..100_000).map(|_| format!("{}\n", rng.u8(..4))).collect::<String>()
    };
    let desk = Desk::repo(&[("grows", &lines(1)), ("shuffled", &lines(1))]);
    let tracked = desk.turn(1, || {
        desk.write("grows", lines(1) + &lines(2) + "last\n");
        desk.write("shuffled", lines(2));
        desk.write("huge", "a line\n".repeat(2 << 20));
    });
    assert_eq!(rows(&tracked), ["modified grows +100001 -0", "added huge", "modified shuffled"]);
    assert!(desk.ledger().diff(None).unwrap().contains("Content not shown: it is over 8 MiB"));
}

#[test]
fn a_large_file_that_every_command_touches_is_not_stored_for_each() {
    const SIZE: u64 = 20 << 20;
    let desk = Desk::repo(&[]);
    sparse(&desk, "app.db", SIZE);
    let mut size = SIZE;
    let mut grow = || {
        size += 1;
        sparse(&desk, "app.db", size);
    };
    let tracking = desk.ledger().begin(1);
    (0..12).for_each(|_| command(&tracking, &mut grow));
    assert!(stored_bytes(&desk) < 8 * SIZE);
    tracking.finish();
    (2..=12).for_each(|number| drop(desk.turn(number, &mut grow)));
    assert!(stored_bytes(&desk) < 8 * SIZE);

    let length = || desk.path("app.db").metadata().unwrap().len();
    desk.undo_with(of_turn(12));
    assert_eq!(length(), SIZE + 22);
    desk.undo();
    assert_eq!(length(), SIZE);
}

#[test]
fn saving_in_advance_names_only_the_files_that_it_could_not_copy_unless_they_are_many() {
    let desk =
        Desk::repo(&[(".gitignore", "data\nphotos\nzoo.txt\n"), ("data/small.csv", "rows"), ("zoo.txt", "")]);
    std::fs::File::create(desk.path("data/large.csv")).unwrap().set_len(MAX_FILE_BYTES).unwrap();
    (0..1000).for_each(|at| desk.write(&format!("photos/{at}.jpg"), "pixels"));
    wait_for_the_file_clock(&desk.base);
    let tracking = desk.ledger().begin(1);
    command(&tracking, || {
        let unsaved = tracking.recorder().unwrap().save_in_advance();
        assert_eq!(unsaved, [".git", "data/large.csv", "photos"].map(|path| desk.path(path)));
        desk.remove("data/small.csv");
    });
    tracking.finish();
    desk.undo();
    assert_eq!(desk.read("data/small.csv"), "rows");
}
