//! A scripted model on loopback, so that real agents run with no account. It speaks Anthropic
//! Messages, Gemini generateContent, OpenAI Responses and OpenAI Chat Completions.
//!
//! Each request plays one step of the prompt's script, chosen by the number of tool results since:
//! - `{"text": S, "repeat": N}`, the answer
//! - `{"shell": COMMAND}`, `{"write": PATH, "content": S}` or `{"tool": NAME, "input": {}}`, a call;
//!   for codex, an MCP tool also has a `"namespace"`
//! - `{"calls": [STEP, …]}`, several calls at once
//! - `{"status": 429, "retry_after": SECONDS}`, an HTTP error
//!
//! Any step may also have:
//! - `"gate": PORT`, to wait before the reply, or `"pause": PORT`, to wait in the middle of it
//! - `"think": S`, reasoning that comes first
//! - `"cut": true`, to end at the limit on output, or `"breaks": true`, to lose the connection in the middle
//!
//! A prompt with no script is answered "pong".

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, LazyLock, Mutex};

use regex::Regex;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite;

use super::calls::{calls_of, is_in_code_mode};
use super::script::{steps_in, text_of, wait_at};
use super::wires::Said;

/// Where a stream pauses or breaks. It is not sent.
const MIDDLE: &str = ": middle\n\n";
const PAUSE_HEADER: &str = "x-pause: ";
const BREAK_HEADER: &str = "x-break: ";
static TOKEN_COUNT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"_tokens":\d+"#).unwrap());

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

    /// Serves the script over a WebSocket too, as OpenAI does for codex. Returns the address.
    pub fn over_websocket(&self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), self.requests.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let requests = requests.clone();
                std::thread::spawn(move || serve_websocket(stream, &requests));
            }
        });
        url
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

    /// Server-sent events. A string is sent bare, as `[DONE]` is, and null marks the middle.
    pub fn events(events: &[Value]) -> Self {
        let event = |event: &Value| {
            if event.is_null() {
                return MIDDLE.to_owned();
            }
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
        let (first_half, second_half) = body.split_once(MIDDLE).unwrap_or((body, ""));
        let head = format!(
            "HTTP/1.1 {} Scripted\r\n{}\r\ncontent-length: {}",
            reply.status,
            reply.headers.join("\r\n"),
            first_half.len() + second_half.len()
        );
        let header = |name: &str| reply.headers.iter().find_map(|line| line.strip_prefix(name));
        let (pause, breaks) = (header(PAUSE_HEADER), header(BREAK_HEADER).is_some());
        stream.write_all(format!("{head}\r\n\r\n{first_half}").as_bytes()).ok()?;
        pause.into_iter().for_each(|port| wait_at(port.parse().unwrap()));
        if breaks {
            return None;
        }
        stream.write_all(second_half.as_bytes()).ok()?;
    }
}

fn serve_websocket(stream: TcpStream, requests: &Mutex<Vec<Request>>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut socket = tungstenite::accept(stream).ok()?;
    let mut history = Vec::new();
    loop {
        let mut body: Value = serde_json::from_slice(&socket.read().ok()?.into_data()).ok()?;
        // A request that names the last reply has only what is new since then.
        if body["previous_response_id"].is_null() {
            history.clear();
        }
        history.extend(body["input"].as_array()?.clone());
        body["input"] = history.clone().into();
        let reply = if body["generate"] == false {
            let usage = json!({"input_tokens": 1000, "output_tokens": 0, "total_tokens": 1000});
            Response::events(&[
                json!({"type": "response.completed", "response": {"id": "warm", "usage": usage}}),
            ])
        } else {
            let request = Request { path: "/v1/responses".to_owned(), headers: Vec::new(), body };
            requests.lock().unwrap().push(request.clone());
            play(&request)
        };
        for event in reply.body.lines().filter_map(|line| line.strip_prefix("data: ")) {
            socket.send(event.into()).ok()?;
        }
    }
}

/// The step of the script that this request has reached, in the protocol that it speaks.
pub fn play(request: &Request) -> Response {
    // grok asks for a title in this way, with the whole prompt.
    if !request.body["tool_choice"].to_string().contains("session_title") {
        return play_step(&current_step(&request.body), request);
    }
    // It runs beside the turn and may end after it, so any tokens would make the turn's total vary.
    let title = play_step(&json!({"text": "A title"}), request);
    Response { body: TOKEN_COUNT.replace_all(&title.body, r#"_tokens":0"#).into_owned(), ..title }
}

pub fn play_step(step: &Value, request: &Request) -> Response {
    step["gate"].as_u64().into_iter().for_each(wait_at);
    if let Some(status) = step["status"].as_u64() {
        let error = json!({"type": "api_error", "code": status, "message": step["message"].as_str().unwrap_or("scripted error")});
        let mut response = Response::json(status as u16, &json!({"type": "error", "error": error}));
        response
            .headers
            .extend(step["retry_after"].as_u64().map(|seconds| format!("retry-after: {seconds}")));
        return response;
    }
    let said = Said {
        id: fastrand::u64(..).to_string(),
        thought: step["think"].as_str().map(str::to_owned),
        text: text_of(step),
        is_in_two: step.get("pause").or(step.get("breaks")).is_some(),
        calls: calls_of(step, &request.body),
        is_cut: step["cut"] == true,
    };
    let path = request.path.split('?').next().unwrap_or_default();
    let mut response = match path.rsplit(['/', ':']).next().unwrap_or_default() {
        "messages" => said.for_anthropic(&request.body),
        "generateContent" => Response::json(200, &said.for_gemini().pop().unwrap()),
        "streamGenerateContent" => Response::events(&said.for_gemini()),
        "responses" => said.for_responses(&request.body),
        "completions" => said.for_chat(&request.body),
        _ => Response::json(404, &json!({})),
    };
    response.headers.extend(step["pause"].as_u64().map(|port| format!("{PAUSE_HEADER}{port}")));
    response.headers.extend(step.get("breaks").map(|_| format!("{BREAK_HEADER}yes")));
    response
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
    // In code mode, one script makes all of a step's calls.
    let results =
        |step: &Value| step["calls"].as_array().filter(|_| !is_in_code_mode(request)).map_or(1, Vec::len);
    let mut waiting = steps.into_iter().flat_map(|step| vec![step.clone(); results(&step)]);
    waiting.nth(played).unwrap_or(json!({"text": "script ended"}))
}
