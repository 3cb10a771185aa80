//! What a command's text says about the files that it may write.

use std::fs;
use std::path::Path;

use understudy::domain::Permission;
use understudy::policy::Rewriting;

use crate::{Site, rows};

const BULK_EDITS: &str = r#"
    git reset --hard
    git stash && git status
    find . -name '*.js' -exec sed -i s/a/b/ {} +
    grep -rl old . | xargs sed -i s/old/new/
    for f in *.txt; do echo x >> $f; done
    cd web && tar xf ../site.tar
"#;

const OTHER_COMMANDS: &str = r#"
    echo x > f
    sed -i s/a/b/ f
    git checkout . && npm test
    git pull
    tar czf ../backup.tgz .
    rsync -a . ../mirror/
    git commit -am more
    sleep 30; cp -r a b
    find . -name '*.js' -exec prettier --write {} +
    python codegen.py
"#;

#[test]
fn only_a_line_of_quick_file_commands_may_write_files_that_it_does_not_name() {
    let rules = Site::new("").rules(Permission::Yolo);
    rows(BULK_EDITS).for_each(|command| assert!(rules.is_bulk_edit(&command, Path::new("")), "{command}"));
    rows(OTHER_COMMANDS)
        .for_each(|command| assert!(!rules.is_bulk_edit(&command, Path::new("")), "{command}"));
}

#[test]
fn a_file_is_named_by_the_line_its_scripts_or_a_package_manager() {
    let site = Site::new("");
    for (path, text) in [
        (
            "package.json",
            r#"{"scripts": {"gen": "node gen.js", "loop": "npm run loop", "other": "date > other.txt"}}"#,
        ),
        ("gen.js", "import x from './helper.js'\n// See notes.md\nwrite('api/client.ts')\n"),
        ("Makefile", "docs: src/main.rs\n\t@render > manual.html\nclean:\n\trm other.txt\n"),
        ("count.py", "print(len(open(sys.argv[1]).read()), 'README.md')\n"),
        ("fix.patch", "--- a/f\n+++ b/f\n"),
    ] {
        fs::write(site.root.join(path), text).unwrap();
    }
    for (command, named, unnamed) in [
        ("npm run gen", "api/client.ts", "gen.js helper.js notes.md other.txt src/client.ts package.json"),
        ("python -c \"open('f', 'w'); open('README.md')\"; git diff f", "f", "README.md"),
        ("git add f && git commit -m 'Update README.md'", "", "f README.md"),
        ("cd sub && date > a.txt", "sub/a.txt", "src/a.txt"),
        ("python count.py f", "", "f README.md"),
        ("train --config f", "", "f"),
        ("patch -p1 < fix.patch && pytest", "f", "README.md"),
        ("npm audit", "package-lock.json", "package.json pyproject.toml"),
        ("npm run loop", "", "other.txt"),
        ("make docs", "manual.html", "other.txt src/main.rs"),
        ("git apply fix.patch && pytest", "f", "README.md"),
        ("npm install left-pad", "package.json package-lock.json", "README.md"),
        ("npm install --no-audit", "package-lock.json", "package.json"),
        ("cargo add serde && cargo test", "Cargo.toml Cargo.lock", "src/main.rs"),
        ("tool --out=$DIR/Report.csv < f", "sub/report.csv", "f"),
        ("python - <<E\nopen('sub/a.txt', 'w')\nE", "sub/a.txt", "a.txt"),
    ] {
        let clues = site.rules(Permission::Yolo).clues_in(command, Path::new(""));
        named
            .split_whitespace()
            .for_each(|path| assert!(clues.names_file(&site.root.join(path)), "{command}: {path}"));
        unnamed
            .split_whitespace()
            .for_each(|path| assert!(!clues.names_file(&site.root.join(path)), "{command}: {path}"));
    }
}

#[test]
fn a_name_that_is_filled_in_later_fits_only_names_of_its_form() {
    let site = Site::new("");
    let code = "python -c \"print(f'took {t}s'); save(f'sub/{n}.md'); save('part%d' % n)\"";
    let clues = site.rules(Permission::Yolo).clues_in(code, Path::new(""));
    let fits = |path: &str| clues.may_create(&site.root.join(path));
    assert!(["sub/new.md", "part7"].into_iter().all(fits));
    assert!(!["ideas.md", "parts.py", "docs", "src/new.js"].into_iter().any(fits));
}

#[test]
fn a_formatter_or_a_fixer_reaches_only_its_own_folders_and_language() {
    let site = Site::new("");
    fs::write(
        site.root.join("package.json"),
        r#"{"scripts": {"fmt": "prettier --write sub", "lint": "eslint --fix src"}}"#,
    )
    .unwrap();
    for (command, expected) in [
        ("npx prettier --write 'src/**/*.ts'", &[Rewriting::Formats, Rewriting::Replaces][..]),
        ("npm run format:all", &[Rewriting::Formats]),
        ("npm run lint", &[Rewriting::Fixes]),
        ("git commit -m fix", &[Rewriting::RunsHooks]),
        ("codemod 'src/*.ts'", &[Rewriting::Replaces]),
        ("npm run fmt", &[]),
        ("cargo fmt; ruff check --fix .", &[]),
        ("eslint --fix src/main.rs", &[]),
        ("git log --grep fix; sed -i s/a/b/ f; python server.py | sed s/a/b/", &[]),
    ] {
        let mut found = site
            .rules(Permission::Yolo)
            .clues_in(command, Path::new(""))
            .rewritings_of(&site.root.join("src/a.ts"));
        found.dedup();
        assert_eq!(found, expected, "{command}");
    }
}
