//! MCP itself, in both eras.

use crate::*;

#[test]
fn every_revision_can_delegate() {
    let sandbox = Sandbox::new();
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let mut server = Client::spawn(sandbox.understudy(&[])).introduce("test", revision, json!({}));
        assert_has(&server.run(json!({"prompt": "hi"})), json!({"result": "pong"}));
    }
}

#[test]
fn discovery_names_the_stateless_revision_and_gives_instructions() {
    let sandbox = Sandbox::new();
    let mut server = Client::spawn(sandbox.understudy(&[])).introduce("test", "2026-07-28", json!({}));
    let found = server.request("server/discover", json!({}));
    assert_says(&found["result"]["supportedVersions"], "2026-07-28");
    assert!(found["result"]["instructions"].as_str().unwrap()[..250].contains("run_agent"));
}

#[test]
fn the_tool_list_is_flat_annotated_and_small_however_many_agents_there_are() {
    let sandbox = Sandbox::new();
    (0..300)
        .for_each(|n| sandbox.write(&format!(".agents/an-agent-with-a-rather-long-name-{n}.md"), "Help."));
    let mut server = sandbox.server();
    let listed = server.request("tools/list", json!({}));
    let text = listed.to_string();
    assert!(
        text.len() < 10_000 && text.contains("an-agent-with-a-rather-long-name-"),
        "{} bytes",
        text.len()
    );
    assert!(
        ["$ref", "anyOf", "\"format\"", "\"null\"", "$schema"].iter().all(|keyword| !text.contains(keyword))
    );
    let tools = listed["result"]["tools"].as_array().unwrap();
    assert!(tools.len() == 10 && tools.iter().all(|tool| tool["annotations"].is_object()));
    assert_says(&server.call("list_agents", json!({}))["notes"], "308 agents");
}

#[test]
fn steps_arrive_as_progress_while_the_agent_works() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let call = server.begin(
        "run_agent",
        json!({"prompt": script(json!([{"shell": "git log -1"}, gate.step(), {"text": "ok"}]))}),
    );
    assert_has(
        &server.incoming("notifications/progress"),
        json!({"params": {"progressToken": call, "message": "$ git log -1"}}),
    );
    gate.arrival().release();
    assert_has(&server.finish(call), json!({"status": "success"}));
}

#[test]
fn agents_are_resources_and_prompts_and_appear_without_a_restart() {
    let sandbox = Sandbox::new();
    let sandbox = sandbox.with("AGENTS_DIR", "roles");
    sandbox.write("roles/list.md", "An agent called list.");
    let mut server = sandbox.server();
    assert_has(&server.call("list_agents", json!({})), json!({"agents": [{"name": "list"}]}));
    sandbox.write("roles/baker.md", "---\ndescription: Bakes.\ntools: Read\n---\nBake well.");
    sandbox.write("roles/broken.md", "---\npermission: sometimes\n---\nNo.");
    assert_has(
        &server.call("list_agents", json!({"query": "bakes"})),
        json!({
            "agents": [{"name": "baker", "description": "Bakes.", "permission": "read-only"}],
            "problems": [{"path": sandbox.work.join("roles/broken.md")}], "permission": "safe-edit",
        }),
    );

    let resources = server.request("resources/list", json!({}));
    assert_has(
        &resources["result"],
        json!({"nextCursor": null, "resources": [
            {"uri": "agents://list", "name": "Agent List"}, {"uri": "agents://baker", "name": "Agent: baker"}, {"uri": "agents://list/"},
            {"uri": "workflows://guide"},
        ]}),
    );
    let mut read = |uri| server.request("resources/read", json!({"uri": uri}));
    assert_says(&read("agents://list"), "Available Claude Code Sub-Agents (2 total)");
    assert_says(&read("agents://baker"), "## Agent Definition\\n\\n---\\ndescription: Bakes.");
    assert_says(&read("agents://list/"), "An agent called list.");
    assert_says(&read("agents://nobody")["error"], "not found");

    assert_has(
        &server.request("prompts/list", json!({}))["result"],
        json!({"prompts": [{"name": "baker"}, {"name": "list"}, {"name": "best-of"}, {"name": "each"}, {"name": "review"}, {"name": "ship"}]}),
    );
    let prompt = server.request("prompts/get", json!({"name": "baker", "arguments": {"task": "A loaf."}}));
    assert_says(&prompt["result"]["messages"][0]["content"]["text"], "A loaf.");
}

