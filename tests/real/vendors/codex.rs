//! codex under a real model's name, where the model calls its tools from scripts.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use super::recording::{in_utf16, replying, run_recorded};
use crate::rig::*;
use crate::settings::set;
use crate::support::*;

const MODEL: &str = "gpt-6.3-astra";
const OWN_SANDBOX: &str = "sandbox = false";

fn message(phase: &str, text: &str) -> Value {
    let content = [json!({"type": "output_text", "text": text})];
    json!({"type": "message", "id": format!("msg_{}", hex::encode(text)), "role": "assistant", "phase": phase, "content": content})
}

fn javascript(id: &str, code: &str) -> Value {
    json!({"type": "custom_tool_call", "id": format!("ctc_{id}"), "call_id": id, "name": "exec", "input": code})
}

fn function(id: &str, name: &str, arguments: Value) -> Value {
    json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments.to_string()})
}

/// A script that runs one command and prints its result.
fn command(id: &str, line: &str) -> Value {
    javascript(
        id,
        &format!("text(await tools.exec_command({}))", json!({"cmd": line, "yield_time_ms": 30000})),
    )
}

fn patch(id: &str, path: &str) -> Value {
    let patch = json!(format!("*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch"));
    javascript(id, &format!("text(await tools.apply_patch({patch}))"))
}

/// The events of one reply.
fn reply(items: &[Value]) -> Vec<Value> {
    let usage = json!({"input_tokens": 11, "output_tokens": 7, "total_tokens": 18});
    let mut events = vec![json!({"type": "response.created", "response": {"id": "r"}})];
    events.extend(
        items
            .iter()
            .map(|item| json!({"type": "response.output_item.done", "output_index": 0, "item": item})),
    );
    events.push(json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}));
    events
}

fn done() -> Vec<Value> {
    reply(&[message("final_answer", "Done.")])
}

/// A model that makes these calls, one in each reply, and then answers.
fn codex_calling(calls: &[Value]) -> Rig {
    codex_with(calls.chunks(1).map(reply).chain([done()]).collect())
}

fn codex_with(replies: Vec<Vec<Value>>) -> Rig {
    Rig::on(Codex, replying(replies))
}

fn task() -> Value {
    json!({"prompt": "Go.", "model": MODEL})
}

fn run(rig: &Rig, config: &str) -> Reply {
    rig.configure(config);
    rig.server().run(task())
}

/// codex runs a hook only once its user has trusted it, which its config records by a hash.
fn add_hook(rig: &Rig, event: &str, command: &str) {
    let hooks = json!({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}});
    rig.write_home(".codex/hooks.json", hooks.to_string());
    let piped = std::process::Stdio::piped;
    let mut codex = rig
        .command("codex")
        .arg("app-server")
        .stdin(piped())
        .stdout(piped())
        .stderr(piped())
        .spawn()
        .unwrap();
    let mut input = codex.stdin.take().unwrap();
    let mut output = serde_json::Deserializer::from_reader(codex.stdout.take().unwrap()).into_iter::<Value>();
    let mut call = |method: &str, params: Value| {
        writeln!(input, "{}", json!({"id": method, "method": method, "params": params})).unwrap();
        output.by_ref().map(Result::unwrap).find(|message| message["id"] == method).unwrap()
    };
    call("initialize", json!({"clientInfo": {"name": "test", "version": "1"}}));
    let hook = &call("hooks/list", json!({"cwds": [rig.work]}))["result"]["data"][0]["hooks"][0];
    drop(input);
    codex.wait().unwrap();
    let state = json!({hook["key"].as_str().unwrap(): {"trusted_hash": hook["currentHash"]}});
    set(&rig.user_file(), json!({"hooks": {"state": state}}));
}

