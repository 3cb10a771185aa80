//! A scripted model on loopback, so that real agents run with no account. It speaks Anthropic
//! Messages, Gemini generateContent, OpenAI Responses and OpenAI Chat Completions.
//!
//! Each request plays one step of the prompt's script, chosen by the number of tool results since:
//! - `{"text": S, "repeat": N}`, the answer
//! - `{"shell": COMMAND}`, `{"write": PATH, "content": S}` or `{"tool": NAME, "input": {}}`, a call;
//!   for codex, an MCP tool also has a `"namespace"`
//! - `{"status": 429, "retry_after": SECONDS}`, an HTTP error
//!
//! Any step may also have `"gate": PORT`. A prompt with no script is answered "pong".

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::script::{steps_in, text_of, wait_at};

pub struct Model {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    /// Its header lines, with their names in lower case.
    pub headers: Vec<String>,
    pub body: Value,
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<String>,
    pub body: String,
}

impl Model {
    pub fn start() -> Self {
        Self::answering(play)
    }

    /// A model that answers as `respond` says. It may fall back on [`play`].
    pub fn answering(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, respond) = (model.requests.clone(), Arc::new(respond));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, respond) = (requests.clone(), respond.clone());
                std::thread::spawn(move || {
                    serve(stream, |request| {
                        if request.body.is_object()
                            && !request.path.to_lowercase().replace('_', "").contains("counttokens")
                        {
                            requests.lock().unwrap().push(request.clone());
                            return respond(&request);
                        }
                        Response::json(200, &json!({"input_tokens": 11, "totalTokens": 11}))
                    })
                });
            }
        });
        model
    }

    /// Every request for a completion so far.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The body of the latest request, as text.
    #[track_caller]
    pub fn last_request(&self) -> String {
        self.requests.lock().unwrap().last().expect("the model was never asked").body.to_string()
    }
}

impl Response {
    pub fn json(status: u16, body: &Value) -> Self {
        Self { status, headers: vec!["content-type: application/json".into()], body: body.to_string() }
    }

    /// Server-sent events. A string is sent bare, as `[DONE]` is.
    pub fn events(events: &[Value]) -> Self {
        let event = |event: &Value| {
            let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
            format!("{name}data: {}\n\n", event.as_str().map_or_else(|| event.to_string(), str::to_owned))
        };
        Self {
            status: 200,
            headers: vec!["content-type: text/event-stream".into()],
            body: events.iter().map(event).collect(),
        }
    }
}

/// Each reply goes out in one write with no delay, which general servers do not promise and the
/// benchmarks need.
fn serve(mut stream: TcpStream, respond: impl Fn(Request) -> Response) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    loop {
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let start = lines.next()?;
        let headers: Vec<_> = lines
            .filter_map(|line| {
                line.split_once(':').map(|(name, value)| format!("{}:{value}", name.to_lowercase()))
            })
            .collect();
        let length =
            headers.iter().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body).ok()?;
        let reply = respond(Request {
            path: start.split(' ').nth(1)?.to_owned(),
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        });
        let body = if start.starts_with("HEAD") { "" } else { &reply.body };
        let head = format!(
            "HTTP/1.1 {} Scripted\r\n{}\r\ncontent-length: {}",
            reply.status,
            reply.headers.join("\r\n"),
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()?;
    }
}

/// The step of the script that this request has reached, in the protocol that it speaks.
pub fn play(request: &Request) -> Response {
    let step = current_step(&request.body);
    step["gate"].as_u64().into_iter().for_each(wait_at);
    if let Some(status) = step["status"].as_u64() {
        let error = json!({"type": "api_error", "code": status, "message": step["message"].as_str().unwrap_or("scripted error")});
        let mut response = Response::json(status as u16, &json!({"type": "error", "error": error}));
        response
            .headers
            .extend(step["retry_after"].as_u64().map(|seconds| format!("retry-after: {seconds}")));
        return response;
    }
    let (text, call, id) = (text_of(&step), call(&step, &request.body), fastrand::u64(..).to_string());
    let path = request.path.split('?').next().unwrap_or_default();
    match path.rsplit(['/', ':']).next().unwrap_or_default() {
        "messages" => anthropic(&request.body, &text, call, &id),
        "generateContent" => Response::json(200, &gemini(&text, call)),
        "streamGenerateContent" => Response::events(&[gemini(&text, call)]),
        "responses" => responses(&text, call, &step["namespace"], &id),
        "completions" => chat(&text, call, &id),
        _ => Response::json(404, &json!({})),
    }
}