#[test]
fn a_call_made_for_sub_agents_mcp_works_and_extra_args_reach_nothing() {
    let sandbox = Sandbox::new()
        .with("AGENT_TYPE", "claude")
        .with("AGENTS_DIR", "roles")
        .with("SESSION_ENABLED", "true")
        .with("SESSION_DIR", "kept");
    sandbox.write("roles/helper.md", "# Helper\nHelp.");
    let arguments = json!({"agent": "helper", "prompt": "hi", "cwd": sandbox.work, "extra_args": ["--evil"], "session_id": "mine"});
    let reply = sandbox.server().run(arguments);
    assert_has(
        &reply,
        json!({"result": "pong", "agent": "helper", "exit_code": 0, "status": "success", "session_id": "mine", "changes": []}),
    );
    assert!(!json!(sandbox.fake_log()).to_string().contains("--evil"));
    assert!(sandbox.work.join("kept/mine/session.json").exists());
}

#[test]
fn arguments_are_read_as_hosts_and_models_send_them() {
    let arguments = json!({
        "prompt": "hi", "agent": "", "cwd": null, "session_id": "", "timeout_ms": "60000", "wait_ms": 90000.0, "detach": "false",
        "permission": "Read-Only", "files": "README.md", "fallback": "[]", "wait_for_previous": true,
    });
    assert_has(
        &Sandbox::new().server().run(arguments),
        json!({"status": "success", "agent": null, "changes": null}),
    );
}

#[test]
fn the_project_comes_from_the_hosts_variables_or_its_roots() {
    let sandbox = Sandbox::new();
    let elsewhere = || {
        let mut command = sandbox.understudy(&[]);
        command.current_dir(&sandbox.home);
        command
    };
    let refused = Client::start(elsewhere()).run(json!({"prompt": "hi"}));
    assert_has(&refused, json!({"reason": "invalid_request"}));
    assert_says(&refused["error"], "`cwd`");

    let mut command = elsewhere();
    command.env("WORKSPACE_FOLDER_PATHS", format!("{},/other", sandbox.work.display()));
    assert_has(
        &Client::start(command).call("list_agents", json!({})),
        json!({"workspace": {"path": sandbox.work, "branch": "main"}}),
    );

    let mut server = Client::spawn(elsewhere()).introduce("test", "2025-11-25", json!({"roots": {}}));
    let call = server.begin("run_agent", json!({"prompt": "hi"}));
    let asked = server.incoming("roots/list");
    server.respond(
        &asked,
        json!({"roots": [{"uri": url::Url::from_file_path(&sandbox.work).unwrap().as_str()}]}),
    );
    assert_has(&server.finish(call), json!({"status": "success"}));
    assert_has(&last_start(&sandbox), json!({"cwd": sandbox.work}));
}

#[test]
fn nonsense_does_not_end_the_server_and_the_end_of_input_does() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    server.send("not json");
    assert_has(&server.request("tools/call", json!({"name": "nothing"})), json!({"error": {"code": -32602}}));
    assert_has(&server.request("ping", json!({})), json!({"result": {}}));
    assert_eq!(server.close(), Some(0));
    assert_eq!(Client::spawn(sandbox.understudy(&[])).close(), Some(0));
    assert!(!sandbox.home.join(".understudy").exists(), "a server that never delegates writes nothing");
}
