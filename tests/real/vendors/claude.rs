//! claude with a model that thinks, meets its limits and breaks off, and with a user's real settings.

use super::recording::{in_utf16, replying, run_recorded};
use crate::rig::*;
use crate::settings::set;
use crate::support::*;

fn text(text: &str) -> [Value; 2] {
    [json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text})]
}

fn thinking() -> [Value; 2] {
    [
        json!({"type": "thinking", "thinking": "", "signature": "s"}),
        json!({"type": "thinking_delta", "thinking": "Hm."}),
    ]
}

fn call(id: &str, name: &str, input: Value) -> [Value; 2] {
    let start = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
    [start, json!({"type": "input_json_delta", "partial_json": input.to_string()})]
}

/// The events of one reply. Each block is its start and its one delta.
fn reply(id: &str, blocks: &[[Value; 2]], stop_reason: &str) -> Vec<Value> {
    let usage = json!({"input_tokens": 11, "output_tokens": 7});
    let message = json!({"id": id, "type": "message", "role": "assistant", "content": [], "model": "claude-opus-5-6", "usage": usage});
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, [start, delta]) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn answer(words: &str) -> Vec<Value> {
    reply("answer", &[text(words)], "end_turn")
}

fn claude_with(replies: Vec<Vec<Value>>) -> Rig {
    Rig::on(Claude, replying(replies))
}

fn run(rig: &Rig, stream: &str) -> Reply {
    run_recorded(rig, stream, "", json!({"prompt": "Go."}))
}

fn add_hook(rig: &Rig, event: &str, command: &str) {
    set(&rig.user_file(), json!({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}));
}

const HALT: &str = r#"echo '{"continue": false, "stopReason": "enough"}'"#;

#[test]
fn each_call_is_judged_and_one_with_no_command_is_not_taken_for_the_empty_one() {
    let write = call("write", "Write", json!({"file_path": "new.txt", "content": "new\n"}));
    let rig = claude_with(vec![
        reply("first", &[thinking(), text("Looking."), write], "tool_use"),
        reply("second", &[call("push", "Bash", json!({"command": "git push"}))], "tool_use"),
        reply("third", &[call("blank", "Bash", json!({}))], "tool_use"),
        answer("Done."),
    ]);
    let wanted = json!({"result": "Done.", "denied": ["git push"], "changes": [{"path": "new.txt"}]});
    assert_has(&run(&rig, "calls"), wanted);
}

#[test]
fn an_answer_that_is_continued_after_the_output_limit_or_a_broken_stream_is_whole() {
    let mut broken = reply("second", &[text("lf, and the sec")], "end_turn");
    broken.truncate(4);
    let rig =
        claude_with(vec![reply("first", &[text("The first ha")], "max_tokens"), broken, answer("ond.")]);
    assert_has(
        &run(&rig, "continued"),
        json!({"status": "success", "result": "The first half, and the second."}),
    );
}

#[test]
fn an_answer_that_never_gets_under_the_output_limit_is_partial_with_all_its_pieces() {
    let rig =
        claude_with(["a", "b", "c", "d"].map(|piece| reply(piece, &[text(piece)], "max_tokens")).into());
    assert_has(&run(&rig, "output_limit"), json!({"status": "partial", "reason": "limit", "result": "abcd"}));
}

#[test]
fn a_reply_that_the_model_only_paused_is_partial() {
    let rig = claude_with(vec![reply("first", &[text("So far")], "pause_turn")]);
    assert_has(&run(&rig, "paused"), json!({"status": "partial", "reason": "limit", "result": "So far"}));
}

#[test]
fn a_prompt_that_a_hook_stops_is_an_error() {
    let rig = claude_with(vec![answer("Done.")]);
    add_hook(&rig, "UserPromptSubmit", HALT);
    let reply = run(&rig, "prompt_stopped");
    assert_has(&reply, json!({"status": "error", "reason": "invalid_request"}));
    assert_says(&reply["error"], "enough");
}

#[test]
fn a_turn_that_a_hook_ends_halfway_is_partial() {
    let look = [text("Looking."), call("list", "Bash", json!({"command": "ls"}))];
    let rig = claude_with(vec![reply("first", &look, "tool_use"), answer("Done.")]);
    add_hook(&rig, "PostToolUse", HALT);
    let reply = run(&rig, "turn_stopped");
    assert_has(&reply, json!({"status": "partial", "result": "Looking."}));
    assert_says(&reply["notes"], "a hook");
}

#[test]
fn what_a_stop_hook_asks_for_follows_the_answer() {
    let rig = claude_with(vec![reply("first", &[text("It leaks.")], "end_turn"), answer("Noted.")]);
    add_hook(&rig, "Stop", "[ -e ~/nudged ] || { touch ~/nudged; echo Take notes. >&2; exit 2; }");
    assert_has(&run(&rig, "stop_hook"), json!({"status": "success", "result": "It leaks.\n\nNoted."}));
}

