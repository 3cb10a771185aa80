//! Times are in seconds, and a file's content is one letter.

use super::*;
use crate::workspace::blobs::BlobId;
use crate::workspace::changes::Credit::{Command, MovedIn, OtherTurn, Unknown};
use crate::workspace::snapshot::Node;
use crate::workspace::stamp::SECOND;
use crate::workspace::tracking::line::Extent;

const END: Nanos = 100 * SECOND;

fn node(letter: char) -> Node {
    if letter == '-' { Node::Absent } else { Node::File { blob: BlobId::of(&[letter as u8]), mode: 0o644 } }
}

/// `change` is the letters before and after. The path was last seen five seconds earlier.
fn seen(path: &str, change: &str, at: Nanos) -> JournalLine {
    let [before, after] = [0, 1].map(|at| node(change.as_bytes()[at].into()));
    let at = at * SECOND;
    JournalLine::Seen(SeenChange {
        path: path.into(),
        before,
        after,
        since: at - 5 * SECOND,
        at,
        seen: at + 1,
    })
}

fn started(id: &str, at: Nanos) -> JournalLine {
    JournalLine::Started(id.into(), at * SECOND)
}

fn ended(id: &str, at: Nanos) -> JournalLine {
    JournalLine::Ended(id.into(), at * SECOND)
}

fn editing(path: &str, at: Nanos) -> JournalLine {
    JournalLine::Editing(path.into(), at * SECOND)
}

/// Our turn is in `/w`. Each peer is its folder and its journal. Only `out.py` fits a command's clues.
#[track_caller]
fn check(own: &[JournalLine], peers: &[(&str, Option<&[JournalLine]>)], expected: &[(&str, &str, Credit)]) {
    let peers = peers.iter().map(|(root, lines)| Peer {
        root: Path::new(root),
        summary: lines.map(|lines| JournalSummary::new(lines, END)),
    });
    let fits = |change: &SeenChange, _: &CommandClues| change.path.starts_with("out.py");
    let found = steps(Path::new("/w"), &JournalSummary::new(own, END), &peers.collect::<Vec<_>>(), &fits);
    let expected = expected.iter().map(|&(path, change, credit)| {
        let [before, after] = [0, 1].map(|at| node(change.as_bytes()[at].into()));
        Step { path: path.into(), before, after, credit }
    });
    assert_eq!(found.into_values().flatten().collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[test]
fn the_worked_example() {
    let journal = [
        seen("a.py", "AB", 10),
        editing("a.py", 20),
        seen("a.py", "BC", 21),
        JournalLine::Claimed(2),
        started("sed", 30),
        seen("a.py", "CD", 35),
        ended("sed", 40),
        JournalLine::OnlyBuilds("pytest".into()),
        started("pytest", 50),
        seen("notes.md", "-E", 70),
        ended("pytest", 90),
        JournalLine::Clues("gen".into(), CommandClues::default()),
        started("gen", 92),
        seen("out.py", "-F", 94),
        seen("b.py", "GH", 95),
        ended("gen", 98),
    ];
    let expected = [
        ("a.py", "AB", Unknown),
        ("a.py", "BD", Command),
        ("b.py", "GH", Unknown),
        ("notes.md", "-E", Unknown),
        ("out.py", "-F", Command),
    ];
    check(&journal, &[], &expected);
}

#[test]
fn a_change_counts_by_its_file_time_and_not_by_when_a_scan_found_it() {
    let journal =
        [started("1", 10), ended("1", 20), seen("a", "AB", 9), seen("b", "AB", 15), seen("c", "AB", 21)];
    check(&journal, &[], &[("a", "AB", Unknown), ("b", "AB", Command), ("c", "AB", Unknown)]);
}

#[test]
fn a_command_that_never_ended_ran_until_the_end_and_one_with_no_start_for_a_moment() {
    let journal =
        [ended("1", 10), seen("a", "AB", 9), seen("b", "AB", 10), started("2", 20), seen("c", "AB", 99)];
    check(&journal, &[], &[("a", "AB", Unknown), ("b", "AB", Command), ("c", "AB", Command)]);
    check(&[started("1", 20), seen("a", "AB", 101)], &[], &[("a", "AB", Unknown)]);
}

#[test]
fn an_id_that_was_a_builds_can_be_used_for_another_command() {
    let build = [JournalLine::OnlyBuilds("1".into()), started("1", 10), seen("a", "AB", 15), ended("1", 20)];
    let journal = [&build[..], &[started("1", 30), seen("b", "AB", 35)]].concat();
    check(&journal, &[], &[("a", "AB", Unknown), ("b", "AB", Command)]);
}

#[test]
fn changes_that_cancel_out_leave_no_step_unless_someone_else_came_between() {
    check(&[started("1", 10), seen("a", "-A", 11), seen("a", "A-", 12)], &[], &[]);
    let journal = [seen("a", "AB", 5), started("1", 10), seen("a", "BA", 12)];
    check(&journal, &[], &[("a", "AB", Unknown), ("a", "BA", Command)]);
}

#[test]
fn a_file_that_was_moved_in_stays_apart_from_what_is_done_to_it() {
    let journal = [started("1", 10), seen("a", "-A", 11), JournalLine::MovedIn(1), seen("a", "AB", 12)];
    check(&journal, &[], &[("a", "-A", MovedIn), ("a", "AB", Command)]);
}

#[test]
fn another_turn_takes_its_own_edits_and_puts_in_doubt_what_either_could_have_done() {
    let ours = [started("1", 10), seen("sub/a", "AB", 15), seen("top", "AB", 15), ended("1", 20)];
    let edit = [editing("a", 14), seen("a", "AB", 15), JournalLine::Claimed(1)];
    let build = [JournalLine::OnlyBuilds("2".into()), started("2", 12)];
    let write = [JournalLine::Writing("a".into(), Extent::Path, 14 * SECOND)];
    for (theirs, credit) in [
        (Some(&edit[..]), OtherTurn),
        (Some(&[started("2", 12)]), Unknown),
        (Some(&build), Unknown),
        (Some(&write), Unknown),
        // Its edit was overwritten before we looked.
        (Some(&[editing("a", 12)]), Unknown),
        (Some(&[started("2", 1), ended("2", 9)]), Command),
        (None, Unknown),
    ] {
        check(&ours, &[("/w/sub", theirs)], &[("sub/a", "AB", credit), ("top", "AB", Command)]);
    }
}

#[test]
fn what_changed_while_only_another_turns_command_ran_is_that_turns() {
    let build = [JournalLine::OnlyBuilds("2".into()), started("2", 10)];
    check(&[seen("a", "AB", 15)], &[("/w", Some(&[started("2", 10)]))], &[("a", "AB", OtherTurn)]);
    check(&[seen("a", "AB", 15)], &[("/w", Some(&build))], &[("a", "AB", Unknown)]);
}
