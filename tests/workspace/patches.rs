//! A patch gives `git apply` exactly the bytes that the agent left.

use understudy::workspace;

use crate::desk::*;

/// Makes the changes in a turn, takes them back, and brings them back through the patch. Returns that.
#[track_caller]
fn round_trip(desk: &Desk, changes: impl FnOnce()) -> String {
    desk.turn(1, changes);
    let (wanted, mut patch) = (desk.tree(), Vec::new());
    assert_eq!(workspace::write_patch(&desk.ledger(), None, &desk.root, &mut patch).unwrap(), [""; 0]);
    desk.undo();
    write(&desk.base.join("patch"), &patch);
    desk.git_in(&desk.root, &["apply", desk.base.join("patch").to_str().unwrap()]);
    assert_eq!(desk.tree(), wanted);
    String::from_utf8_lossy(&patch).into_owned()
}

#[test]
fn any_bytes_come_back_in_either_object_format_and_from_a_subfolder() {
    let key = "sk-ant-api03-made-up-0123456789abcdef";
    for format in ["sha1", "sha256"] {
        let mut desk = Desk::plain(&[("app/binary", "\0old"), ("app/gone", "\0"), ("app/colour", "plain\n")]);
        desk.config.env.set("ANTHROPIC_API_KEY", key);
        desk.write("app/latin", b"caf\xe9\r\n");
        desk.write("app/wide", b"\xff\xfea\0");
        desk.git(&format!("init -q --object-format={format}"));
        desk.commit();
        desk.root.push("app");
        let patch = round_trip(&desk, || {
            desk.write("binary", "\0new");
            desk.write("latin", b"caf\xe9\r\nth\xe9");
            desk.write("wide", b"\xff\xfeb\0");
            desk.write("colour", "plain\n\x1b[31m\n");
            desk.write("settings.py", format!("KEY = '{key}'\n"));
            desk.remove("gone");
        });
        assert!(patch.contains("+th") && !patch.contains('\x1b') && !patch.contains(key), "{patch}");
    }
}

#[test]
fn a_secret_file_is_left_out_and_named() {
    let (desk, mut patch) = (Desk::repo(&[]), Vec::new());
    desk.turn(1, || desk.write("site.pem", "private"));
    assert_noted(
        &workspace::write_patch(&desk.ledger(), None, &desk.root, &mut patch).unwrap(),
        &["site.pem"],
    );
    assert_eq!(patch, b"");
}

/// The filter makes the same pointers as git-lfs, and like it lets other content through to the disk.
#[cfg(target_os = "linux")]
#[test]
fn a_file_in_lfs_comes_back() {
    let desk =
        Desk::plain(&[(".gitattributes", "*.csv filter=lfs\n"), ("a.csv", "1\n"), ("gone.csv", "2\n")]);
    let clean = r#"f=$(mktemp); cat > $f; echo version https://git-lfs.github.com/spec/v1
        echo oid sha256:$(sha256sum < $f | cut -c-64); echo size $(wc -c < $f); rm $f"#;
    desk.git("init -q");
    desk.git_in(&desk.root, &["config", "filter.lfs.clean", clean]);
    desk.commit();
    round_trip(&desk, || {
        desk.write("a.csv", "1\n3\n");
        desk.write("new.csv", "4\n");
        desk.remove("gone.csv");
    });
}

#[cfg(unix)]
#[test]
fn a_patch_for_files_that_git_would_convert_says_how_to_apply_it() {
    for (attribute, setting) in [
        ("filter=crypt", "filter.crypt.clean rev"),
        ("working-tree-encoding=ISO-8859-1", "core.autocrlf false"),
        ("ident", "core.autocrlf false"),
        ("", "core.autocrlf true"),
    ] {
        let desk = Desk::plain(&[(".gitattributes", &format!("a {attribute}\n"))]);
        desk.write("a", b"$Id: x $ caf\xe9\n");
        desk.git("init -q");
        desk.commit();
        desk.git(&format!("config {setting}"));
        desk.turn(1, || desk.write("a", b"$Id: x $ th\xe9\n"));
        let (wanted, mut patch) = (desk.tree(), Vec::new());
        workspace::write_patch(&desk.ledger(), None, &desk.root, &mut patch).unwrap();
        desk.undo();
        write(&desk.base.join("patch"), &patch);
        let patch = String::from_utf8_lossy(&patch);
        let options = patch
            .lines()
            .next()
            .unwrap()
            .strip_prefix("At the top of the repository, apply this with: git ")
            .unwrap();
        desk.git(&format!("{options} ../patch"));
        assert_eq!(desk.tree(), wanted, "{attribute}");
    }
}
