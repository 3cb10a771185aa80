//! Every tool and command on a small and a large store, with the fake CLI as the backend.

use std::time::Duration;

use understudy::config::{Config, Env};
use understudy::policy::Masker;
use understudy::store::{Store, TextForm};

use crate::support::*;
use crate::{cpu, fill, median, settle, time, write_agents};

const ROUNDS: usize = 11;

pub fn run() {
    let built = std::process::Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--release", "--example", "fake_cli"])
        .status();
    assert!(built.unwrap().success());
    println!("{:<48} {:>11} {:>11}", "agents, sessions, answer", "10/10/1K", "5K/10K/5M");
    for ((what, small), (_, large)) in measure(10, 10, 1000).into_iter().zip(measure(5000, 10_000, 5_000_000))
    {
        println!("{what:<48} {small:>8.1} ms {large:>8.1} ms");
    }
}

/// Copies of the session `seed`, all in its workspace.
fn multiply(sandbox: &Sandbox, count: usize) {
    let config = Config::load(&Env::new(&sandbox.env, sandbox.work.clone())).unwrap();
    let (store, masker) = (Store::new(&config), Masker::new(&config));
    let seed = store.folder(&"seed".parse().unwrap());
    let (mut record, turn) = (seed.record().unwrap().unwrap(), seed.turn(1).unwrap());
    let prompt = seed.prompt(1, TextForm::Exact).unwrap();
    for n in 1..count {
        record.id = format!("copy{n}").parse().unwrap();
        let held = store.folder(&record.id).hold().unwrap().unwrap();
        held.begin_turn(&turn, &prompt, &masker).unwrap();
        held.finish_turn(&turn, "pong", &masker).unwrap();
        held.folder.mark_seen(turn.number);
        held.save(&record).unwrap();
    }
}

