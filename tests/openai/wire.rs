//! What servers and models send, and the outcome that each has.

use crate::*;

fn retry_after(mut response: Response, wait: &str) -> Response {
    response.headers.push(format!("retry-after: {wait}"));
    response
}

fn json_style(replies: &[&str]) -> Rig {
    Rig::replying(replies.iter().map(|text| says(text))).with_config("[backends.openai]\ntool_style = 'json'")
}

#[test]
fn a_task_is_done_with_no_cli_installed_and_can_be_undone() {
    let rig = Rig::new().with("OPENAI_MODEL_NAME", "small");
    let mut server = rig.server();
    let steps =
        json!([{"write": "a/new.txt", "content": "x\n"}, {"shell": "echo y > b.txt"}, {"text": "Done."}]);
    let reply = server.run(json!({"prompt": script(steps)}));
    let changes = json!([{"path": "a/new.txt", "change": "added"}, {"path": "b.txt", "change": "added"}]);
    let usage = json!({"input_tokens": 33, "output_tokens": 21});
    assert_has(&reply, json!({"status": "success", "result": "Done.", "backend": "openai", "notes": null}));
    assert_has(&reply, json!({"model": "small", "changes": changes, "usage": usage}));
    let request = &rig.model.requests()[0];
    assert_eq!(request.path, "/v1/chat/completions");
    assert_has(&request.body, json!({"model": "small", "stream": true}));

    server.call("undo_changes", json!({"session_id": reply.id()}));
    assert_eq!(rig.git("status --porcelain"), "");
}

#[test]
fn parallel_calls_that_arrive_in_mixed_pieces_are_each_answered() {
    let piece =
        |index: u32, text: &str| json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]});
    let deltas = [
        call(0, "read_file", "{\"pa"),
        call(1, "list_files", "{"),
        piece(0, "th\":\"README.md\"}"),
        piece(1, "}"),
    ];
    let rig = Rig::replying([stream(deltas, "tool_calls")]);
    assert_has(&rig.ask("go"), json!({"status": "success"}));
    assert_eq!(rig.told("tool"), ["1\thello\n", "README.md\n"]);
}

#[test]
fn calls_with_no_id_no_index_one_index_or_an_object_for_arguments_are_understood() {
    let read = json!({"name": "read_file", "arguments": {"path": "README.md"}});
    let bare =
        json!({"tool_calls": [{"function": read}, {"function": {"name": "list_files", "arguments": ""}}]});
    let same_index = [call(0, "list_files", "{}"), call(0, "list_files", "{}")];
    let rig = Rig::replying([stream([bare], "stop"), stream(same_index, "stop")]);
    rig.ask("go");
    assert_eq!(rig.told("tool"), ["1\thello\n", "README.md\n", "README.md\n", "README.md\n"]);
    let ids = &rig.messages()[2]["tool_calls"];
    assert_ne!(ids[0]["id"], ids[1]["id"]);
}

#[test]
fn reasoning_goes_back_with_its_call_and_is_not_the_answer() {
    let mut signed = call(0, "list_files", "{}");
    signed["tool_calls"][0]["extra_content"] = json!({"signature": "s"});
    let rig = Rig::replying([
        stream([json!({"reasoning_content": "hm"}), signed], "tool_calls"),
        says("<think>so</think>\n\nOne."),
    ]);
    assert_eq!(rig.ask("go")["result"], "One.");
    assert_has(
        &rig.messages()[2],
        json!({"reasoning_content": "hm", "tool_calls": [{"extra_content": {"signature": "s"}}]}),
    );
}

