//! A call against the same CLI run once by hand, with default settings and change tracking on.

use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::sandbox::with_process;
use crate::support::*;
use crate::{compare, fill, settle, time};

const ROUNDS: usize = 9;

fn sandbox(model: &Model, backend: &str) -> Sandbox {
    let sandbox = Sandbox::real(model).with("AGENT_TYPE", backend);
    fill(&sandbox);
    sandbox
}

fn by_hand(sandbox: &Sandbox, backend: &str) -> Child {
    let args: &[&str] = match backend {
        "claude" => &["-p", "hi"],
        "gemini" => &["--skip-trust", "-p", "hi"],
        "codex" => &["exec", "hi"],
        _ => &["run", "hi"],
    };
    sandbox
        .command(backend)
        .args(args)
        .env("PWD", &sandbox.work)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

fn finish(child: Child) {
    assert_eq!(String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout).trim(), "pong");
}

fn call(server: &mut Client, session: &str) {
    assert_has(
        &server.run(json!({"prompt": "hi", "session_id": session})),
        json!({"status": "success", "result": "pong", "changes": []}),
    );
}

/// Runs each round's samples in turn, after one round to warm the caches, and returns them by column.
fn rounds<const N: usize>(count: usize, round: impl FnMut(usize) -> [f64; N]) -> [Vec<f64>; N] {
    let rows: Vec<_> = (0..=count).map(round).skip(1).collect();
    std::array::from_fn(|column| rows.iter().map(|row| row[column]).collect())
}

fn settled(sandbox: &Sandbox, work: impl FnOnce()) -> f64 {
    settle(sandbox);
    time(work)
}

pub fn one_backend(backend: &str) {
    let model = Model::start();
    let sandbox = sandbox(&model, backend);
    let [hand, terminal, cold, follow_up, standby] = rounds(ROUNDS, |round| {
        let (mut server, first, second) = (sandbox.server(), format!("a{round}"), format!("b{round}"));
        [
            settled(&sandbox, || finish(by_hand(&sandbox, backend))),
            settled(&sandbox, || assert_eq!(sandbox.cli(&["run", "hi"]).stdout, "pong\n")),
            settled(&sandbox, || call(&mut server, &first)),
            settled(&sandbox, || call(&mut server, &first)),
            settled(&sandbox, || call(&mut server, &second)),
        ]
    });
    compare("`understudy run`, to its exit", "ms", &terminal, &hand);
    compare("first, cold call", "ms", &cold, &hand);
    compare("follow-up", "ms", &follow_up, &hand);
    compare("new session, on a standby if it has one", "ms", &standby, &hand);

    let mut server = sandbox.server();
    server.call("list_agents", json!({}));
    settle(&sandbox);
    let others = sandbox.processes().into_iter().filter(|(pid, _)| *pid != server.child.id());
    let resident: u64 = others.filter_map(|(pid, _)| with_process(pid, sysinfo::Process::memory)).sum();
    println!("{:<48} {:>8.1} MB", "a standby and its worker, resident", resident as f64 / 1e6);
    drop(server);
    if backend == "claude" {
        with_a_slow_mcp_server(&sandbox);
    }
}

fn with_a_slow_mcp_server(sandbox: &Sandbox) {
    let slow = json!({"command": "sh", "args": ["-c", "sleep 1; exec \"$0\"", sandbox.binary]});
    sandbox.write_home(".claude.json", json!({"mcpServers": {"slow": slow}}).to_string());
    let mut server = sandbox.server();
    let [hand, standby] = rounds(ROUNDS, |round| {
        let hand = settled(sandbox, || finish(by_hand(sandbox, "claude")));
        // The standby's own copy of that server sleeps, which `settle` cannot see.
        std::thread::sleep(Duration::from_millis(500));
        [hand, settled(sandbox, || call(&mut server, &format!("slow{round}")))]
    });
    compare("the same, with a user MCP server that takes 1 s", "ms", &standby, &hand);
}

pub fn eight_at_once() {
    let model = Model::start();
    let sandbox = sandbox(&model, "gemini");
    let batch = |server: &mut Client| {
        let reply = server
            .call("run_agents", json!({"tasks": vec![json!({}); 8], "prompt": "hi", "wait_ms": 100_000}));
        assert_has(&reply, json!({"totals": {"success": 8}}));
    };
    let [hand, cold, warm] = rounds(3, |_| {
        let mut server = sandbox.server();
        [
            settled(&sandbox, || [(); 8].map(|()| by_hand(&sandbox, "gemini")).into_iter().for_each(finish)),
            settled(&sandbox, || batch(&mut server)),
            settled(&sandbox, || batch(&mut server)),
        ]
    });
    compare("eight gemini tasks, as a server's first call", "ms", &cold, &hand);
    compare("eight gemini tasks, later", "ms", &warm, &hand);
}
