//! A call against the same CLI run once by hand, with default settings and change tracking on.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::floor::ReusedCli;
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

/// gemini may exit while it holds this lock, and its next start then waits 13 s. That is no part of the next sample.
fn remove_abandoned_lock(sandbox: &Sandbox) {
    if std::fs::remove_dir(sandbox.home.join(".gemini/projects.json.lock")).is_ok() {
        println!("(gemini, run by hand, left its lock behind)");
    }
}

fn call(server: &mut Client, session: &str) {
    assert_has(
        &server.run(json!({"prompt": "hi", "session_id": session})),
        json!({"status": "success", "result": "pong", "changes": []}),
    );
}

/// Runs each round's samples in turn, after one round to warm the caches, and returns them by column.
fn rounds<const N: usize>(count: usize, round: impl FnMut(usize) -> [f64; N]) -> [Vec<f64>; N] {
    columns((0..=count).map(round).skip(1).collect())
}

fn columns<const N: usize>(rows: Vec<[f64; N]>) -> [Vec<f64>; N] {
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
        let hand = settled(&sandbox, || finish(by_hand(&sandbox, backend)));
        remove_abandoned_lock(&sandbox);
        [
            hand,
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

/// As `xargs -P8` would run them.
fn many_by_hand(sandbox: &Sandbox, backend: &str, count: usize) {
    let started = AtomicUsize::new(0);
    let run_until_none_are_left = || {
        while started.fetch_add(1, Relaxed) < count {
            finish(by_hand(sandbox, backend));
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(run_until_none_are_left))));
}

pub fn batch(backend: &str) {
    const TASKS: usize = 64;
    let model = Model::start();
    let sandbox = sandbox(&model, backend);
    let through_mcp = || {
        let call = json!({"tasks": vec![json!({}); TASKS], "prompt": "hi", "wait_ms": 110_000});
        assert_has(&sandbox.server().call("run_agents", call), json!({"totals": {"success": TASKS}}));
    };
    // One task warms the caches. A whole round of gemini by hand would take a minute.
    finish(by_hand(&sandbox, backend));
    sandbox.cli(&["run", "hi"]);
    let has_floor = ReusedCli::arguments(backend).is_some();
    let round = |_| {
        let hand = settled(&sandbox, || many_by_hand(&sandbox, backend, TASKS));
        remove_abandoned_lock(&sandbox);
        let mcp = settled(&sandbox, through_mcp);
        let [last_result, exit] = each_at_terminal(&sandbox, TASKS);
        let floor = if has_floor {
            settled(&sandbox, || many_in_reused_clis(&sandbox, backend, TASKS))
        } else {
            f64::NAN
        };
        [hand, mcp, last_result, exit, floor]
    };
    let [hand, mcp, last_result, exit, floor] =
        columns((0..if has_floor { 7 } else { 3 }).map(round).collect());
    compare("64 tasks through `run_agents`", "ms", &mcp, &hand);
    compare("`run --each`, to its last result", "ms", &last_result, &hand);
    compare("`run --each`, to its exit", "ms", &exit, &hand);
    if has_floor {
        compare("the floor: eight reused CLIs, to their exit", "ms", &floor, &hand);
    }
}

/// The milliseconds until its last result, and until its exit.
fn each_at_terminal(sandbox: &Sandbox, count: usize) -> [f64; 2] {
    settle(sandbox);
    let mut command = sandbox.understudy(&["run", "--each", "{}"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut running = None;
    let last_result = time(|| {
        let child = running.insert(command.spawn().unwrap());
        child.stdin.take().unwrap().write_all("hi\n".repeat(count).as_bytes()).unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.filter(|line| line == "pong").take(count).count(), count);
    });
    [last_result, last_result + time(|| assert!(running.unwrap().wait().unwrap().success()))]
}

fn many_in_reused_clis(sandbox: &Sandbox, backend: &str, count: usize) {
    let started = AtomicUsize::new(0);
    let run_until_none_are_left = || {
        let mut cli = ReusedCli::start(sandbox, backend);
        while started.fetch_add(1, Relaxed) < count {
            cli.run_task();
        }
        cli.exit();
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(run_until_none_are_left))));
}
