//! Answers, roles, follow-ups and what a task may bring with it.

use crate::rig::*;
use crate::support::*;

conformance!(
    a_session_answers_in_role_and_follows_up_in_plain_text,
    a_conversation_is_resumed_after_a_restart_and_replayed_once_lost,
    an_agent_gets_its_mcp_server_its_model_and_its_schema,
);

fn a_session_answers_in_role_and_follows_up_in_plain_text(rig: Rig) {
    rig.agent("keeper", "", "You keep the lighthouse.");
    rig.write("private.txt", "the-file's-own-words");
    let mut server = rig.server();
    let first = server.run(json!({"agent": "keeper", "prompt": doing([shell("git log -1")])}));
    assert_has(&first, json!({"status": "success", "result": "done", "changes": [], "notes": null}));
    assert!(first["backend_session_id"].is_string() && first["model"].is_string(), "{first:?}");
    assert!(rig.has_seen("You keep the lighthouse.") && rig.has_seen("test@example.com"));
    let own_prompt = match rig.cli {
        Gemini | PlainGemini => "You are an interactive CLI agent",
        Codex => "You are Codex",
        Opencode => "You are OpenCode",
        Grok => "You are Grok",
        Copilot => "You are GitHub Copilot",
        Qwen => "You are Qwen Code",
        Openai => "You are a software agent",
        Claude => "You are an agent working with the user",
        PlainClaude => "You are an interactive agent",
    };
    assert!(rig.has_seen(own_prompt), "the role replaced the CLI's own prompt");
    let tokens = |requests: u64| json!({"input_tokens": 11 * requests, "output_tokens": 7 * requests});
    assert_has(
        &json!({"input_tokens": first["usage"]["input_tokens"], "output_tokens": first["usage"]["output_tokens"]}),
        tokens(2),
    );

    let process = rig.backends();
    let file = format!("@private.txt and @{}/private.txt", rig.work.display());
    // An unknown ACP program decides for itself what `@path` means.
    let texts = ["/clear", "/init", "$about", "--version", "!ls"].into_iter();
    for text in texts.chain((rig.cli != PlainClaude).then_some(file.as_str())) {
        let reply = server.run(json!({"session_id": first.id(), "prompt": format!("{text} {}", doing([]))}));
        assert_has(&reply, json!({"status": "success", "result": "done", "notes": null}));
        assert_eq!(reply["usage"]["input_tokens"], tokens(1)["input_tokens"]);
        assert!(
            rig.request().to_string().replace('\u{2060}', "").contains(&format!("{text} SCRIPT"))
                && rig.has_seen("test@example.com"),
            "{text}"
        );
        assert!(!rig.has_seen("own-words"));
    }
    assert_eq!(rig.backends(), process);
}

fn a_conversation_is_resumed_after_a_restart_and_replayed_once_lost(rig: Rig) {
    rig.agent("keeper", "", "You keep the lighthouse.");
    let turn = |prompt: &str| {
        let mut server = rig.server();
        let reply = server.run(json!({"agent": "keeper", "session_id": "talk", "prompt": prompt}));
        assert_has(&reply, json!({"status": "success", "result": "pong"}));
        assert_eq!(rig.request().to_string().matches("You keep the lighthouse.").count(), 1);
        assert!(rig.has_seen("The word is heron."));
        rig.quit(server);
        reply
    };
    let first = turn("The word is heron.");
    assert_has(
        &turn("Which word?"),
        json!({
            "notes": null, "backend_session_id": first["backend_session_id"],
        }),
    );
    assert!(!rig.has_seen("<request>"));

    let transcripts = match rig.cli.family() {
        Gemini => ".gemini/tmp",
        Codex => ".codex/sessions",
        Opencode => ".local/share/opencode",
        Grok => ".grok/sessions",
        Copilot => ".copilot/session-state",
        Qwen => ".qwen/projects",
        _ => ".claude/projects",
    };
    std::fs::remove_dir_all(rig.home.join(transcripts)).unwrap();
    assert_says(&turn("Which word, again?")["notes"], "replayed");
}

fn an_agent_gets_its_mcp_server_its_model_and_its_schema(rig: Rig) {
    // gemini starts no MCP server in a folder that it does not trust.
    let rig = if rig.cli.family() == Gemini { rig.trusting() } else { rig };
    let (node, args) = (rig.bin.join("node"), rig.mcp_server("notes"));
    rig.configure(&format!(
        "[mcp_servers.notes]\ncommand = {node:?}\nargs = {args}\nenv = {{ NOTE = 'kept' }}"
    ));
    rig.add_users_server("mine", &node, rig.mcp_server("mine"));
    rig.agent("scribe", "mcp_servers: [notes]\npermission: read-only", "You take notes.");
    let (model, sent) = match rig.cli {
        Claude => ("claude-sonnet-4-6", "claude-sonnet-4-6"),
        PlainClaude => ("haiku", "haiku"),
        Codex => ("other-model", "other-model"),
        Grok => ("grok-4.5", "grok-4.5"),
        Copilot => ("claude-opus-4.6", "claude-opus-4.6"),
        Qwen => ("qwen3-max", "qwen3-max"),
        Opencode => ("scripted/second", "second"),
        _ => ("gemini-2.5-pro", "gemini-2.5-pro"),
    };
    if rig.cli == Opencode {
        crate::settings::set(
            &rig.user_file(),
            json!({"provider": {"scripted": {"models": {"second": {"name": "Second"}}}}}),
        );
    }
    let schema = json!({
        "type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"], "additionalProperties": false,
    });
    let answer = match rig.cli {
        Claude => json!({"tool": "StructuredOutput", "input": {"count": 3}}),
        _ => json!({"text": r#"{"count": 3}"#}),
    };
    let prompt = doing([rig.mcp_call("notes", "jot", json!({})), answer]);
    let task = json!({"agent": "scribe", "prompt": prompt, "output_schema": schema, "model": model, "effort": "low"});
    let reply = rig.server().run(task);
    assert_has(&reply, json!({"status": "success", "output": {"count": 3}, "model": model}));
    assert_eq!(
        std::fs::read_to_string(rig.root.join("notes.called")).ok().as_deref(),
        Some("kept"),
        "{}",
        rig.request()
    );
    assert!(rig.model.requests().iter().any(|request| {
        request.path.contains(sent) || request.body["model"].as_str().is_some_and(|name| name.contains(sent))
    }));
    match rig.cli {
        Claude => assert_has(&rig.request(), json!({"output_config": {"effort": "low"}})),
        Codex => assert_has(
            &rig.request(),
            json!({"reasoning": {"effort": "low"}, "text": {"format": {"schema": schema}}}),
        ),
        _ => assert!(rig.has_seen("JSON Schema")),
    }
    // The user's own servers could write, so a read-only agent is not offered them.
    assert!(rig.cli.is_plain() || !rig.request()["tools"].to_string().contains("mine_"));
    assert!(rig.cli.is_plain() || rig.cli == Grok || !rig.root.join("mine.started").exists());
}
