//! The tools that change files.

use crate::*;

fn edit(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("edit_file", json!({"path": path, "old_text": old, "new_text": new}))
}

fn patch(text: &str) -> (&'static str, Value) {
    ("apply_patch", json!({"patch": text}))
}

fn bytes(rig: &Rig, path: &str) -> Vec<u8> {
    std::fs::read(rig.work.join(path)).unwrap()
}

#[test]
fn a_replacement_must_have_exactly_one_place() {
    let rig = Rig::new();
    rig.write("a", "x\nx\nyyy\n");
    let all = ("edit_file", json!({"path": "a", "old_text": "x", "new_text": "z", "replace_all": true}));
    let (reply, told) =
        rig.uses([edit("a", "x", "z"), edit("a", "yy", ""), edit("a", "q", "z"), edit("a", "", "z"), all]);
    let expected = ["more than once", "more than once", "not in it", "empty", "Changed a"];
    told.iter().zip(expected).for_each(|(text, part)| assert_holds(text, part));
    assert_eq!((rig.read("a").unwrap().as_str(), reply.text("status")), ("z\nz\nyyy\n", "success"));
}

#[test]
fn every_kind_of_edit_keeps_a_file_as_it_was_saved() {
    let forms: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{FEFF}{text}").into(),
        |text| {
            format!("\u{FEFF}{text}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| text.replace("é\n", "é\r\n").into(),
    ];
    for saved in forms {
        let rig = Rig::new();
        ["a", "b", "c"].iter().for_each(|path| rig.write(path, saved("é\none\nend\n")));
        rig.uses([
            edit("a", "é\none\n", "é\ntwo\nthree\n"),
            patch("--- a/b\n+++ b/b\n@@ -1,2 +1,3 @@\n é\n-one\n+two\n+three\n"),
            ("write_file", json!({"path": "c", "content": "é\ntwo\nthree\nend\n"})),
        ]);
        ["a", "b", "c"]
            .iter()
            .for_each(|path| assert_eq!(bytes(&rig, path), saved("é\ntwo\nthree\nend\n"), "{path}"));
    }
}

#[test]
fn what_the_model_was_not_shown_is_not_overwritten() {
    let rig = Rig::new().with("MY_TOKEN", "0123456789abcdef");
    rig.write("latin", b"caf\xE9\nold\n");
    rig.write("conf", "t = 0123456789abcdef # logs show [redacted]\n");
    let (_, [_, mixed, lossy, _, masked]) = rig.uses([
        edit("latin", "old", "new"),
        edit("latin", "new", "né"),
        ("write_file", json!({"path": "latin", "content": "caf\u{FFFD}\n"})),
        ("read_file", json!({"path": "conf"})),
        ("write_file", json!({"path": "conf", "content": "t = [redacted]\nmore\n"})),
    ]);
    assert_holds(&masked, "not shown");
    [lossy, mixed].iter().for_each(|text| assert_holds(text, "not in UTF-8"));
    assert_eq!(bytes(&rig, "latin"), b"caf\xE9\nnew\n");
}

#[cfg(unix)]
#[test]
fn modes_and_links_are_kept_and_undo_takes_the_edit_back() {
    use std::os::unix::fs::PermissionsExt;
    let rig = Rig::new();
    let mode = |path: &str| rig.work.join(path).metadata().unwrap().permissions().mode() & 0o777;
    rig.write("run.sh", "old\n");
    std::fs::set_permissions(rig.work.join("run.sh"), PermissionsExt::from_mode(0o751)).unwrap();
    std::os::unix::fs::symlink("README.md", rig.work.join("link")).unwrap();
    let (reply, [.., unlink]) = rig.uses([
        edit("run.sh", "old", "new"),
        patch("diff --git a/run.sh b/go.sh\nsimilarity index 100%\nrename from run.sh\nrename to go.sh\n"),
        ("write_file", json!({"path": "new", "content": ""})),
        edit("link", "hello", "bye"),
        patch("*** Delete File: link"),
    ]);
    assert_holds(&unlink, "it is a link");
    assert_eq!((mode("go.sh"), mode("new")), (0o751, mode("README.md")));
    assert!(rig.work.join("link").is_symlink() && rig.read("README.md").unwrap() == "bye\n");
    rig.server().call("undo_changes", json!({"session_id": reply.id()}));
    assert_eq!(
        ["README.md", "run.sh", "go.sh"].map(|path| rig.read(path)),
        [Some("hello\n".into()), Some("old\n".into()), None]
    );
}

#[test]
fn a_unified_diff_applies_though_its_numbers_are_wrong() {
    let rig = Rig::new();
    rig.write("a", "x\n\n-- y\n1\n2\nx\n\n-- y\nlast");
    rig.uses([patch(
        "```diff\ndiff --git a/a b/a\nindex 1..2 100644\n--- a/a\n+++ b/a\n@@ -7,9 +7,1 @@\n x\n\n--- y\n+++ z\n\n\
         --- /dev/null\n+++ b/d/new\n@@ -0,0 +1 @@\n+made\n\\ No newline at end of file\n\
         diff --git a/README.md b/README.md\ndeleted file mode 100644\n--- a/README.md\n+++ /dev/null\n@@ -1 +0,0 @@\n-hello\n```",
    )]);
    let expected = [Some("x\n\n-- y\n1\n2\nx\n\n++ z\nlast".into()), Some("made".into()), None];
    assert_eq!(["a", "d/new", "README.md"].map(|path| rig.read(path)), expected);
}

#[test]
fn the_begin_patch_form_applies_too() {
    let rig = Rig::new();
    rig.write("a", "def f():\n  pass\ndef g():\n  pass\n");
    rig.uses([patch(
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ def g():\n-  pass\n+  return\n\
         *** Add File: c\n+one\n*** Delete File: README.md\n*** End Patch",
    )]);
    let expected = [None, Some("def f():\n  pass\ndef g():\n  return\n".into()), Some("one\n".into()), None];
    assert_eq!(["a", "b", "c", "README.md"].map(|path| rig.read(path)), expected);
}

#[test]
fn a_patch_that_does_not_all_fit_changes_nothing() {
    let rig = Rig::new();
    rig.write("twice", "x\nx\n");
    let then = |rest: &str| patch(&format!("*** Add File: first\n+1\n{rest}"));
    let (reply, told) = rig.uses([
        then("*** Update File: README.md\n-goodbye\n+x"),
        then("*** Update File: twice\n-x\n+y"),
        then("*** Add File: README.md\n+x"),
        then("*** Add File: first/below\n+x"),
        then("*** Update File: README.md\nhello"),
        patch("change it please"),
    ]);
    let expected =
        ["does not match", "several places", "already exists", "Cannot write", "Line 4", "names no file"];
    told.iter().zip(expected).for_each(|(text, part)| assert_holds(text, part));
    assert_eq!(reply["changes"], json!([]));
}
