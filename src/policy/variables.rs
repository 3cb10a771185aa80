//! Which variables a command line may set without changing what its commands do.

use super::word::{Word, WordForm};

/// Whether setting this variable leaves alone which code runs and which files it uses.
pub fn is_harmless_variable(name: &str, value: &Word) -> bool {
    const KNOWN: &[&str] = &[
        "CI",
        "DEBUG",
        "VERBOSE",
        "LOG_LEVEL",
        "TZ",
        "LANG",
        "LC_ALL",
        "LC_CTYPE",
        "LC_COLLATE",
        "TERM",
        "COLUMNS",
        "NO_COLOR",
        "FORCE_COLOR",
        "CLICOLOR",
        "RUST_BACKTRACE",
        "RUST_LOG",
        "RUST_TEST_THREADS",
        "RUST_MIN_STACK",
        "CARGO_TERM_COLOR",
        "CARGO_INCREMENTAL",
        "CARGO_BUILD_JOBS",
        "PROPTEST_CASES",
        "NODE_ENV",
        "NODE_NO_WARNINGS",
        "RAILS_ENV",
        "RACK_ENV",
        "MIX_ENV",
        "APP_ENV",
        "PYTHONUNBUFFERED",
        "PYTHONDONTWRITEBYTECODE",
        "PYTHONHASHSEED",
        "CGO_ENABLED",
        "GOOS",
        "GOARCH",
        "GOMAXPROCS",
    ];
    // zsh ties `path`, `cdpath` and their like to the capital ones.
    let is_local = name.bytes().all(|byte| byte.is_ascii_lowercase()) && !name.ends_with("path");
    (is_local || KNOWN.contains(&name)) && value.form != WordForm::Unknown && !value.text.contains('[')
}

/// Whether setting this variable changes what a reading command or a file command does.
pub fn redirects_commands(name: &str) -> bool {
    const NAMES: &[&str] = &[
        "PATH",
        "CDPATH",
        "IFS",
        "ENV",
        "BASH_ENV",
        "SHELLOPTS",
        "BASHOPTS",
        "GLOBIGNORE",
        "HOME",
        "PWD",
        "PS4",
        "PAGER",
        "ZDOTDIR",
        "PATHEXT",
        "COMSPEC",
        "USERPROFILE",
        "PSMODULEPATH",
    ];
    NAMES.contains(&name.to_ascii_uppercase().as_str())
        || ["LD_", "DYLD_", "GIT_", "XDG_", "RIPGREP_"].iter().any(|prefix| name.starts_with(prefix))
}