pub fn current_step(request: &Value) -> Value {
    const RESULTS: [&str; 4] =
        [r#""type":"tool_result""#, r#"_call_output""#, r#""functionResponse""#, r#""role":"tool""#];
    let (mut steps, mut played) = (vec![json!({"text": "pong"})], 0);
    for message in
        ["messages", "contents", "input"].iter().filter_map(|field| request[field].as_array()).flatten()
    {
        let text = message.to_string();
        played += RESULTS.iter().map(|mark| text.matches(mark).count()).sum::<usize>();
        if let Some(found) = steps_in(&text) {
            (steps, played) = (found, 0);
        }
    }
    steps.get(played).cloned().unwrap_or(json!({"text": "script ended"}))
}

/// The tool that a step calls, and its input, in the words of whoever is asking.
fn call(step: &Value, request: &Value) -> Option<(String, Value)> {
    let choices = if let Some(name) = step["tool"].as_str() {
        vec![(name, step.get("input").cloned().unwrap_or(json!({})))]
    } else if let Some(command) = step["shell"].as_str() {
        let plain = json!({"command": command});
        let codex = ("exec_command", json!({"cmd": command, "yield_time_ms": 30000}));
        let opencode = ("bash", json!({"command": command, "description": "run"}));
        vec![
            ("Bash", plain.clone()),
            ("run_shell_command", plain.clone()),
            ("run_command", plain),
            codex,
            opencode,
        ]
    } else {
        let (path, content) = (step["write"].as_str()?, step["content"].as_str().unwrap_or_default());
        let plain = json!({"file_path": path, "content": content});
        let named = if request.get("contents").is_some() {
            plain.clone()
        } else {
            json!({"path": path, "content": content})
        };
        let added: String = content.lines().map(|line| format!("+{line}\n")).collect();
        let patch =
            format!("apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\nEOF");
        let opencode = ("write", json!({"filePath": path, "content": content}));
        vec![("Write", plain), ("write_file", named), opencode, ("exec_command", json!({"cmd": patch}))]
    };
    let offered = request["tools"].to_string();
    let chosen = choices
        .iter()
        .find(|(name, _)| offered.contains(&format!(r#""name":"{name}""#)))
        .unwrap_or(&choices[0]);
    Some((chosen.0.to_owned(), chosen.1.clone()))
}

fn anthropic(request: &Value, text: &str, call: Option<(String, Value)>, id: &str) -> Response {
    let usage = json!({"input_tokens": 11, "output_tokens": 7});
    let mut message = json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "content": [], "model": request["model"], "usage": usage});
    let (mut block, delta, stop) = match call {
        Some((name, input)) => (
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
        None => {
            (json!({"type": "text", "text": text}), json!({"type": "text_delta", "text": text}), "end_turn")
        }
    };
    if request["stream"] != true {
        (message["content"], message["stop_reason"]) = (json!([block]), json!(stop));
        return Response::json(200, &message);
    }
    let (field, empty) = if stop == "tool_use" { ("input", json!({})) } else { ("text", json!("")) };
    block[field] = empty;
    Response::events(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn gemini(text: &str, call: Option<(String, Value)>) -> Value {
    let part = call
        .map_or(json!({"text": text}), |(name, args)| json!({"functionCall": {"name": name, "args": args}}));
    json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18},
    })
}

fn responses(text: &str, call: Option<(String, Value)>, namespace: &Value, id: &str) -> Response {
    let item = match call {
        Some((name, input)) => {
            json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": format!("call_{id}"), "name": name, "namespace": namespace, "arguments": input.to_string()})
        }
        None => {
            json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
    };
    let usage = json!({"input_tokens": 11, "output_tokens": 7, "total_tokens": 18});
    Response::events(&[
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ])
}

fn chat(text: &str, call: Option<(String, Value)>, id: &str) -> Response {
    let (delta, stop) = match call {
        Some((name, input)) => {
            let function = json!({"name": name, "arguments": input.to_string()});
            (
                json!({"role": "assistant", "tool_calls": [{"index": 0, "id": format!("call_{id}"), "type": "function", "function": function}]}),
                "tool_calls",
            )
        }
        None => (json!({"role": "assistant", "content": text}), "stop"),
    };
    let chunk = |delta: Value, stop: Option<&str>| {
        let usage = stop.map(|_| json!({"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}));
        let choice = json!({"index": 0, "delta": delta, "finish_reason": stop});
        json!({"id": id, "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": [choice], "usage": usage})
    };
    Response::events(&[chunk(delta, None), chunk(json!({}), Some(stop)), json!("[DONE]")])
}
