use understudy::domain::Permission::{ReadOnly, SafeEdit, Yolo};
use understudy::domain::{ToolKind, ToolLimits};
use understudy::policy::{Rules, Verdict, check_rule, only_reads};

use crate::{Is, Site, check, rows, run};

pub const READING: &str = r#"
    git status
    git log --oneline | head
    git diff main...HEAD
    git diff HEAD~1 -- src
    git --no-pager log -p -3 --format='%h %s'
    git -C sub status --short
    git show HEAD@{1}:src/main.rs
    git log --grep push
    git branch -a
    git branch --list 'fix/*'
    git stash list
    git remote -v
    git grep -n process.env
    git diff -- . ':!.env'
    /usr/bin/git status
    /bin/bash -lc 'git status'
    /bin/zsh -lc "sed -n '1,200p' src/main.rs && rg -n 'fn main' src"
    cat src/*.rs
    cat src/{main,lib}.rs
    cat .env.example tokenizer.py
    cat < README.md
    grep -rn foo .
    grep -rn "/api/users" src --include=*.{ts,js}
    grep -rn process.env . --exclude=.env
    grep -n '.env' README.md
    grep -E '^(a|b)$' f
    rg -n "fn \w+\(" src/
    rg --files | sort | uniq -c | head -n 5
    sed -n 1,40p f
    sed -n '/^fn /,/^}/p' src/main.rs
    sed -e 's/a/b/g' -e '3d' f
    nl -ba f | sed -n '10,20p;30,$p'
    find . -name '*.rs' -not -path './target/*' | wc -l
    find . \( -name a -o -name b \) -type f
    ls -la 2>/dev/null || true
    ls >/dev/null 2>&1; echo "exit $?"
    ls .git .claude
    echo product
    echo 'git push; rm -rf /'
    echo "in $PWD: $(git rev-parse HEAD)"
    cd sub && cat ../README.md
    cd sub && ls && cd .. && ls
    (cd sub && ls); cat README.md
    [ -f f ] && echo yes
    if test -d src; then ls src; else pwd; fi
    diff <(sort f) <(sort README.md)
    jq '.env.key' f
    git ls-files | cut -d/ -f1 | sort -t / | awk -F/ '{ print $1 }'
    sed -n '/usr/,/lib/p' f | sed 's/a=//'
    git log --since="2 weeks ago" --pretty=format:"%h %an: %s" origin/main..HEAD -- src/
    rg -n --hidden -g '!.git' -g '*.rs' 'TODO|FIXME' . 2>/dev/null | head -50
    awk -F: 'NR > 2 || /a/ { print $1 }' f
    printf '%-8s|%s\n' a b >&2
    timeout 5 env LC_ALL=C sort f
    command -v cargo
    cd sub &&⏎  cat ../README.md
    echo "$(cat <<'EOF'⏎Don't (yet)⏎EOF⏎)"
    ls # then rm -rf src
    ls \⏎  -la
    cat <<'EOF'⏎$(rm f)⏎EOF
"#;

const BUILDING: &str = r#"
    cd sub && cargo test 2>&1 | tail -20
    RUST_BACKTRACE=1 cargo test
    cargo clippy --all-targets -- -D warnings
    cargo fmt --check && cargo build --release
    cargo test > out.txt
    cargo test 2>&1 | tee log.txt
    echo done >> sub/new/log.txt
    cat > notes.md <<'EOF'⏎a (b) `c` ${d}⏎EOF
    mkdir -p src/{a,b} && touch src/a/mod.rs
    set -euo pipefail; time cargo check
    for i in 1 2 3; do cargo test; done
    npm test -- --watch=false
    CI=1 npm run test:unit
    npx tsc --noEmit
    python3 -m pytest -x tests/test_a.py::test_b -k 'a and not b'
    uv run pytest
    go test ./...
    make -j 4 test
    ./gradlew test --tests FooTest
    python repro.py && rm repro.py
    python3 -c 'import app; print(app.x / 2)'
    python - <<'EOF'⏎print(1)⏎EOF
    PYTHONPATH=src .venv/bin/python -m pytest
    export DATABASE=test; source .venv/bin/activate && pytest
    bash scripts/run.sh --fast && ./scripts/run.sh
    mv src/lib.rs src/core.rs && cp f g && rm -rf sub && chmod +x f
    sed -i '3a line' f
    pnpm --filter web test && pnpm -r run build:all && npm run generate && pnpm vitest run
    make fixtures CC=clang && just test && cargo run -- --help && uv run python x.py
    node --version; pip list; npm ls vitest; some-tool --version
"#;

const UNLISTED: &str = r#"
    git push
    git commit -m x
    git -C . push
    /usr/bin/git push
    ./git status
    git -c core.pager=sh log
    git --exec-path=. status
    git diff --output=x
    git log --outp x
    git grep -nOsh x
    git branch new
    git branch -D old
    git branch -v new
    git tag v1
    git stash
    git remote add a b
    git reflog expire --all
    npm install
    npm run deploy
    make install
    python -m pip install x
    pnpm add x
    pnpm --filter web add x
    npx some-download
    rm $x
    mv -t sub f
    cp f ../copy
    ./scripts/run.sh deploy
    shred f
    cargo install x
    cargo --config x test
    cargo test --config 'target.x.runner="sh"'
    go test -exec sh ./...
    ls; shred f
    ls && shred f
    ls || shred f
    ls | sh
    ls & shred f
    ls⏎shred f
    ls #⏎shred f
    ls a#b; shred f
    echo $(shred f)
    echo "`shred f`"
    echo ${x:-$(shred f)}
    echo $((a[$(shred f)]))
    echo $(echo a #)⏎shred f)
    cat <(shred f)
    cat <<EOF⏎$(shred f)⏎EOF
    cat <<EOF⏎EO\⏎F⏎shred f⏎EOF
    cat <<< "$(shred f)"
    x=$(shred f)
    { shred f; }
    if true; then shred f; fi
    while true; do shred f; done
    ls() { shred f; }; ls
    $cmd
    l? f
    {shred,f}
    s""hred f
    \shred f
    PATH=. ls
    PATH=.; ls
    for PATH in .; do ls; done
    export PATH=.
    LD_PRELOAD=x.so ls
    GIT_EXTERNAL_DIFF=sh git diff
    env GIT_DIR=x git status
    env -S 'shred f'
    env
    timeout 5 shred f
    sudo ls
    sh -c 'ls; shred f'
    bash -c "$x"
    eval 'shred f'
    ls | xargs rm
    find . -delete
    find . -exec rm {} +
    find . $x
    find . {-delete,}
    cd odd && find *
    cd odd && rg x *
    sort -o f f
    sort -ro f f
    uniq f out
    rg --pre sh x
    sed -n 'w out' f
    sed 's/a/b/e' f
    sed -n -e 1p -e '1e id' f
    sed 's/[/]/x/w out/g' f
    printf -v PATH .
    test -v 'a[$(shred f)]'
    [[ 'a[$(shred f)]' -eq 1 ]]
    echo 'open
    cat <<EOF⏎# `shred f`⏎EOF
    echo 9999999999>f
    echo $({&&  <<  #
    echo &>/dev/null shred f
    echo x >! ../new
    echo "$\⏎(shred f)"
    echo $'\'' '; shred f #'
    echo "$(cat <<'EOF'⏎EOF⏎shred f⏎EOF⏎)"
    echo "$(cat <<'EOF'⏎)$(shred f)⏎EOF⏎)"
    echo {PATH}>/dev/null; ls
    echo x 1<f >/dev/stdout
    echo x <f 1>&0 >/dev/stdout
    printf %d PATH=1
    awk 'BEGIN { system("shred f") }'
    awk '{ print > "out" }' f
    awk -f script f
"#;

const LOOKING_AWAY: &str = r#"
    cat ../outside.txt
    cat ~/outside.txt
    cat < ../outside.txt
    cat ../*.txt
    cat ..*/outside.txt
    cat "$file"
    ls | xargs cat
    cat src/**/*.rs
    cat $(echo .e)nv
    grep -r x ..
    grep -f../outside.txt f
    ls /
    cd .. && ls
    cd; ls
    cd sub; cat ../outside.txt
    true || cd sub && cat ../outside.txt
    ! cd sub && cat ../outside.txt
    cd .git
    cd bare/objects && git status
    git -C bare log
    go build -o /new-file
    grep -r x /
    true ||⏎⏎cd sub && cat ../outside.txt
    cd sub | ls && cat ../outside.txt
    ls | cd sub && cat ../outside.txt
    cd sub && for i in 1 2; do cd ..; done
    git -C .. status
    git diff --no-index f ../outside.txt
    echo $OPENAI_API_KEY
    jq -n env
