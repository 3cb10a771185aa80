//! Each CLI is the host, and another is the backend, whose key must reach it through that host.

use crate::support::model::play;
use crate::support::sandbox::Ran;
use crate::support::script::steps_in;
use crate::support::{Model, Sandbox, assert_has, json, script};

const TASK: &str = "Make the file";

/// Installs us in `host`, then runs `command` with a prompt on which its model calls `tool`.
fn assert_delegates(host: &str, command: &[&str], tool: &str, backend: &str) {
    let model = Model::answering(|request| {
        // The sub-agent's script is put in here, as the host's model would otherwise play it too.
        let (mut request, body) = (request.clone(), request.body.to_string());
        if steps_in(&body).is_none() {
            let steps = json!([{"write": "made.txt", "content": "delegated\n"}, {"text": "I made it"}]);
            request.body = body.replace(TASK, &script(steps)).parse().unwrap();
        }
        play(&request)
    });
    let sandbox = Sandbox::real(&model);
    sandbox.write_home(
        ".gemini/trustedFolders.json",
        json!({sandbox.work.to_str().unwrap(): "TRUST_FOLDER"}).to_string(),
    );
    assert_eq!(sandbox.cli(&["install", host]).code, Some(0));

    let call = json!({"tool": tool, "namespace": "mcp__understudy", "input": {"agent": "implementer", "backend": backend, "prompt": TASK}});
    let prompt = script(json!([call, {"text": "host done"}]));
    let ran: Ran = sandbox.command(command[0]).args(&command[1..]).arg(prompt).output().unwrap().into();

    assert!(ran.stdout.contains("host done"), "{ran:?}");
    let last = model.requests().pop().unwrap().body.to_string();
    assert!(
        last.contains("I made it") && last.contains("session_id"),
        "{ran:?} {}",
        &last[last.len().saturating_sub(1500)..]
    );
    assert_eq!(sandbox.read("made.txt").unwrap(), "delegated\n");
    let sessions = sandbox.cli(&["sessions", "--json"]).json();
    assert_has(
        &sessions["sessions"],
        json!([{"status": "success", "agent": "implementer", "backend": backend}]),
    );
    sandbox.assert_falls_quiet();
}

#[test]
fn claude_code_delegates_through_what_install_wrote() {
    let tool = "mcp__understudy__run_agent";
    assert_delegates("claude-code", &["claude", "--allowedTools", tool, "-p"], tool, "codex");
}

#[test]
fn codex_delegates_through_what_install_wrote() {
    // With nobody to ask, `exec` refuses a tool that may write.
    let approve = "mcp_servers.understudy.default_tools_approval_mode='approve'";
    // On a busy machine it would otherwise begin without a server that is still starting.
    let wait = "mcp_optional_startup_grace_ms=60000";
    assert_delegates("codex", &["codex", "exec", "-c", approve, "-c", wait], "run_agent", "claude");
}

#[test]
fn gemini_delegates_through_what_install_wrote() {
    assert_delegates(
        "gemini",
        &["gemini", "--approval-mode", "yolo", "-p"],
        "mcp_understudy_run_agent",
        "claude",
    );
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
    assert_has(&found, json!([paying, paying, paying]));
    assert!(found.as_array().unwrap().iter().all(|backend| backend["version"].is_string()), "{found}");

    sandbox.env.retain(|name, _| !name.ends_with("_API_KEY") && !name.starts_with("GOOGLE_"));
    sandbox.write_home(".codex/config.toml", "[analytics]\nenabled = false\n[features]\nplugins = false\n");
    sandbox.write_home(".gemini/settings.json", "{}");
    let signed_out = json!({"signed_in": false});
    assert_has(&logins(&sandbox), json!([signed_out, signed_out, signed_out]));
    assert_eq!(model.requests().len(), 0);
    sandbox.assert_falls_quiet();
}
