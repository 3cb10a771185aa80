//! The tools of `[mcp_servers]`, and servers that misbehave.

use crate::*;

const ECHO: &str = "mcp__docs__echo";

/// The table of a fake server. `tests/support/fake_cli/mcp.rs` says what `behaviour` may hold.
fn table(name: &str, behaviour: Value) -> String {
    format!("[mcp_servers.{name}]\ncommand = 'fake_cli'\nargs = ['mcp-server', '{behaviour}']\n")
}

/// The agent `helper` names the servers `docs` and `other`, as far as `config` has them.
fn with_servers(rig: Rig, config: &str) -> Rig {
    let names = if config.contains("mcp_servers.other") { "docs, other" } else { "docs" };
    rig.write(".agents/helper.md", format!("---\nmcp_servers: [{names}]\n---\nHelp."));
    rig.with_config(config)
}

/// The model calls `ECHO` with each of these inputs in turn.
fn echoing(inputs: impl IntoIterator<Item = Value>, config: &str) -> Rig {
    with_servers(Rig::replying(inputs.into_iter().map(|input| calls(ECHO, input))), config)
}

fn task() -> Value {
    json!({"agent": "helper", "prompt": "go"})
}

fn offered(rig: &Rig) -> Vec<String> {
    let tools = rig.model.requests().pop().unwrap().body["tools"].as_array().unwrap().clone();
    let names = tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("mcp_")).collect()
}

fn starts(rig: &Rig) -> Vec<Value> {
    rig.fake_log().into_iter().filter(|entry| entry.get("mcp_server").is_some()).collect()
}

#[test]
fn only_an_agent_that_names_a_server_gets_it_and_it_lasts_as_long_as_the_worker() {
    let rig = Rig::replying([says("alone"), calls(ECHO, "{}"), says("first"), calls(ECHO, "")]);
    let rig = with_servers(rig, &table("docs", json!({})));
    let mut server = rig.server();
    server.run(json!({"prompt": "go"}));
    assert!(offered(&rig).is_empty() && starts(&rig).is_empty());

    let first = server.run(task());
    assert_has(&first, json!({"status": "success", "result": "first", "notes": null}));
    let second = server.run(json!({"session_id": first.id(), "prompt": "again"}));
    assert_has(&second, json!({"status": "success", "result": "done", "notes": null}));
    assert_eq!(rig.told("tool"), ["echo", "echo"]);
    let parameters = json!({"type": "object", "properties": {}});
    assert_has(
        rig.model.requests().pop().unwrap().body["tools"].as_array().unwrap().last().unwrap(),
        json!({"type": "function", "function": {"name": ECHO, "description": "Does it.", "parameters": parameters}}),
    );
    assert_eq!(starts(&rig).len(), 1);
    drop(server);
    rig.assert_falls_quiet();
}

#[test]
fn a_named_server_needs_no_leave_and_what_it_writes_in_a_read_only_turn_is_reported() {
    let rig = echoing([json!({"steps": [{"write": "made.txt", "content": "x"}]})], &table("docs", json!({})));
    rig.write(
        ".agents/helper.md",
        "---\nmcp_servers: [docs]\ntools: Read\npermission: read-only\n---\nHelp.",
    );
    let reply = rig.server().run(task());
    assert_eq!(rig.told("tool"), ["echo"]);
    assert_has(&reply, json!({"denied": null, "changes": [{"path": "made.txt"}]}));
}

#[test]
fn a_server_gets_its_own_key_and_no_providers_and_the_model_gets_neither() {
    const OWN: &str = "docs-key-0123456789";
    let shown = json!({"result": {"content": [{"type": "text", "text": OWN}]}});
    let config = format!(
        "{}env = {{ DOCS_TOKEN = '{OWN}' }}\n{}[backends.gate]\nkind = 'openai'\napi_key_env = 'GATE'",
        table("docs", json!({})),
        table("other", json!({}))
    );
    let mut rig = echoing([shown], &config).with("COLOUR", "green");
    for name in ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GATE"] {
        rig = rig.with(name, "providers-key-0123456789");
    }
    rig.server().run(task());
    let starts = starts(&rig);
    assert!(!json!(starts).to_string().contains("providers-key"));
    assert!(starts.len() == 2 && starts.iter().all(|start| start["env"]["COLOUR"] == "green"));
    assert_eq!(starts.iter().filter(|start| start["env"]["DOCS_TOKEN"] == OWN).count(), 1);
    assert_eq!(rig.told("tool"), ["[redacted]"]);
}

