use understudy::domain::Permission::{ReadOnly, SafeEdit, Yolo};
use understudy::domain::ToolLimits;

use crate::commands::READING;
use crate::{Is, Site, check};

const SETTINGS: &str =
    "deny_commands = ['git push', 'rm -rf', 'curl']\nallow_commands = ['git', 'rm', 'curl']";

const DENIED: &str = r#"
    git push
    git  'pu'"sh" origin
    g\it push
    gi\⏎t push
    GIT.exe push
    /opt/bin/git push
    /usr/lib/git-core/git-push
    git -C . push
    git -c a=b --git-dir .git push
    git -c alias.p=push p
    git config alias.p '!git push'
    git submodule foreach 'git push'
    git $verb
    git pu*
    git {push,origin}
    git $'\x70ush'
    $git push
    $(echo git) push
    ls && git push
    echo $(git push)
    echo `echo \`git push\``
    echo ${x:-$(git push)}
    [[ -n $(git push) ]]
    ((git push))
    A=1 git push
    GIT_PAGER='git push' git log
    git config alias.p push
    find /bin -name git -exec {} push \;
    env -i git push
    env -S 'git push'
    sudo -u root git push
    sudo $command
    timeout --signal=KILL 5 git push
    nohup nice -n 5 git push &
    echo push | xargs git
    echo git | xargs -I X X push
    find . -exec git push \;
    find . -name push -exec git {} \;
    sh -c 'git push'
    bash -lc "sh -c 'git push'"
    bash -c '"$0" "$1"' git push
    bash -o pipefail -c 'git push'
    echo 'git push' | sh
    echo 'git push' | sudo sh
    sh <<EOF⏎git push⏎EOF
    source <(echo git push)
    eval git push
    eval "$x"
    trap 'git push' EXIT
    alias g=git⏎g push
    f() { git "$@"; }; f push
    case x in x) git push;; esac
    python -c 'import os; os.system("git push")'
    python <<'EOF'⏎import os; os.system("git push")⏎EOF
    git push 'open
    rm -rf x
    rm -fr x
    rm -r x -f
    rm $flags x
    curl localhost
"#;

const UNRELATED: &str = r#"
    git commit -m 'git push later'
    git stash push
    git log $range
    git fetch origin "$branch"
    git commit -m "$(cat <<'EOF'⏎Don't git push (yet)⏎⏎Fixes a(), b(), c(), d(), e(), f(), g(), h() and [i].⏎EOF⏎)"
    cat > notes.md <<'EOF'⏎git push⏎EOF
    echo git push
    grep -rn curl src
    rm f
    rm -r sub
    rm -r sub/*.txt
    npm install && python x.py "$HOME"
    find . -name '*.o' -exec ls {} +
    bash script.sh
    . venv/bin/activate
    for f in src/*; do wc -l "$f"; done
    [[ -f $x ]] && echo $((1 + 2))
    export A=1
"#;

#[test]
fn denials_win_at_every_level_and_over_every_rule() {
    let site = Site::new(SETTINGS);
    for level in [ReadOnly, SafeEdit, Yolo] {
        check(&site.rules(level), Is::Forbidden, DENIED);
    }
}

#[test]
fn an_agents_denials_work_like_the_users() {
    let deny_commands = ["git push", "rm -rf", "curl"].map(String::from).into();
    check(
        &Site::new("").limited(Yolo, &ToolLimits { deny_commands, ..ToolLimits::default() }),
        Is::Forbidden,
        DENIED,
    );
}

#[test]
fn denials_leave_unrelated_commands_alone() {
    let site = Site::new(SETTINGS);
    check(&site.rules(Yolo), Is::Allowed, UNRELATED);
    check(&site.rules(ReadOnly), Is::Allowed, READING);
}

#[test]
fn a_wrapper_or_a_default_can_be_denied() {
    let site = Site::new("deny_commands = ['xargs', 'bash', 'cargo test', 'cat', 'git * --force']");
    let denied = "ls | xargs echo\nbash -c ls\ncargo +nightly test\ncat f\ngit push origin --force";
    check(&site.rules(Yolo), Is::Forbidden, denied);
    check(&site.rules(Yolo), Is::Allowed, "cargo build\ngit push");
}
