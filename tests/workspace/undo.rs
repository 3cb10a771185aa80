//! Undo and redo: what comes back, and what is refused.

use std::fs;

use understudy::workspace::{UndoReport, UndoRequest};

use crate::desk::*;

/// Runs `work` as a turn, then checks undo and redo byte for byte.
#[track_caller]
pub fn round_trip(desk: &Desk, work: impl FnOnce()) {
    let before = desk.tree();
    desk.turn(1, work);
    let after = desk.tree();
    assert_ne!(after, before);
    let report = desk.undo();
    assert_eq!(desk.tree(), before, "{report:#?}");
    desk.ledger().redo().unwrap();
    assert_eq!(desk.tree(), after);
}

#[test]
fn binaries_line_endings_odd_names_and_deleted_folders_come_back() {
    let files = [
        ("crlf", "a\r\nb\r\n"),
        ("bin", "\0\u{1}"),
        ("données/日本 語", "x"),
        ("deep/er/file", "x"),
        ("-rf", "x"),
    ];
    for desk in Desk::both(&files) {
        fs::create_dir(desk.path("deep/empty")).unwrap();
        round_trip(&desk, || {
            desk.write("crlf", "a\nb\n");
            desk.write("bin", [255, 0, 254]);
            desk.remove("deep");
            desk.remove("-rf");
            fs::rename(desk.path("données"), desk.path("moved")).unwrap();
            desk.write("new/folder/file", "x");
        });
    }
}

#[test]
fn files_and_folders_that_swapped_places_come_back() {
    for desk in Desk::both(&[("was file", "x"), ("was folder/inner", "y"), ("Case", "z")]) {
        round_trip(&desk, || {
            desk.remove("was file");
            desk.write("was file/inner", "1");
            desk.remove("was folder");
            desk.write("was folder", "2");
            fs::rename(desk.path("Case"), desk.path("case")).unwrap();
        });
    }
}

