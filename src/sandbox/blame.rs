//! Which of the limits that a command met made it fail, and which it shrugged off.
//!
//! Tools try many things that they can do without: a telemetry file, a cache beside a system library.
//! So a refusal counts only if the command failed, and its output tells of the refusal or is empty.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::domain::Limit;

const MAX_KEPT: usize = 50;
const MAX_NAMED: usize = 3;
const NO_TOKEN: [&str; 3] = ["code e401", "code eneedauth", "err_pnpm_fetch_401"];

/// What was refused to one command's processes, in order.
#[derive(Default)]
pub struct CommandRefusals(Mutex<Vec<Limit>>);

pub struct CommandEnding<'a> {
    pub command: &'a str,
    pub code: i32,
    /// The end of its output.
    pub output: &'a str,
}

#[derive(Debug, Default, PartialEq)]
pub struct Blame {
    /// The limits that the model is told of.
    pub told_to_model: Vec<Limit>,
    /// Those that made the command fail, which the caller is told of.
    pub fatal: Vec<Limit>,
    /// If the command failed and its output blames none: the last one that it met. A program may have caught the error.
    pub suspected: Option<Limit>,
}

impl CommandRefusals {
    pub fn add(&self, limit: Limit) {
        let mut limits = self.0.lock().unwrap();
        if !limits.contains(&limit) {
            // The latest is the likeliest to have been fatal.
            limits.truncate(MAX_KEPT - 1);
            limits.push(limit);
        }
    }

    /// The kernel refuses some things without telling us, and then only the output shows it.
    pub fn add_from_output<'a>(
        &self,
        output: &str,
        hidden: impl Iterator<Item = &'a Path>,
        sign: Option<&str>,
    ) {
        let is_refusal =
            |line: &&str| has_any(&line.to_lowercase(), &["permission denied", "eacces", "not permitted"]);
        let lines: Vec<&str> = output.lines().filter(is_refusal).collect();
        // npm gets a copy of the user's settings without their tokens, so for it the refusal comes from the registry.
        let lacks_token =
            |path: &Path| path.ends_with(".npmrc") && has_any(&output.to_lowercase(), &NO_TOKEN);
        let named = hidden.filter(|path| {
            lacks_token(path) || lines.iter().any(|line| line.contains(&*path.to_string_lossy()))
        });
        named.for_each(|path| self.add(Limit::Secret { path: path.to_owned() }));
        let words = lines.iter().flat_map(|line| line.split([' ', ':', '\'', '"']));
        let environments = words.filter(|word| word.starts_with("/proc/") && word.ends_with("/environ"));
        environments.for_each(|path| self.add(Limit::Secret { path: PathBuf::from(path) }));
        if self.0.lock().unwrap().is_empty() && sign.is_some_and(|sign| output.to_lowercase().contains(sign))
        {
            self.add(Limit::Unnamed);
        }
    }

    pub fn blame(&self, ending: &CommandEnding) -> Blame {
        let limits = self.0.lock().unwrap().clone();
        let output = ending.output.to_lowercase();
        let has_failed = ending.code != 0 || (hides_its_status(ending.command) && tells_of_failure(&output));
        let fatal = if has_failed { causes_of_failure(&limits, &output) } else { Vec::new() };
        let is_worth_telling = |limit: &&Limit| is_named(limit, &output) || !is_routine(limit);
        let others = limits.iter().filter(is_worth_telling).filter(|limit| !fatal.contains(limit));
        let told_to_model = fatal.iter().chain(others).take(MAX_NAMED).cloned().collect();
        let is_unexplained = ending.code != 0 && fatal.is_empty();
        let suspected = limits.iter().rfind(|limit| is_unexplained && !is_routine(limit)).cloned();
        Blame { told_to_model, fatal, suspected }
    }
}

/// The limits that the output names, or else the last one that would explain it.
fn causes_of_failure(limits: &[Limit], output: &str) -> Vec<Limit> {
    let named: Vec<_> =
        limits.iter().filter(|limit| is_named(limit, output)).take(MAX_NAMED).cloned().collect();
    if !named.is_empty() {
        return named;
    }
    let is_silent = output.trim().is_empty();
    let likeliest =
        limits.iter().rfind(|limit| !is_routine(limit) && (is_silent || is_described(limit, output)));
    likeliest.into_iter().cloned().collect()
}

/// Models end most commands with `| tail` or `; echo done`, whose status then stands for the whole.
fn hides_its_status(command: &str) -> bool {
    const FILTERS: [&str; 5] = ["tail", "head", "tee", "cat", "grep"];
    let last_pipe = command.rsplit_once('|').filter(|(before, _)| !before.ends_with('|'));
    let last_program = last_pipe.and_then(|(_, after)| after.split_whitespace().next());
    let last_command = command.trim_end().rsplit_once([';', '\n']).map(|(_, last)| last.trim_start());
    // With `||`, the command has said what is to happen if it fails.
    let ends_with_echo =
        last_command.is_some_and(|last| last.starts_with("echo ")) && !command.contains("||");
    ends_with_echo || command.contains("$?") || last_program.is_some_and(|program| FILTERS.contains(&program))
}