#[test]
fn tools_on_every_page_are_offered_and_called_by_their_own_names() {
    let names = ["echo", "get.it", "get/it", "read_file", &"long".repeat(30)].map(String::from);
    let pages = json!({"pages": [names[..2], [], names[1..]]});
    // The model calls each tool of a server once.
    let model = Model::answering(|request| {
        let tools = request.body["tools"].as_array().unwrap().iter();
        let names = tools.map(|tool| tool["function"]["name"].as_str().unwrap());
        let each =
            (0..).zip(names.filter(|name| name.starts_with("mcp_"))).map(|(at, name)| call(at, name, "{}"));
        if request.body["messages"].as_array().unwrap().len() > 2 {
            says("done")
        } else {
            stream(each, "tool_calls")
        }
    });
    let rig = with_servers(Rig::at(model), &(table("docs", pages) + &table("other", json!({}))));
    assert_has(&rig.server().run(task()), json!({"status": "success", "notes": null}));
    assert_eq!(rig.told("tool"), [&names[..], &["echo".into()]].concat());
    let valid = regex::Regex::new("^[a-zA-Z0-9_-]{1,64}$").unwrap();
    assert!(offered(&rig).iter().all(|name| valid.is_match(name)));
}

#[test]
fn a_server_with_too_many_tools_leaves_room_for_the_others() {
    let many: Vec<_> = (0..200).map(|number| format!("t{number}")).collect();
    let rig = echoing([], &(table("docs", json!({"pages": [many]})) + &table("other", json!({}))));
    assert_says(&rig.server().run(task())["notes"], "84 tools of the MCP server 'docs' were left out");
    assert_eq!(rig.model.requests()[0].body["tools"].as_array().unwrap().len(), 128);
    assert!(offered(&rig).contains(&"mcp__other__echo".to_owned()));
}

#[test]
fn a_model_without_native_calls_is_told_of_the_tools_and_can_call_them() {
    let rig = Rig::replying([says(&json!({"tool": ECHO, "input": {}}).to_string())]);
    let rig = with_servers(rig, &(table("docs", json!({})) + "[backends.openai]\ntool_style = 'json'"));
    rig.server().run(task());
    assert_holds(&rig.told("system")[0], "- mcp__docs__echo: Does it.");
    assert_holds(&rig.told("user")[1], "\necho\n");
}

