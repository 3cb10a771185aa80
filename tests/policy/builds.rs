//! Which commands only read, build or test, so that a change while they run is not taken for theirs.

use std::path::Path;

use understudy::domain::Permission;

use crate::{Site, rows};

const BUILDING: &str = r#"
    cargo test 2>&1 | tail -20
    cd web && CI=1 npm run test:unit
    .venv/bin/python -m pytest -q && sleep 5
    uv run pytest; uv run mypy .; poetry run ruff check
    make; make -j8 test; ./gradlew build; pnpm -r test
    cargo fmt --check; npx prettier --check .
    source .venv/bin/activate && pytest
    cargo +nightly test; docker build .; python manage.py test; ./run_tests.sh; gcc -o a a.c
    go test ./... && git status
"#;

const CHANGING: &str = r#"
    cargo fmt
    cargo clippy --fix
    npx jest -u
    npm run lint:fix
    npx prettier --write .
    ruff format
    make generate
    npm install
    python codegen.py
    pytest > $report
    pytest && git checkout test
    npm install test
    rm -r test
    $tool test
"#;

#[test]
fn a_formatter_a_fixer_or_an_unknown_program_is_no_build() {
    let rules = Site::new("").rules(Permission::Yolo);
    let beside = |command: &str| rules.changes_beside_build(command, Path::new(""));
    rows(BUILDING).for_each(|command| assert_eq!(beside(&command), Some(vec![]), "{command}"));
    rows(CHANGING).for_each(|command| assert_eq!(beside(&command), None, "{command}"));
}

#[test]
fn what_a_line_plainly_changes_beside_its_build_is_named() {
    let site = Site::new("");
    let line = "rm -r out && sed -i s/a/b/ f && pytest 2>&1 | tee log > copy";
    let mut found = site.rules(Permission::Yolo).changes_beside_build(line, Path::new("")).unwrap();
    found.sort();
    assert_eq!(found, ["copy", "f", "log", "out"].map(|name| site.root.join(name)));
}

#[test]
fn making_a_folder_that_exists_changes_nothing_in_it() {
    let site = Site::new("");
    std::fs::create_dir(site.root.join("there")).unwrap();
    let found =
        site.rules(Permission::Yolo).changes_beside_build("mkdir -p there new && pytest", Path::new(""));
    assert_eq!(found, Some(vec![site.root.join("new")]));
}
