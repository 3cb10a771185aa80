//! Which commands only read, build or test, so that a change while they run is not taken for theirs.

use understudy::policy::only_builds;

use crate::rows;

const BUILDING: &str = r#"
    cargo test 2>&1 | tail -20
    cd web && CI=1 npm run test:unit
    .venv/bin/python -m pytest -q && sleep 5
    uv run pytest; uv run mypy .; poetry run ruff check
    make; make -j8 test; ./gradlew build; pnpm -r test
    cargo fmt --check; npx prettier --check .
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
    pytest > report.txt
    pytest && sed -i s/a/b/ f
    $tool test
"#;

#[test]
fn a_formatter_a_fixer_or_an_unknown_program_is_no_build() {
    rows(BUILDING).for_each(|command| assert!(only_builds(&command), "{command}"));
    rows(CHANGING).for_each(|command| assert!(!only_builds(&command), "{command}"));
}