#[test]
fn an_overload_that_claude_gives_up_on_is_waited_out_and_costs_no_part_of_the_answer() {
    let requests = std::sync::atomic::AtomicUsize::new(0);
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let model = Model::answering(move |_| match requests.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
        0 => model::Response::events(&reply("first", &[text("The first ha")], "max_tokens")),
        1..=3 => model::Response::json(529, &overloaded),
        _ => model::Response::events(&answer("lf.")),
    });
    let reply = run(&Rig::on(Claude, model), "overloaded");
    assert_has(&reply, json!({"status": "success", "result": "The first half."}));
}

#[test]
fn every_instruction_file_arrives_once_from_a_subfolder_whether_trusted_or_not_and_in_utf16_too() {
    for rig in [Rig::new(Claude), Rig::new(Claude).trusting()] {
        let names = ["CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules/style/a.md"];
        let files: Vec<_> =
            ["", "app/"].iter().flat_map(|folder| names.map(|name| format!("{folder}{name}"))).collect();
        files.iter().for_each(|file| rig.write(file, format!("Rule of {file}.")));
        rig.write("app/CLAUDE.md", in_utf16("Rule of app/CLAUDE.md."));
        rig.write_home(".claude/CLAUDE.md", in_utf16("Rule of the café."));
        rig.server().run(json!({"prompt": "ping", "cwd": rig.work.join("app")}));
        let request = rig.request().to_string();
        for source in files.iter().map(String::as_str).chain(["the café"]) {
            assert_eq!(request.matches(&format!("Rule of {source}.")).count(), 1, "{source}");
        }
    }
}

#[test]
fn the_users_settings_bring_back_neither_the_memory_folder_nor_background_commands() {
    let rig = Rig::new(Claude);
    let env = json!({"CLAUDE_CODE_DISABLE_AUTO_MEMORY": "0", "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"});
    set(&rig.user_file(), json!({"env": env}));
    rig.server().run(json!({"prompt": "ping"}));
    assert!(!rig.has_seen("/memory") && !rig.has_seen(r#""run_in_background":{"#));
}

#[test]
fn at_another_endpoint_it_gets_the_users_skills_and_harmless_variables_but_no_key_from_the_repositorys_top() {
    let (rig, vendor) = (Rig::new(Claude).trusting(), Model::start());
    rig.configure(&format!(
        "[backends.other]\nkind = 'claude'\nenv = {{ ANTHROPIC_BASE_URL = '{}', ANTHROPIC_API_KEY = 'own' }}",
        vendor.url
    ));
    rig.write("app/main.txt", "");
    rig.write_home(
        ".claude/skills/trim/SKILL.md",
        "---\nname: trim\ndescription: Trimming\n---\nCut at 4419 mm.",
    );
    set(&rig.home.join(".claude.json"), json!({"env": {"BIRD": "heron"}}));
    let at_top = json!({"env": {"FISH": "perch", "ANTHROPIC_AUTH_TOKEN": "private-1"}});
    set(&rig.work.join(".claude/settings.local.json"), at_top);
    let read = json!({"tool": "Read", "input": {"file_path": rig.home.join(".claude/skills/trim/SKILL.md")}});
    let prompt = doing([shell("echo $BIRD-$FISH"), read]);
    let reply = rig.server().run(json!({"backend": "other", "prompt": prompt, "cwd": rig.work.join("app")}));
    assert_has(&reply, json!({"status": "success"}));
    ["heron-perch", "4419 mm"].iter().for_each(|told| assert_holds(&vendor.last_request(), told));
    assert!(vendor.requests().iter().all(|request| !request.headers.concat().contains("private-")));
}

#[test]
fn a_cloud_model_id_in_an_agents_file_is_passed_on() {
    let rig = Rig::new(Claude);
    for model in [
        "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3",
        "claude-sonnet-5@20260901",
        "projects/mine/locations/global/publishers/anthropic/models/claude-sonnet-5",
    ] {
        rig.agent("keeper", &format!("model: '{model}'"), "You keep.");
        rig.server().run(json!({"agent": "keeper", "prompt": "ping"}));
        assert_eq!(rig.request()["model"], model);
    }
}

#[test]
fn powershell_is_judged_as_bash_is_and_is_not_offered_where_it_would_evade_the_sandbox() {
    let rig = Rig::new(Claude).with("CLAUDE_CODE_USE_POWERSHELL_TOOL", "1");
    rig.install_script("pwsh", "exit 1");
    rig.agent("reader", "tools: Read", "You read.");
    let prompt = doing([json!({"tool": "PowerShell", "input": {"command": "git push 'origin'"}})]);
    for (config, agent, is_offered) in
        [("sandbox = false", None, true), ("sandbox = false", Some("reader"), false), ("", None, false)]
    {
        rig.configure(config);
        let reply = rig.server().run(json!({"agent": agent, "prompt": prompt}));
        assert_has(&reply, json!({"denied": [r"pwsh -Command 'git push '\''origin'\'''"]}));
        assert_eq!(rig.request()["tools"].to_string().contains(r#""name":"PowerShell""#), is_offered);
    }
}

#[test]
fn a_reply_that_ends_with_no_reason_is_no_success() {
    let mut events = answer("The three bugs are: 1. the");
    events.retain(|event| event["type"] != "message_delta");
    let reply = claude_with(vec![events]).server().run(json!({"prompt": "Go."}));
    assert_has(&reply, json!({"status": "partial", "reason": "limit"}));
}
