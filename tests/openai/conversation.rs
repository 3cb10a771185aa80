//! What the model remembers, and the limits on a turn.

use crate::*;

fn read(path: &str) -> Value {
    json!({"tool": "read_file", "input": {"path": path}})
}

fn kill_workers(rig: &Rig) {
    for worker in rig.workers() {
        sandbox::kill(worker);
        assert!(sandbox::has_ended(worker));
    }
}

/// A model that reads `big` this many times, refusing any request of over `limit` bytes.
fn reading_big(times: usize, limit: usize) -> Rig {
    let left = Mutex::new(0..times);
    let rig = Rig::at(Model::answering(move |request| {
        if request.body.to_string().len() > limit {
            return fails(400, "This model's maximum context length is exceeded.");
        }
        left.lock().unwrap().next().map_or_else(
            || says("done"),
            |n| calls("read_file", json!({"path": "big", "end_line": 1000 + n})),
        )
    }));
    rig.write("big", "some words on a line\n".repeat(250));
    rig
}

#[test]
fn the_role_and_agents_md_are_in_the_system_prompt() {
    let rig = Rig::new();
    rig.write("AGENTS.md", "Use tabs.");
    rig.write("sub/AGENTS.md", "Use spaces here.");
    rig.write("sub/.agents/poet.md", "Rhyme always.");
    rig.server().run(json!({"prompt": "hi", "agent": "poet", "cwd": rig.work.join("sub")}));
    assert_holds(&rig.told("system")[0], "Rhyme always.");
    let system = &rig.told("system")[0];
    assert!(system.find("Use tabs.").unwrap() < system.find("Use spaces here.").unwrap());
}

