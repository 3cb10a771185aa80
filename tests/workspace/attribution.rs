//! Whose change is whose: people, commands, other turns, late reports and kills.

use std::fs;
use std::time::{Duration, SystemTime};

use understudy::workspace::{Activity, CommandPurpose, UndoRequest};

use crate::desk::*;

#[test]
fn what_a_person_typed_during_the_turn_survives_unless_it_is_asked_for() {
    for desk in Desk::both(&[("agent", "0"), ("mine", "0"), ("dropped", "0")]) {
        let tracking = desk.ledger().begin(1);
        desk.write("mine", "typed");
        command(&tracking, || desk.write("agent", "1"));
        desk.write("notes/new", "typed");
        desk.remove("dropped");
        assert_noted(&tracking.finish().notes, &["not provably", "dropped, mine, notes/new"]);
        let report = desk.undo_with(naming(&["."]));
        assert_eq!(report.restored, ["agent"]);
        assert_eq!(report.unattributed, ["dropped", "mine", "notes/new"]);
        assert_eq!(desk.undo_with(naming(&["mine"])).restored, ["mine"]);
        assert_eq!(desk.undo_with(forced()).restored, ["dropped", "notes/new"]);
    }
}

#[test]
fn what_a_person_typed_into_a_file_before_the_agent_changed_it_comes_back() {
    let desk = Desk::repo(&[("by tool", "0"), ("by command", "0"), ("reset", "0")]);
    let tracking = desk.ledger().begin(1);
    desk.write("by tool", "typed");
    desk.edit(&tracking, "by tool", "agent");
    desk.write("by command", "typed");
    desk.write("reset", "typed");
    command(&tracking, || {
        desk.write("by command", "agent");
        desk.git("checkout -q -- reset");
    });
    tracking.finish();
    let report = desk.undo_with(naming(&["by tool", "by command", "reset"]));
    assert_eq!(report.by_command, ["by command", "reset"]);
    assert_eq!(["by tool", "by command", "reset"].map(|path| desk.read(path)), ["typed"; 3]);
}

#[test]
fn what_a_person_typed_after_the_agent_is_a_conflict_even_when_named() {
    let desk = Desk::repo(&[("during", "0"), ("after", "0")]);
    let tracking = desk.ledger().begin(1);
    desk.edit(&tracking, "during", "agent");
    desk.edit(&tracking, "after", "agent");
    desk.write("during", "typed");
    tracking.finish();
    desk.write("after", "typed");
    let typed = desk.tree();
    assert_eq!(desk.undo_with(naming(&["during", "after"])).conflicts, ["after", "during"]);
    assert_eq!(desk.tree(), typed);
    assert_eq!(desk.undo_with(forced()).restored, ["after", "during"]);
    desk.ledger().redo().unwrap();
    assert_eq!(desk.tree(), typed);
}

#[test]
fn a_save_during_a_bulk_edit_is_marked_and_redo_brings_it_back() {
    let desk = Desk::repo(&[("mine", "0")]);
    desk.turn(1, || desk.write("mine", "typed during a reset"));
    let report = desk.undo();
    assert_eq!(report.by_command, ["mine"]);
    assert_noted(&report.notes, &["--redo"]);
    desk.ledger().redo().unwrap();
    assert_eq!(desk.read("mine"), "typed during a reset");
}

#[test]
fn a_file_with_the_agents_edit_and_an_unattributed_one_is_said_to_need_force() {
    let desk = Desk::repo(&[("a", "0")]);
    let tracking = desk.ledger().begin(1);
    tracking.record(Activity::WillEdit(desk.path("a")));
    desk.write("a", "the agent's");
    tracking.record(Activity::Edited(desk.path("a")));
    desk.write("a", "typed afterwards");
    tracking.finish();
    let report = desk.undo();
    assert_noted(&report.notes, &["may be yours (force overwrites it"]);
    assert!(!report.notes.concat().contains("name its file"), "{:?}", report.notes);
}

#[test]
fn an_edit_that_was_announced_and_never_made_claims_nothing() {
    let desk = Desk::repo(&[("a", "0")]);
    let tracking = desk.ledger().begin(1);
    tracking.record(Activity::WillEdit(desk.path("a")));
    desk.write("a", "typed");
    tracking.finish();
    assert_eq!(desk.undo().unattributed, ["a"]);
}