#[test]
fn a_server_that_does_not_stream_is_understood() {
    let whole = json!({"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]});
    assert_has(
        &Rig::replying([Response::json(200, &whole)]).ask("go"),
        json!({"status": "success", "result": "Whole."}),
    );
}

#[test]
fn a_web_page_in_place_of_a_reply_points_at_the_base_url() {
    let page =
        Response { status: 200, headers: vec!["content-type: text/html".into()], body: "<p>Hi".into() };
    assert_says(&Rig::replying([page]).ask("go")["error"], "Check the base URL");
}

#[test]
fn a_server_that_refuses_tools_or_drops_them_points_at_the_json_style() {
    assert_says(&Rig::replying([fails(400, "tiny does not support tools")]).ask("go")["error"], "tool_style");
    for (tokens, is_doubted) in [(169, true), (1100, false)] {
        let whole = json!({"choices": [{"message": {"content": "Hi."}}], "usage": {"prompt_tokens": tokens}});
        let reply = Rig::replying([Response::json(200, &whole)]).ask("go");
        assert_eq!(reply["notes"].to_string().contains("tool_style"), is_doubted);
    }
}

#[test]
fn a_refused_key_is_signed_out_and_not_retried() {
    let rig = Rig::replying([fails(401, "bad key")]);
    assert_has(&rig.ask("go"), json!({"status": "error", "reason": "signed_out"}));
    assert_eq!(rig.model.requests().len(), 1);
}

#[test]
fn a_passing_fault_is_retried_and_a_lasting_one_only_for_retry_secs() {
    let rig = Rig::replying([retry_after(fails(429, "slow"), "0"), retry_after(fails(503, "busy"), "0")]);
    assert_has(&rig.ask("go"), json!({"status": "success"}));

    let rig = Rig::at(Model::answering(|_| retry_after(fails(500, "broken"), "0")));
    let reply = rig.with_config("retry_secs = 1").ask("go");
    assert_has(&reply, json!({"reason": "unreachable"}));
    assert_says(&reply["error"], "retry_secs");
    assert_says(&reply["next"], "To continue");
}

#[test]
fn a_long_retry_after_is_quota_with_its_time() {
    for (wait, year) in [("3600", "20"), ("Fri, 01 Jan 2100 12:00:00 GMT", "2100-01-01T")] {
        let rig = Rig::replying([retry_after(fails(429, "spent"), wait)]);
        let reply = rig.ask("go");
        assert_eq!((reply.text("reason"), rig.model.requests().len()), ("quota", 1));
        assert!(reply.text("retry_at").starts_with(year), "{}", reply.value);
    }
}

#[test]
fn a_cut_stream_is_asked_for_again_and_is_never_a_success() {
    let cut = || retry_after(Response::events(&[chunk(json!({"content": "Half"}))]), "0");
    assert_has(&Rig::replying([cut()]).ask("go"), json!({"status": "success", "result": "done"}));
    let always = Rig::at(Model::answering(move |_| cut()));
    assert_has(&always.ask("go"), json!({"status": "error", "reason": "unreachable", "result": "Half"}));
}

#[test]
fn an_error_inside_a_stream_has_its_own_reason() {
    let rig = Rig::replying([Response::events(&[json!({"error": {"code": 401, "message": "expired"}})])]);
    assert_has(&rig.ask("go"), json!({"reason": "signed_out"}));
}

#[test]
fn a_reply_cut_by_length_is_partial_and_its_call_is_not_run() {
    let deltas =
        [json!({"content": "Writing"}), call(0, "write_file", json!({"path": "a", "content": "ha"}))];
    let reply = Rig::replying([stream(deltas, "length")]).ask("go");
    assert_has(&reply, json!({"status": "partial", "reason": "limit", "result": "Writing", "changes": []}));
}

#[test]
fn narration_is_not_passed_off_as_the_answer() {
    let rig = Rig::replying([
        stream([json!({"content": "Let me see."}), call(0, "nothing", "{}")], "stop"),
        says(""),
    ]);
    assert_has(&rig.ask("go"), json!({"status": "error", "reason": "empty"}));
}

#[test]
fn a_field_that_the_server_refuses_is_left_out_with_a_note() {
    let rig = Rig::replying([fails(400, "Unknown parameter: 'reasoning_effort'")]);
    let reply = rig.server().run(json!({"prompt": "go", "effort": "low"}));
    assert_says(&reply["notes"], "refused reasoning_effort");
    let efforts: Vec<_> =
        rig.model.requests().iter().map(|request| request.body["reasoning_effort"].clone()).collect();
    assert_eq!(efforts, [json!("low"), Value::Null]);
}

#[test]
fn a_malformed_call_goes_back_to_the_model_three_times_at_most() {
    let bad = || [calls("read_file", "{\"path\":"), calls("open sesame", "{}"), calls("read_file", "{}")];
    let rig = Rig::replying(
        bad().into_iter().take(2).chain([calls("list_files", "{}")]).chain(bad().into_iter().skip(2)),
    );
    assert_has(&rig.ask("go"), json!({"status": "success"}));
    let told = rig.told("tool");
    assert_holds(&told[1], "Use one of: read_file");
    assert_holds(&told[3], "missing field `path`");
    assert_eq!(rig.messages()[2]["tool_calls"][0]["function"]["arguments"], "{}");

    let reply = Rig::replying(bad()).ask("go");
    assert_has(&reply, json!({"status": "error", "reason": "failed"}));
    assert_says(&reply["error"], "3 malformed tool calls");
}

#[test]
fn json_actions_are_found_among_prose_fences_and_stray_commas() {
    let rig = json_style(&[
        "I will {look}.\n```json\n{\"tool\": \"read_file\", \"input\": {\"path\": \"README.md\"}}\n```\nIt says bye.",
        r#"{"tool": "write_file", "input": {"path": "a", "content": "b",},}"#,
        r#"{"action": "list_files", "args": {}}"#,
        r#"{"tool": "read_file", "input": {"path": "#,
        r#"It holds {"name": "search", "version": 1}."#,
    ]);
    let answer = r#"It holds {"name": "search", "version": 1}."#;
    assert_has(&rig.ask("go"), json!({"status": "success", "result": answer, "changes": [{"path": "a"}]}));
    let told = rig.told("user");
    ["hello", "Created a", "README.md\na", "could not be read"]
        .iter()
        .zip(&told[1..])
        .for_each(|(part, text)| assert_holds(text, part));
    assert_holds(&rig.told("system")[0], "- search {query: string");
    assert!(rig.model.requests()[0].body.get("tools").is_none() && !rig.model.last_request().contains("bye"));
}

#[test]
fn a_native_call_that_the_server_left_as_text_is_run_but_one_quoted_in_an_answer_is_not() {
    let action = r#"{"name": "list_files", "arguments": {}}"#;
    let answer = format!("Send {action} to list them.");
    let rig = Rig::replying([says(&format!("<tool_call>\n{action}\n</tool_call>")), says(&answer)]);
    assert_eq!(rig.ask("go")["result"], answer);
    assert_eq!(rig.told("tool"), ["README.md\n"]);
}

#[test]
fn an_endpoint_that_asks_for_the_responses_api_gets_it_and_its_reasoning_back() {
    let done = |item: Value| json!({"type": "response.output_item.done", "item": item});
    let end = json!({"type": "response.completed", "response": {"status": "completed", "usage": {"input_tokens": 5, "output_tokens": 2}}});
    let message = |phase: &str, text: &str| json!({"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": text}]});
    let thought = json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed", "summary": []});
    let read = json!({"type": "function_call", "call_id": "c1", "name": "read_file", "arguments": r#"{"path": "README.md"}"#});
    let cut = json!({"type": "response.incomplete", "response": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}});
    let rig = Rig::replying([
        fails(
            400,
            "Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses.",
        ),
        Response::events(&[done(thought.clone()), done(read.clone()), end.clone()]),
        Response::events(&[done(message("commentary", "Nearly."))]),
        Response::events(&[
            done(message("commentary", "Nearly.")),
            done(message("final_answer", "It greets.")),
            end,
        ]),
        Response::events(&[done(message("final_answer", "It al")), cut]),
    ]);
    let reply = rig.server().run(json!({"prompt": "go", "effort": "high", "session_id": "a"}));
    assert_has(&reply, json!({"status": "success", "result": "It greets.", "usage": {"input_tokens": 10}}));
    let request = rig.model.requests().pop().unwrap();
    let input = json!([{"role": "user"}, thought, read, {"type": "function_call_output", "call_id": "c1", "output": "1\thello\n"}]);
    assert_eq!(request.path, "/v1/responses");
    assert_has(&request.body, json!({"store": false, "reasoning": {"effort": "high"}, "input": input}));
    assert_has(&request.body["tools"][0], json!({"type": "function", "name": "read_file"}));

    // A new worker knows the API from the conversation.
    rig.assert_falls_quiet();
    assert_has(
        &rig.server().run(json!({"prompt": "more", "session_id": "a"})),
        json!({"reason": "limit", "result": "It al"}),
    );
    assert_eq!(rig.model.requests().len(), 5);
}

#[test]
fn reasoning_goes_back_in_the_form_that_it_came_in() {
    let detail = |text: &str| json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]});
    let rig = Rig::replying([stream([detail("h"), detail("m"), call(0, "list_files", "{}")], "tool_calls")]);
    rig.ask("go");
    assert_has(
        &rig.messages()[2],
        json!({"reasoning_details": [{"text": "hm"}], "reasoning": null, "reasoning_content": null}),
    );

    let rig = Rig::replying([
        calls("list_files", "{}"),
        stream([json!({"content": "One.", "reasoning_content": "so"})], "stop"),
    ]);
    let mut server = rig.server();
    ["go", "more"].iter().for_each(|prompt| drop(server.run(json!({"prompt": prompt, "session_id": "a"}))));
    assert_eq!(
        [&rig.messages()[2]["reasoning_content"], &rig.messages()[4]["reasoning_content"]],
        ["", "so"]
    );
}

