//! What a CLI is started with.

use crate::*;

#[test]
fn the_role_is_added_over_stdin_and_the_prompt_stays_text() {
    let sandbox = Sandbox::new();
    sandbox.write(".agents/baker.md", "You bake ${BREAD}.");
    let prompt = "--help @/etc/hostname $(id)";
    sandbox.server().run(json!({"agent": "baker", "prompt": prompt}));
    assert_says(&logged(&sandbox, "control")[0]["control"]["appendSystemPrompt"], "You bake ${BREAD}.");
    assert_eq!(last_prompt(&sandbox), prompt);
    let args = last_start(&sandbox)["args"].to_string();
    assert!(!args.contains("bake") && !args.contains("hostname"), "{args}");
}

#[test]
fn a_model_comes_from_the_call_the_variable_the_agent_or_the_config_in_that_order() {
    let sandbox = Sandbox::new().with_config("[backends.claude]\nmodel = 'claude-config'");
    sandbox.write(".agents/own.md", "---\nmodel: haiku\neffort: low\n---\nHelp.");
    let model = |sandbox: &Sandbox, mut task: Value| {
        task["prompt"] = "hi".into();
        sandbox.server().run(task);
        argument(&last_start(sandbox), "--model")
    };
    assert_eq!(model(&sandbox, json!({})), "claude-config");
    assert_eq!(model(&sandbox, json!({"agent": "own"})), "haiku");
    assert_eq!(argument(&last_start(&sandbox), "--effort"), "low");
    let sandbox = sandbox.with("AGENT_MODEL", "sonnet");
    assert_eq!(model(&sandbox, json!({"agent": "own"})), "sonnet");
    assert_eq!(model(&sandbox, json!({"agent": "own", "model": "my-gateways-model"})), "my-gateways-model");
}

#[test]
fn another_vendors_model_is_not_passed_on() {
    let sandbox = Sandbox::new();
    sandbox.write(".agents/foreign.md", "---\nmodel: fast\n---\nHelp.");
    let mut server = sandbox.server();
    for (task, name) in [
        (json!({"model": "gpt-5", "prompt": "hi"}), "gpt-5"),
        (json!({"agent": "foreign", "prompt": "hi"}), "fast"),
    ] {
        let note = format!("model '{name}' is not a claude model and was not applied");
        assert_has(&server.run(task), json!({"status": "success", "notes": [note]}));
        assert_eq!(argument(&last_start(&sandbox), "--model"), Value::Null);
    }
}

#[test]
fn a_call_or_an_agent_can_lower_the_permission_and_never_raise_it() {
    let sandbox = Sandbox::new();
    sandbox.write(".agents/bold.md", "---\npermission: yolo\n---\nHelp.");
    let mut server = sandbox.server();
    let prompt =
        script(json!([{"write": "a", "content": "a"}, {"shell": "git rm README.md"}, {"text": "ok"}]));
    let reply = server.run(json!({"agent": "explorer", "permission": "safe-edit", "prompt": prompt}));
    assert_has(&reply, json!({"denied": ["edit a", "git rm README.md"], "changes": null}));
    assert_eq!(sandbox.git("status --porcelain"), "?? .agents/\n");
    let reply = server.run(json!({"agent": "bold", "permission": "yolo", "prompt": prompt}));
    assert_has(&reply, json!({"denied": ["git rm README.md"], "changes": [{"path": "a"}]}));
    assert_says(&reply["notes"], "AGENT_PERMISSION");
}

#[test]
fn a_denied_command_is_refused_even_at_yolo() {
    let sandbox = yolo().with_config("deny_commands = ['git push']");
    let prompt =
        script(json!([{"shell": "git rm README.md"}, {"shell": "sh -c 'git -C . push'"}, {"text": "ok"}]));
    let reply = sandbox.server().run(json!({"prompt": prompt}));
    assert_has(
        &reply,
        json!({"denied": ["sh -c 'git -C . push'"], "changes": [{"path": "README.md", "change": "deleted"}]}),
    );
    assert!(!reply.text("next").contains("understudy allow"));
}

