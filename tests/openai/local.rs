//! What Ollama, llama.cpp and small models do.

use crate::*;

fn counted(delta: Value, prompt_tokens: u32) -> Response {
    Response::events(&[chunk(delta), json!({"usage": {"prompt_tokens": prompt_tokens}}), json!("[DONE]")])
}

#[test]
fn a_cut_is_noticed_when_the_token_count_stops_growing_with_the_conversation() {
    for (last_count, is_cut) in [(3100, true), (5200, false)] {
        let read = call(0, "read_file", json!({"path": "big"}));
        let rig = Rig::replying([counted(read, 3900), counted(json!({"content": "Fine."}), last_count)]);
        rig.write("big", "some words on a line\n".repeat(200));
        let notes = rig.ask(&"Many words. ".repeat(900))["notes"].to_string();
        assert_eq!(notes.contains("about 4096 tokens"), is_cut, "{notes}");
    }
}

#[test]
fn a_model_that_is_loading_is_waited_for() {
    let loading = json!({"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}});
    let rig = Rig::replying([Response::json(503, &loading), Response::json(503, &loading)]);
    assert_has(&rig.ask("go"), json!({"status": "success", "result": "done"}));
}

#[test]
fn a_full_context_that_is_called_a_server_error_is_trimmed_and_not_waited_out() {
    let full =
        json!({"error": {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}});
    for refusal in [Response::json(500, &full), Response::events(std::slice::from_ref(&full))] {
        let read = |end: u32| calls("read_file", json!({"path": "big", "end_line": end}));
        let rig = Rig::replying([read(900), read(901), refusal]);
        rig.write("big", "some words on a line\n".repeat(200));
        assert_says(&rig.ask("go")["notes"], "context was full");
        assert_eq!(rig.model.last_request().matches("\"1\\tsome words").count(), 1);
    }
}

#[test]
fn calls_in_tags_all_run_and_one_of_an_unknown_tool_is_corrected() {
    let list = r#"<tool_call>{"name": "list_files", "arguments": {}}</tool_call>"#;
    let rig = Rig::replying([
        says(
            "I will.\n<tool_call>\n<function=bash>\n<parameter=line>ls</parameter>\n</function>\n</tool_call>",
        ),
        says(&format!("Hm.</think>Twice, then.\n{list}\n{list}")),
    ]);
    assert_has(&rig.ask("go"), json!({"status": "success", "result": "done"}));
    let told = rig.told("tool");
    assert_holds(&told[0], "There is no tool 'bash'");
    assert_eq!(told[1..], ["README.md\n", "README.md\n"]);
    assert_eq!(rig.told("assistant"), ["I will.", "Twice, then."]);
}

#[test]
fn a_call_that_the_server_has_lost_does_not_leave_its_narration_as_the_answer() {
    let reply = Rig::replying([stream([json!({"content": "Let me look."})], "tool_calls")]).ask("go");
    assert_has(&reply, json!({"status": "partial", "reason": "limit"}));
}

#[test]
fn with_no_finish_reason_only_the_usage_shows_that_an_answer_is_whole() {
    let text = json!({"content": "1. the"});
    let bare = Response::events(&[chunk(text.clone()), json!("[DONE]")]);
    assert_has(&Rig::replying([bare]).ask("go"), json!({"reason": "limit", "result": "1. the"}));
    let mut running_total = chunk(text.clone());
    running_total["usage"] = json!({"prompt_tokens": 3000, "completion_tokens": 2});
    let cut = Response::events(&[running_total, json!("[DONE]")]);
    assert_has(&Rig::replying([cut]).ask("go"), json!({"reason": "limit"}));
    assert_has(&Rig::replying([counted(text, 3000)]).ask("go"), json!({"status": "success"}));
}

#[test]
fn a_call_in_json_at_the_end_of_prose_is_neither_run_nor_the_answer() {
    let call = r#"{"name": "write_file", "arguments": {"path": "a.txt", "content": "x"}}"#;
    let rig = Rig::replying([says(&format!("I will write it.\n```json\n{call}\n```"))]);
    assert_has(&rig.ask("go"), json!({"result": "done", "changes": []}));
    assert_holds(&rig.told("tool")[0], "If it was an example");

    let example = format!("It looks like this:\n```json\n{call}\n```\nThat is all.");
    for answer in [&example, r#"{"tool": "eslint", "input": {"files": 3}}"#] {
        assert_has(&Rig::replying([says(answer)]).ask("go"), json!({"status": "success", "result": answer}));
    }
}

#[test]
fn a_reply_that_ends_in_a_call_of_some_other_form_is_never_the_answer() {
    let call = r#"{"name": "list_files", "arguments": {}}"#;
    for text in [
        format!("[{call}]"),
        format!("I will look.\n{call}\n</tool_call>"),
        format!("I will look.\n```xml\n<tool_call>{call}</tool_call>\n```"),
        r#"[list_files(path=".")]"#.to_owned(),
    ] {
        assert_has(&Rig::replying([says(&text)]).ask("go"), json!({"status": "success", "result": "done"}));
    }
}

#[test]
fn a_call_that_ends_the_reasoning_is_run_unless_a_text_follows_and_one_in_its_middle_is_a_thought() {
    let call =
        r#"<tool_call>{"name": "write_file", "arguments": {"path": "a.txt", "content": "x"}}</tool_call>"#;
    let forms: [fn(&str, &str) -> Value; 3] = [
        |thought, text| json!({"reasoning_content": thought, "content": text}),
        |thought, text| json!({"reasoning": thought, "content": text}),
        |thought, text| json!({"content": format!("<think>{thought}</think>\n{text}")}),
    ];
    for form in forms {
        let ask = |thought: String, text| Rig::replying([stream([form(&thought, text)], "stop")]).ask("go");
        let meant = ask(format!("Maybe {call}, or no. Yes:\n{call}\n"), "");
        assert_has(&meant, json!({"status": "success", "result": "done", "changes": [{"path": "a.txt"}]}));
        assert_has(
            &ask(format!("So:\n{call}"), "I will write it."),
            json!({"result": "done", "changes": []}),
        );
        assert_has(
            &ask(format!("{call}\nNo need."), "It is there."),
            json!({"result": "It is there.", "changes": []}),
        );
    }
}
