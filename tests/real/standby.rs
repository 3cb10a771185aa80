//! A backend that was started ahead is used, and cannot be told from a cold one.

use std::time::{Duration, Instant};

use crate::rig::*;
use crate::settings::{hook_at, set};
use crate::support::sandbox::with_process;
use crate::support::*;

conformance!([claude, gemini, codex]:
    a_standby_asks_nothing_serves_one_session_and_dies_with_its_server,
    a_task_on_a_standby_sees_what_a_cold_start_would,
);
conformance!([claude, gemini, codex, opencode]: tuning_does_not_reach_the_agents_commands);
conformance!([claude, gemini]: no_standby_is_started_where_a_hook_would_run);

const CONFIG: &str = ".understudy/config.toml";

/// Returns the backend that is not in `known`, once it has read all that it reads as it starts.
fn standby(rig: &Rig, known: &[u32]) -> u32 {
    let (started, mut last) = (Instant::now(), None);
    // Nothing announces either, so this watches for a new process that has stopped working.
    while started.elapsed() < PATIENCE {
        let found = rig.backends().into_iter().find(|pid| !known.contains(pid));
        let now = found.map(|pid| (pid, with_process(pid, sysinfo::Process::accumulated_cpu_time)));
        match std::mem::replace(&mut last, now) {
            Some(before) if Some(before) == now => return before.0,
            _ => std::thread::sleep(Duration::from_millis(300)),
        }
    }
    panic!("no standby was started");
}

/// Runs a task, and returns the backends that were alive while its model was at work.
fn backends_during(rig: &Rig, server: &mut Client, words: &str) -> Vec<u32> {
    let gate = Gate::new();
    let prompt = format!("{words} {}", script(json!([{"gate": gate.port, "text": "done"}])));
    let call = server.begin("run_agent", json!({"prompt": prompt}));
    let (model, backends) = (gate.arrival(), rig.backends());
    model.release();
    assert_has(&server.finish(call), json!({"status": "success"}));
    backends
}

fn a_standby_asks_nothing_serves_one_session_and_dies_with_its_server(rig: Rig) {
    rig.write_home(CONFIG, "");
    let mut server = rig.server();
    let cold = backends_during(&rig, &mut server, "First heron.");
    let asked = rig.model.requests().len();
    let first = standby(&rig, &cold);
    assert_eq!(rig.model.requests().len(), asked);

    let mut known = rig.backends();
    assert_eq!(backends_during(&rig, &mut server, "Second heron."), known);
    assert!(known.contains(&first) && !rig.has_seen("First heron."));
    known.push(standby(&rig, &known));
    known.sort();
    assert_eq!(backends_during(&rig, &mut server, "Third heron."), known);
    assert!(!rig.has_seen("Second heron."));

    standby(&rig, &known);
    server.kill();
    rig.assert_falls_quiet();
}

fn a_task_on_a_standby_sees_what_a_cold_start_would(rig: Rig) {
    let rig = rig.trusting();
    let config = "allow_commands = ['cp', 'sh']\n";
    rig.write_home(CONFIG, config);
    rig.agent("keeper", "", "You keep the old lighthouse.");
    rig.write(rig.instruction_file(), "Mention the old heron.");
    let after = |change: &dyn Fn(), prompt: String| {
        let mut server = rig.server();
        server.call("list_agents", json!({}));
        standby(&rig, &[]);
        change();
        let reply = server.run(json!({"agent": "keeper", "prompt": prompt}));
        assert_has(&reply, json!({"result": "done"}));
        rig.quit(server);
        reply
    };

    let words = || {
        rig.agent("keeper", "", "You keep the new lighthouse.");
        rig.write(rig.instruction_file(), "Mention the new heron.");
        let users = rig.user_file().with_file_name(rig.instruction_file());
        rig.write_home(users.to_str().unwrap(), "Mention the tide.");
    };
    after(&words, doing([]));
    for words in ["new lighthouse", "new heron", "the tide"] {
        assert!(rig.has_seen(words), "{words}");
    }
    assert!(!rig.has_seen("old lighthouse") && !rig.has_seen("old heron"));

    if rig.cli == Claude {
        rig.write(".claude/rules/birds.md", "Mention the old gull.");
        rig.write("CLAUDE.local.md", "See @.git/more.md");
        rig.write(".git/more.md", "Mention the old tern.");
        // Neither change shows in the repository's status.
        for (file, words) in [(".claude/rules/birds.md", "the new gull!"), (".git/more.md", "the new tern")] {
            after(&|| rig.write(file, words), doing([]));
            assert!(rig.has_seen(words), "{words}");
        }
    }

    let (model, name) = match rig.cli {
        Gemini => (json!({"name": "gemini-2.5-pro"}), "gemini-2.5-pro"),
        _ => (json!("claude-sonnet-4-6"), "claude-sonnet-4-6"),
    };
    assert_has(&after(&|| set(&rig.user_file(), json!({"model": model})), doing([])), json!({"model": name}));

    after(&|| rig.rule("deny", "cp"), doing([shell("cp README.md copy.txt")]));
    assert!(!rig.has("copy.txt"));

    let branch = || {
        rig.git("switch -qc estuary");
        rig.write("driftwood.txt", "");
    };
    after(&branch, doing([]));
    // What each is told of the repository as it starts.
    assert!(rig.cli != Claude || rig.has_seen("estuary"));
    assert!(rig.cli == Codex || rig.has_seen("driftwood.txt"));

    rig.write("show.sh", "echo \"tide=$TIDE\"");
    let variable =
        || rig.write_home(CONFIG, format!("{config}[backends.{}]\nenv = {{ TIDE = 'high' }}", rig.cli));
    after(&variable, doing([shell("sh show.sh")]));
    assert!(rig.has_seen("tide=high"));
}

fn tuning_does_not_reach_the_agents_commands(rig: Rig) {
    let rig = rig.with("AGENT_PERMISSION", "yolo").with("NODE_OPTIONS", "--no-deprecation");
    rig.server().run(json!({"prompt": doing([shell("env > env.txt")])}));
    let env = rig.read("env.txt").unwrap();
    let is_tuning = |line: &&str| ["NODE_", "RELAUNCH", "BUN_"].iter().any(|word| line.contains(word));
    let tuned: Vec<_> = env.lines().filter(is_tuning).collect();
    assert_eq!(tuned, ["NODE_OPTIONS=--no-deprecation"]);
}

fn no_standby_is_started_where_a_hook_would_run(rig: Rig) {
    let rig = rig.trusting();
    rig.write_home(CONFIG, "");
    set(&rig.user_file(), hook_at("SessionStart", &rig.root.join("hook")));
    let mut server = rig.server();
    let first = backends_during(&rig, &mut server, "");
    // Over ACP, this version of gemini does not run the hook at all.
    assert_eq!(rig.root.join("hook").exists(), rig.cli == Claude);
    // By the time a follow-up is over, a standby would have been started.
    let id = server.call("inspect_session", json!({}))["sessions"][0]["session_id"].clone();
    assert_has(&server.run(json!({"session_id": id, "prompt": doing([])})), json!({"status": "success"}));
    assert_eq!((rig.backends(), rig.workers().len()), (first, 1));
}