#[cfg(unix)]
#[test]
fn modes_and_links_come_back() {
    use std::os::unix::fs::symlink;
    for desk in Desk::both(&[("script", "x"), ("private/key.txt", "x"), ("file", "x"), ("locked/in", "x")]) {
        chmod(&desk.path("private/key.txt"), 0o400);
        chmod(&desk.path("private"), 0o700);
        symlink("nowhere", desk.path("dangling")).unwrap();
        symlink("file", desk.path("link")).unwrap();
        round_trip(&desk, || {
            chmod(&desk.path("script"), 0o755);
            chmod(&desk.path("locked"), 0o750);
            for path in ["private", "dangling", "link", "file"] {
                desk.remove(path);
            }
            desk.write("link", "now a file");
            symlink("script", desk.path("file")).unwrap();
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf8_comes_back_and_a_pipe_is_not_read() {
    use std::os::unix::ffi::OsStrExt;
    for desk in Desk::both(&[]) {
        let path = desk.root.join(std::ffi::OsStr::from_bytes(b"caf\xe9\n\"x"));
        write(&path, "latin-1");
        nix::unistd::mkfifo(&desk.path(".gitignore"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let shown = desk.turn(1, || remove(&path)).changes.unwrap().remove(0).path;
        desk.undo_with(naming(&[&shown]));
        assert_eq!(fs::read(&path).unwrap(), b"latin-1");
    }
}

#[cfg(unix)]
#[test]
fn undo_never_writes_through_a_link() {
    use std::os::unix::fs::symlink;
    let desk = Desk::repo(&[("folder/a", "0"), ("file", "0"), ("shared", "0")]);
    let outside = desk.base.join("outside");
    desk.turn(1, || {
        ["folder/a", "folder/new", "file", "shared"].iter().for_each(|path| desk.write(path, "1"))
    });
    fs::rename(desk.path("folder"), &outside).unwrap();
    fs::rename(desk.path("file"), outside.join("file")).unwrap();
    fs::hard_link(desk.path("shared"), outside.join("shared")).unwrap();
    symlink(&outside, desk.path("folder")).unwrap();
    symlink(outside.join("file"), desk.path("file")).unwrap();
    let untouched = tree(&outside);
    let report = desk.undo_with(forced());
    assert_eq!(report.restored, ["file", "shared"]);
    assert_eq!(report.conflicts, ["folder/a"]);
    assert_eq!(tree(&outside), untouched);
}

#[test]
fn a_folder_that_holds_someone_elses_file_stays() {
    let desk = Desk::repo(&[(".gitignore", "*.log\n"), ("was file", "0")]);
    desk.turn(1, || {
        desk.write("new/agent", "1");
        desk.remove("was file");
        desk.write("was file/agent", "1");
    });
    desk.write("new/mine", "typed");
    desk.write("was file/ignored.log", "kept");
    let report = desk.undo_with(forced());
    assert_eq!(report.restored, ["new/agent", "was file/agent"]);
    assert_eq!(report.conflicts, ["was file"]);
    assert_eq!([desk.read("new/mine"), desk.read("was file/ignored.log")], ["typed", "kept"]);
}

#[test]
fn undoing_a_turn_then_the_session_then_again_gives_no_false_conflict() {
    let desk = Desk::repo(&[("a", "0")]);
    (1..=3).for_each(|turn| drop(desk.turn(turn, || desk.write("a", turn.to_string()))));
    assert_eq!(desk.undo_with(of_turn(1)).conflicts, ["a"]);
    desk.undo_with(of_turn(3));
    assert_eq!(desk.read("a"), "2");
    assert_eq!(desk.undo_with(of_turn(3)), UndoReport::default());
    desk.turn(4, || desk.write("a", "4"));
    assert!(desk.undo().conflicts.is_empty());
    assert_eq!(desk.read("a"), "0");
    desk.write("a", "typed");
    assert_eq!(desk.undo_with(forced()), UndoReport::default());
    desk.write("a", "0");

    desk.ledger().redo().unwrap();
    assert_eq!(desk.read("a"), "4");
    desk.undo_with(of_turn(4));
    assert_eq!(desk.read("a"), "2");
}

#[test]
fn a_file_goes_back_only_as_far_as_a_persons_edit_between_turns() {
    let desk = Desk::repo(&[("a", "0")]);
    desk.turn(1, || desk.write("a", "1"));
    desk.write("a", "typed");
    desk.turn(2, || desk.write("a", "2"));
    let report = desk.undo();
    assert_eq!((report.restored, report.conflicts), (vec!["a".to_owned()], vec!["a".to_owned()]));
    assert_eq!(desk.read("a"), "typed");
}

#[test]
fn paths_limit_an_undo_and_a_dry_run_changes_nothing() {
    let desk = Desk::repo(&[("src/a", "0"), ("src2/b", "0"), ("c", "0")]);
    desk.turn(1, || ["src/a", "src2/b", "c"].iter().for_each(|path| desk.write(path, "1")));
    let after = desk.tree();
    let request = naming(&["./src/", desk.path("c").to_str().unwrap()]);
    let rehearsal = desk.undo_with(UndoRequest { dry_run: true, ..request.clone() });
    assert_eq!((desk.tree(), understudy::workspace::take_undo_notice(&desk.ledger())), (after, None));
    assert_eq!(rehearsal.restored, ["c", "src/a"]);
    assert_eq!(desk.undo_with(request), rehearsal);
    assert_eq!(desk.read("src2/b"), "1");
}

#[test]
fn an_unknown_turn_or_path_is_refused_and_nothing_is_undone() {
    let desk = Desk::repo(&[("a", "0"), ("untouched", "0")]);
    desk.turn(1, || desk.write("a", "1"));
    let refusal = |request| desk.ledger().undo(&request).unwrap_err().to_string();
    assert!(refusal(of_turn(7)).contains("no finished turn 7"));
    for path in ["untouched", "../a", desk.base.to_str().unwrap()] {
        assert!(refusal(naming(&["a", path])).contains("is not among the changes. Choose from: a."));
    }
    assert!(desk.ledger().redo().unwrap_err().to_string().contains("no undo or apply"));
    assert_eq!(desk.read("a"), "1");
}

#[test]
fn a_moved_head_needs_paths_or_force() {
    let desk = Desk::repo(&[("a", "0")]);
    desk.turn(1, || desk.write("a", "1"));
    desk.commit();
    let report = desk.undo();
    assert_eq!((desk.read("a"), report.conflicts), ("1".into(), vec!["a".to_owned()]));
    assert_noted(&report.notes, &["HEAD has moved"]);
    assert_eq!(desk.undo_with(naming(&["."])).restored, ["a"]);
}

#[test]
fn redo_keeps_newer_typing_and_says_where_the_saved_version_is() {
    let desk = Desk::repo(&[("a", "0"), ("b", "0")]);
    desk.turn(1, || ["a", "b"].iter().for_each(|path| desk.write(path, "agent")));
    desk.undo();
    desk.write("a", "typed");
    let report = desk.ledger().redo().unwrap();
    assert_eq!([desk.read("a"), desk.read("b")], ["typed", "agent"]);
    let copy = report.notes.iter().find_map(|note| note.strip_prefix("The saved version of a is ")).unwrap();
    assert_eq!(fs::read_to_string(copy.trim_end_matches('.')).unwrap(), "agent");
}

#[test]
fn a_workspace_that_was_deleted_whole_comes_back() {
    let desk = Desk::plain(&[("src/a", "only copy")]);
    let before = desk.tree();
    assert_eq!(rows(&desk.turn(1, || remove(&desk.root))), ["deleted src/a +0 -1"]);
    assert!(desk.ledger().undo(&forced()).unwrap_err().to_string().contains("even empty"));
    fs::create_dir(&desk.root).unwrap();
    desk.undo();
    assert_eq!(desk.tree(), before);
}

#[test]
fn a_turn_that_could_not_be_closed_is_closed_later() {
    let desk = Desk::plain(&[("a", "only copy")]);
    let tracking = desk.ledger().begin(1);
    desk.edit(&tracking, "a", "agent");
    let obstacle = desk.session_dir("one").join("changes/blobs");
    write(&obstacle, "");
    assert_eq!(tracking.finish().changes, None);
    remove(&obstacle);
    desk.undo();
    assert_eq!(desk.read("a"), "only copy");
}

#[test]
fn the_next_turn_is_told_once() {
    let desk = Desk::repo(&[("src/a", "0")]);
    desk.turn(1, || desk.write("src/a", "1"));
    desk.undo();
    assert!(understudy::workspace::take_undo_notice(&desk.ledger()).unwrap().contains("were undone: src/a."));
    assert_eq!(understudy::workspace::take_undo_notice(&desk.ledger()), None);
    desk.ledger().redo().unwrap();
    assert!(
        understudy::workspace::take_undo_notice(&desk.ledger())
            .unwrap()
            .contains("have your changes again: src/a.")
    );
}

#[test]
fn damaged_data_is_never_written_into_the_workspace() {
    let desk = Desk::repo(&[("a", "0")]);
    desk.turn(1, || desk.write("a", "1"));
    let changes = desk.session_dir("one").join("changes");
    tree(&changes.join("blobs")).keys().for_each(|name| write(&changes.join("blobs").join(name), "rot"));
    assert_eq!(desk.undo().conflicts, ["a"]);
    write(&changes.join("turns/1/record"), "understudy changes 99\n");
    assert!(desk.ledger().undo(&forced()).unwrap_err().to_string().contains("another version"));
    assert_eq!(desk.read("a"), "1");
}

#[test]
fn a_redo_that_is_refused_in_part_can_be_tried_again_or_forced() {
    let desk = Desk::repo(&[("a", "0"), ("b", "0"), ("c", "0")]);
    desk.turn(1, || ["a", "b", "c"].iter().for_each(|path| desk.write(path, "agent")));
    desk.undo();
    ["a", "b"].iter().for_each(|path| desk.write(path, "typed"));
    assert_eq!(desk.ledger().redo().unwrap().restored, ["c"]);
    assert!(!desk.ledger().diff(None).unwrap().contains("a/a"));
    desk.write("a", "0");
    assert_eq!(desk.ledger().redo().unwrap().restored, ["a"]);

    let report = understudy::workspace::redo(&desk.ledger(), understudy::workspace::Redo::ByForce).unwrap();
    let saved =
        report.notes[0].strip_prefix("The overwritten version of b is ").unwrap().trim_end_matches('.');
    assert_eq!(std::fs::read(saved).unwrap(), b"typed");
    assert!(desk.ledger().redo().is_err());
    assert_eq!(desk.undo().restored, ["a", "b", "c"]);
}
