//! What a command's text says about the files that it may write.

use std::fs;
use std::path::Path;

use understudy::domain::Permission;
use understudy::policy::Rewriting;

use crate::{Site, rows};

const SWEEPING: &str = r#"
    git reset --hard
    git stash && git status
    find . -name '*.js' -exec sed -i s/a/b/ {} +
    grep -rl old . | xargs sed -i s/old/new/
    for f in *.txt; do echo x >> $f; done
    cd web && tar xf ../site.tar
"#;

const NOT_SWEEPING: &str = r#"
    echo x > f
    sed -i s/a/b/ f
    git checkout . && npm test
    git pull
    git commit -am more
    sleep 30; cp -r a b
    find . -name '*.js' -exec prettier --write {} +
    python codegen.py
"#;

#[test]
fn only_a_line_of_quick_file_commands_may_write_files_that_it_does_not_name() {
    let rules = Site::new("").rules(Permission::Yolo);
    rows(SWEEPING).for_each(|command| assert!(rules.sweeps_files(&command, Path::new("")), "{command}"));
    rows(NOT_SWEEPING).for_each(|command| assert!(!rules.sweeps_files(&command, Path::new("")), "{command}"));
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
        ("fix.patch", "--- a/f\n+++ b/f\n"),
    ] {
        fs::write(site.root.join(path), text).unwrap();
    }
    for (command, named, unnamed) in [
        ("npm run gen", "api/client.ts", "gen.js helper.js notes.md other.txt src/client.ts package.json"),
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
            .for_each(|path| assert!(clues.names(&site.root.join(path)), "{command}: {path}"));
        unnamed
            .split_whitespace()
            .for_each(|path| assert!(!clues.names(&site.root.join(path)), "{command}: {path}"));
    }
}

#[test]
fn a_formatter_changes_layout_and_a_fixer_text() {
    let rules = Site::new("").rules(Permission::Yolo);
    for (command, expected) in [
        ("cargo fmt && cargo test", Rewriting::Layout),
        ("npx prettier --write '**/*.ts'", Rewriting::Layout),
        ("npm run format:all", Rewriting::Layout),
        ("ruff format . && ruff check --fix .", Rewriting::Text),
        ("npm run lint:fix", Rewriting::Text),
        ("codemod 'src/*.ts'", Rewriting::Text),
        ("codemod 'src/*.py'", Rewriting::None),
        ("python server.py | sed s/a/b/", Rewriting::None),
    ] {
        assert_eq!(
            rules.clues_in(command, Path::new("")).rewriting_of(Path::new("src/a.ts")),
            expected,
            "{command}"
        );
    }
}
