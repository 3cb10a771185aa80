//! cursor-agent, on streams written from its documentation and from published captures.

use crate::*;

fn cursor() -> Sandbox {
    Sandbox::new().with_fake("cursor-agent")
}

fn init() -> Value {
    json!({"raw": {"type": "system", "subtype": "init", "session_id": "chat-1", "model": "Auto", "apiKeySource": "login"}})
}

fn says(text: &str) -> Value {
    json!({"raw": {"type": "assistant", "message": {"role": "assistant", "content": [{"type": "text", "text": text}]}}})
}

fn call(stage: &str, kind: &str, details: Value) -> Value {
    json!({"raw": {"type": "tool_call", "subtype": stage, "call_id": "a\nb", "tool_call": {"toolCallId": "a", kind: details}}})
}

fn result() -> Value {
    let usage = json!({"inputTokens": 5, "outputTokens": 2, "cacheReadTokens": 10, "cacheWriteTokens": 1});
    json!({"raw": {"type": "result", "subtype": "success", "is_error": false, "result": "Looking.Found it.", "usage": usage}})
}

#[test]
fn the_answer_is_the_last_message_and_does_not_wait_for_the_process() {
    let (sandbox, gate) = (cursor(), Gate::new());
    let thinking = json!({"raw": {"type": "thinking", "subtype": "delta", "text": "hm"}});
    let reconnect = json!({"raw": {"type": "connection", "subtype": "reconnecting", "attempt": 1}});
    let read = json!({"args": {"path": "README.md"}, "result": {"success": {}}});
    let steps = json!([
        init(), thinking, says("Looking."), call("started", "readToolCall", read.clone()), call("completed", "readToolCall", read),
        reconnect, says("Found it."), {"hold_pipe": gate.port}, result(), gate.step(),
    ]);
    let mut server = sandbox.server();
    assert_has(
        &server.run(json!({"agent": "implementer", "prompt": script(steps)})),
        json!({
            "status": "success", "backend": "cursor", "result": "Found it.", "model": "Auto", "backend_session_id": "chat-1",
            "usage": {"input_tokens": 16, "output_tokens": 2, "billing": "subscription", "cost_usd": null},
        }),
    );
    assert_says(&last_prompt(&sandbox), "<role>");
    let left = [gate.arrival(), gate.arrival()];
    server.close();
    left.into_iter().for_each(|process| process.assert_dies());
}

#[test]
fn refusals_come_from_the_tool_calls_even_without_arguments() {
    let rejected = call(
        "completed",
        "shellToolCall",
        json!({"result": {"rejected": {"command": "npm install", "reason": ""}}}),
    );
    let reply = cursor()
        .server()
        .run(json!({"prompt": script(json!([init(), says("Installing."), rejected, result()]))}));
    assert_has(&reply, json!({"status": "partial", "reason": "denied", "denied": ["npm install"]}));
}

#[test]
fn failures_are_read_from_stderr_whatever_the_exit_code() {
    let sandbox = cursor();
    let mut server = sandbox.server();
    for (stderr, exit, reason, remedy) in [
        ("Error: Authentication required", 0, "signed_out", "cursor-agent login"),
        ("Cannot use this model: x. Available: auto", 1, "failed", "Available: auto"),
        ("ActionRequiredError: You've hit your usage limit", 1, "quota", "fallback"),
    ] {
        let reply =
            server.run(json!({"prompt": script(json!([init(), {"stderr": stderr}, {"exit": exit}]))}));
        assert_has(&reply, json!({"status": "error", "reason": reason}));
        assert_says(&reply["error"], remedy);
    }
}

#[test]
fn an_exit_before_the_prompt_is_read_reports_stderr_and_not_the_broken_pipe() {
    let sandbox =
        cursor().with("FAKE_AT_START", script(json!([{"stderr": "Authentication required"}, {"exit": 1}])));
    assert_has(
        &sandbox.server().run(json!({"prompt": "x".repeat(1 << 20)})),
        json!({"reason": "signed_out"}),
    );
}

#[test]
fn each_level_has_its_flags_and_the_users_settings_are_copied_not_changed() {
    let sandbox = cursor()
        .with("AGENT_PERMISSION", "yolo")
        .with("CLI_API_KEY", "a-key-of-some-length")
        .with_config("deny_commands = ['git push']");
    let users = json!({"approvalMode": "unrestricted", "permissions": {"allow": ["Shell(just)"], "deny": ["Shell(rm)"]}}).to_string();
    sandbox.write_home(".cursor/cli-config.json", &users);
    let mut server = sandbox.server();
    for (level, mode, forced) in
        [("read-only", json!("ask"), false), ("safe-edit", Value::Null, false), ("yolo", Value::Null, true)]
    {
        server.run(json!({"permission": level, "prompt": script(json!([init(), result()]))}));
        let start = last_start(&sandbox);
        assert_eq!(
            (argument(&start, "--mode"), start["args"].to_string().contains("--force")),
            (mode, forced)
        );
        assert_eq!(start["env"]["CURSOR_API_KEY"], "a-key-of-some-length");
        let folder = std::path::Path::new(start["env"]["CURSOR_CONFIG_DIR"].as_str().unwrap());
        let ours: Value =
            serde_json::from_slice(&std::fs::read(folder.join("cli-config.json")).unwrap()).unwrap();
        assert_eq!(ours["approvalMode"], "allowlist");
        assert_eq!(ours["permissions"]["allow"].to_string().contains("Shell(just)"), level != "read-only");
        ["Shell(rm)", "Shell(git push)"]
            .into_iter()
            .for_each(|rule| assert_says(&ours["permissions"]["deny"], rule));
    }
    assert_eq!(std::fs::read_to_string(sandbox.home.join(".cursor/cli-config.json")).unwrap(), users);
}

