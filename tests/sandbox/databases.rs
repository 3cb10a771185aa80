//! An ignored SQLite database is changed in place, and is whole only together with its log.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::support::toolchains::python;
use crate::*;

const OPEN: &str = "import sqlite3, os, sys; db = sqlite3.connect('data/app.db', isolation_level=None)";
const DELETE: &str = "db.execute('delete from birds')";

fn by_hand(rig: &Rig, code: &str) -> String {
    let output = rig.command(python()).args(["-c", &format!("{OPEN}; {code}")]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn by_agent(rig: &Rig, code: &str) -> Reply {
    wait_for_the_file_clock(&rig.work);
    rig.run_script(&format!("{} -c \"{OPEN}; {code}\"", python().display())).0
}

fn with_one_row(journal_mode: &str) -> Rig {
    let rig = Rig::new().ignoring("data/\n");
    rig.write("data/README", "");
    let create =
        "db.execute('create table birds(name)'); db.execute('insert into birds values (1)'); db.close()";
    by_hand(&rig, &format!("db.execute('pragma journal_mode={journal_mode}'); {create}"));
    rig
}

fn rows(rig: &Rig) -> String {
    by_hand(rig, "print(db.execute('select count(*) from birds').fetchone()[0]); db.close()")
}

/// A program that has the database open until its input is closed.
fn reader(rig: &Rig) -> Child {
    let code = format!(
        "{OPEN}; print(db.execute('select * from birds').fetchall(), flush=True); sys.stdin.read(); db.close()"
    );
    let mut child = rig
        .command(python())
        .args(["-c", &code])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

#[test]
fn undo_brings_rows_back_in_each_journal_mode_and_after_a_program_that_did_not_close() {
    for (mode, ending) in
        [("delete", "db.close()"), ("persist", "db.close()"), ("wal", "db.close()"), ("wal", "os._exit(0)")]
    {
        let rig = with_one_row(mode);
        let reply = by_agent(&rig, &format!("db.execute('pragma journal_mode={mode}'); {DELETE}; {ending}"));
        assert_ne!(reply["changes"], json!([]), "{mode} {ending}");
        assert_has(&rig.undo(&reply), json!({"conflicts": [], "unattributed": []}));
        assert_eq!(rows(&rig), "1", "{mode} {ending}");
    }
}

#[test]
fn a_database_in_use_is_copied_and_is_put_back_only_once_it_is_closed() {
    let rig = with_one_row("wal");
    let mut program = reader(&rig);
    let reply = by_agent(&rig, &format!("{DELETE}; db.close()"));
    assert_has(&rig.undo(&reply), json!({"restored": []}));
    program.wait().unwrap();
    // Closing it has moved its log into the database, which counts as a later change.
    let of_log = json!({"session_id": reply.id(), "force": true, "paths": ["data/app.db-wal"]});
    assert_has(
        &rig.server().call("undo_changes", of_log),
        json!({"restored": ["data/app.db", "data/app.db-wal"]}),
    );
    assert_eq!(rows(&rig), "1");

    let reply = by_agent(&rig, "db.execute('insert into birds values (2)'); db.close()");
    let mut program = reader(&rig);
    assert_has(&rig.undo(&reply), json!({"restored": [], "conflicts": ["data/app.db"]}));
    program.wait().unwrap();
    rig.undo(&reply);
    assert_eq!(rows(&rig), "1");
}

#[test]
fn a_database_that_is_too_large_to_copy_can_be_read_and_its_rows_are_not_lost() {
    let rig = with_one_row("delete");
    let file = std::fs::File::options().write(true).open(rig.work.join("data/app.db")).unwrap();
    file.set_len(understudy::workspace::MAX_SPARE_BYTES + 4096).unwrap();
    let reply = by_agent(&rig, "print(db.execute('select count(*) from birds').fetchall())");
    assert_has(&reply, json!({"status": "success", "changes": []}));
    assert_eq!(rig.told(), ["Exit code 0.\n[(1,)]\n"]);

    let reply = by_agent(&rig, DELETE);
    // A disk that can clone files has room for any copy.
    if !reply["notes"].to_string().contains("earlier versions") {
        assert_says(&reply["denied"], "data/app.db for writing");
        assert_eq!(rows(&rig), "1");
    }
}

#[test]
fn rows_that_were_only_in_a_removed_log_come_back() {
    let rig = with_one_row("wal");
    by_hand(&rig, "db.execute('insert into birds values (2)'); os._exit(0)");
    wait_for_the_file_clock(&rig.work);
    let (reply, _) = rig.run_script("rm data/app.db-*");
    assert_has(&rig.undo(&reply), json!({"conflicts": [], "unattributed": []}));
    assert_eq!(rows(&rig), "2");
}