#[test]
fn a_scripts_patches_and_commands_are_judged_and_a_command_that_the_users_rule_forbids_is_named() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"});
    let rig = codex_with(vec![
        reply(&[reasoning, message("commentary", "Looking."), patch("add", "new.txt")]),
        reply(&[command("push", "git push")]),
        reply(&[command("copy", "cp README.md copy.txt")]),
        done(),
    ]);
    rig.rule("deny", "cp");
    assert_has(
        &run_recorded(&rig, "scripts", "", task()),
        json!({"result": "Done.", "denied": ["git push", "cp README.md copy.txt"], "changes": [{"path": "new.txt"}]}),
    );
}

#[test]
fn parallel_calls_are_each_judged_and_their_changes_are_the_agents_in_either_sandbox() {
    let calls = ["echo a > a.txt", "git commit --allow-empty -m x", "echo b > b.txt"]
        .map(|line| format!("tools.exec_command({{cmd: '{line}', yield_time_ms: 30000}})"));
    let script = format!("text(await Promise.allSettled([{}]))", calls.join(", "));
    for config in ["", OWN_SANDBOX] {
        let rig = codex_with(vec![reply(&[javascript("all", &script), patch("add", "c.txt")]), done()]);
        let reply = run(&rig, config);
        let changes = ["a.txt", "b.txt", "c.txt"].map(|path| json!({"path": path}));
        assert_has(&reply, json!({"denied": ["git commit --allow-empty -m x"], "changes": changes}));
        assert_eq!(rig.cli(&["undo", &reply.id()]).code, Some(0));
        assert_eq!(rig.git("status --porcelain"), "");
    }
}

#[test]
fn a_write_that_its_own_sandbox_stops_in_a_script_is_named() {
    let rig = codex_calling(&[command("outside", "touch ../outside.txt"), command("missing", "ls missing")]);
    let reply = run_recorded(&rig, "own_sandbox", OWN_SANDBOX, task());
    assert_has(&reply, json!({"status": "partial", "denied": ["touch ../outside.txt"]}));
}

#[test]
fn a_refusal_is_named_although_its_script_outlived_its_call() {
    let script = "await yield_control(); await tools.exec_command({cmd: 'cp README.md copy.txt'})";
    let rig = codex_calling(&[javascript("long", script), function("wait", "wait", json!({"cell_id": "1"}))]);
    rig.rule("deny", "cp");
    assert_has(&run(&rig, ""), json!({"denied": ["cp README.md copy.txt"]}));
}

#[cfg(target_os = "linux")]
#[test]
fn its_own_sandbox_failing_to_start_is_no_success() {
    let rig = codex_calling(&[command("list", "ls")]);
    let help = "[ \"$1\" = --help ] && echo --argv0 --perms --as-pid-1 --ro-bind-fd && exit";
    rig.install_script(
        "bwrap",
        &format!("{help}\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1"),
    );
    let reply = run_recorded(&rig, "broken_sandbox", OWN_SANDBOX, task());
    assert_has(&reply, json!({"status": "partial", "denied": ["ls"]}));
    assert_says(&reply["notes"], "setting up uid map");
}

#[test]
fn a_command_that_may_leave_its_own_sandbox_is_judged_in_the_folder_that_it_names() {
    let touch = |id: &str, folder: &str| {
        let call = json!({"cmd": "touch made", "workdir": folder, "sandbox_permissions": "require_escalated", "justification": "x"});
        javascript(id, &format!("text(await tools.exec_command({call}))"))
    };
    let rig = codex_calling(&[touch("inside", "app"), touch("outside", "..")]);
    rig.write("app/main.txt", "");
    assert_has(&run(&rig, OWN_SANDBOX), json!({"reason": "denied", "changes": [{"path": "app/made"}]}));
    assert!(!rig.has("../made"));
}

#[test]
fn an_answer_in_pieces_is_whole_and_what_is_sent_meanwhile_is_a_note() {
    let rig = codex_with(vec![
        reply(&[message("partial_answer", "One."), command("list", "ls")]),
        reply(&[function("send", "send_message_to_user_async", json!({"message": "The disk is full."}))]),
        reply(&[message("final_answer", "Two."), message("commentary", "Leaving.")]),
    ]);
    let reply = run_recorded(&rig, "pieces", "", task());
    assert_has(&reply, json!({"status": "success", "result": "One.\n\nTwo."}));
    assert_says(&reply["notes"], "The disk is full.");
}

