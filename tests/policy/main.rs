//! The rules for commands, paths and secrets, through the library's API.

mod builds;
mod clues;
mod commands;
mod confined;
mod credentials;
mod denials;
mod masking;
mod paths;
mod powershell;
mod properties;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use understudy::config::{Config, Env};
use understudy::domain::{Action, Permission, ToolLimits};
use understudy::policy::{Rules, Verdict};

/// A home that holds a workspace, `work`, and some files beside it. No command is ever run.
struct Site {
    _folder: TempDir,
    home: PathBuf,
    root: PathBuf,
    config: Config,
}

impl Site {
    fn new(settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let home = dunce::canonicalize(folder.path()).unwrap();
        let files = "outside.txt common/notes.md .ssh/config .understudy/config.toml work/f work/README.md \
            work/.env work/.env.example work/tokenizer.py work/src/main.rs work/src/lib.rs work/sub/a.txt \
            work/keys/site.pem work/.git/config work/.claude/settings.json work/odd/-delete work/odd/--pre=sh \
            work/scripts/run.sh work/.venv/bin/python work/node_modules/.bin/vitest work/bare/HEAD work/bare/objects/x";
        for file in files.split_whitespace().map(|file| home.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        fs::write(home.join(".understudy/config.toml"), settings).unwrap();
        let config =
            Config::load(&Env::new([("HOME", &home), ("USERPROFILE", &home)], home.clone())).unwrap();
        Self { _folder: folder, root: home.join("work"), home, config }
    }

    fn rules(&self, level: Permission) -> Rules {
        self.limited(level, &ToolLimits::default())
    }

    fn limited(&self, level: Permission, tools: &ToolLimits) -> Rules {
        Rules::new(&self.config, level, &self.root, tools).unwrap()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Is {
    Allowed,
    Open,
    Forbidden,
}

fn is(verdict: &Verdict) -> Is {
    match verdict {
        Verdict::Allow => Is::Allowed,
        Verdict::Open { .. } => Is::Open,
        Verdict::Forbid { .. } => Is::Forbidden,
    }
}

fn run(rules: &Rules, command: &str) -> Verdict {
    rules.judge(&Action::Run { command: command.to_owned() })
}

/// A table has a command on each line, where `⏎` is a line break.
fn rows(table: &str) -> impl Iterator<Item = String> {
    table.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| line.replace('⏎', "\n"))
}

#[track_caller]
fn check(rules: &Rules, expected: Is, table: &str) {
    let verdicts = rows(table).map(|command| (run(rules, &command), command));
    let wrong: Vec<_> =
        verdicts.filter(|(verdict, _)| is(verdict) != expected).map(|row| format!("{row:?}")).collect();
    assert!(wrong.is_empty(), "not {expected:?} at {}:\n{}", rules.level(), wrong.join("\n"));
}
