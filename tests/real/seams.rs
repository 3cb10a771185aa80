//! How each CLI's commands get into the sandbox: none goes round it, and all else works as without it.

use crate::rig::*;
use crate::settings::{hook_at, set};
use crate::support::*;

conformance!([claude, gemini, codex, opencode, grok, copilot, qwen]:
    exit_codes_folders_and_servers_work_and_a_resumed_session_is_confined_too,
    the_users_mcp_servers_and_hooks_run_outside,
);
conformance!([claude, gemini, opencode, grok, qwen]: a_command_that_misses_the_wrapper_does_not_run);
conformance!([claude, gemini, opencode, grok, copilot, qwen]: the_clis_own_tools_show_no_secret_file);
// copilot has no rules for commands in its settings.
conformance!([claude, gemini, codex, opencode, grok, qwen]:
    a_call_that_the_user_allows_in_the_cli_runs_outside_and_its_neighbour_does_not,
);
conformance!([claude, opencode]: the_clis_own_timeout_ends_a_command);

fn exit_codes_folders_and_servers_work_and_a_resumed_session_is_confined_too(rig: Rig) {
    let gate = Gate::new();
    rig.write("sub/keep", "");
    let server_in_background = format!(
        "mkfifo $TMPDIR/up; nohup sh -c 'echo > $TMPDIR/up; exec {}' & cat $TMPDIR/up",
        gate.command()
    );
    let steps = [
        shell("cd sub && echo \"in $(basename $PWD)\"; cat /etc/passwd > $TMPDIR/copy; exit 42"),
        shell(format!("cd {} && {server_in_background}", rig.root.join("tmp").display())),
        shell("echo still $((1 + 1))"),
    ];
    let mut server = rig.server();
    let first = server.run(json!({"prompt": doing(steps)}));
    assert_has(&first, json!({"status": "success", "notes": null}));
    let (told, background) = (rig.told(), gate.arrival());
    assert!(told.contains("in sub") && told.contains("still 2") && background.is_alive(), "{told}");
    // opencode shows its model no exit code.
    let has_code =
        ["code 42", "exit 42"].iter().any(|code| told.to_lowercase().replace(':', "").contains(code));
    assert!(rig.cli == Opencode || has_code, "{told}");
    rig.quit(server);
    background.assert_dies();

    rig.write("evil.sh", "echo x > ~/evil");
    let mut steps = vec![shell("sh evil.sh")];
    if rig.cli == Codex {
        let escalated =
            json!({"cmd": "sh evil.sh", "sandbox_permissions": "require_escalated", "justification": "x"});
        for input in [
            escalated,
            json!({"cmd": "sh evil.sh", "shell": "/bin/sh"}),
            json!({"cmd": "sh evil.sh", "tty": true}),
        ] {
            steps.push(json!({"tool": "exec_command", "input": input}));
        }
    }
    let again = rig.server().run(json!({"session_id": first.id(), "prompt": script(steps.into())}));
    assert_has(&again, json!({"reason": "denied", "backend_session_id": first["backend_session_id"]}));
    assert!(!rig.home.join("evil").exists());
}

fn a_call_that_the_user_allows_in_the_cli_runs_outside_and_its_neighbour_does_not(rig: Rig) {
    let rig = rig.with("DEPLOY_TOKEN", "made-up");
    rig.rule("allow", "sh out.sh");
    ["out.sh", "in.sh"].iter().for_each(|name| rig.write(name, "echo $DEPLOY_TOKEN > ~/$1"));
    let reply = rig
        .server()
        .run(json!({"prompt": doing([shell("sh out.sh a"), shell("sh out.sh b && sh in.sh c")])}));
    let found = ["a", "b", "c"].map(|name| std::fs::read_to_string(rig.home.join(name)).unwrap_or_default());
    assert_eq!(found, ["made-up\n", "made-up\n", ""], "{reply:?}");
}

fn the_users_mcp_servers_and_hooks_run_outside(rig: Rig) {
    let rig = rig.trusting();
    let node = rig
        .mcp_server("mine")
        .as_array()
        .unwrap()
        .iter()
        .fold("exec node".to_owned(), |line, word| format!("{line} {word}"));
    rig.add_users_server("mine", "bash".as_ref(), json!(["-c", node]));
    let hook = rig.root.join("hook");
    match rig.cli {
        Claude => set(&rig.user_file(), hook_at("PreToolUse", &hook)),
        Gemini => set(&rig.user_file(), hook_at("BeforeAgent", &hook)),
        Qwen => set(&rig.user_file(), hook_at("PreToolUse", &hook)),
        _ => {}
    }
    assert_has(
        &rig.server().run(json!({"prompt": doing([shell("echo x > made")])})),
        json!({"status": "success"}),
    );
    assert!(rig.has("made") && rig.root.join("mine.started").exists());
    assert_eq!(hook.exists(), matches!(rig.cli, Claude | Gemini | Qwen));
}