#[test]
fn an_overload_that_codex_gives_up_on_costs_no_part_of_the_answer() {
    let error = json!({"code": "server_is_overloaded", "message": "Overloaded"});
    let rig = codex_with(vec![
        reply(&[message("partial_answer", "One."), command("list", "ls")]),
        vec![json!({"type": "response.failed", "response": {"id": "r", "error": error}})],
        reply(&[message("final_answer", "Two.")]),
    ]);
    assert_has(&run(&rig, ""), json!({"status": "success", "result": "One.\n\nTwo."}));
    assert_holds(&rig.model.last_request(), "Carry on");
}

#[test]
fn the_pieces_of_a_failed_turn_are_no_part_of_the_next_turns_answer() {
    let error = json!({"code": "invalid_prompt", "message": "No."});
    let rig = codex_with(vec![
        reply(&[message("partial_answer", "One."), command("list", "ls")]),
        vec![json!({"type": "response.failed", "response": {"id": "r", "error": error}})],
        done(),
    ]);
    let mut server = rig.server();
    let failed = server.run(task());
    assert_has(&failed, json!({"status": "error"}));
    assert_has(
        &server.run(json!({"session_id": failed.id(), "prompt": "Again."})),
        json!({"result": "Done."}),
    );
}

#[test]
fn a_turn_with_no_final_answer_is_partial() {
    for phase in ["partial_answer", "commentary"] {
        let rig = codex_with(vec![reply(&[message(phase, "So far.")])]);
        let reply = run_recorded(&rig, &format!("only_{phase}"), "", task());
        assert_has(&reply, json!({"status": "partial", "reason": "limit", "result": "So far."}));
    }
}

#[test]
fn an_answer_at_the_output_limit_is_partial() {
    let mut cut = reply(&[message("final_answer", "The first ha")]);
    let response = json!({"id": "r", "incomplete_details": {"reason": "max_output_tokens"}});
    *cut.last_mut().unwrap() = json!({"type": "response.incomplete", "response": response});
    let reply = run_recorded(&codex_with(vec![cut]), "output_limit", "", task());
    assert_has(&reply, json!({"status": "partial", "reason": "limit", "result": "The first ha"}));
}

#[test]
fn a_message_that_a_gateway_marks_as_incomplete_in_a_completed_reply_is_partial() {
    let mut cut = message("final_answer", "The first ha");
    cut["status"] = "incomplete".into();
    let reply = run(&codex_with(vec![reply(&[cut])]), "");
    assert_has(&reply, json!({"status": "partial", "reason": "limit", "result": "The first ha"}));
}

#[test]
fn a_message_that_never_ends_in_a_completed_reply_is_partial() {
    let mut events = reply(&[]);
    let begun = message("final_answer", "");
    let delta =
        json!({"type": "response.output_text.delta", "item_id": begun["id"], "delta": "The first ha"});
    events.splice(
        1..1,
        [json!({"type": "response.output_item.added", "output_index": 0, "item": begun}), delta],
    );
    let reply = run(&codex_with(vec![events]), "");
    assert_has(&reply, json!({"status": "partial", "reason": "limit", "result": "The first ha"}));
}

#[test]
fn its_hooks_neither_hide_a_refusal_nor_replace_an_answer() {
    let rig = codex_with(vec![done()]);
    add_hook(&rig, "UserPromptSubmit", "echo name a ticket >&2; exit 2");
    assert_says(&run_recorded(&rig, "prompt_blocked", "", task())["error"], "name a ticket");

    let rig = codex_with(vec![reply(&[message("final_answer", "It leaks.")]), done()]);
    add_hook(&rig, "Stop", "[ -e ~/nudged ] || { touch ~/nudged; echo Take notes. >&2; exit 2; }");
    let reply = run_recorded(&rig, "stop_hook", "", task());
    assert_has(&reply, json!({"status": "success", "result": "It leaks.\n\nDone."}));

    let rig = codex_calling(&[command("list", "ls")]);
    add_hook(&rig, "PreToolUse", "echo not now >&2; exit 2");
    assert_has(&run(&rig, ""), json!({"denied": ["ls"]}));
}

