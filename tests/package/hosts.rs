//! Each CLI is the host, and another is the backend, whose key must reach it through that host.

use crate::support::model::play;
use crate::support::sandbox::Ran;
use crate::support::script::steps_in;
use crate::support::{Model, Sandbox, assert_has, engines, json, script};

const TASK: &str = "Make the file";

const PLUGIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/plugin");

/// How we get into the host.
enum Way<'a> {
    Install(&'a str),
    /// With the host's word for installing one.
    Plugin(&'a str),
}

/// Puts us in the host, then runs `command` with a prompt on which its model calls `tool`.
fn assert_delegates(way: Way, command: &[&str], tool: &str, backend: &str) {
    let model = Model::answering(|request| {
        // The sub-agent's script is put in here, as the host's model would otherwise play it too.
        let (mut request, body) = (request.clone(), request.body.to_string());
        if steps_in(&body).is_none() {
            let steps = json!([{"write": "made.txt", "content": "delegated\n"}, {"text": "I made it"}]);
            request.body = body.replace(TASK, &script(steps)).parse().unwrap();
        }
        play(&request)
    });
    let sandbox = Sandbox::real(&model).with_more_clis(&model);
    sandbox.install("rg", &engines::from_codex("rg"));
    sandbox.write_home(
        ".gemini/trustedFolders.json",
        json!({sandbox.work.to_str().unwrap(): "TRUST_FOLDER"}).to_string(),
    );
    let call = |input| json!({"tool": tool, "namespace": "mcp__understudy", "input": input});
    let mut task = json!({"agent": "implementer", "backend": backend, "prompt": TASK});
    let mut calls = vec![call(task.clone())];
    match way {
        Way::Install(host) => assert_eq!(sandbox.cli(&["install", host]).code, Some(0)),
        Way::Plugin(verb) => {
            sandbox.install("understudy", &sandbox.binary);
            // A plugin's server does not get the shell's keys.
            let key = format!(
                "[backends.claude.env]\nANTHROPIC_API_KEY = 'scripted'\nANTHROPIC_BASE_URL = '{}'",
                model.url
            );
            sandbox.write_home(".understudy/config.toml", key);
            let settings = sandbox.home.join(".codex/config.toml");
            std::fs::write(
                &settings,
                std::fs::read_to_string(&settings).unwrap().replace("plugins = false", "plugins = true"),
            )
            .unwrap();
            for args in [&["marketplace", "add", PLUGIN][..], &[verb, "understudy@understudy"]] {
                let ran: Ran = sandbox.command(command[0]).arg("plugin").args(args).output().unwrap().into();
                assert_eq!(ran.code, Some(0), "{ran:?}");
            }
            // The others start us in the plugin's folder, so the first call has to be refused.
            if command[0] != "claude" {
                task["cwd"] = json!(sandbox.work);
                calls.push(call(task));
            }
        }
    }
    let has_two_calls = calls.len() == 2;
    calls.push(json!({"text": "host done"}));
    let prompt = script(calls.into());
    let ran: Ran = sandbox.command(command[0]).args(&command[1..]).arg(prompt).output().unwrap().into();

    assert!(ran.stdout.contains("host done"), "{ran:?}");
    let last = model.requests().pop().unwrap().body.to_string();
    assert!(
        last.contains("I made it") && last.contains("session_id"),
        "{ran:?} {}",
        &last[last.len().saturating_sub(1500)..]
    );
    assert_eq!(last.contains("No project is known"), has_two_calls);
    assert_eq!(
        ["a second opinion from another vendor", "understudy:delegate"]
            .iter()
            .any(|mark| last.contains(mark)),
        matches!(way, Way::Plugin(_)),
        "the skill"
    );
    assert_eq!(sandbox.read("made.txt").unwrap(), "delegated\n");
    let sessions = sandbox.cli(&["sessions", "--all", "--json"]).json();
    assert_has(
        &sessions["sessions"],
        json!([{"status": "success", "agent": "implementer", "backend": backend}]),
    );
    sandbox.assert_falls_quiet();
}

#[test]
fn claude_code_delegates_through_what_install_wrote() {
    let tool = "mcp__understudy__run_agent";
    assert_delegates(Way::Install("claude-code"), &["claude", "--allowedTools", tool, "-p"], tool, "codex");
}

#[test]
fn codex_delegates_through_what_install_wrote() {
    // With nobody to ask, `exec` refuses a tool that may write.
    let approve = "mcp_servers.understudy.default_tools_approval_mode='approve'";
    // On a busy machine it would otherwise begin without a server that is still starting.
    let wait = "mcp_optional_startup_grace_ms=60000";
    assert_delegates(
        Way::Install("codex"),
        &["codex", "exec", "-c", approve, "-c", wait],
        "run_agent",
        "claude",
    );
}

#[test]
fn gemini_delegates_through_what_install_wrote() {
    assert_delegates(
        Way::Install("gemini"),
        &["gemini", "--approval-mode", "yolo", "-p"],
        "mcp_understudy_run_agent",
        "claude",
    );
}

#[test]
fn opencode_delegates_through_what_install_wrote() {
    assert_delegates(Way::Install("opencode"), &["opencode", "run"], "understudy_run_agent", "claude");
}

#[test]
fn copilot_delegates_through_what_install_wrote() {
    assert_delegates(
        Way::Install("copilot"),
        &["copilot", "--allow-all-tools", "-p"],
        "understudy-run_agent",
        "claude",
    );
}

#[test]
fn claude_code_delegates_through_the_plugin() {
    let tool = "mcp__plugin_understudy_understudy__run_agent";
    assert_delegates(Way::Plugin("install"), &["claude", "--allowedTools", tool, "-p"], tool, "claude");
}

#[test]
fn codex_delegates_through_the_plugin() {
    let approve =
        "plugins.understudy@understudy.mcp_servers.understudy.default_tools_approval_mode='approve'";
    let wait = "mcp_optional_startup_grace_ms=60000";
    assert_delegates(
        Way::Plugin("add"),
        &["codex", "exec", "-c", approve, "-c", wait],
        "run_agent",
        "claude",
    );
}

#[test]
fn copilot_delegates_through_the_plugin() {
    assert_delegates(
        Way::Plugin("install"),
        &["copilot", "--allow-all-tools", "-p"],
        "understudy-run_agent",
        "claude",
    );
}

#[test]
fn the_plugin_has_the_crates_version() {
    for file in ["plugin.json", ".claude-plugin/plugin.json"] {
        let manifest: serde_json::Value =
            std::fs::read_to_string(format!("{PLUGIN}/{file}")).unwrap().parse().unwrap();
        assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn doctor_reads_the_real_clis_without_a_model_request() {
    let model = Model::start();
    let logins = |sandbox: &Sandbox| {
        let report = sandbox.cli(&["doctor", "--json", "--timeout", "120"]).json();
        let all = report["backends"].as_array().unwrap();
        json!(["claude", "codex", "gemini"].map(|name| all.iter().find(|backend| backend["name"] == name)))
    };
    let mut sandbox = Sandbox::real(&model);
    let paying = json!({"status": "ok", "signed_in": true, "billing": "api_key"});
    let found = logins(&sandbox);
    assert_has(&found, json!([paying, {"status": "ok", "billing": "api_key"}, paying]));
    assert!(found.as_array().unwrap().iter().all(|backend| backend["version"].is_string()), "{found}");

    sandbox.env.retain(|name, _| !name.ends_with("_API_KEY") && !name.starts_with("GOOGLE_"));
    sandbox.write_home(".codex/config.toml", "[analytics]\nenabled = false\n[features]\nplugins = false\n");
    sandbox.write_home(".gemini/settings.json", "{}");
    let signed_out = json!({"signed_in": false});
    assert_has(&logins(&sandbox), json!([signed_out, signed_out, signed_out]));
    assert_eq!(model.requests().len(), 0);
    sandbox.assert_falls_quiet();
}