fn tells_of_failure(output: &str) -> bool {
    has_any(
        output,
        &["error", "err!", "fatal", "fail", "cannot", "could not", "couldn't", "can't", "curl: ("],
    )
}

/// Whether the output has the very path or host, beside the error that we gave.
fn is_named(limit: &Limit, output: &str) -> bool {
    let has = |text: &str| output.contains(&text.to_lowercase());
    match limit {
        Limit::Secret { path } if path.ends_with(".npmrc") && has_any(output, &NO_TOKEN) => true,
        Limit::TooLargeToCopy { .. } if output.contains("readonly database") => true,
        Limit::Write { path, .. }
        | Limit::Git { path }
        | Limit::Settings { path }
        | Limit::TooLargeToCopy { path }
        | Limit::Irreplaceable { path }
        | Limit::Secret { path }
        | Limit::Socket { path } => {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            (has(&path.to_string_lossy()) && !is_routine(limit))
                || output.lines().any(|line| line.contains(&name) && is_described(limit, line))
        }
        Limit::Host { host: place } | Limit::Address { address: place } => {
            has(place.rsplit_once(':').map_or(place, |(host, _)| host))
        }
        Limit::Signal { pid, .. } => has(&pid.to_string()) && is_described(limit, output),
        Limit::NameLookup => false,
        Limit::Unnamed => true,
    }
}

/// Whether the output has the error that this kind of refusal gives.
fn is_described(limit: &Limit, output: &str) -> bool {
    has_any(
        output,
        match limit {
            Limit::Write { .. }
            | Limit::Git { .. }
            | Limit::Settings { .. }
            | Limit::TooLargeToCopy { .. }
            | Limit::Irreplaceable { .. } => &["read-only file system", "erofs"],
            Limit::Secret { .. } | Limit::Socket { .. } => &["permission denied", "eacces", "not permitted"],
            Limit::Signal { .. } => &["not permitted", "eperm"],
            Limit::Host { .. } => &["403", "proxy", "tunnel"],
            Limit::Address { .. } => &["unreach", "connect", "fetch failed"],
            Limit::NameLookup => &[
                "resolv",
                "resolution",
                "eai_again",
                "enotfound",
                "lookup",
                "getaddrinfo",
                "unknownhost",
                "fetch failed",
            ],
            Limit::Unnamed => &[],
        },
    )
}

/// What nearly every run of some tool tries, and does without.
fn is_routine(limit: &Limit) -> bool {
    const SIGNS: [&str; 10] = [
        "__pycache__",
        "/.global-cache",
        "/telemetry",
        "/nscd/",
        "/dev/log",
        "/journal/",
        "_history",
        "update-notifier",
        "/.pytest_cache",
        "/share/vitest",
    ];
    match limit {
        Limit::Write { path, .. } | Limit::Git { path } | Limit::Socket { path } => {
            has_any(&path.to_string_lossy(), &SIGNS)
        }
        // SQLite asks to write for a query too, and then opens the file to read.
        Limit::TooLargeToCopy { .. } => true,
        _ => false,
    }
}

fn has_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_made_the_command_fail_is_fatal() {
        let write = || Limit::Write { path: "/home/me/.toolrc".into(), root: None };
        let cache = || Limit::Write { path: "/usr/lib/x/__pycache__".into(), root: None };
        let host = || Limit::Host { host: "example.com:443".into() };
        for (command, code, output, refused, met, fatal) in [
            (
                "t",
                1,
                "touch: cannot touch '.toolrc': Read-only file system",
                vec![cache(), write()],
                1,
                vec![write()],
            ),
            ("t", 1, "", vec![write(), cache()], 1, vec![write()]),
            ("t", 1, "1 test failed", vec![cache(), write(), host()], 2, vec![]),
            ("t", 1, "", vec![cache()], 0, vec![]),
            ("t; true", 0, "cannot write /home/me/.toolrc", vec![write()], 1, vec![]),
            (
                "t; echo finished",
                0,
                "cannot write /home/me/.toolrc\nfinished",
                vec![write()],
                1,
                vec![write()],
            ),
            ("t || u; echo done", 0, "cannot write /home/me/.toolrc", vec![write()], 1, vec![]),
            ("cd a; t", 0, "cannot write /home/me/.toolrc", vec![write()], 1, vec![]),
            ("t || cat", 0, "cannot write /home/me/.toolrc", vec![write()], 1, vec![]),
            ("t 2>&1 | tail -5", 0, "npm error 403 https://example.com/x", vec![host()], 1, vec![host()]),
            ("t; echo exit=$?", 0, "cannot write /home/me/.toolrc\nexit=1", vec![write()], 1, vec![write()]),
            ("t | tail", 0, "12 passed", vec![host()], 1, vec![]),
            (
                "t",
                56,
                "curl: (56) CONNECT tunnel failed, response 403",
                vec![write(), host()],
                2,
                vec![host()],
            ),
        ] {
            let blame = CommandRefusals(Mutex::new(refused)).blame(&CommandEnding { command, code, output });
            assert_eq!((blame.told_to_model.len(), blame.fatal), (met, fatal), "{command}: {output}");
        }
    }
}
