//! What OpenAI, Azure, DeepSeek and OpenRouter each ask for and send.

use crate::*;

const USE_RESPONSES: &str = "Function tools with reasoning_effort are not supported. Use /v1/responses.";

fn in_responses(replies: impl IntoIterator<Item = Response>) -> Rig {
    Rig::replying(replies).with_config("[backends.openai]\napi = 'responses'")
}

fn message(text: &str) -> Value {
    json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
}

fn completed(output: Value) -> Value {
    json!({"type": "response.completed", "response": {"status": "completed", "output": output}})
}

fn paths(rig: &Rig) -> Vec<String> {
    rig.model.requests().into_iter().map(|request| request.path).collect()
}

#[test]
fn the_api_that_the_config_names_is_the_only_one_tried() {
    let rig = Rig::new().with_config("[backends.openai]\napi = 'responses'");
    let reply = rig.ask(&script(json!([{"write": "a.txt", "content": "x"}, {"text": "Done."}])));
    assert_has(&reply, json!({"status": "success", "result": "Done.", "changes": [{"path": "a.txt"}]}));
    assert_eq!(paths(&rig), ["/v1/responses"; 2]);

    let rig = Rig::replying([fails(400, USE_RESPONSES)]).with_config("[backends.openai]\napi = 'chat'");
    let reply = rig.server().run(json!({"prompt": "go", "effort": "high"}));
    assert_says(&reply["error"], "Set api = \"responses\"");
    assert_eq!(paths(&rig), ["/v1/chat/completions"]);
}

#[test]
fn an_azure_deployment_gets_its_key_and_is_the_model_of_the_responses_api() {
    let first = json!({"choices": [], "model": "", "prompt_filter_results": []});
    let rig = Rig::replying([
        Response::events(&[first, chunk(call(0, "list_files", "{}")), json!("[DONE]")]),
        fails(400, "The chatCompletion operation does not work with the specified model."),
        Response::events(&[completed(json!([message("Done.")]))]),
    ]);
    let base = format!("{}/openai/deployments/big?api-version=2025-01-01", rig.model.url);
    let rig = rig.with("OPENAI_BASE_URL", &base).with("OPENAI_API_KEY", "azure-key");
    assert_has(&rig.ask("go"), json!({"status": "success", "result": "Done."}));
    let chat = "/openai/deployments/big/chat/completions?api-version=2025-01-01";
    assert_eq!(paths(&rig), [chat, chat, "/openai/v1/responses"]);
    let requests = rig.model.requests();
    assert!(requests.iter().all(|request| request.headers.contains(&"api-key: azure-key".to_owned())));
    let call = json!({"type": "function_call", "name": "list_files", "arguments": "{}"});
    let input = json!([{"role": "user", "content": "go"}, call, {"type": "function_call_output"}]);
    assert_has(&requests[2].body, json!({"model": "big", "input": input}));
}

#[test]
fn a_response_is_understood_whole_or_from_its_text_alone() {
    let whole =
        Response::json(200, &json!({"status": "completed", "error": null, "output": [message("Done.")]}));
    let text = json!({"type": "response.output_text.delta", "delta": "Done."});
    for reply in [whole, Response::events(&[text, completed(json!([]))])] {
        assert_has(&in_responses([reply]).ask("go"), json!({"status": "success", "result": "Done."}));
    }
}

#[test]
fn a_response_that_is_not_whole_is_never_a_success() {
    let said = json!({"type": "response.output_item.done", "item": message("Let me see.")});
    let error = json!({"code": "insufficient_quota", "message": "Pay."});
    for (last, reason) in [
        (
            completed(json!([message("Let me see."), {"type": "function_call", "name": "list_files"}])),
            "failed",
        ),
        (json!({"type": "response.incomplete", "response": {}}), "limit"),
        (json!({"type": "response.failed", "response": {"status": "failed"}}), "failed"),
        (json!({"type": "response.failed", "response": {"error": error}}), "quota"),
        (json!({"type": "error", "code": "insufficient_quota", "message": "Pay."}), "quota"),
        (json!({"error": error}), "quota"),
    ] {
        let reply = in_responses([Response::events(&[said.clone(), last.clone()])]).ask("go");
        assert_eq!(reply["reason"], reason, "{last}");
    }
}

#[test]
fn a_model_that_does_not_reason_is_not_asked_for_its_reasoning_twice() {
    let refusal = fails(400, "Encrypted content is not supported with this model.");
    let rig = in_responses([refusal, Response::events(&[completed(json!([message("Done.")]))])]);
    assert_has(&rig.ask("go"), json!({"status": "success"}));
    let asked = rig.model.requests().into_iter().map(|request| request.body.get("include").is_some());
    assert_eq!(asked.collect::<Vec<_>>(), [true, false]);
}

