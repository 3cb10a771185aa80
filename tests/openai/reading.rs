//! The tools that only look.

use crate::*;

#[test]
fn a_file_is_read_by_range_and_a_long_one_says_how_to_go_on() {
    let rig = Rig::new();
    rig.write("a", "one\r\ntwo\r\nthree");
    rig.write("long", "a line of text\n".repeat(50_000));
    rig.write("wide", "é".repeat(100_000));
    rig.write("blob", [1, 0, 2]);
    let (reply, [range, long, wide, many]) = rig.uses([
        ("read_file", json!({"path": "a", "start_line": 2, "end_line": 2})),
        ("read_file", json!({"path": "long", "start_line": null})),
        ("read_file", json!({"path": "wide"})),
        ("read_files", json!({"paths": ["long", "blob", "gone", "a"]})),
    ]);
    assert_eq!(reply["status"], "success");
    assert_eq!(range, "2\ttwo\n[The file has 3 lines. Go on with start_line 3.]");
    assert_holds(&long, "The file has 50000 lines. Go on with");
    assert_holds(&wide, "the rest of this line is cut");
    ["not a text file", "Cannot read gone", "3\tthree"].iter().for_each(|part| assert_holds(&many, part));
    assert!([long, wide, many].iter().all(|text| text.len() <= 32 << 10));
}

#[test]
fn search_takes_patterns_plain_text_and_globs_and_skips_what_git_ignores() {
    let rig = Rig::new();
    rig.write(".gitignore", "*.log\nmade.rs\n");
    rig.write("src/a.rs", "fn main() {}\r\nlet x = --flag;\r\n");
    ["x.log", "src/made.rs", ".github/b.yml"].iter().for_each(|path| rig.write(path, "fn main() {}\n"));
    rig.write("many", "hit\n".repeat(1000));
    let (_, [pattern, plain, flag, many, missing]) = rig.uses([
        ("search", json!({"query": "(?i)^FN .*\\}$", "path": ""})),
        ("search", json!({"query": "main(", "glob": "src/*.rs", "path": "src"})),
        ("search", json!({"query": "--flag", "path": "src/a.rs"})),
        ("search", json!({"query": "hit"})),
        ("search", json!({"query": "x", "path": "nowhere"})),
    ]);
    assert_eq!(pattern, ".github/b.yml:1:fn main() {}\nsrc/a.rs:1:fn main() {}\n");
    assert!(plain.ends_with("plain text.]\nsrc/a.rs:1:fn main() {}\n"), "{plain}");
    assert_eq!(flag, "src/a.rs:2:let x = --flag;\n");
    assert!(many.lines().count() == 201 && many.contains("There is more"));
    assert_holds(&missing, "Error: Cannot read nowhere");
}

#[test]
fn a_listing_and_a_map_show_the_project() {
    let rig = Rig::new();
    ["Cargo.toml", "src/main.rs", "src/deep/er/x.rs"].iter().for_each(|path| rig.write(path, ""));
    let (_, [list, map]) =
        rig.uses([("list_files", json!({"glob": "*.rs"})), ("repo_map", json!({"depth": 2}))]);
    assert_eq!(list, "src/deep/er/x.rs\nsrc/main.rs\n");
    assert_eq!(
        map,
        "4 files: 2 .rs, 1 .md, 1 .toml\nStart with: Cargo.toml, README.md, src/main.rs\nsrc/ (2)\nsrc/deep/ (1)\n"
    );
}

#[test]
fn git_diff_shows_changes_and_new_files_and_writes_nothing_in_git() {
    let rig = Rig::new();
    ["sub/a", "touched"].iter().for_each(|path| rig.write(path, "old\n"));
    ["add -A", "commit -qm second"].iter().for_each(|args| drop(rig.git(args)));
    ["README.md", "sub/a", "fresh"].iter().for_each(|path| rig.write(path, "new\n"));
    std::fs::File::options()
        .write(true)
        .open(rig.work.join("touched"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    let index = || std::fs::read(rig.work.join(".git/index")).unwrap();
    let before = index();
    let (_, [all, part, range, option]) = rig.uses([
        ("git_diff", json!({})),
        ("git_diff", json!({"path": "sub"})),
        ("git_diff", json!({"range": "HEAD~1..HEAD"})),
        ("git_diff", json!({"range": "--output=x"})),
    ]);
    assert!(all.contains("+++ b/fresh\n") && all.contains("-hello\n+new"), "{all}");
    assert!(part.starts_with("diff --git a/sub/a") && !part.contains("README"), "{part}");
    assert_holds(&range, "+old");
    assert_holds(&option, "not a commit");
    assert!(before == index());
}
