//! One reply of the scripted model, in each protocol. A null among the events marks the middle of the text.

use serde_json::{Value, json};

use super::calls::Call;
use super::model::Response;

pub struct Said {
    pub id: String,
    pub thought: Option<String>,
    pub text: String,
    /// Whether the text comes in two halves.
    pub is_in_two: bool,
    pub calls: Vec<Call>,
    /// Whether it ends at the limit on output.
    pub is_cut: bool,
}

impl Said {
    pub fn for_anthropic(&self, request: &Value) -> Response {
        let usage = json!({"input_tokens": 11, "output_tokens": 7});
        let mut message = json!({
            "id": format!("msg_{}", self.id), "type": "message", "role": "assistant", "content": [], "model": request["model"], "usage": usage,
        });
        // Each block as it is in the end, as it starts, and its deltas.
        let mut blocks = Vec::new();
        if let Some(thought) = &self.thought {
            let deltas = vec![
                json!({"type": "thinking_delta", "thinking": thought}),
                json!({"type": "signature_delta", "signature": "signed"}),
            ];
            let whole = json!({"type": "thinking", "thinking": thought, "signature": "signed"});
            blocks.push((whole, json!({"type": "thinking", "thinking": "", "signature": ""}), deltas));
        }
        if self.has_text() {
            let deltas = self.text_events(|text| json!({"type": "text_delta", "text": text}));
            blocks.push((
                json!({"type": "text", "text": self.text}),
                json!({"type": "text", "text": ""}),
                deltas,
            ));
        }
        for (id, Call { name, input, .. }) in self.calls_with_ids("toolu") {
            let block = |input: &Value| json!({"type": "tool_use", "id": id, "name": name, "input": input});
            let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
            blocks.push((block(input), block(&json!({})), vec![delta]));
        }
        let stop = self.ending("end_turn", "tool_use", "max_tokens");
        if request["stream"] != true {
            (message["content"], message["stop_reason"]) =
                (blocks.into_iter().map(|(whole, ..)| whole).collect(), json!(stop));
            return Response::json(200, &message);
        }
        let mut events = vec![json!({"type": "message_start", "message": message})];
        for (index, (_, start, deltas)) in blocks.into_iter().enumerate() {
            let event = |delta: Value| {
                json!(
                    (!delta.is_null())
                        .then(|| json!({"type": "content_block_delta", "index": index, "delta": delta}))
                )
            };
            events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
            events.extend(deltas.into_iter().map(event));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}));
        events.push(json!({"type": "message_stop"}));
        Response::events(&events)
    }

    pub fn for_gemini(&self) -> Vec<Value> {
        let piece = |parts: Value| json!({"candidates": [{"content": {"role": "model", "parts": parts}}]});
        let mut events = Vec::from_iter(
            self.thought.as_ref().map(|thought| piece(json!([{"text": thought, "thought": true}]))),
        );
        events.extend(self.text_events(|text| piece(json!([{"text": text}]))));
        if !self.calls.is_empty() {
            events.push(piece(
                self.calls
                    .iter()
                    .map(|call| json!({"functionCall": {"name": call.name, "args": call.input}}))
                    .collect(),
            ));
        }
        let last = events.last_mut().unwrap();
        last["candidates"][0]["finishReason"] = self.ending("STOP", "STOP", "MAX_TOKENS").into();
        last["usageMetadata"] =
            json!({"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18});
        events
    }

    pub fn for_responses(&self, request: &Value) -> Response {
        let (id, message_id) = (&self.id, format!("msg_{}", self.id));
        let message = |text: &str| {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            json!({"type": "message", "id": message_id, "role": "assistant", "status": "completed", "content": content})
        };
        let mut response = json!({"id": id, "object": "response", "created_at": 1, "model": request["model"], "status": "in_progress", "output": []});
        let mut events = vec![json!({"type": "response.created", "response": response})];
        let mut items = Vec::from_iter(self.thought.as_ref().map(|thought| {
            json!({"type": "reasoning", "id": format!("rs_{id}"), "summary": [{"type": "summary_text", "text": thought}], "encrypted_content": "sealed"})
        }));
        items.extend(self.has_text().then(|| message(&self.text)));
        items.extend(self.calls_with_ids("call").map(|(call_id, Call { name, input, namespace })| match input {
            Value::String(text) => json!({"type": "custom_tool_call", "id": format!("ctc_{call_id}"), "call_id": call_id, "name": name, "input": text}),
            _ => json!({"type": "function_call", "id": format!("fc_{call_id}"), "call_id": call_id, "name": name, "namespace": namespace, "arguments": input.to_string()}),
        }));
        for (index, item) in items.iter().enumerate() {
            if item["type"] == "message" {
                events.push(
                    json!({"type": "response.output_item.added", "output_index": index, "item": message("")}),
                );
                events.extend(self.text_events(|text| {
                    json!({"type": "response.output_text.delta", "item_id": message_id, "output_index": index, "content_index": 0, "delta": text})
                }));
            }
            events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
        }
        let status = self.ending("completed", "completed", "incomplete");
        (response["status"], response["output"]) = (status.into(), items.into());
        response["tool_usage"] = json!({"image_gen": {"input_tokens": 0, "output_tokens": 0}});
        response["usage"] = json!({
            "input_tokens": 11, "output_tokens": 7, "total_tokens": 18,
            "input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0},
        });
        if self.is_cut {
            response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        events.push(json!({"type": format!("response.{status}"), "response": response}));
        for (number, event) in events.iter_mut().filter(|event| !event.is_null()).enumerate() {
            event["sequence_number"] = number.into();
        }
        Response::events(&events)
    }

    pub fn for_chat(&self, request: &Value) -> Response {
        let chunk = |delta: Value, stop: Option<&str>| {
            let usage =
                stop.map(|_| json!({"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}));
            let choice = json!({"index": 0, "delta": delta, "finish_reason": stop});
            json!({"id": self.id, "object": "chat.completion.chunk", "created": 1, "model": request["model"], "choices": [choice], "usage": usage})
        };
        let mut events = Vec::from_iter(
            self.thought
                .as_ref()
                .map(|thought| chunk(json!({"role": "assistant", "reasoning_content": thought}), None)),
        );
        events.extend(self.text_events(|text| chunk(json!({"role": "assistant", "content": text}), None)));
        for (index, (id, call)) in self.calls_with_ids("call").enumerate() {
            let function = json!({"name": call.name, "arguments": call.input.to_string()});
            let call = json!({"index": index, "id": id, "type": "function", "function": function});
            events.push(chunk(json!({"role": "assistant", "tool_calls": [call]}), None));
        }
        events.extend([chunk(json!({}), Some(self.ending("stop", "tool_calls", "length"))), json!("[DONE]")]);
        Response::events(&events)
    }

    fn has_text(&self) -> bool {
        self.calls.is_empty() || !self.text.is_empty()
    }

    fn text_events(&self, event: impl Fn(&str) -> Value) -> Vec<Value> {
        let (first, second) = self.text.split_at(self.text.floor_char_boundary(self.text.len() / 2));
        match (self.has_text(), self.is_in_two) {
            (false, _) => Vec::new(),
            (true, false) => vec![event(&self.text)],
            (true, true) => vec![event(first), Value::Null, event(second)],
        }
    }

    fn calls_with_ids(&self, prefix: &str) -> impl Iterator<Item = (String, &Call)> {
        self.calls.iter().enumerate().map(move |(index, call)| (format!("{prefix}_{}{index}", self.id), call))
    }

    fn ending(
        &self,
        with_answer: &'static str,
        with_calls: &'static str,
        when_cut: &'static str,
    ) -> &'static str {
        match (self.is_cut, self.calls.is_empty()) {
            (true, _) => when_cut,
            (false, true) => with_answer,
            (false, false) => with_calls,
        }
    }
}
