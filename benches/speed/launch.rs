//! From launch to `tools/list`, and the memory held then, against the npm peers.

use std::process::Command;

use crate::support::sandbox::with_process;
use crate::support::*;
use crate::{compare, median, time, write_agents};

const ROUNDS: usize = 21;

/// Milliseconds, and resident megabytes.
fn launch(command: Command) -> (f64, f64) {
    let mut server = None;
    let elapsed = time(|| {
        assert!(
            server.insert(Client::start(command)).request("tools/list", json!({}))["result"]["tools"]
                .is_array()
        )
    });
    (
        elapsed,
        with_process(server.as_ref().unwrap().child.id(), sysinfo::Process::memory).unwrap() as f64 / 1e6,
    )
}

pub fn run() {
    let model = Model::start();
    let (plain, crowded) = (Sandbox::real(&model), Sandbox::real(&model));
    write_agents(&crowded, 1000);
    let peers = ["claude-code-mcp", "gemini-mcp", "codex-mcp-server"];
    let round = |_| {
        let theirs = peers.map(|peer| launch(plain.command(engines::peers().join(peer))));
        (launch(plain.understudy(&[])), launch(crowded.understudy(&[])), theirs)
    };
    let rounds: Vec<_> = (0..=ROUNDS).map(round).skip(1).collect();
    let (ours, our_memory): (Vec<_>, Vec<_>) = rounds.iter().map(|round| round.0).unzip();
    let ours_crowded: Vec<_> = rounds.iter().map(|round| round.1.0).collect();
    let mut theirs: Vec<(&str, (Vec<_>, Vec<_>))> = peers
        .iter()
        .enumerate()
        .map(|(at, peer)| (*peer, rounds.iter().map(|round| round.2[at]).unzip()))
        .collect();
    theirs.sort_by(|a, b| median(a.1.0.clone()).total_cmp(&median(b.1.0.clone())));
    for (peer, (times, memory)) in &theirs {
        compare(&format!("to tools/list, {peer}"), "ms", &ours, times);
        compare("  with 1,000 agent files", "ms", &ours_crowded, times);
        compare("  memory", "MB", &our_memory, memory);
    }
}
