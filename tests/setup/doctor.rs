use crate::program;
use crate::support::{Gate, Model, Sandbox, Value, assert_has, assert_says, json, script};

/// Puts a CLI on the PATH that knows its version, and answers anything else with `status`.
fn cli(sandbox: &Sandbox, name: &str, status: &Value) {
    let script = format!(
        "echo \"$*\" >> ~/asked\n[ \"$1\" = --version ] && echo '{name} 2.1.0 (x)' || echo '{status}'"
    );
    program(&sandbox.bin.join(name), &script);
}

fn signed_in() -> Sandbox {
    let sandbox = Sandbox::bare();
    cli(&sandbox, "claude", &json!({"loggedIn": true, "authMethod": "claude.ai"}));
    sandbox
}

/// The report, once its exit code has been held against it.
#[track_caller]
fn doctor(sandbox: &Sandbox) -> Value {
    let ran = sandbox.cli(&["doctor", "--json"]);
    assert_eq!(ran.code, Some(i32::from(ran.json()["ok"] == false)), "{ran:?}");
    ran.json()
}

fn finding(report: &Value, section: &str, name: &str) -> Value {
    let all = report[section].as_array().unwrap();
    all.iter().find(|finding| finding["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn one_signed_in_backend_is_enough_and_it_is_never_given_a_prompt() {
    let sandbox = signed_in();
    let report = doctor(&sandbox);
    assert_eq!(report["ok"], true);
    let expected = json!({"status": "ok", "default": true, "version": "2.1.0", "signed_in": true, "billing": "subscription", "path": sandbox.bin.join("claude")});
    assert_has(&finding(&report, "backends", "claude"), expected);
    assert_eq!(finding(&report, "backends", "codex")["status"], "absent");
    assert_says(&finding(&report, "backends", "codex"), "npm install -g @openai/codex");
    assert_says(&finding(&report, "hosts", "none"), "understudy install");

    let asked = std::fs::read_to_string(sandbox.home.join("asked")).unwrap();
    let is_for_quota =
        |args: &str| args.starts_with("-p --input-format") && args.ends_with("--strict-mcp-config");
    assert!(
        asked.lines().all(|args| ["--version", "auth status --json"].contains(&args) || is_for_quota(args)),
        "{asked}"
    );
    assert!(sandbox.cli(&["doctor"]).stdout.contains("billed to a subscription"));
}

#[test]
fn it_says_who_is_billed() {
    let cases = [
        (
            "claude",
            "claude",
            json!({"loggedIn": true, "authMethod": "claude.ai", "apiKeySource": "ANTHROPIC_API_KEY"}),
            json!("api_key"),
        ),
        ("claude", "claude", json!({"loggedIn": true, "authMethod": "third_party"}), json!("cloud")),
        ("claude", "claude", json!("something new"), json!(null)),
        ("cursor", "cursor-agent", json!({"isAuthenticated": true}), json!("subscription")),
    ];
    for (backend, name, status, billing) in cases {
        let sandbox = Sandbox::bare();
        cli(&sandbox, name, &status);
        assert_has(
            &finding(&doctor(&sandbox), "backends", backend),
            json!({"status": "ok", "billing": billing}),
        );
    }
}

#[test]
fn a_missing_login_needs_fixing_only_in_a_backend_that_will_be_used() {
    let sandbox = signed_in();
    cli(&sandbox, "gemini", &json!(null));
    let report = doctor(&sandbox);
    assert_eq!(
        (&report["ok"], &finding(&report, "backends", "gemini")["status"]),
        (&json!(true), &json!("warning"))
    );
    let gemini = finding(&doctor(&sandbox.with("AGENT_TYPE", "gemini")), "backends", "gemini");
    assert_has(&gemini, json!({"status": "problem", "signed_in": false}));
    assert_says(&gemini, "GEMINI_API_KEY");
}

#[test]
fn no_backend_or_a_broken_one_is_a_problem_with_a_remedy() {
    let sandbox = Sandbox::bare().with("ANTHROPIC_API_KEY", "hunter2-hunter2-hunter2");
    assert_says(&finding(&doctor(&sandbox), "backends", "default"), "Install one");
    program(&sandbox.bin.join("claude"), "echo \"no node for $ANTHROPIC_API_KEY\" >&2; exit 127");
    let claude = finding(&doctor(&sandbox), "backends", "claude");
    assert_eq!(claude["status"], "problem");
    ["no node for", "npm install -g"].iter().for_each(|part| assert_says(&claude, part));
    assert!(!claude.to_string().contains("hunter2"));
}

#[test]
fn every_fault_of_the_configuration_is_reported_and_the_rest_is_still_checked() {
    let sandbox = signed_in().with_config("standby = true\ndeny_comands = []\n");
    let report = doctor(&sandbox.with("AGENT_PERMISSION", "all").with("EXECUTION_TIMEOUT_MS", "soon"));
    ["config.toml line 2", "AGENT_PERMISSION is", "EXECUTION_TIMEOUT_MS is"]
        .iter()
        .for_each(|part| assert_says(&report["setup"], part));
    assert_eq!(
        (&report["ok"], &finding(&report, "backends", "claude")["status"]),
        (&json!(false), &json!("ok"))
    );
}

#[test]
fn an_agent_file_that_does_not_load_is_named() {
    let sandbox = signed_in();
    sandbox.write(".agents/broken.md", b"\xff\x00\xfd");
    assert_has(
        &finding(&doctor(&sandbox), "agents", "file"),
        json!({"status": "problem", "path": sandbox.work.join(".agents/broken.md")}),
    );
}

#[test]
fn a_hosts_entry_is_checked_as_the_host_would_start_it() {
    let sandbox = signed_in();
    sandbox.cli(&["install", "codex", "--project"]);
    assert_has(
        &finding(&doctor(&sandbox), "hosts", "codex"),
        json!({"status": "ok", "path": sandbox.work.join(".codex/config.toml")}),
    );
    let faults = [
        (json!({"command": "/gone/understudy"}), "Run `understudy install gemini`"),
        (json!({"command": sandbox.binary, "env": {"AGENT_PERMISSION": "all"}}), "AGENT_PERMISSION is 'all'"),
        (json!({"command": sandbox.binary, "env": {"AGENT_TYPE": "codex"}}), "codex is not installed"),
        (
            json!({"command": sandbox.binary, "timeout": 9, "env": {"UNDERSTUDY_WAIT_MS": "9"}}),
            "UNDERSTUDY_WAIT_MS",
        ),
        (json!("text"), "is not a table"),
    ];
    for (entry, cause) in faults {
        sandbox.write_home(".gemini/settings.json", json!({"mcpServers": {"understudy": entry}}).to_string());
        let gemini = finding(&doctor(&sandbox), "hosts", "gemini");
        assert_eq!(gemini["status"], "problem");
        assert_says(&gemini, cause);
    }
}

#[test]
fn backends_are_asked_at_the_same_time_and_an_interrupt_leaves_none_running() {
    let (sandbox, gate) = (Sandbox::bare(), Gate::new());
    ["gemini", "opencode"].iter().for_each(|name| program(&sandbox.bin.join(name), &gate.command()));
    let mut running = sandbox.understudy(&["doctor", "--timeout", "600"]).spawn().unwrap();
    let both = [gate.arrival(), gate.arrival()];
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(running.id().cast_signed()), nix::sys::signal::SIGINT)
        .unwrap();
    assert_eq!(running.wait().unwrap().code(), Some(130));
    both.into_iter().for_each(|visitor| visitor.assert_dies());
}

#[test]
fn a_backend_that_never_answers_is_reported_and_stopped() {
    let (sandbox, gate) = (Sandbox::bare(), Gate::new());
    program(&sandbox.bin.join("codex"), &format!("exec {}", gate.command()));
    let report = sandbox.cli(&["doctor", "--json", "--timeout", "1"]).json();
    assert_says(&finding(&report, "backends", "codex"), "did not answer --version within 1s");
    sandbox.assert_falls_quiet();
}

#[test]
fn a_login_is_vouched_for_only_once_it_has_worked_and_until_it_is_refused() {
    let model = Model::start();
    let sandbox =
        Sandbox::bare().with("OPENAI_BASE_URL", format!("{}/v1", model.url)).with("OPENAI_MODEL_NAME", "m");
    let mut server = sandbox.server();
    let mut listed_after = |steps: Value| {
        if !steps.is_null() {
            server.run(json!({"prompt": script(steps)}));
        }
        let backends = server.call("list_agents", json!({}))["backends"].clone();
        backends.as_array().unwrap().iter().find(|row| row["name"] == "openai").unwrap().clone()
    };
    let found = || finding(&sandbox.cli(&["doctor", "--json"]).json(), "backends", "openai");
    assert_has(&listed_after(Value::Null), json!({"ready": true, "login": "unchecked"}));
    assert_has(&found(), json!({"status": "ok", "signed_in": null}));
    assert_has(&listed_after(json!([{"status": 401}])), json!({"ready": false, "login": "refused"}));
    assert_has(&found(), json!({"status": "problem", "signed_in": false}));
    assert_has(&listed_after(json!([{"text": "done"}])), json!({"ready": true, "login": "worked"}));
    assert_has(&found(), json!({"status": "ok", "signed_in": true}));
}