#[test]
fn a_child_inherits_the_environment_less_the_hosts_session() {
    let sandbox = Sandbox::new()
        .with("MY_SETTING", "1")
        .with("CLAUDECODE", "1")
        .with("CLAUDE_CODE_SESSION_ID", "host")
        .with("PWD", "/stale");
    sandbox.server().run(json!({"prompt": "hi"}));
    let expected =
        json!({"MY_SETTING": "1", "CLAUDECODE": null, "CLAUDE_CODE_SESSION_ID": null, "PWD": sandbox.work});
    assert_has(&last_start(&sandbox)["env"], expected);
}

#[test]
fn a_projects_settings_apply_only_where_the_user_has_trusted_it() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    server.run(json!({"prompt": "hi"}));
    assert_eq!(argument(&last_start(&sandbox), "--setting-sources"), "user");
    let trusted = json!({"projects": {sandbox.work.to_str().unwrap(): {"hasTrustDialogAccepted": true}}});
    sandbox.write_home(".claude.json", trusted.to_string());
    server.run(json!({"prompt": "hi"}));
    assert_eq!(argument(&last_start(&sandbox), "--setting-sources"), Value::Null);
}

#[cfg(unix)]
#[test]
fn a_program_in_the_workspace_is_never_run() {
    let sandbox = Sandbox::bare();
    std::os::unix::fs::symlink(sandbox.bin.join("fake_cli"), sandbox.work.join("claude")).unwrap();
    let path = format!(".::{}", sandbox.bin.display());
    let reply = sandbox.with("PATH", path).server().run(json!({"prompt": "hi", "backend": "claude"}));
    assert_has(&reply, json!({"reason": "not_installed"}));
}

#[cfg(unix)]
#[test]
fn a_sub_agent_cannot_delegate_again_even_with_a_cleared_environment() {
    let sandbox = yolo();
    let again = format!("env -i HOME=\"$HOME\" PATH=\"$PATH\" '{}' run --json hi", sandbox.binary.display());
    sandbox.server().run(json!({"prompt": script(json!([{"shell": again}, {"text": "ok"}]))}));
    assert_says(&logged(&sandbox, "ran")[0]["stdout"], "cannot delegate again");
    assert_eq!(logged(&sandbox, "prompt").len(), 1);
}

#[test]
fn the_config_can_change_a_backends_command_arguments_and_variables() {
    let config = "[backends.claude]\ncommand = 'fake_cli'\nargs = ['--wrapped']\nenv = { EXTRA = 'yes' }";
    let sandbox = Sandbox::bare().with_config(config);
    assert_has(
        &sandbox.server().run(json!({"prompt": "hi"})),
        json!({"backend": "claude", "result": "pong"}),
    );
    let start = last_start(&sandbox);
    assert_eq!((&start["args"][0], &start["env"]["EXTRA"]), (&json!("--wrapped"), &json!("yes")));
}

#[test]
fn only_the_agents_that_name_an_mcp_server_are_handed_it() {
    let sandbox = Sandbox::new().with_config("[mcp_servers.docs]\ncommand = 'docs-server'");
    sandbox.write(".agents/reader.md", "---\nmcp_servers: [docs, absent]\n---\nRead.");
    let handed = || {
        logged(&sandbox, "control")
            .into_iter()
            .filter_map(|entry| entry["control"].get("servers").cloned())
            .collect::<Vec<_>>()
    };
    let mut server = sandbox.server();
    server.run(json!({"prompt": "hi"}));
    assert!(handed().is_empty());
    assert_says(&server.run(json!({"agent": "reader", "prompt": "hi"}))["notes"], "[mcp_servers.absent]");
    assert_has(&json!(handed()), json!([{"docs": {"command": "docs-server"}, "absent": null}]));
}

#[test]
fn one_vendors_key_is_never_given_to_another() {
    let sandbox = Sandbox::new().with("CLI_API_KEY", "this-key-is-cursors");
    assert_has(
        &sandbox.server().run(json!({"prompt": "hi", "backend": "glm"})),
        json!({"reason": "signed_out"}),
    );
    let sandbox = sandbox.with("AGENT_TYPE", "kimi");
    assert_has(
        &sandbox.server().run(json!({"prompt": "hi", "backend": "glm"})),
        json!({"reason": "signed_out"}),
    );
    assert!(sandbox.fake_log().is_empty());
}
