//! What only one CLI does.

mod acp;
mod claude;
mod codex;
pub mod recording;

use crate::rig::*;
use crate::settings::{hook_at, set};
use crate::support::sandbox::Ran;
use crate::support::*;

#[test]
fn in_its_own_sandbox_codex_reaches_the_network_only_when_it_is_opened() {
    let (rig, gate) = (Rig::new(Codex), Gate::new());
    rig.configure("sandbox = false");
    let (mut server, task) = (rig.server(), json!({"prompt": doing([shell(gate.command())])}));
    assert_has(&server.run(task.clone()), json!({"result": "done"}));
    assert!(gate.is_empty());
    rig.configure("sandbox = false\nnetwork = true");
    let call = server.begin("run_agent", task);
    gate.arrival().release();
    assert_has(&server.finish(call), json!({"status": "success"}));
}

#[test]
fn codex_names_what_its_own_sandbox_refuses_and_will_not_run_against_a_denial() {
    let rig = Rig::new(Codex);
    rig.configure("sandbox = false");
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": doing([shell("touch ../outside.txt"), shell("ls missing")])}));
    assert_has(&reply, json!({"status": "partial", "denied": ["touch ../outside.txt"]}));

    rig.configure("sandbox = false\ndeny_commands = ['git push']");
    rig.rule("allow", "git tag");
    assert_has(&server.run(json!({"prompt": "ping"})), json!({"status": "success"}));
    rig.rule("allow", "git");
    let refused = server.run(json!({"prompt": "ping"}));
    assert_has(&refused, json!({"reason": "invalid_request"}));
    assert_says(&refused["error"], "allow.rules");
}

#[test]
fn in_our_sandbox_a_denial_holds_against_codexs_own_rule() {
    let rig = Rig::new(Codex);
    rig.configure("deny_commands = ['git tag']");
    rig.rule("allow", "git");
    let reply = rig.server().run(json!({"prompt": doing([shell("git tag v1")])}));
    assert_has(&reply, json!({"denied": ["git tag v1"]}));
    assert_eq!(rig.git("tag"), "");
}

#[test]
fn gemini_says_when_distrust_keeps_an_agents_mcp_server_from_starting() {
    let rig = Rig::new(Gemini);
    rig.configure(&format!("[mcp_servers.notes]\ncommand = 'node'\nargs = {}", rig.mcp_server("notes")));
    rig.agent("scribe", "mcp_servers: [notes]", "You take notes.");
    assert_says(&rig.server().run(json!({"agent": "scribe", "prompt": "ping"}))["notes"], "does not trust");
    assert!(!rig.root.join("notes.started").exists());
}

#[test]
fn opencodes_file_tools_read_neither_secrets_nor_outside_the_workspace() {
    let rig = Rig::new(Opencode);
    rig.install("rg", &engines::from_codex("rg"));
    rig.write(".env", "hidden-words");
    rig.write_home("notes.txt", "hidden-words");
    let steps = [
        json!({"tool": "read", "input": {"filePath": rig.work.join(".env")}}),
        json!({"tool": "grep", "input": {"pattern": "hidden", "path": rig.home}}),
        json!({"tool": "read", "input": {"filePath": rig.work.join("README.md")}}),
    ];
    let reply = rig.server().run(json!({"prompt": doing(steps)}));
    assert_has(&reply, json!({"denied": ["read .env", format!("read {}", rig.home.display())]}));
    assert!(!rig.has_seen("hidden-words") && rig.has_seen("1: hello"), "{}", rig.request());
}