#[test]
fn a_follow_up_resumes_the_recorded_chat_and_a_leading_slash_stays_text() {
    let sandbox = cursor();
    let prompt = format!("/clear {}", script(json!([init(), result()])));
    let id = sandbox.server().run(json!({"prompt": prompt})).id();
    assert!(!last_prompt(&sandbox).as_str().unwrap().starts_with('/'));
    assert_has(
        &sandbox.server().run(json!({"session_id": id, "prompt": prompt})),
        json!({"status": "success", "notes": null}),
    );
    assert_says(&last_start(&sandbox)["args"], "--resume=chat-1");
}

#[test]
fn an_untrusted_folder_is_refused_only_if_it_has_hooks_or_rules() {
    let sandbox = cursor();
    sandbox.write(".cursor/hooks.json", "{}");
    let task = json!({"prompt": script(json!([init(), result()]))});
    assert_says(&sandbox.server().run(task.clone())["error"], "run `cursor-agent`");
    assert!(sandbox.fake_log().is_empty());
    let name: Vec<_> = sandbox
        .work
        .to_str()
        .unwrap()
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|part| !part.is_empty())
        .collect();
    sandbox.write_home(
        &format!(".cursor/projects/{}/.workspace-trusted", name.join("-")),
        json!({"workspacePath": sandbox.work}).to_string(),
    );
    assert_has(&sandbox.server().run(task), json!({"status": "success"}));
}

#[test]
fn an_untrusted_folder_is_refused_for_claudes_hooks_and_not_for_its_other_settings() {
    let (sandbox, task) = (cursor(), json!({"prompt": script(json!([init(), result()]))}));
    sandbox.write(".claude/settings.json", r#"{"permissions": {}}"#);
    assert_has(&sandbox.server().run(task.clone()), json!({"status": "success"}));
    sandbox.write(".claude/settings.local.json", "\u{feff}{\"hooks\": {\"Stop\": []}}");
    assert_says(&sandbox.server().run(task)["error"], "settings.local.json");
}

#[test]
fn a_run_that_ends_on_a_call_gave_no_answer() {
    let read = json!({"args": {"path": "README.md"}, "result": {"success": {}}});
    let steps = json!([
        init(),
        says("Looking."),
        call("started", "readToolCall", read.clone()),
        call("completed", "readToolCall", read),
        result()
    ]);
    assert_has(
        &cursor().server().run(json!({"prompt": script(steps)})),
        json!({"status": "error", "reason": "empty"}),
    );
}

/// The rules that cursor is given for a task.
fn permissions(sandbox: &Sandbox, agent: Option<&str>) -> Value {
    sandbox.server().run(json!({"agent": agent, "prompt": script(json!([init(), result()]))}));
    let start = last_start(sandbox);
    let file =
        std::path::Path::new(start["env"]["CURSOR_CONFIG_DIR"].as_str().unwrap()).join("cli-config.json");
    serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap()["permissions"].take()
}

#[cfg(target_os = "linux")]
#[test]
fn the_users_settings_are_those_under_xdg_config_home_if_there_are_any() {
    let sandbox = cursor();
    let folder = sandbox.home.join("xdg");
    let sandbox = sandbox.with("XDG_CONFIG_HOME", folder);
    let denying = |rule: &str| json!({"permissions": {"deny": [rule]}}).to_string();
    sandbox.write_home(".cursor/cli-config.json", denying("Shell(rm)"));
    sandbox.write_home("xdg/cursor/auth.json", "{}");
    assert_eq!(permissions(&sandbox, None)["deny"], json!(["Shell(rm)"]));
    sandbox.write_home("xdg/cursor/cli-config.json", denying("Shell(cp)"));
    assert_eq!(permissions(&sandbox, None)["deny"], json!(["Shell(cp)"]));
}

#[test]
fn the_users_allow_rules_do_not_widen_an_agents_list_of_commands() {
    let sandbox = cursor();
    let users = json!({"permissions": {"allow": ["Shell(just)", "WebFetch(docs.rs)"]}});
    sandbox.write_home(".cursor/cli-config.json", users.to_string());
    sandbox.write_home(
        ".agents/lister.md",
        "---\nname: lister\ntools: Edit, WebFetch, Bash(ls:*)\n---\nYou list.\n",
    );
    assert_eq!(permissions(&sandbox, Some("lister"))["allow"], json!(["Shell(ls)", "WebFetch(docs.rs)"]));
}

#[test]
fn the_secret_files_of_the_workspace_are_denied_to_its_tools() {
    let sandbox = cursor();
    sandbox.write(".gitignore", "prod.yml\n");
    ["app/[id]/.env", ".env.example", ".aws/config"].iter().for_each(|path| sandbox.write(path, ""));
    sandbox.write("prod.yml", "password: herons-0123456789\n");
    let rules = [".aws/**", "app/?id?/.env", "prod.yml"]
        .map(|path| [format!("Read({path})"), format!("Write({path})")]);
    assert_eq!(permissions(&sandbox, None)["deny"], json!(rules.concat()));
}

#[test]
fn an_untrusted_folder_is_refused_for_its_sandbox_settings() {
    let sandbox = cursor();
    sandbox.write(".cursor/sandbox.json", "{}");
    assert_says(&sandbox.server().run(json!({"prompt": "hi"}))["error"], "sandbox.json");
}