#[test]
fn agents_md_is_read_in_whatever_encoding_it_was_saved() {
    const TEXT: &str = "Name it café.";
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{FEFF}{TEXT}").encode_utf16().flat_map(bytes).collect();
    let rig = Rig::new();
    let mut server = rig.server();
    let files: [Vec<u8>; 5] = [
        format!("\u{FEFF}{TEXT}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        b"Name it caf\xE9.".into(),
        [TEXT.as_bytes(), b" \xFF"].concat(),
    ];
    for bytes in files {
        rig.write("AGENTS.md", bytes);
        server.run(json!({"prompt": "hi"}));
        assert_holds(&rig.told("system")[0], &format!(">\n{TEXT}"));
    }
}

#[test]
fn a_guessed_encoding_is_named_and_so_is_an_agents_md_that_is_no_text() {
    let rig = Rig::new();
    let mut server = rig.server();
    for (encoding, text) in [
        (encoding_rs::SHIFT_JIS, "コミットの前に必ずテストを実行してください。"),
        (encoding_rs::GBK, "提交之前请务必运行所有测试，不要修改生成的文件。"),
        (encoding_rs::WINDOWS_1251, "Перед коммитом всегда запускайте тесты."),
    ] {
        rig.write("AGENTS.md", encoding.encode(text).0);
        assert_says(&server.run(json!({"prompt": "hi"}))["notes"], encoding.name());
        assert_holds(&rig.told("system").pop().unwrap(), text);
    }
    rig.write("AGENTS.md", b"U\0s\0e\0 \0t\0a\0b\0s\0");
    assert_says(&server.run(json!({"prompt": "hi"}))["notes"], "AGENTS.md cannot be read as text");
}

#[test]
fn a_follow_up_has_the_whole_conversation_even_after_a_restart() {
    let rig = Rig::new();
    let first = script(json!([read("README.md"), {"text": "It greets."}]));
    let id = rig.ask(&first).id();
    let before = rig.messages();
    kill_workers(&rig);
    let reply = rig.server().run(json!({"session_id": id, "prompt": "and?"}));
    assert_has(&reply, json!({"status": "success", "turn": 2, "notes": null}));
    let added =
        [json!({"role": "assistant", "content": "It greets."}), json!({"role": "user", "content": "and?"})];
    assert_eq!(rig.messages(), [&before[..], &added].concat());
}

#[test]
fn a_turn_that_is_stopped_or_killed_in_a_call_leaves_a_valid_conversation() {
    let stop =
        |_: &Rig, server: &mut Client| drop(server.call("stop_sessions", json!({"session_ids": ["s"]})));
    let kill = |rig: &Rig, _: &mut Client| kill_workers(rig);
    for end in [stop as fn(&Rig, &mut Client), kill] {
        let asks = [
            call(0, "list_files", "{}"),
            call(1, "ask_caller", json!({"question": "Which?"})),
            call(2, "list_files", "{}"),
        ];
        let rig = Rig::replying([stream(asks, "tool_calls")]);
        let mut server = rig.server();
        assert_eq!(server.run(json!({"session_id": "s", "prompt": "go"}))["status"], "waiting_input");
        end(&rig, &mut server);
        assert_eq!(server.run(json!({"session_id": "s", "prompt": "go on"}))["result"], "done");
        let told = rig.told("tool");
        assert_eq!(told[0], "README.md\n");
        assert!(told.len() == 3 && told[1..].iter().all(|text| text.contains("was stopped")));
    }
}

#[test]
fn a_line_that_was_half_written_costs_only_that_line() {
    let rig = Rig::new();
    let first = rig.ask("first");
    let file =
        rig.store().join(first.id()).join(format!("backend/{}.jsonl", first.text("backend_session_id")));
    kill_workers(&rig);
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + r#"{"role":"user","te"#).unwrap();
    for prompt in ["second", "third"] {
        rig.server().run(json!({"session_id": first.id(), "prompt": prompt}));
        kill_workers(&rig);
    }
    assert_eq!(rig.told("user"), ["first", "second", "third"]);
}

#[test]
fn a_question_parks_the_turn_until_the_caller_answers() {
    let rig = Rig::replying([calls("ask_caller", json!({"question": "Which colour?"}))]);
    let mut server = rig.server();
    let waiting = server.run(json!({"prompt": "paint"}));
    assert_eq!(waiting["status"], "waiting_input");
    assert_says(&waiting["question"], "Which colour?");
    let reply = server.call("answer_session", json!({"session_id": waiting.id(), "message": "Green."}));
    assert_has(&reply, json!({"status": "success", "turn": 1, "question": null}));
    assert_eq!(rig.told("tool"), ["Green."]);
}

#[test]
fn max_steps_ends_a_turn_as_a_limit_and_each_turn_has_its_own() {
    let rig = reading_big(99, usize::MAX).with_config("[backends.openai]\nmax_steps = 3");
    rig.write(".agents/brief.md", "---\nmaxTurns: 1\n---\nBe brief.");
    let mut server = rig.server();
    for (task, total) in
        [(json!({"session_id": "s"}), 3), (json!({"session_id": "s"}), 6), (json!({"agent": "brief"}), 7)]
    {
        let reply =
            server.run(json!({"prompt": "go", "session_id": task["session_id"], "agent": task["agent"]}));
        assert_has(&reply, json!({"status": "partial", "reason": "limit"}));
        assert_eq!(rig.model.requests().len(), total);
        rig.messages();
    }
}

#[test]
fn old_output_and_then_old_steps_make_room_while_the_task_and_the_file_stay_whole() {
    let rig = reading_big(80, 8000 * 3 + 200).with_config("[backends.openai]\ncontext_tokens = 8000");
    assert_has(&rig.ask("the task"), json!({"status": "success", "notes": null}));
    let told = rig.told("tool");
    assert_eq!(rig.told("user"), ["the task"]);
    assert!(told.len() < 80 && told[0].contains("removed to save space"));
    assert_holds(told.last().unwrap(), "1\tsome words");
    assert_eq!(rig.stored().matches("\"1\\tsome words").count(), 80);
}

#[test]
fn a_context_that_is_smaller_than_configured_is_learnt_from_the_server() {
    let rig = reading_big(10, 25_000);
    let reply = rig.ask("go");
    assert_eq!(reply["result"], "done");
    assert_says(&reply["notes"], "Set context_tokens");
}

#[test]
fn a_task_that_cannot_fit_is_refused_and_does_not_spoil_its_session() {
    let rig = reading_big(0, 25_000);
    let refused = rig.ask(&"long ".repeat(6000));
    assert_says(&refused["error"], "Shorten the task");
    assert_eq!(rig.server().run(json!({"session_id": refused.id(), "prompt": "short"}))["result"], "done");
}