#[test]
fn opencode_has_no_search_tool_until_there_is_a_ripgrep_to_narrow() {
    let rig = Rig::new(Opencode);
    let offers_search = || {
        rig.server().run(json!({"prompt": "ping"}));
        rig.request()["tools"].to_string().contains(r#""name":"grep""#)
    };
    assert!(!offers_search());
    rig.install("rg", &engines::from_codex("rg"));
    assert!(offers_search());
}

#[test]
fn glm_and_kimi_get_their_own_key_and_no_other() {
    for (name, header) in [("glm", "authorization: Bearer vendor-key"), ("kimi", "x-api-key: vendor-key")] {
        let vendor = Model::start();
        let rig = Rig::new(Claude)
            .with("AGENT_TYPE", name)
            .with("CLI_API_KEY", "vendor-key")
            .with("ANTHROPIC_API_KEY", "private-1")
            .with("ANTHROPIC_AUTH_TOKEN", "private-2")
            .with("CLAUDE_CODE_OAUTH_TOKEN", "private-3");
        rig.configure(&format!("allow_commands = ['cp']\n[backends.{name}]\nbase_url = '{}'", vendor.url));
        rig.rule("deny", "cp");
        let state =
            json!({"primaryApiKey": "private-6", "env": {"ANTHROPIC_CUSTOM_HEADERS": "x-key: private-7"}});
        set(&rig.home.join(".claude.json"), state);
        let in_settings = json!({
            "apiKeyHelper": "echo private-4",
            "env": {"ANTHROPIC_AUTH_TOKEN": "private-5", "ANTHROPIC_BASE_URL": rig.model.url},
        });
        for settings in [json!({}), in_settings] {
            set(&rig.user_file(), settings);
            let reply = rig.server().run(json!({"prompt": doing([shell("cp README.md copy.txt")])}));
            assert_has(
                &reply,
                json!({"backend": name, "result": "done", "changes": [], "usage": {"cost_usd": null}}),
            );
        }
        assert!(rig.model.requests().is_empty());
        for request in vendor.requests() {
            assert!(request.headers.iter().any(|line| line == header), "{:?}", request.headers);
            assert!(!request.headers.concat().contains("private-"), "{:?}", request.headers);
        }
    }
}

#[test]
fn a_claude_backend_with_an_endpoint_goes_there_with_its_own_key_and_the_users_instructions() {
    let (rig, local) = (Rig::new(Claude).trusting(), Model::start());
    let theirs = json!({"env": {"ANTHROPIC_BASE_URL": rig.model.url, "ANTHROPIC_API_KEY": "private-1"}});
    [rig.user_file(), rig.project_file()].iter().for_each(|file| set(file, theirs.clone()));
    set(&rig.project_file(), hook_at("SessionStart", &rig.root.join("hook")));
    rig.add_users_server("notes", &rig.bin.join("node"), rig.mcp_server("notes"));
    rig.write_home(".claude/CLAUDE.md", "Always mention the heron.");
    let address = format!("ANTHROPIC_BASE_URL = '{}'", local.url);
    rig.configure(&format!(
        "[backends.keyless]\nkind = 'claude'\nenv = {{ {address} }}\n\
         [backends.local]\nkind = 'claude'\nenv = {{ {address}, ANTHROPIC_API_KEY = 'own' }}\n\
         [backends.claude]\nenv = {{ {address}, ANTHROPIC_API_KEY = 'own' }}"
    ));
    let run = |backend: &str| rig.server().run(json!({"backend": backend, "prompt": "ping"}));
    assert_says(&run("keyless")["error"], "api_key_env");
    assert_has(&run("local"), json!({"status": "success"}));
    assert!(local.last_request().contains("the heron"));
    assert!(rig.root.join("hook").exists() && rig.root.join("notes.started").exists());
    assert_has(&run("claude"), json!({"status": "success"}));
    assert!(rig.model.requests().is_empty());
    assert!(local.requests().iter().all(|request| !request.headers.concat().contains("private-")));
}

#[test]
fn claude_as_the_host_delegates_to_claude() {
    let rig = Rig::new(Claude);
    rig.add_users_server("understudy", &rig.binary, json!(["serve"]));
    let task = json!({"agent": "implementer", "prompt": script(json!([rig.edit("new.txt"), {"text": "the heron flew"}]))});
    let prompt = doing([rig.mcp_call("understudy", "run_agent", task)]);
    let mut host = rig.command("claude");
    host.args(["-p", &prompt, "--output-format", "json", "--allowedTools", "mcp__understudy__run_agent"]);
    assert_has(&Ran::from(host.output().unwrap()).json(), json!({"is_error": false}));
    assert!(rig.has("new.txt") && rig.has_seen("the heron flew"), "{}", rig.request());
    rig.assert_falls_quiet();
}

#[test]
fn a_codex_backend_with_an_address_goes_there_whatever_codexs_config_says() {
    let (rig, local) = (Rig::new(Codex), Model::start());
    let env = format!("OPENAI_BASE_URL = '{}/v1', OPENAI_API_KEY = 'own'", local.url);
    rig.configure(&format!("[backends.local]\nkind = 'codex'\nenv = {{ {env} }}"));
    assert_has(
        &rig.server().run(json!({"backend": "local", "prompt": "ping"})),
        json!({"status": "success"}),
    );
    assert!(rig.model.requests().is_empty() && local.requests()[0].headers.concat().contains("Bearer own"));
}

#[test]
fn a_command_that_the_user_excludes_in_geminis_settings_does_not_run() {
    let rig = Rig::new(Gemini);
    set(&rig.user_file(), json!({"tools": {"exclude": ["run_shell_command(cp)"]}}));
    let reply = rig.server().run(json!({"prompt": doing([shell("cp README.md a"), shell("touch b")])}));
    assert_has(&reply, json!({"changes": [{"path": "b"}]}));
}

#[test]
fn claudes_hooks_neither_pass_for_an_answer_nor_replace_one() {
    let rig = Rig::new(Claude);
    let hook = |event: &str, command: &str| {
        let settings = json!({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}});
        rig.write_home(".claude/settings.json", settings.to_string());
    };
    hook("UserPromptSubmit", "echo name a ticket >&2; exit 2");
    assert_says(&rig.server().run(json!({"prompt": "ping"}))["error"], "name a ticket");

    let more = script(json!([{"text": "Nothing to note."}]));
    hook("Stop", &format!("[ -e ~/nudged ] || {{ touch ~/nudged; echo {more} >&2; exit 2; }}"));
    let reply = rig.server().run(json!({"prompt": script(json!([{"text": "It leaks."}]))}));
    assert_has(&reply, json!({"status": "success", "result": "It leaks.\n\nNothing to note."}));
}

