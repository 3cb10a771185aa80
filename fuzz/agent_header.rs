//! Any bytes as an agent file, and as the rest of a header. Reading must end, and must not drop a restriction.

#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;
use understudy::catalog::Catalog;
use understudy::config::{Config, Env};
use understudy::domain::{Agent, Permission};

thread_local! {
    static HOME: TempDir = TempDir::new().unwrap();
}

/// `None` for a file that is refused.
fn agent_in(content: &[u8]) -> Option<Agent> {
    HOME.with(|home| {
        let folder = home.path();
        fs::write(folder.join("fuzzed.md"), content).unwrap();
        let config =
            Config::load(&Env::new([("HOME", folder), ("AGENTS_DIR", folder)], folder.into())).unwrap();
        Some(Catalog::lookup(&config, None, "fuzzed").ok()?.agent)
    })
}

fuzz_target!(|bytes: &[u8]| {
    agent_in(bytes);
    let restricted = [b"---\nreadonly: true\n", bytes, b"\n---\nBody.\n"].concat();
    if let Some(agent) = agent_in(&restricted) {
        assert_eq!(agent.permission, Some(Permission::ReadOnly));
    }
});