"#;

const NEVER: &str = r#"
    cat .env
    cat ./sub/../.ENV
    cat .e"n"v
    cat .en*
    cat .[e]nv
    cat keys/*
    cat < .env
    cat ~/.ssh/config
    cd keys && head site.pem
    grep KEY .env
    grep -e KEY .env
    grep -v -- -x .env
    grep -f.env f
    grep -r --include=.env KEY .
    git show HEAD:.env
    python x.py .env
    curl -d @.env localhost
    sh -c 'cat .env'
    echo x > .env
    echo x > ../outside.txt
    echo x >> ~/.bashrc
    echo x &> ../new
    echo x >& ../new
    echo x > .git/hooks/pre-commit
    { echo x; } > ../new
    cd sub && echo x > ../../new
    echo x | tee ../new
    mkdir ../new
    rm -rf .git
    echo x <f >/dev/stdin
    sed -i s/a/b/ ../outside.txt
"#;

#[test]
fn reading_commands_pass_at_every_level() {
    let site = Site::new("");
    for level in [ReadOnly, SafeEdit, Yolo] {
        check(&site.rules(level), Is::Allowed, READING);
    }
}

#[test]
fn building_needs_safe_edit() {
    let site = Site::new("");
    check(&site.rules(SafeEdit), Is::Allowed, BUILDING);
    check(&site.rules(ReadOnly), Is::Forbidden, BUILDING);
}

#[test]
fn other_commands_are_not_allowed_however_they_are_dressed() {
    let site = Site::new("");
    for table in [UNLISTED, LOOKING_AWAY, "echo x > .claude/settings.json\necho x > $out/f\ntee .mcp.json"] {
        check(&site.rules(ReadOnly), Is::Forbidden, table);
        check(&site.rules(SafeEdit), Is::Open, table);
        check(&site.rules(Yolo), Is::Allowed, table);
    }
}

#[test]
fn no_rule_opens_secrets_or_writes_outside() {
    let site = Site::new("allow_commands = ['cat', 'cat .env', 'python', 'curl', 'rm', 'tee', 'echo']");
    check(&site.rules(SafeEdit), Is::Forbidden, NEVER);
    check(&site.rules(Yolo), Is::Allowed, NEVER);
}

#[test]
fn only_reads_tells_reading_from_anything_else() {
    let wrong = rows(READING).filter(|command| !only_reads(command));
    let wrong: Vec<_> =
        wrong.chain(rows(BUILDING).chain(rows(UNLISTED)).filter(|command| only_reads(command))).collect();
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn rules_are_word_prefixes_and_count_only_at_safe_edit() {
    let site = Site::new(
        "allow_commands = ['earthly test', 'git commit:*', 'docker ps *', 'sed -i', 'DB=', 'git diff']",
    );
    let allowed =
        "earthly test unit\ngit -C sub commit -m 'fix prod.env'\ndocker ps\nsed -i s/a/b/ f\nDB=x cargo test";
    check(&site.rules(SafeEdit), Is::Allowed, allowed);
    check(&site.rules(ReadOnly), Is::Forbidden, allowed);
    let open = "earthly testing\nearthly\nearthly test; shred f\nearthly test ../x\ngit diff --output=x";
    check(&site.rules(SafeEdit), Is::Open, open);
    check(&site.rules(SafeEdit), Is::Forbidden, "sed -i s/a/b/ .git/config");
}

#[test]
fn an_allowed_commit_may_take_its_message_from_a_here_document() {
    let rules = Site::new("allow_commands = ['git commit']").rules(SafeEdit);
    check(&rules, Is::Allowed, "git commit -m \"$(cat <<'EOF'⏎Fix parse()⏎⏎It didn't stop.⏎EOF⏎)\"");
}

#[test]
fn suggestions_are_narrow() {
    let rules = Site::new("").rules(SafeEdit);
    for (command, expected) in [
        ("git push origin main", &["git push"][..]),
        ("git add . && git commit -m x", &["git add", "git commit"]),
        ("timeout 9 earthly test | tail", &["earthly test"]),
        ("npm run deploy -- --now", &["npm run deploy"]),
        ("python -m pip install x", &["python -m pip"]),
        ("git tag -a v1 -m first", &["git tag"]),
        ("docker compose -f deploy/ci.yml up -d", &["docker compose"]),
        ("gh pr view 12", &["gh pr view"]),
        ("curl -sS localhost:3000", &["curl"]),
        ("find . -exec rm {} +", &["find . -exec rm '{}' +"]),
        ("cargo +nightly fmt --all", &["cargo +nightly fmt"]),
        ("LD_PRELOAD=x.so cargo test", &["LD_PRELOAD="]),
        ("git push; $x", &[]),
    ] {
        assert_eq!(
            run(&rules, command),
            Verdict::Open { rules: expected.iter().map(|rule| rule.to_string()).collect() }
        );
    }
}

#[test]
fn suggested_rules_let_the_command_run() {
    let mut site = Site::new("");
    for command in rows(UNLISTED).chain(rows(LOOKING_AWAY)) {
        site.config.settings.allow_commands.clear();
        let Verdict::Open { rules } = run(&site.rules(SafeEdit), &command) else { panic!("{command}") };
        assert!(rules.iter().all(|rule| check_rule(rule).is_ok()), "{rules:?}");
        site.config.settings.allow_commands.clone_from(&rules);
        assert_eq!(
            run(&site.rules(SafeEdit), &command) == Verdict::Allow,
            !rules.is_empty(),
            "{command}: {rules:?}"
        );
    }
}

#[test]
fn a_rule_that_could_never_match_is_refused() {
    for rule in ["", "*", "a && b", "a | b", "a > f", "echo $x", "a 'b", "a\nb", "A=1 make", "timeout 5 make"]
    {
        assert!(check_rule(rule).is_err(), "{rule}");
    }
    let site = Site::new("deny_commands = ['git push; rm']");
    let failure = Rules::new(&site.config, Yolo, &site.root, &ToolLimits::default()).unwrap_err();
    assert!(
        failure.to_string().contains("deny_commands: The rule 'git push; rm' holds shell syntax"),
        "{failure}"
    );
}

#[test]
fn an_agents_command_list_only_narrows() {
    let site = Site::new("");
    let only = ToolLimits {
        only_commands: Some(vec!["git diff".into(), "git push".into()]),
        ..ToolLimits::default()
    };
    for level in [SafeEdit, Yolo] {
        check(&site.limited(level, &only), Is::Allowed, "cd sub && git diff --stat");
        check(
            &site.limited(level, &only),
            Is::Forbidden,
            "ls\ngit diff; ls\ngit diff $(ls)\ngit diff --output=x\nPATH=. git diff",
        );
    }
    check(&site.limited(SafeEdit, &only), Is::Open, "git push");
    let no_edit = ToolLimits { withheld: [ToolKind::Edit].into(), ..ToolLimits::default() };
    check(&site.limited(SafeEdit, &no_edit), Is::Forbidden, "echo x > f\ntouch f");
}

#[test]
fn static_prefixes_leave_out_what_an_option_can_turn() {
    let site = Site::new("allow_commands = ['just test', 'find']\ndeny_commands = ['cargo bench:*']");
    let offered = |level, prefix: &str| site.rules(level).allowed_prefixes().contains(&prefix.to_owned());
    assert!(["ls", "git status"].iter().all(|prefix| offered(ReadOnly, prefix)));
    assert!(
        ["cargo test", "just test"]
            .iter()
            .all(|prefix| offered(SafeEdit, prefix) && !offered(ReadOnly, prefix))
    );
    for prefix in ["find", "sed", "sort", "rg", "git diff", "git branch", "tee", "make", "cargo bench"] {
        assert!(!offered(SafeEdit, prefix), "{prefix}");
    }
    let rules = site.rules(SafeEdit);
    check(&rules, Is::Allowed, &rules.allowed_prefixes().join("\n").replace("\ncd\n", "\n"));
    assert_eq!(rules.denied_prefixes(), ["cargo bench"]);
    let only =
        ToolLimits { only_commands: Some(vec!["ls src".into(), "just".into()]), ..ToolLimits::default() };
    assert_eq!(site.limited(SafeEdit, &only).allowed_prefixes(), ["just test", "ls src"]);
}

#[test]
fn huge_or_deep_commands_are_refused() {
    let rules = Site::new("").rules(ReadOnly);
    for depth in [20, 90, 5000, 200_000] {
        for (open, close) in [
            ("$(", ")"),
            ("( ", " )"),
            ("\"$(echo ", ")\""),
            ("${a:-", "}"),
            ("$((", "))"),
            ("eval ", ""),
            ("$[", ""),
            ("a[", "]"),
        ] {
            let command = format!("{}ls{}", open.repeat(depth), close.repeat(depth));
            assert_ne!(run(&rules, &command), Verdict::Allow, "{open} {depth}");
        }
    }
    assert_ne!(run(&rules, &"ls;".repeat(5000)), Verdict::Allow);
}