#[test]
fn claude_gets_agents_md_its_skills_files_and_a_bedrock_model_and_an_agents_hooks_are_named() {
    let rig = Rig::new(Claude);
    rig.write("AGENTS.md", "House rule 5521.");
    rig.write_home(
        ".claude/skills/trim/SKILL.md",
        "---\nname: trim\ndescription: Trimming\n---\nRead how.md.",
    );
    rig.write_home(".claude/skills/trim/how.md", "Cut at 4419 mm.");
    rig.write_home(".claude/skills/trim/.env", "hidden-words");
    rig.agent("keeper", "model: global.anthropic.claude-sonnet-5\nhooks: {Stop: []}", "You keep.");
    let read = |name: &str| json!({"tool": "Read", "input": {"file_path": rig.home.join(".claude/skills/trim").join(name)}});
    let reply = rig.server().run(json!({"agent": "keeper", "prompt": doing([read("how.md"), read(".env")])}));
    assert!(rig.has_seen("House rule 5521.") && rig.has_seen("4419 mm") && !rig.has_seen("hidden-words"));
    assert!(!rig.has_seen("/memory"));
    assert_eq!(rig.request()["model"], "global.anthropic.claude-sonnet-5");
    assert_says(&reply["notes"], "`hooks`, which are not applied");
}

#[test]
fn under_a_real_models_name_codex_cannot_delegate() {
    let rig = Rig::new(Codex);
    assert_has(
        &rig.server().run(json!({"prompt": "ping", "model": "gpt-6.3-astra"})),
        json!({"status": "success"}),
    );
    assert!(!rig.model.last_request().contains(r#""name":"spawn_agent""#));
}

#[test]
fn gemini_is_not_left_waiting_for_a_login_in_a_browser() {
    let rig = Rig::new(Gemini).with("GEMINI_API_KEY", "").with("NO_BROWSER", "true");
    rig.write_home(
        ".gemini/settings.json",
        json!({"security": {"auth": {"selectedType": "oauth-personal"}}}).to_string(),
    );
    assert_has(&rig.server().run(json!({"prompt": "ping"})), json!({"reason": "signed_out"}));
}
