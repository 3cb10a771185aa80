//! The real CLIs against a scripted model. `cargo test --test real` installs them and runs this.
//!
//! A CLI takes seconds to start, so cases that can share a process share a test.

#![cfg(unix)]

/// Makes a test of each case for each CLI, as `module::case::cli`.
macro_rules! conformance {
    ($($case:ident),+ $(,)?) => {
        conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, plain_claude, plain_gemini]: $($case),+);
    };
    ($clis:tt: $($case:ident),+ $(,)?) => {
        $(mod $case { conformance!(@tests $case $clis); })+
    };
    (@tests $case:ident [$($cli:ident),+]) => {
        $(#[test]
        fn $cli() {
            super::$case(crate::rig::Rig::new(stringify!($cli).parse().unwrap()));
        })+
    };
}

mod budgets;
mod confinement;
mod conversation;
mod failures;
mod manners;
mod midway;
mod permissions;
mod projects;
mod prompt_cache;
mod provided;
mod registries;
mod reuse;
mod rig;
mod seams;
mod settings;
mod standby;
mod stopping;
#[path = "../support/mod.rs"]
mod support;
mod takeover;
mod vendors;
mod work;
mod workflows;
mod worktrees;
