//! What a turn reports, what is stored for it, and the limits.

use std::fs;
use std::time::Duration;

use understudy::workspace::{self, Activity, MAX_FILE_BYTES};

use crate::desk::*;

#[test]
fn changes_are_only_this_turns_even_in_a_dirty_tree() {
    let desk = Desk::repo(&[("a", "1\n2\n"), ("b", "b\n"), ("dirty", "old\n"), ("gone", "x\ny\n")]);
    desk.write("dirty", "new\n");
    desk.write("untracked", "mine\n");
    let tracked = desk.turn(1, || {
        desk.write("a", "1\ntwo\n3\n");
        desk.write("b", "committed\n");
        desk.git("commit -qm agent b");
        desk.write("staged", "s\n");
        desk.git("add staged");
        desk.write("src/new.bin", [0, 1, 2]);
        desk.remove("gone");
    });
    let expected = [
        "modified a +2 -1",
        "modified b +1 -1",
        "deleted gone +0 -2",
        "added src/new.bin",
        "added staged +1 -0",
    ];
    assert_eq!(rows(&tracked), expected);
    assert_noted(&tracked.notes, &["HEAD moved"]);
}

#[test]
fn a_turn_that_leaves_things_as_they_were_has_no_changes_and_no_notes() {
    for desk in Desk::both(&[("a", "same\n")]) {
        let tracking = desk.ledger().begin(1);
        assert!(!tracking.changed_so_far());
        command(&tracking, || desk.write("scratch", "x"));
        assert!(tracking.changed_so_far());
        command(&tracking, || desk.remove("scratch"));
        desk.edit(&tracking, "a", "same\n");
        assert_eq!(tracking.finish(), workspace::Tracked { changes: Some(vec![]), ..Default::default() });
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let desk = Desk::repo(&[("a", "one")]);
    for (number, text) in (1..).zip(["two", "six", "ten"]) {
        let modified = fs::metadata(desk.path("a")).unwrap().modified().unwrap();
        let tracked = desk.turn(number, || {
            desk.write("a", text);
            fs::File::options().write(true).open(desk.path("a")).unwrap().set_modified(modified).unwrap();
        });
        assert_eq!(rows(&tracked), ["modified a +1 -1"]);
    }
}

#[test]
fn the_diff_is_gits_own_per_turn_and_per_session() {
    let long: String = (1..=30).map(|line| format!("{line}\n")).collect();
    let desk = Desk::repo(&[("long", &long), ("no end", "x"), ("old", "bye\n"), ("é.bin", "\0a")]);
    desk.turn(1, || desk.write("long", long.replace("\n2\n", "\ntwo\n").replace("\n9\n", "\n")));
    let first = desk.git("diff");
    desk.turn(2, || {
        desk.write("long", desk.read("long") + "end\n");
        desk.write("no end", "x\ny");
        desk.write("empty", "");
        desk.write("é.bin", "\0b");
        desk.remove("old");
    });
    desk.git("add -A");
    assert_eq!(desk.ledger().diff(Some(1)).unwrap(), first);
    assert_eq!(
        desk.ledger().diff(None).unwrap(),
        desk.git("-c core.quotePath=false diff --cached --no-renames")
    );
    desk.undo_with(of_turn(2));
    assert_eq!(desk.ledger().diff(None).unwrap(), first);
    assert!(desk.ledger().diff(Some(3)).unwrap_err().to_string().contains("Turns with a record: 1, 2"));
}

#[test]
fn the_session_diff_leaves_out_what_a_person_did_between_turns() {
    let desk = Desk::repo(&[("a", "1\n")]);
    desk.turn(1, || desk.write("a", "1\nfirst\n"));
    desk.write("a", "1\nfirst\nmine\n");
    desk.turn(2, || desk.write("a", "1\nfirst\nmine\nsecond\n"));
    let diff = desk.ledger().diff(None).unwrap();
    assert!(diff.contains("+first") && diff.contains("+second") && !diff.contains("+mine"), "{diff}");
}

#[test]
fn utf16_is_text_and_a_secret_is_only_named() {
    let utf16 = |text: &str| -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let desk = Desk::repo(&[("deploy.pem", "key one\n")]);
    desk.write("wide", utf16("a\r\n"));
    let tracked = desk.turn(1, || {
        desk.write("wide", utf16("a\r\nb\r\n"));
        desk.write("deploy.pem", "key two\n");
    });
    assert_eq!(rows(&tracked), ["modified deploy.pem +1 -1", "modified wide +1 -0"]);
    let diff = desk.ledger().diff(None).unwrap();
    assert!(diff.contains("+b\r\n") && diff.contains("deploy.pem") && !diff.contains("key "), "{diff}");
}

#[test]
fn ignored_files_that_are_not_saved_are_never_stored_shown_or_deleted_even_if_the_turn_edits_gitignore() {
    for desk in Desk::both(&[(".gitignore", "local.cfg\nout/\nmoved.cfg\n")]) {
        for path in ["local.cfg", "out/log", "moved.cfg"] {
            desk.write(path, "hush");
        }
        let tracking = desk.ledger().begin(1);
        desk.edit(&tracking, ".gitignore", "");
        desk.write("local.cfg", "hush hush");
        command(&tracking, || fs::rename(desk.path("moved.cfg"), desk.path("visible")).unwrap());
        let tracked = tracking.finish();
        assert_eq!(rows(&tracked), ["modified .gitignore +0 -3"]);
        assert_noted(&tracked.notes, &["cannot be undone", "local.cfg", "moved.cfg"]);
        let report = desk.undo_with(forced());
        assert_eq!(report.restored, [".gitignore"]);
        assert_noted(&report.notes, &["cannot be undone", "local.cfg"]);
        assert_eq!(
            [desk.read("local.cfg"), desk.read("out/log"), desk.read("visible")],
            ["hush hush", "hush", "hush"]
        );
        assert!(!desk.stores("hush"));
    }
}

#[test]
fn a_file_that_the_turn_starts_to_ignore_is_not_taken_for_deleted() {
    let desk = Desk::repo(&[]);
    desk.write("notes/a", "mine");
    let before = desk.tree();
    let tracking = desk.ledger().begin(1);
    command(&tracking, || desk.write("notes/cache", "hush"));
    command(&tracking, || {
        desk.write(".gitignore", "notes\n");
        desk.write("notes/a", "theirs");
    });
    assert_eq!(rows(&tracking.finish()), ["added .gitignore +1 -0", "modified notes/a +1 -1"]);
    assert!(!desk.stores("hush"));
    desk.undo();
    desk.remove("notes/cache");
    assert_eq!(desk.tree(), before);
}

#[test]
fn without_git_secrets_and_build_folders_are_ignored() {
    let desk = Desk::plain(&[(".env", "hush"), ("node_modules/x/index.js", "hush"), ("a", "1")]);
    let tracking = desk.ledger().begin(1);
    command(&tracking, || desk.write(".env", "hush 2"));
    desk.edit(&tracking, "node_modules/x/index.js", "hush 2");
    tracking.record(Activity::Edited(desk.base.join("elsewhere")));
    let tracked = tracking.finish();
    assert_eq!(tracked.changes, Some(vec![]));
    assert_noted(&tracked.notes, &["cannot be undone", ".env"]);
    assert_noted(&tracked.notes, &["cannot be undone", "node_modules/x/index.js", "elsewhere"]);
    assert!(!desk.stores("hush"));
}

#[test]
fn an_oversized_file_is_listed_noted_and_never_overwritten() {
    let desk = Desk::repo(&[("grows", "small")]);
    sparse(&desk, "big", MAX_FILE_BYTES + 1);
    let tracked = desk.turn(1, || {
        sparse(&desk, "big", MAX_FILE_BYTES + 2);
        sparse(&desk, "grows", MAX_FILE_BYTES + 1);
    });
    assert_eq!(rows(&tracked), ["modified big", "modified grows"]);
    assert_noted(&tracked.notes, &["50 MiB", "cannot be undone", "big, grows"]);
    assert_eq!(desk.undo_with(forced()).conflicts, ["grows"]);
    desk.remove("grows");
    assert_eq!(desk.undo_with(forced()).restored, ["grows"]);
    assert_eq!(desk.read("grows"), "small");
    assert!(desk.path("big").exists());
}

#[test]
fn only_uncommitted_and_changed_content_is_stored_and_it_goes_with_its_sessions() {
    let desk = Desk::repo(&[("clean", "borrowed text"), ("edited", "earlier text")]);
    desk.write("dirty", "first draft");
    desk.turn(1, || desk.write("edited", "later text"));
    assert!(!desk.stores("borrowed text") && desk.stores("earlier text") && desk.stores("first draft"));
    desk.write("dirty", "second draft");
    let other = desk.ledger_at("two", &desk.root);
    turn(&other, 1, || desk.remove("dirty"));

    remove(&desk.session_dir("one"));
    workspace::prune(&desk.config);
    assert!(!desk.stores("first draft") && !desk.stores("earlier text"));
    assert_eq!(other.undo(&forced()).unwrap().restored, ["dirty"]);
    remove(&desk.session_dir("two"));
    workspace::prune(&desk.config);
    assert!(!desk.stores("draft") && !desk.stores("project"));
}

#[test]
fn pruning_keeps_what_an_abandoned_turn_needs() {
    let desk = Desk::plain(&[("a", "only copy")]);
    drop(desk.ledger().begin(1));
    desk.write("a", "overwritten");
    turn(&desk.ledger_at("two", &desk.root), 1, || {});
    remove(&desk.session_dir("two"));
    workspace::prune(&desk.config);
    desk.undo_with(forced());
    assert_eq!(desk.read("a"), "only copy");
}

#[test]
fn state_kept_inside_the_workspace_is_not_a_change() {
    let mut desk = Desk::repo(&[("a", "1\n")]);
    desk.config.sessions_dir = desk.path(".sessions");
    assert_eq!(rows(&desk.turn(1, || desk.write("a", "2\n"))), ["modified a +1 -1"]);
}

#[test]
fn a_cached_snapshot_does_not_hide_a_later_change() {
    let desk = Desk::repo(&[("a", "1\n")]);
    desk.let_time_pass(Duration::from_millis(30));
    desk.turn(1, || {});
    desk.turn(2, || {});
    desk.write("a", "2\n");
    desk.turn(3, || desk.write("a", "3\n"));
    desk.undo();
    assert_eq!(desk.read("a"), "2\n");
}

#[cfg(unix)]
#[test]
fn all_stored_data_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let desk = Desk::repo(&[("a", "1")]);
    desk.write("b", "1");
    desk.turn(1, || desk.write("a", "2"));
    desk.undo();
    for (path, item) in tree(&desk.config.home) {
        let (Item::File(_, mode) | Item::Folder(mode)) = item else { panic!("{path:?} is a link") };
        assert_eq!(mode.mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_file_that_another_turn_is_half_way_through_writing_is_no_change() {
    let (staged, users) = (".understudy-k3v9x2m7.staged", ".understudy-notes");
    let desk = Desk::repo(&[]);
    [staged, users].iter().for_each(|path| desk.write(path, "1\n"));
    let tracked = desk.turn(1, || [staged, users].iter().for_each(|path| desk.remove(path)));
    assert_eq!(rows(&tracked), ["deleted .understudy-notes +0 -1"]);
}
