//! Each CLI's stream, damaged at random. Whatever comes, the worker lives and the turn ends.

use fastrand::Rng;

use crate::*;

fn samples(backend: &str) -> Value {
    let update =
        |update: Value| json!({"method": "session/update", "params": {"sessionId": "s", "update": update}});
    let item =
        |method: &str, item: Value| json!({"method": method, "params": {"threadId": "fake", "item": item}});
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 1, "output_tokens": 1, "inputTokens": 1, "outputTokens": 1});
    match backend {
        "claude" => json!([
            {"type": "system", "subtype": "init", "session_id": "s", "model": "m"},
            {"type": "system", "subtype": "api_retry", "retry_delay_ms": 1, "error_status": 500, "error": "server_error"},
            {"type": "stream_event", "event": {"type": "content_block_delta", "delta": {"text": "a"}}},
            {"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "1", "name": "Write", "input": {"file_path": "a"}}]}},
            {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1", "is_error": false}]}},
            {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 1}},
            {"type": "control_request", "request_id": "1", "request": {"subtype": "hook_callback", "input": {"tool_name": "Bash", "tool_input": {"command": "ls"}}}},
            {"type": "control_response", "response": {"request_id": "initialize", "response": {}}},
            {"type": "result", "subtype": "success", "is_error": false, "result": "a", "usage": usage, "total_cost_usd": 1, "permission_denials": [{"tool_name": "Read", "tool_input": {"file_path": "a"}}]},
        ]),
        "cursor" => json!([
            {"type": "system", "subtype": "init", "session_id": "s", "model": "m", "apiKeySource": "env"},
            {"type": "assistant", "message": {"content": [{"type": "text", "text": "a"}]}},
            {"type": "tool_call", "subtype": "started", "call_id": "1", "tool_call": {"editToolCall": {"args": {"path": "a"}}}},
            {"type": "tool_call", "subtype": "completed", "call_id": "1", "tool_call": {"shellToolCall": {"result": {"rejected": {"command": "a"}}}}},
            {"type": "result", "subtype": "success", "is_error": false, "result": "a", "usage": usage},
        ]),
        "codex" => json!([
            item("item/started", json!({"type": "fileChange", "id": "1", "status": "inProgress", "changes": [{"path": "a", "diff": "", "kind": {"move_path": "b"}}]})),
            item("item/completed", json!({"type": "commandExecution", "id": "1", "command": "/bin/bash -lc 'a b'", "cwd": "/", "status": "declined"})),
            {"id": 9, "method": "item/commandExecution/requestApproval", "params": {"itemId": "1", "command": "ls", "cwd": "/"}},
            {"method": "thread/tokenUsage/updated", "params": {"turnId": "fake", "tokenUsage": {"last": usage}}},
            {"method": "account/rateLimits/updated", "params": {"rateLimits": {"primary": {"usedPercent": 100, "resetsAt": 1}}}},
            {"method": "error", "params": {"willRetry": true, "error": {"message": "a", "codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": 500}}}}},
        ]),
        _ => json!([
            update(json!({"sessionUpdate": "agent_message_chunk", "messageId": "1", "content": {"type": "text", "text": "a"}, "_meta": {"reset": true}})),
            update(json!({"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "[Retry 1/10] 500. Retrying in 1s..."}})),
            update(json!({"sessionUpdate": "tool_call", "toolCallId": "1", "title": "ls", "kind": "execute", "rawInput": {"command": ["ls"]}})),
            update(json!({"sessionUpdate": "tool_call_update", "toolCallId": "1", "kind": "edit", "status": "failed", "locations": [{"path": "a"}]})),
            update(json!({"sessionUpdate": "usage_update", "used": 1, "size": 1, "cost": {"amount": 1, "currency": "USD"}})),
            {"id": 9, "method": "session/request_permission", "params": {"sessionId": "s", "toolCall": {"toolCallId": "1"}, "options": []}},
            {"id": 9, "method": "fs/read_text_file", "params": {"sessionId": "s", "path": "README.md", "line": 1, "limit": 1}},
        ]),
    }
}

fn damage(value: &mut Value, random: &mut Rng) {
    if random.u8(..12) == 0 {
        let odd = json!([null, true, -1, u64::MAX, 1e308, "", "\u{0}/../é\"", "語".repeat(20_000), [], [[]], {}, {"": {}}]);
        *value = random.choice(odd.as_array().unwrap()).unwrap().clone();
    } else if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(|field| damage(field, random));
    } else if let Some(items) = value.as_array_mut() {
        items.iter_mut().for_each(|item| damage(item, random));
    }
}

fn fuzz(seeds: std::ops::Range<u64>) {
    let sandbox = ["cursor-agent", "codex", "gemini"]
        .into_iter()
        .fold(Sandbox::new(), Sandbox::with_fake)
        .with_config("standby = false");
    let mut server = sandbox.server();
    for (seed, backend) in
        seeds.flat_map(|seed| ["claude", "cursor", "codex", "gemini"].map(|backend| (seed, backend)))
    {
        let (mut random, samples) = (Rng::with_seed(seed), samples(backend));
        let step = |_| {
            let mut event = random.choice(samples.as_array().unwrap()).unwrap().clone();
            damage(&mut event, &mut random);
            json!({"raw": event})
        };
        let steps: Value = (0..12).map(step).chain([json!({"text": "end"})]).collect();
        let reply = server.run(json!({"backend": backend, "prompt": script(steps)}));
        let is_whole = reply["exit_code"].is_i64() && reply["turn"] == 1 && reply["reason"] != "interrupted";
        assert!(is_whole, "seed {seed} on {backend}: {:.500}", reply.to_string());
        std::fs::remove_file(sandbox.home.join("fake.jsonl")).ok();
        std::fs::remove_dir_all(sandbox.home.join(".understudy/quota")).ok();
    }
}

#[test]
fn a_damaged_stream_never_brings_the_worker_down() {
    fuzz(0..15);
}

#[test]
#[ignore = "part of the long run"]
fn nor_do_thousands_of_them() {
    fuzz(15..1500);
}
