//! Any text as a bash line and as a PowerShell script. Judging it must end, and must not let a denied command through.

#![no_main]

use std::fs;
use std::path::Path;

use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;
use understudy::config::{Config, Env};
use understudy::domain::text::quoted;
use understudy::domain::{Permission, ToolLimits};
use understudy::policy::{GitFolder, Rules, Verdict, only_reads};

struct Workspace {
    _home: TempDir,
    /// Without the sandbox and with it, at each level that has one.
    rules: Vec<Rules>,
}

thread_local! {
    static WORKSPACE: Workspace = workspace();
}

fn workspace() -> Workspace {
    let home = TempDir::new().unwrap();
    let root = home.path().join("work");
    fs::create_dir_all(root.join("src")).unwrap();
    for file in ["README.md", ".env", "src/main.rs"] {
        fs::write(root.join(file), "").unwrap();
    }
    let mut config = Config::load(&Env::new([("HOME", home.path())], root.clone())).unwrap();
    config.settings.deny_commands = vec!["make deploy".to_owned()];
    let mut rules = Vec::new();
    for level in [Permission::ReadOnly, Permission::SafeEdit] {
        let unconfined = Rules::new(&config, level, &root, &ToolLimits::default()).unwrap();
        rules.extend([unconfined.clone(), unconfined.confined(GitFolder::Users)]);
    }
    Workspace { _home: home, rules }
}

fuzz_target!(|text: &str| {
    let after_denied = format!("make deploy\n{text}");
    let in_powershell = |script: &str| format!("pwsh -NoProfile -Command {}", quoted(script));
    only_reads(text);
    WORKSPACE.with(|workspace| {
        for rules in &workspace.rules {
            let judge = |line: &str| rules.judge_command(line, Path::new(""));
            judge(text);
            judge(&in_powershell(text));
            assert_ne!(judge(&after_denied), Verdict::Allow);
            assert_ne!(judge(&in_powershell(&after_denied)), Verdict::Allow);
        }
    });
});