#[test]
fn reports_that_arrive_after_the_fact_still_count() {
    let desk = Desk::plain(&[("gone", "0"), ("mine", "0")]);
    let tracking = desk.ledger().begin(1);
    desk.write("mine", "typed");
    desk.let_time_pass(Duration::from_millis(600));
    let typed = desk.tree();
    desk.remove("gone");
    tracking.record(Activity::CommandStarted("1".into(), CommandPurpose::BulkEdit));
    tracking.record(Activity::CommandEnded("1".into()));
    desk.write("new/folder/late", "1");
    tracking.record(Activity::WillEdit(desk.path("new/folder/late")));
    tracking.record(Activity::Edited(desk.path("new/folder/late")));
    desk.write("unannounced", "1");
    tracking.record(Activity::Edited(desk.path("unannounced")));
    tracking.finish();
    assert_eq!(desk.undo().unattributed, ["mine"]);
    assert_eq!(desk.tree(), typed);
}

#[test]
fn a_save_is_kept_apart_from_a_later_edit_that_is_reported_after_the_fact() {
    let desk = Desk::repo(&[("a", "0")]);
    let tracking = desk.ledger().begin(1);
    desk.write("a", "typed");
    let scratch = desk.session_dir("one").join("changes/turns/1/scratch");
    wait_until(|| scratch.exists());
    desk.let_time_pass(Duration::from_millis(600));
    desk.write("a", "agent");
    tracking.record(Activity::WillEdit(desk.path("a")));
    tracking.record(Activity::Edited(desk.path("a")));
    tracking.finish();
    desk.undo();
    assert_eq!(desk.read("a"), "typed");
}

#[test]
fn undo_never_stops_at_a_file_that_was_seen_half_written() {
    let desk = Desk::repo(&[("emptied", "0"), ("scanned", "0")]);
    let before = desk.tree();
    let tracking = desk.ledger().begin(1);
    desk.write("emptied", "");
    desk.edit(&tracking, "emptied", "agent");
    tracking.record(Activity::WillEdit(desk.path("scanned")));
    desk.write("scanned", "ag");
    assert!(tracking.changed_so_far());
    desk.write("scanned", "agent");
    tracking.record(Activity::Edited(desk.path("scanned")));
    tracking.finish();
    desk.undo();
    assert_eq!(desk.tree(), before);
}

#[test]
fn a_command_that_never_ended_counts_until_the_end_of_the_turn() {
    let desk = Desk::repo(&[("a", "0")]);
    let tracking = desk.ledger().begin(1);
    tracking.record(Activity::CommandStarted("1".into(), CommandPurpose::BulkEdit));
    desk.write("a", "1");
    tracking.finish();
    assert_eq!(desk.undo().restored, ["a"]);
}

#[test]
fn after_a_kill_the_turns_work_is_undone_and_later_work_is_not() {
    for desk in Desk::both(&[
        ("edited", "0"),
        ("sub/deleted", "0"),
        ("written", "0"),
        ("mine", "0"),
        ("dropped", "0"),
    ]) {
        let tracking = desk.ledger().begin(1);
        desk.edit(&tracking, "edited", "1");
        tracking.record(Activity::WillRun("long".into(), CommandPurpose::BulkEdit));
        desk.write("written", "1");
        desk.remove("sub/deleted");
        let (done, journal) = (SystemTime::now(), desk.session_dir("one").join("changes/turns/1/journal"));
        wait_until(|| fs::metadata(&journal).unwrap().modified().unwrap() > done);
        drop(tracking);
        wait_for_the_file_clock(&desk.base);
        desk.write("mine", "typed");
        desk.remove("dropped");

        let tracked = desk.ledger().finish_abandoned(1);
        assert_eq!(rows(&tracked).len(), 5);
        assert_eq!(desk.ledger().finish_abandoned(1), tracked);
        let report = desk.undo();
        assert_eq!(report.restored, ["edited", "sub/deleted", "written"]);
        assert_eq!(report.unattributed, ["dropped", "mine"]);
    }
}

#[test]
fn a_turn_that_never_began_has_nothing_to_finish() {
    assert_eq!(Desk::plain(&[]).ledger().finish_abandoned(1), Default::default());
}