#[test]
fn an_endpoint_that_wants_reasoning_back_gets_the_field_though_its_model_gave_none() {
    let wanted = || fails(400, "The reasoning_content in the thinking mode must be passed back to the API.");
    let rig = Rig::replying([calls("list_files", "{}"), wanted()]);
    assert_has(&rig.ask("go"), json!({"status": "success"}));
    assert_eq!(rig.messages()[2]["reasoning_content"], "");

    let rig = Rig::at(Model::answering(move |_| wanted()));
    assert_has(&rig.ask("go"), json!({"reason": "failed"}));
    assert_eq!(rig.model.requests().len(), 2);
}

#[test]
fn reasoning_under_its_plain_name_and_a_late_signature_go_back() {
    let rig =
        Rig::replying([stream([json!({"reasoning": "hm"}), call(0, "list_files", "{}")], "tool_calls")]);
    rig.ask("go");
    assert_has(&rig.messages()[2], json!({"reasoning": "hm", "reasoning_content": null}));

    let piece = |text: &str, signature: &str| json!({"reasoning_details": [{"type": "reasoning.text", "text": text, "signature": signature}]});
    let deltas = [piece("h", ""), piece("m", "signed"), piece("", ""), call(0, "list_files", "{}")];
    let rig = Rig::replying([stream(deltas, "tool_calls")]);
    rig.ask("go");
    assert_has(&rig.messages()[2], json!({"reasoning_details": [{"text": "hm", "signature": "signed"}]}));
}

#[test]
fn the_providers_own_error_is_shown_from_a_status_a_stream_or_a_choice() {
    let raw = json!({"error": {"message": "tools[3] is invalid"}}).to_string();
    let error = json!({"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}});
    for response in [
        Response::json(400, &json!({"error": error})),
        Response::events(&[chunk(json!({"content": "So"})), json!({"error": error})]),
        Response::events(&[json!({"choices": [{"finish_reason": "error", "error": error}]})]),
    ] {
        let reply = Rig::replying([response]).ask("go");
        assert_eq!(reply["reason"], "failed");
        assert_says(&reply["error"], "Provider returned error: tools[3] is invalid");
    }
}

#[test]
fn lines_that_only_keep_the_connection_open_are_skipped() {
    let mut streamed = stream([json!({"content": "Wh"}), json!({"content": "ole."})], "stop");
    streamed.body = streamed.body.replace("data:", ": OPENROUTER PROCESSING\n\n: keep-alive\ndata:");
    let mut whole = Response::json(200, &json!({"choices": [{"message": {"content": "Whole."}}]}));
    whole.body.insert_str(0, "\n\n \n");
    for response in [streamed, whole] {
        assert_has(&Rig::replying([response]).ask("go"), json!({"status": "success", "result": "Whole."}));
    }
}

#[test]
fn a_gateways_last_word_does_not_make_a_cut_reply_whole() {
    let ends = |reason: &str| json!({"choices": [{"delta": {}, "finish_reason": reason}]});
    let events = [chunk(json!({"content": "1. the"})), ends("length"), ends("stop"), json!("[DONE]")];
    assert_has(&Rig::replying([Response::events(&events)]).ask("go"), json!({"reason": "limit"}));
}

#[test]
fn only_a_whole_final_answer_is_a_success_and_its_parts_are_joined() {
    let with = |text: &str, field: &str, value: &str| {
        let mut message = message(text);
        message[field] = value.into();
        message
    };
    let reply_of = |items: Value| Response::events(&[completed(items)]);
    for (field, value) in [("phase", "commentary"), ("phase", "partial_answer"), ("status", "incomplete")] {
        let reply = in_responses([reply_of(json!([with("One.", field, value)]))]).ask("go");
        assert_has(&reply, json!({"status": "partial", "reason": "limit", "result": "One."}));
    }
    let list = json!({"type": "function_call", "call_id": "a", "name": "list_files", "arguments": "{}"});
    let rig = in_responses([
        reply_of(json!([with("One.", "phase", "partial_answer"), list])),
        reply_of(json!([with("Two.", "phase", "final_answer"), with("Bye.", "phase", "commentary")])),
    ]);
    assert_has(&rig.ask("go"), json!({"status": "success", "result": "One.\n\nTwo."}));
}

#[test]
fn a_models_refusal_is_an_error_that_keeps_its_words() {
    let words = "I cannot help with that.";
    let item =
        json!({"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": words}]});
    for rig in [
        Rig::replying([stream([json!({"refusal": words})], "stop")]),
        Rig::replying([stream([json!({"content": words})], "refusal")]),
        in_responses([Response::events(&[completed(json!([item]))])]),
    ] {
        let reply = rig.ask("go");
        assert_has(&reply, json!({"status": "error", "reason": "failed"}));
        assert_says(&reply["error"], "refused the task");
        assert_says(&reply["result"], words);
    }
    let blank = Rig::replying([stream([json!({"content": "Yes.", "refusal": ""})], "stop")]);
    assert_has(&blank.ask("go"), json!({"status": "success"}));
}