#[test]
fn a_sleep_that_is_longer_than_the_limit_on_silence_is_no_stall() {
    let mut sleep = function("nap", "sleep", json!({"duration_ms": 7000}));
    sleep["namespace"] = "clock".into();
    let reply = run_recorded(&codex_calling(&[sleep]), "sleep", "stall_timeout_secs = 5", task());
    assert_has(&reply, json!({"status": "success", "result": "Done."}));
}

/// A proxy in front of `model` that forbids WebSocket, and passes on the rest. Returns its address.
fn proxy_without_websocket(model: &Model) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let behind = model.url.trim_start_matches("http://").to_owned();
    let copy = |mut from: TcpStream, mut to: TcpStream| {
        std::thread::spawn(move || std::io::copy(&mut from, &mut to))
    };
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut first = [0];
            if client.peek(&mut first).is_ok() && first == *b"G" {
                client.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n").ok();
                std::thread::spawn(move || std::io::copy(&mut client, &mut std::io::sink()));
            } else {
                let server = TcpStream::connect(&behind).unwrap();
                copy(client.try_clone().unwrap(), server.try_clone().unwrap());
                copy(server, client);
            }
        }
    });
    address
}

#[test]
fn a_proxy_that_forbids_websocket_is_no_bad_login() {
    let rig = codex_with(vec![done()]);
    let address = format!("{}/v1", proxy_without_websocket(&rig.model));
    let provider =
        json!({"name": "proxied", "base_url": address, "supports_websockets": true, "stream_max_retries": 3});
    set(&rig.user_file(), json!({"model_provider": "proxied", "model_providers": {"proxied": provider}}));
    assert_has(
        &run_recorded(&rig, "no_websocket", "", task()),
        json!({"status": "success", "result": "Done."}),
    );
}

#[test]
fn it_may_read_its_skills_and_memories_but_not_the_secrets_among_them() {
    let cat = |id: &str, path: &str| command(id, &format!("cat ~/{path}"));
    let rig = codex_calling(&[
        cat("skill", ".agents/skills/trim/how.md"),
        cat("memory", ".codex/memories/MEMORY.md"),
        cat("secret", ".agents/skills/trim/.env"),
    ]);
    rig.write_home(
        ".agents/skills/trim/SKILL.md",
        "---\nname: trim\ndescription: Trimming wicks\n---\nRead how.md.",
    );
    rig.write_home(".agents/skills/trim/how.md", "Cut at 4419 mm.");
    rig.write_home(".agents/skills/trim/.env", "hidden-words");
    rig.write_home(".codex/memories/MEMORY.md", "The heron came twice.");
    let reply = run(&rig, "sandbox = false\ndeny_commands = ['git push']");
    assert_has(&reply, json!({"denied": ["cat ~/.agents/skills/trim/.env"]}));
    let request = rig.model.last_request();
    ["4419 mm", "The heron"].iter().for_each(|told| assert_holds(&request, told));
    assert!(!request.contains("hidden-words"));
}

#[test]
fn instructions_in_utf16_arrive_and_the_effort_ultra_brings_no_sub_agents() {
    let rig = codex_with(vec![done()]);
    rig.write("AGENTS.md", in_utf16("Rule of the café."));
    rig.write_home(".codex/AGENTS.md", in_utf16("Rule of the user."));
    let reply = rig.server().run(json!({"prompt": "Go.", "model": MODEL, "effort": "ultra"}));
    assert_has(&reply, json!({"status": "success", "notes": null}));
    let request = rig.model.last_request();
    // For this model, that is codex's name for the most effort.
    ["Rule of the café.", "Rule of the user.", r#""effort":"xhigh""#]
        .iter()
        .for_each(|sent| assert_holds(&request, sent));
    assert!(!request.contains(r#""name":"spawn_agent""#));
}
