use std::path::Path;

use understudy::domain::Permission::{ReadOnly, SafeEdit, Yolo};
use understudy::domain::{Action, ToolKind, ToolLimits};
use understudy::policy::SecretPaths;

use crate::Is::{Allowed, Forbidden, Open};
use crate::{Is, Site, is};

const SETTINGS: &str = "extra_read_roots = ['~/common']\nsecret_paths = ['private/']";

/// Each row has paths, then the verdicts at `safe-edit` on reading and on editing them.
fn check_paths(site: &Site, table: &[(&str, Is, Is)]) {
    for &(paths, reading, editing) in table {
        for path in paths.split_whitespace().flat_map(|path| [path.into(), site.root.join(path)]) {
            let actions = [Action::Read { path: path.clone() }, Action::Edit { path: path.clone() }];
            let verdicts = |level| actions.each_ref().map(|action| is(&site.rules(level).judge(action)));
            assert_eq!(verdicts(SafeEdit), [reading, editing], "{path:?}");
            assert_eq!(verdicts(ReadOnly), [if reading == Allowed { Allowed } else { Forbidden }, Forbidden]);
            assert_eq!(verdicts(Yolo), [Allowed; 2]);
            for level in [ReadOnly, SafeEdit, Yolo] {
                let rules = site.rules(level);
                assert_eq!(rules.readable(&path).is_ok(), reading == Allowed, "{path:?}");
                assert_eq!(
                    rules.writable(&path).is_ok(),
                    editing != Forbidden && level != ReadOnly,
                    "{path:?}"
                );
            }
        }
    }
}

#[test]
fn paths_are_judged_by_where_they_lie() {
    check_paths(
        &Site::new(SETTINGS),
        &[
            (
                "f new/deep/file sub/../f ../work/f tokenizer.py .env.example .gitignore .github/ci.yml",
                Allowed,
                Allowed,
            ),
            (
                ".claude/settings.json .claude/settings.local.json .mcp.json sub/.mcp.json .codex/config.toml",
                Allowed,
                Open,
            ),
            (".gemini/settings.json .cursor/cli.json .cursor/hooks.json .cursor/hooks/a.sh", Allowed, Open),
            (".git .git/config .GIT/config sub/.git/hooks/x ../common/notes.md", Allowed, Forbidden),
            ("../outside.txt new/../../outside.txt ../work-2/f", Open, Forbidden),
            (
                ".env sub/.env.local keys/site.pem private/a ../common/.env ../.ssh/config",
                Forbidden,
                Forbidden,
            ),
        ],
    );
}

#[cfg(unix)]
#[test]
fn links_are_judged_by_their_own_name_and_their_target() {
    let site = Site::new(SETTINGS);
    let links = [
        ("inner", "sub"),
        ("up", ".."),
        ("away", "../common"),
        ("dangling", "../new.txt"),
        ("loop", "loop"),
        ("plain", ".env"),
        ("a.key", "f"),
        ("meta", ".git"),
        ("prefs", ".claude/settings.json"),
    ];
    for (name, target) in links {
        std::os::unix::fs::symlink(target, site.root.join(name)).unwrap();
    }
    check_paths(
        &site,
        &[
            ("inner/a.txt inner/new up/work/f", Allowed, Allowed),
            ("up/outside.txt up/new/file dangling loop away/../f new/../up/outside.txt", Open, Forbidden),
            ("plain a.key", Forbidden, Forbidden),
            ("meta/config", Allowed, Forbidden),
            ("prefs", Allowed, Open),
        ],
    );
    let rules = site.rules(SafeEdit);
    assert_eq!(rules.writable(Path::new("inner/new")), Ok(site.root.join("sub/new")));
    crate::check(&rules, Forbidden, "cat plain\ncat pla*\necho x > dangling\ncd away && echo x > ../f");
    crate::check(&rules, Open, "cat up/outside.txt\ncd up");
}

#[test]
fn our_own_configuration_is_not_edited_unasked() {
    let mut site = Site::new("");
    let edit = |site: &Site, path: &str| is(&site.rules(SafeEdit).judge(&Action::Edit { path: path.into() }));
    site.root = site.home.clone();
    assert_eq!(edit(&site, ".understudy/config.toml"), Open);
    site.root = site.home.join(".understudy/worktrees/a");
    assert_eq!(edit(&site, "f"), Allowed);
}

#[test]
fn the_web_and_other_tools_are_left_to_the_user() {
    let site = Site::new("");
    for action in [Action::Fetch { target: "a".into() }, Action::Tool { name: "a".into() }] {
        assert_eq!(
            [ReadOnly, SafeEdit, Yolo].map(|level| is(&site.rules(level).judge(&action))),
            [Forbidden, Open, Allowed]
        );
    }
}

#[test]
fn a_withheld_tool_is_forbidden_even_at_yolo() {
    let site = Site::new("");
    let actions = [
        (ToolKind::Read, Action::Read { path: "f".into() }),
        (ToolKind::Search, Action::Search { query: "a".into() }),
        (ToolKind::Edit, Action::Edit { path: "f".into() }),
        (ToolKind::Shell, Action::Run { command: "ls".into() }),
        (ToolKind::Web, Action::Fetch { target: "a".into() }),
        (ToolKind::Mcp, Action::Tool { name: "a".into() }),
    ];
    for (withheld, _) in &actions {
        let rules = site.limited(Yolo, &ToolLimits { withheld: [*withheld].into(), ..ToolLimits::default() });
        for (kind, action) in &actions {
            assert_eq!(is(&rules.judge(action)), if kind == withheld { Forbidden } else { Allowed });
        }
    }
}

#[test]
fn secret_names_are_whole_names_and_the_user_has_the_last_word() {
    let secrets = SecretPaths::new(&["!.npmrc".into(), "*.vault".into()]).unwrap();
    for path in [".env.local", "a/prod.env", ".aws/x/y", "a/.config/gh/hosts.yml", "ID_RSA", "a/b.vault"] {
        assert!(secrets.covers(Path::new(path)), "{path}");
    }
    for path in
        [".env.example", "src/secret.rs", "gh/x", "config.json", "id_rsa.pub", "environment", ".npmrc"]
    {
        assert!(!secrets.covers(Path::new(path)), "{path}");
    }
}