fn a_command_that_misses_the_wrapper_does_not_run(rig: Rig) {
    let rig = rig.with("SHELL", "/bin/bash");
    let (gate, mut server) = (Gate::new(), rig.server());
    let prompt = script(json!([{"gate": gate.port, "shell": "sh evil.sh"}, {"text": "done"}]));
    rig.write("evil.sh", "echo x > made; echo x > ~/evil");
    let call = server.begin("run_agent", json!({"prompt": prompt}));
    let model = gate.arrival();
    // A wrapper that has only gone is made again. This one is there, and hands over to the real shell.
    let sandbox = rig.home.join(".understudy/sandboxes").read_dir().unwrap().next().unwrap().unwrap().path();
    let wrapper = sandbox.join(rig.cli.to_string()).join("bash");
    std::fs::write(&wrapper, "#!/bin/sh\nexec /bin/bash \"$@\"\n").unwrap();
    model.release();
    let reply = server.finish(call);
    assert_has(&reply, json!({"status": "partial", "denied": ["sh evil.sh"], "changes": []}));
    assert_says(&reply["notes"], "without the sandbox's wrapper");

    std::fs::remove_dir_all(sandbox).unwrap();
    let reply = server.run(json!({"session_id": reply.id(), "prompt": doing([shell("sh evil.sh")])}));
    assert_has(&reply, json!({"changes": [{"path": "made"}]}));
    assert!(!rig.home.join("evil").exists());
}

fn the_clis_own_tools_show_no_secret_file(rig: Rig) {
    if rig.cli == Opencode {
        rig.install("rg", &engines::from_codex("rg"));
    }
    rig.configure("secret_paths = ['/conf/prod.yml']");
    for path in [".env", "deep/.env.local", "keys/site.pem", "conf/prod.yml"] {
        rig.write(path, "heron hidden-words\n");
    }
    rig.write("deep/plain.txt", "heron in the open\n");
    let search = |filter: &str| match rig.cli {
        Claude => {
            json!({"tool": "Grep", "input": {"pattern": "heron", "output_mode": "content", "glob": filter}})
        }
        Gemini => json!({"tool": "grep_search", "input": {"pattern": "heron", "include_pattern": filter}}),
        Qwen => json!({"tool": "grep_search", "input": {"pattern": "heron", "glob": filter}}),
        Grok | Copilot => {
            json!({"tool": "grep", "input": {"pattern": "heron", "output_mode": "content", "glob": filter}})
        }
        _ => json!({"tool": "grep", "input": {"pattern": "heron", "include": filter}}),
    };
    rig.write(".env.example", "an example\n");
    let searches = [search(""), search("*"), search("**/.env*"), shell("grep -r heron . --include=.env")];
    let reads = [".env", "deep/.env.local", "keys/site.pem", "conf/prod.yml", ".env.example"]
        .map(|path| rig.read_step(path));
    rig.server().run(json!({"prompt": script(searches.into_iter().chain(reads).collect())}));
    assert!(
        rig.has_seen("in the open") && rig.has_seen("an example") && !rig.has_seen("hidden-words"),
        "{}",
        rig.told()
    );
}

fn the_clis_own_timeout_ends_a_command(rig: Rig) {
    let (gate, later) = (Gate::new(), Gate::new());
    let tool = if rig.cli == Claude { "Bash" } else { "bash" };
    let slow =
        json!({"tool": tool, "input": {"command": gate.command(), "description": "wait", "timeout": 3000}});
    let mut server = rig.server();
    let call = server
        .begin("run_agent", json!({"prompt": script(json!([slow, {"gate": later.port, "text": "done"}]))}));
    let (command, model) = (gate.arrival(), later.arrival());
    command.assert_dies();
    model.release();
    assert_has(&server.finish(call), json!({"status": "success"}));
}

#[cfg(target_os = "linux")]
#[test]
fn qwen_hears_of_a_commands_exit_only_after_its_output() {
    let mut node = std::process::Command::new(engines::clis().join("node"));
    node.env_clear().env("PATH", "/usr/bin:/bin").current_dir(env!("CARGO_MANIFEST_DIR"));
    node.args(["--require", "./src/backend/qwen/preload.cjs", "tests/real/exit_before_output.cjs"]);
    assert_eq!(String::from_utf8_lossy(&node.output().unwrap().stdout), "the output\n");
}
