//! Understudy against its peers and against each CLI run by hand, and then every tool and command
//! at two sizes. The model is scripted and instant, so these are overheads.
//!
//! `cargo bench --bench speed -- WORD` runs the part with that name: `launch`, `claude`,
//! `codex`, `gemini`, `opencode`, `batch-claude`, `batch-codex`, `batch-gemini`,
//! `scale`, `sandbox`, `worktrees`, `workflows`.

mod calls;
#[cfg(unix)]
mod confinement;
mod floor;
mod launch;
mod scale;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workflows;
#[cfg(unix)]
mod worktrees;

use std::time::{Duration, Instant};

use support::Sandbox;
use support::sandbox::with_process;

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: &[(&str, fn())] = &[
        ("launch", launch::run),
        ("claude", || calls::one_backend("claude")),
        ("codex", || calls::one_backend("codex")),
        ("gemini", || calls::one_backend("gemini")),
        ("opencode", || calls::one_backend("opencode")),
        ("batch-claude", || calls::batch("claude")),
        ("batch-codex", || calls::batch("codex")),
        ("batch-gemini", || calls::batch("gemini")),
        ("scale", scale::run),
        ("workflows", workflows::run),
        #[cfg(unix)]
        ("sandbox", confinement::run),
        #[cfg(unix)]
        ("worktrees", worktrees::run),
    ];
    for (name, run) in
        parts.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name))
    {
        println!("\n## {name}");
        run();
    }
}

/// Milliseconds.
fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    let result = work();
    let elapsed = started.elapsed().as_secs_f64() * 1000.0;
    drop(result);
    elapsed
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Prints the median of the ratios of samples that were taken side by side.
fn compare(what: &str, unit: &str, ours: &[f64], theirs: &[f64]) {
    let ratio = median(ours.iter().zip(theirs).map(|(ours, theirs)| theirs / ours));
    println!(
        "{what:<48} {:>8.1} {unit} against {:>8.1} {unit}  {ratio:>6.2}x",
        median(ours.to_vec()),
        median(theirs.to_vec())
    );
}

/// Milliseconds of CPU that the sandbox's living processes have used.
fn cpu(sandbox: &Sandbox) -> u64 {
    sandbox
        .processes()
        .iter()
        .filter_map(|(pid, _)| with_process(*pid, sysinfo::Process::accumulated_cpu_time))
        .sum()
}

/// Waits until nothing in the sandbox is busy, so that one sample's aftermath is not in the next.
fn settle(sandbox: &Sandbox) {
    loop {
        let before = cpu(sandbox);
        std::thread::sleep(Duration::from_millis(300));
        if cpu(sandbox).abs_diff(before) <= 10 {
            return;
        }
    }
}

/// Makes the repository one of 500 files.
fn fill(sandbox: &Sandbox) {
    (1..500).for_each(|n| {
        sandbox.write(&format!("src/part{}/file{n}.rs", n % 25), format!("// File {n}.\n").repeat(200))
    });
    ["add -A", "commit -qm more"].into_iter().for_each(|args| drop(sandbox.git(args)));
}

fn write_agents(sandbox: &Sandbox, count: usize) {
    for n in 0..count {
        let body = "Read the code, and report what you find.\n".repeat(130);
        let text = format!(
            "---\nname: agent-{n}\ndescription: Looks after area {n} of the product.\ntools: Read, Grep\n---\n{body}"
        );
        sandbox.write_home(&format!(".agents/team{}/agent-{n}.md", n % 20), text);
    }
}
