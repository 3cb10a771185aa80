//! The rules for commands that the kernel will limit.

use std::path::Path;

use understudy::domain::Permission::{self, ReadOnly, SafeEdit};
use understudy::policy::{GitFolder, OutsideScope, Rules, Verdict};

use crate::commands::READING;
use crate::{Is, Site, check, rows, run};

const NOT_UNDERSTOOD: &str = r#"
    some-tool --with /etc/hosts "$(date)" ${x:-y}
    case $1 in a) echo a;; esac
    for f in $(git ls-files '*.py'); do python "$f"; done
    ls | xargs wc -l; env; echo $OPENAI_API_KEY
    cat /etc/os-release ../outside.txt > /tmp/copy
    npm install left-pad && .venv/bin/pip install six && uv sync && cargo add itoa
    curl -s localhost:3000 | jq .
    git apply fix.patch; git config user.name; git clean -nd; git submodule status; git branch --list "$x"
    cd /tmp && git init -q x && cd x && git commit -m x
    cd "$(mktemp -d)" && git init
    git clone . /tmp/copy
    git symbolic-ref --short HEAD; ls -la .env*; test -f .env; git check-ignore .env; find . -name .env
    npm publish --dry-run; docker --version
"#;

const WRITING: &str = r#"
    rm -rf src; mv f g; sed -i s/a/b/ f
    echo x > f
    mkdir -p .claude/agents
"#;

const GIT_WRITING: &str = r#"
    git commit -am x
    git -c user.name=x commit -m x
    cd sub && git stash
    git checkout -- f
    git mv f g
    git clean -fdx
    git branch new
    timeout 5 /usr/bin/git tag v1
"#;

const REACHING_OUT: &str = r#"
    git push
    npm publish
    pnpm --filter web publish
    cargo publish
    python -m twine upload dist/x
    npm install -g typescript
    pip install --user six
    uv tool install ruff
    cargo install ripgrep
    sudo apt-get install jq
    docker compose up
    pytest && gh pr create
"#;

const NEVER: &str = r#"
    cat .env
    python x.py ~/.ssh/config
    cat < .env
    find . -name .env -exec cat {} +
    ls ~/.understudy
    cat /proc/1/environ
    echo x > .git/hooks/pre-commit
    rm -rf .git
    echo x > .claude/settings.json
    cp f .mcp.json
"#;

fn confined(site: &Site, level: Permission) -> Rules {
    site.rules(level).confined(GitFolder::Users)
}

fn leaving(rules: &Rules, command: &str, leave: OutsideScope) -> Vec<String> {
    rules.outside_calls(command, Path::new(""), leave).iter().map(|way_out| way_out.words.join(" ")).collect()
}

#[test]
fn what_the_rules_do_not_understand_runs_and_what_a_line_plainly_says_is_stopped() {
    let site = Site::new("");
    for (table, read_only, safe_edit) in [
        (READING, Is::Allowed, Is::Allowed),
        (NOT_UNDERSTOOD, Is::Allowed, Is::Allowed),
        (WRITING, Is::Forbidden, Is::Allowed),
        (GIT_WRITING, Is::Forbidden, Is::Open),
        (REACHING_OUT, Is::Forbidden, Is::Open),
        (NEVER, Is::Forbidden, Is::Forbidden),
    ] {
        check(&confined(&site, ReadOnly), read_only, table);
        check(&confined(&site, SafeEdit), safe_edit, table);
    }
    let rules = confined(&site, SafeEdit);
    assert!(
        rows(NOT_UNDERSTOOD).all(|command| leaving(&rules, &command, OutsideScope::WhereNeeded).is_empty())
    );
}

#[test]
fn in_our_own_worktree_git_may_write_but_not_push() {
    let rules = Site::new("").rules(SafeEdit).confined(GitFolder::Ours);
    check(&rules, Is::Allowed, GIT_WRITING);
    check(&rules, Is::Open, REACHING_OUT);
}

#[test]
fn a_denial_holds_in_the_sandbox_too() {
    let rules = confined(&Site::new("deny_commands = ['npm install']"), SafeEdit);
    check(&rules, Is::Forbidden, "npm install x\nsh -c 'npm install'\n$tool install");
}

#[test]
fn only_the_allowed_call_of_a_line_leaves() {
    let site =
        Site::new("allow_commands = ['docker compose', 'git commit', 'cat', 'rm', 'cd', './x.sh', 'DB=']");
    let rules = confined(&site, SafeEdit);
    for (command, expected) in [
        ("docker compose up -d && python x.py | tail", &["docker compose up -d"][..]),
        ("timeout 9 docker compose ps", &["timeout 9 docker compose ps"]),
        ("time docker compose ps", &["docker compose ps"]),
        ("git -C sub commit -m x; ./x.sh *.md", &["git -C sub commit -m x", "./x.sh"]),
        ("DB=1 docker compose up", &["docker compose up"]),
        ("cd sub && cat a.txt && rm a.txt", &[]),
        ("./x.sh $x", &["./x.sh"]),
        ("docker compose exec db ls /etc", &["docker compose exec db ls /etc"]),
        ("cd /tmp && ./x.sh", &[]),
    ] {
        assert_eq!(run(&rules, command), Verdict::Allow, "{command}");
        let mut found = leaving(&rules, command, OutsideScope::ByRule);
        found.dedup();
        assert_eq!(found, expected, "{command}");
    }
    check(&rules, Is::Open, "PATH=. docker compose up\ndocker run x");
    assert!(leaving(&confined(&site, ReadOnly), "./x.sh", OutsideScope::Everywhere).is_empty());

    let line = "git tag v1 && python x.py && ls";
    assert_eq!(leaving(&rules, line, OutsideScope::WhereNeeded), ["git tag v1"]);
    assert_eq!(leaving(&rules, line, OutsideScope::Everywhere), ["git tag v1", "python x.py"]);
}

#[test]
fn a_suggested_rule_lets_the_call_out() {
    let mut site = Site::new("");
    for command in rows(GIT_WRITING).chain(rows(REACHING_OUT)) {
        site.config.settings.allow_commands.clear();
        let Verdict::Open { rules } = run(&confined(&site, SafeEdit), &command) else { panic!("{command}") };
        site.config.settings.allow_commands.clone_from(&rules);
        assert_eq!(run(&confined(&site, SafeEdit), &command), Verdict::Allow, "{command}: {rules:?}");
        assert!(
            !leaving(&confined(&site, SafeEdit), &command, OutsideScope::ByRule).is_empty(),
            "{command}: {rules:?}"
        );
    }
}
