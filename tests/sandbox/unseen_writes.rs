//! With no kernel to tell who wrote a file, undo takes back a command's work and keeps what a person saved meanwhile.

use crate::support::toolchains::python;
use crate::*;

const SOURCE: &str = "def oldName( a,b ):\n    return a<b\n";

/// `prettier` stands in for any formatter. Like a real one, it finds its files by itself.
fn project() -> Rig {
    let rig = Rig::new().with("AGENT_PERMISSION", "yolo");
    ["src/a.py", "src/b.py", "lib/a.py", "mine.py"].iter().for_each(|path| rig.write(path, SOURCE));
    rig.write("tools/stamp.sh", "date > built.txt\n");
    rig.write(
        "tools/prettier",
        "#!/bin/sh\nfor f in $(git ls-files src); do tr -s ' ,' '\\n' < $f > .t; mv .t $f; done\n",
    );
    rig.write("tools/rename.py", RENAME);
    rig.commit();
    rig
}

const RENAME: &str = "\
import pathlib
for file in pathlib.Path('src').rglob('*.py'):
    file.write_text(file.read_text().replace('oldName', 'newTitle'))
for number in range(3):
    pathlib.Path(f'report-{number}.txt').write_text(str(id(number)))
";

/// The person saves these files while the line is still running. Returns undo's report.
fn undo_after(rig: &Rig, command: &str, saves: &[(&str, &str)]) -> Reply {
    let (gate, mut server) = (Gate::new(), rig.server());
    let call = server.begin("run_agent", task(&[&format!("{command} && {}", gate.command())]));
    let visitor = gate.arrival();
    saves.iter().for_each(|(path, text)| rig.write(path, text));
    visitor.release();
    let reply = server.finish(call);
    assert!(rig.told()[0].starts_with("Exit code 0."), "{command}: {:?}", rig.told());
    server.call("undo_changes", json!({"session_id": reply.id()}))
}

#[test]
fn ordinary_commands_are_undone_and_a_save_and_a_new_file_are_kept() {
    let rename = format!("{} tools/rename.py", python().display());
    let code = "open('src/a.py', 'w').write(str(id(0)))";
    let written_and_run =
        format!("cat > fix.py <<'E'\n{code}\nE\n{} fix.py && rm fix.py", python().display());
    for command in [
        "date > src/a.py",
        "sh tools/stamp.sh",
        "sh tools/prettier --write .",
        "sh tools/prettier --write 'src/**/*.py' '*.py'",
        &rename,
        "grep -rl oldName src | xargs perl -pi -e s/oldName/newTitle/",
        "for f in $(git ls-files src); do echo appended >> $f; done",
        "mkdir -p out/deep && seq 9 | (cd out/deep && split -l 3)",
        "for f in src/*.py; do tail -n +2 $f > ../t && mv ../t $f; done",
        &written_and_run,
        "git ls-files src | xargs rm",
        "git ls-files src | xargs -I@ cp @ @.orig",
        "git ls-files src | xargs chmod +x",
        "date > 'two words.txt'",
    ] {
        let rig = project();
        let typed = SOURCE.replace("a<b", "a<b or limit");
        let report = undo_after(&rig, command, &[("mine.py", &typed), ("src/notes.py", "think\n")]);
        assert_ne!(report["restored"], json!([]), "{command}");
        assert_eq!(report["unattributed"], json!(["mine.py", "src/notes.py"]), "{command}");
        assert_eq!(rig.git("status -s"), " M mine.py\n?? src/notes.py\n", "{command}");
    }
}

#[test]
fn the_smallest_edit_during_a_formatter_is_kept() {
    for typed in [SOURCE.replace('<', "<="), SOURCE.replace("a<b", "a"), SOURCE.replace("old", "new")] {
        let rig = project();
        undo_after(&rig, "sh tools/prettier --write .", &[("mine.py", &typed)]);
        assert_eq!(rig.git("status -s"), " M mine.py\n", "{typed}");
    }
}

#[test]
fn a_file_that_the_command_only_reads_tests_or_runs_is_not_named_by_it() {
    for (command, path) in [
        ("cat mine.py && date > src/a.py", "mine.py"),
        ("date > src/a.py; pytest mine.py; true", "mine.py"),
        ("sh tools/stamp.sh", "tools/stamp.sh"),
        ("date > src/a.py", "lib/a.py"),
    ] {
        let rig = project();
        undo_after(&rig, command, &[(path, "what a person typed\n")]);
        assert_eq!(rig.git("status -s"), format!(" M {path}\n"), "{command}");
    }
}

#[test]
fn uncommitted_work_that_git_threw_away_comes_back() {
    for command in ["git reset -q --hard", "git stash -q", "git checkout -q ."] {
        let rig = project();
        rig.write("src/a.py", "uncommitted\n");
        undo_after(&rig, command, &[("mine.py", "typed\n")]);
        let texts = ["src/a.py", "mine.py"].map(|path| rig.read(path).unwrap());
        assert_eq!(texts, ["uncommitted\n", "typed\n"], "{command}");
    }
}

#[test]
fn a_quick_file_command_need_not_name_what_it_writes() {
    let rig = project();
    rig.write_home("template/deep/settings.ini", "theirs\n");
    assert!(
        rig.command("tar")
            .current_dir(rig.home.join("template"))
            .args(["cf", "../template.tar", "."])
            .status()
            .unwrap()
            .success()
    );
    for command in ["cp -r ~/template/. .", "tar xf ~/template.tar"] {
        let (reply, _) = rig.run([command]);
        assert_has(&rig.undo(&reply), json!({"restored": ["deep/settings.ini"], "unattributed": []}));
    }
}

#[test]
fn what_nothing_ties_to_a_command_is_listed_and_undone_on_request() {
    let rig = project();
    let (reply, _) = rig.run(["seq 9 | split -l 9"]);
    assert_says(&reply["notes"], "not provably");
    assert_has(&rig.undo(&reply), json!({"restored": [], "unattributed": ["xaa"]}));
    let named = json!({"session_id": reply.id(), "paths": ["xaa"]});
    assert_has(&rig.server().call("undo_changes", named), json!({"restored": ["xaa"]}));
}

#[test]
fn a_fixers_work_on_the_agents_edit_is_undone_with_it() {
    let rig = project();
    let fixer = rig.script("for f in $(git ls-files -m); do echo const agent >> $f; done") + " --fix";
    let steps = json!([{"write": "src/a.py", "content": "agent\n"}, {"shell": fixer}, {"text": "done"}]);
    let reply = rig.server().run(json!({"prompt": script(steps)}));
    assert_ne!(rig.read("src/a.py").unwrap(), "agent\n");
    assert_has(&rig.undo(&reply), json!({"restored": ["src/a.py"], "conflicts": [], "unattributed": []}));
}