#[test]
fn only_a_reply_that_is_known_to_be_whole_is_a_success() {
    for (finish_reason, reason) in [
        ("model_length", json!("limit")),
        ("novel", json!("limit")),
        ("aborted", json!("failed")),
        ("END_TURN", json!(null)),
    ] {
        assert_has(
            &Rig::replying([stream([json!({"content": "1. the"})], finish_reason)]).ask("go"),
            json!({"reason": reason}),
        );
    }
    let overloaded = stream([json!({"content": "1. the"})], "insufficient_system_resource");
    assert_has(&Rig::replying([overloaded]).ask("go"), json!({"status": "success", "result": "done"}));
    for (text, answer) in [
        ("Four? No.\n</think>\n\nThree.", "Three."),
        ("Strip `</think>`\n first.", "Strip `</think>`\n first."),
    ] {
        assert_eq!(Rig::replying([says(text)]).ask("go")["result"], answer);
    }
}

#[test]
fn a_call_in_a_models_own_tags_is_run_and_a_circle_of_calls_is_ended() {
    let rig = Rig::replying([says(
        "I will.\n<function=read_file>\n<parameter=path>\nREADME.md\n</parameter>\n</function>",
    )]);
    assert_eq!(
        (rig.ask("go")["result"].clone(), rig.told("tool")),
        ("done".into(), vec!["1\thello\n".to_owned()])
    );

    let rig = Rig::replying((0..40).map(|n| calls("read_file", json!({"path": format!("absent{}", n % 2)}))));
    assert_has(&rig.ask("go"), json!({"status": "partial", "reason": "limit"}));
    assert!(rig.told("tool").pop().unwrap().contains("made this call before"));
    assert_eq!(rig.model.requests().len(), 12);
}

#[test]
fn a_context_that_the_endpoint_has_cut_is_named() {
    let counted = json!({"choices": [{"delta": {"content": "Fine."}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 3900}});
    let reply = Rig::replying([Response::events(&[counted])]).ask(&"Many words. ".repeat(5000));
    assert_says(&reply["notes"], "cut the conversation to about 4096 tokens");
}