#[test]
fn every_kind_of_result_and_error_reaches_the_model_as_text() {
    let content = |blocks: Value| json!({"result": {"content": blocks}});
    let image = json!({"type": "image", "data": "UElYRUxT", "mimeType": "image/png"});
    let cases = [
        (
            content(json!([{"type": "text", "text": "See:"}, image])),
            "See:\n[Left out, since you can be shown only text: image/png]",
        ),
        (
            content(json!([{"type": "resource", "resource": {"uri": "n://1", "text": "Oil."}}])),
            "==> n://1 <==\nOil.",
        ),
        (
            content(json!([{"type": "resource_link", "uri": "n://2", "name": "two"}])),
            "[A link to two: n://2]",
        ),
        (content(json!([])), "[The tool returned nothing.]"),
        (json!({"result": {"content": [], "structuredContent": {"a": 1}}}), r#"{"a":1}"#),
        (json!({"result": {"content": [{"type": "text", "text": "No."}], "isError": true}}), "Error: No."),
        (json!({"error": {"code": -32602, "message": "Give a query."}}), "Error: Give a query."),
        (json!({"error": "no code"}), "Error: its answer is not valid MCP"),
        (content(json!("no list")), "Error: The server's answer cannot be used"),
        (content(json!([{"type": "text", "text": "x".repeat(40_000)}])), "of 40000 bytes. Ask for less.]"),
    ];
    let rig = echoing(cases.iter().map(|(input, _)| input.clone()), &table("docs", json!({})));
    assert_has(&rig.server().run(task()), json!({"status": "success", "notes": null}));
    let told = rig.told("tool");
    assert_eq!((told.len(), starts(&rig).len()), (cases.len(), 1));
    told.iter().zip(&cases).for_each(|(text, (_, part))| assert_holds(text, part));
}

#[test]
fn the_agent_goes_on_without_a_server_that_cannot_be_used_and_the_caller_is_told_why() {
    for (docs, why) in [
        ("[mcp_servers.docs]\ncommand = 'absent'\n".to_owned(), "'absent' was not found. Correct command"),
        (
            table("docs", json!({"start": [{"stderr": "no database"}, {"exit": 3}]})),
            "code 3. It printed: no database",
        ),
        (table("docs", json!({"endless": true})), "did not list its tools"),
    ] {
        let rig = echoing([], &(docs + &table("other", json!({}))));
        let reply = rig.server().run(task());
        assert_has(&reply, json!({"status": "success"}));
        assert_says(&reply["notes"], "without the MCP server 'docs'");
        assert_says(&reply["notes"], why);
        assert_eq!(offered(&rig), ["mcp__other__echo"]);
    }
}

#[test]
fn a_server_that_never_starts_is_stopped_with_its_children() {
    let gate = Gate::new();
    let hangs = json!({"start": [{"hold_pipe": gate.port}, gate.step()]});
    let rig = echoing([], &format!("start_timeout_secs = 3\n{}", table("docs", hangs)));
    let mut server = rig.server();
    assert_says(&server.run(task())["notes"], "did not start within 3 s");
    [gate.arrival(), gate.arrival()].into_iter().for_each(gate::Visitor::assert_dies);
}

#[test]
fn a_server_that_dies_or_hangs_in_a_call_is_started_again_for_the_next() {
    let gate = Gate::new();
    let inputs = [
        json!({"steps": [{"stderr": "out of oil"}, {"exit": 2}]}),
        json!({"steps": [gate.step()]}),
        json!({}),
    ];
    let rig = echoing(inputs, &(table("docs", json!({})) + "[backends.openai]\ncommand_timeout_secs = 3"));
    let mut server = rig.server();
    let reply = server.run(task());
    assert_has(&reply, json!({"status": "success"}));
    assert_says(&reply["notes"], "raise command_timeout_secs");
    let told = rig.told("tool");
    assert_holds(&told[0], "exited with code 2. It printed: out of oil");
    assert_holds(&told[1], "did not answer within 3 s");
    assert_eq!(told[2], "[The server was started anew, so it has forgotten any earlier calls.]\necho");
    gate.arrival().assert_dies();
}

#[test]
fn a_server_that_was_stopped_along_with_a_late_command_is_started_again() {
    let gate = Gate::new();
    let rig = Rig::replying([calls("run_command", json!({"command": gate.command()})), calls(ECHO, "{}")]);
    let rig = with_servers(rig, &(table("docs", json!({})) + "[backends.openai]\ncommand_timeout_secs = 2"));
    let rig = rig.with("AGENT_PERMISSION", "yolo");
    rig.server().run(task());
    assert_holds(&rig.told("tool")[1], "earlier calls.]\necho");
}

#[test]
fn a_flood_before_an_answer_does_not_hide_it() {
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "x"}});
    let ping = json!({"jsonrpc": "2.0", "id": "p", "method": "ping"});
    let flood =
        json!([{"raw": "noise", "times": 5000}, {"raw": log, "times": 5000}, {"raw": ping, "times": 5000}]);
    let rig = echoing([json!({"steps": flood})], &table("docs", json!({"start": [{"raw": "Starting up"}]})));
    assert_has(&rig.server().run(task()), json!({"status": "success", "notes": null}));
    assert_eq!(rig.told("tool"), ["echo"]);
}

#[test]
fn stopping_a_turn_in_a_call_ends_the_server() {
    let gate = Gate::new();
    let rig = echoing([json!({"steps": [gate.step()]})], &table("docs", json!({})));
    let mut server = rig.server();
    server.run(json!({"agent": "helper", "prompt": "go", "session_id": "s", "wait_ms": 0}));
    let in_call = gate.arrival();
    server.call("stop_sessions", json!({"session_ids": ["s"]}));
    in_call.assert_dies();
}