fn measure(agents: usize, sessions: usize, answer_bytes: usize) -> Vec<(&'static str, f64)> {
    let (sandbox, gate) = (Sandbox::new().with_config("standby = false\napprovals = 'caller'"), Gate::new());
    fill(&sandbox);
    write_agents(&sandbox, agents);
    sandbox.cli(&["run", "--session", "seed", "hi"]);
    multiply(&sandbox, sessions);
    let answer = script(json!([{"text": "Ten bytes\n", "repeat": answer_bytes / 10}]));
    let edit = |round: usize| {
        script(json!([{"write": "README.md", "content": format!("{round}\n")}, {"text": "ok"}]))
    };

    let round = |round: usize| {
        let (mut rows, mut started) = (Vec::new(), None);
        rows.push((
            "launch to tools/list",
            time(|| started.insert(sandbox.server()).request("tools/list", json!({}))),
        ));
        let mut server = started.unwrap();
        rows.push(("resources/list", time(|| server.request("resources/list", json!({})))));
        rows.push(("prompts/get", time(|| server.request("prompts/get", json!({"name": "agent-7"})))));
        let [id, editor, copy, held] =
            ["long", "edit", "copy", "held"].map(|name| format!("{name}-{round}-id"));
        let mut tool = |what, tool, arguments| {
            rows.push((what, time(|| assert!(!server.call(tool, arguments).is_error, "{what}"))))
        };
        tool("list_agents", "list_agents", json!({}));
        tool("list_agents, query", "list_agents", json!({"query": "area 7"}));
        tool(
            "run_agent, by name",
            "run_agent",
            json!({"session_id": id, "agent": "agent-7", "prompt": answer}),
        );
        tool("run_agent, follow-up", "run_agent", json!({"session_id": id, "prompt": answer}));
        tool("run_agent, built in", "run_agent", json!({"agent": "explorer", "prompt": "hi"}));
        tool(
            "run_agents, 8 tasks",
            "run_agents",
            json!({"tasks": vec![json!({}); 8], "agent": "agent-7", "prompt": "hi"}),
        );
        tool(
            "run_agents, 64 tasks",
            "run_agents",
            json!({"tasks": vec![json!({}); 64], "agent": "agent-7", "prompt": "hi"}),
        );
        tool(
            "run_agent, with a folder of 20 files",
            "run_agent",
            json!({"prompt": "hi", "files": ["src/part1"]}),
        );
        tool("run_workflow, one step", "run_workflow", json!({"script": "return agent('hi')"}));
        tool("wait_sessions, ended", "wait_sessions", json!({"session_ids": [id]}));
        tool(
            "inspect_session, last page",
            "inspect_session",
            json!({"session_id": id, "offset": answer_bytes - 500}),
        );
        tool("inspect_session, list", "inspect_session", json!({}));
        tool("run_agent, an edit", "run_agent", json!({"session_id": editor, "prompt": edit(round)}));
        tool("inspect_session, diff", "inspect_session", json!({"session_id": editor, "view": "diff"}));
        tool("undo_changes", "undo_changes", json!({"session_id": editor}));
        tool(
            "run_agent, in a new worktree",
            "run_agent",
            json!({"session_id": copy, "prompt": edit(round), "isolation": "worktree"}),
        );
        tool("apply_changes", "apply_changes", json!({"session_id": copy}));
        tool("stop_sessions, discard", "stop_sessions", json!({"session_ids": [copy], "discard": true}));

        let asking =
            server.run(json!({"prompt": script(json!([{"shell": "git rm README.md"}, {"text": "ok"}]))}));
        assert_eq!(asking["status"], "waiting_input");
        let refusal = json!({"session_id": asking.id(), "allow": false});
        rows.push(("answer_session, to the turn's end", time(|| server.call("answer_session", refusal))));

        let call = server.begin("run_agent", json!({"session_id": held, "prompt": script(json!([{"shell": "ls"}, gate.step(), {"text": "ok"}]))}));
        let turn = gate.arrival();
        server.receive(|message| message["params"]["progressToken"] == call);
        let idle = if round == 0 { idle_cpu(&sandbox) } else { f64::NAN };
        let diff_so_far = json!({"session_id": held, "view": "diff"});
        rows.push((
            "inspect_session, diff of a running turn",
            time(|| server.call("inspect_session", diff_so_far)),
        ));
        rows.push(("CPU of server and workers in 3 s of waiting", idle));
        rows.push((
            "from the backend's last word to the reply",
            time(|| (turn.release(), server.finish(call))),
        ));
        drop(server);
        sandbox.assert_falls_quiet();

        let mut command = |what, args: &[&str]| {
            rows.push((what, time(|| assert_eq!(sandbox.cli(args).code, Some(0), "{what}"))))
        };
        command("understudy run", &["run", "agent-7", &answer]);
        command("understudy agents", &["agents"]);
        command("understudy sessions", &["sessions"]);
        command("understudy show", &["show", &id]);
        command("understudy diff", &["diff", &editor, "--turn", "1"]);
        command("understudy diff --stat", &["diff", "--stat", &editor, "--turn", "1"]);
        command("understudy wait, by a prefix", &["wait", &held[..held.len() - 1]]);
        command("understudy wait last", &["wait", "last"]);
        command("understudy usage", &["usage"]);
        command(
            "understudy workflow each, one item",
            &["workflow", "each", "--arg", r#"items=["a"]"#, "--arg", "task=hi"],
        );
        sandbox.git("checkout -q .");
        command("understudy undo --redo", &["undo", &editor, "--redo"]);
        command("understudy undo", &["undo", &editor]);
        command("understudy stop", &["stop", &id]);
        command("understudy allow", &["allow", &format!("tool{round}")]);
        command("understudy install", &["install", "cursor"]);
        let applied = format!("apply-{round}-id");
        sandbox.git("checkout -q .");
        sandbox.cli(&["run", "--new", "--session", &applied, "--worktree", &edit(round)]);
        command("understudy apply", &["apply", &applied]);
        sandbox.git("checkout -q .");
        rows.push(("understudy doctor", time(|| sandbox.cli(&["doctor"]))));
        #[cfg(unix)]
        rows.extend([
            ("understudy watch, to its first screen", until_shown(&sandbox, &["watch"], "success", "q")),
            (
                "understudy resume, to the CLI's start",
                until_shown(&sandbox, &["resume", &id], "Opening", "\u{4}"),
            ),
        ]);
        rows
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let column = |at: usize| median(rounds.iter().map(|rows| rows[at].1).filter(|sample| !sample.is_nan()));
    rounds[0].iter().enumerate().map(|(at, (what, _))| (*what, column(at))).collect()
}

/// How long a command takes to show `text` in its terminal. It is then left with `keys`.
#[cfg(unix)]
fn until_shown(sandbox: &Sandbox, args: &[&str], text: &str, keys: &str) -> f64 {
    let mut started = None;
    let took = time(|| started.insert(screen::Screen::of(sandbox.understudy(args))).press("", text));
    let mut screen = started.unwrap();
    screen.press(keys, "");
    screen.child.wait().unwrap();
    took
}

fn idle_cpu(sandbox: &Sandbox) -> f64 {
    settle(sandbox);
    let before = cpu(sandbox);
    std::thread::sleep(Duration::from_secs(3));
    cpu(sandbox).saturating_sub(before) as f64
}