#[test]
fn parallel_turns_keep_their_own_changes_and_say_that_they_overlapped() {
    let desk = Desk::repo(&[("sub/keep", "0")]);
    let inner = desk.ledger_at("two", &desk.path("sub"));
    let (one, two) = (desk.ledger().begin(1), inner.begin(1));
    command(&one, || {
        desk.write("sub/by one", "1\n");
        desk.edit(&two, "sub/edit by two", "2\n");
    });
    command(&two, || desk.write("sub/by two", "2\n"));
    command(&one, || {
        command(&two, || {
            desk.write("sub/either", "?\n");
            desk.write("out of reach", "1\n");
        });
    });
    let (two, one) = (two.finish(), one.finish());
    assert_noted(&one.notes, &["two", "worktree"]);
    assert_noted(&two.notes, &["one", "worktree"]);
    assert_eq!(rows(&one), ["added out of reach +1 -0", "added sub/by one +1 -0", "added sub/either +1 -0"]);

    let report = desk.undo();
    assert_eq!(report.restored, ["out of reach", "sub/by one"]);
    assert_eq!(inner.undo(&UndoRequest::default()).unwrap().restored, ["by two", "edit by two"]);
    assert_eq!(desk.read("sub/either"), "?\n");
}

#[test]
fn turns_that_begin_at_once_all_see_each_other() {
    let desk = Desk::repo(&[("a", "0")]);
    let all_live = std::sync::Barrier::new(6);
    let before = desk.tree();
    let names = ["s1", "s2", "s3", "s4", "s5", "s6"];
    std::thread::scope(|scope| {
        for name in names {
            let (desk, all_live) = (&desk, &all_live);
            scope.spawn(move || {
                let tracking = desk.ledger_at(name, &desk.root).begin(1);
                all_live.wait();
                desk.edit(&tracking, name, name);
                let others: Vec<_> = names.into_iter().filter(|other| *other != name).collect();
                assert_noted(&tracking.finish().notes, &others);
            });
        }
    });
    for name in names {
        assert_eq!(desk.ledger_at(name, &desk.root).undo(&UndoRequest::default()).unwrap().restored, [name]);
    }
    assert_eq!(desk.tree(), before);
}

#[test]
fn undo_is_refused_while_a_turn_is_live_in_above_or_below_the_workspace() {
    let desk = Desk::repo(&[("sub/a", "0")]);
    desk.turn(1, || desk.write("sub/a", "1"));
    for (number, root) in (1..).zip([desk.root.clone(), desk.base.clone(), desk.path("sub")]) {
        let _live = desk.ledger_at("busy", &root).begin(number);
        assert!(
            desk.ledger().undo(&forced()).unwrap_err().to_string().contains("Session busy is still writing")
        );
    }
    write(&desk.base.join("project2/a"), "");
    let _elsewhere = desk.ledger_at("other", &desk.base.join("project2")).begin(1);
    assert_eq!(desk.undo().restored, ["sub/a"]);
}

#[test]
fn a_large_workspace_is_attributed_by_file_times() {
    let desk = Desk::repo(&[(".gitignore", "*.o\n"), ("a", "0"), ("mine", "0"), ("objects/first.o", "")]);
    (0..10_001).for_each(|at| fs::write(desk.path(&format!("objects/{at}.o")), "").unwrap());
    let tracking = desk.ledger().begin(1);
    command(&tracking, || desk.write("a", "1"));
    wait_for_the_file_clock(&desk.base);
    desk.write("mine", "typed");
    tracking.finish();
    let report = desk.undo();
    assert_eq!((report.restored, report.unattributed), (vec!["a".to_owned()], vec!["mine".to_owned()]));
}

#[cfg(unix)]
#[test]
fn an_edit_through_a_link_is_credited_to_the_file_behind_it() {
    use std::os::unix::fs::symlink;
    let desk = Desk::repo(&[("real", "0")]);
    symlink("real", desk.path("alias")).unwrap();
    symlink(&desk.root, desk.base.join("shortcut")).unwrap();
    let tracking = desk.ledger().begin(1);
    desk.edit(&tracking, "../shortcut/alias", "1");
    tracking.finish();
    assert_eq!(desk.undo().restored, ["real"]);
}
