//! One completion over HTTP, with its retries.

use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use reqwest::redirect::Policy;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::endpoint::Endpoint;
use super::history::{Entry, History, raw};
use super::reply::{self, Reply};
use super::responses;
use crate::backend::{Launch, Turn, diagnose};
use crate::config::{Api, ToolStyle};
use crate::domain::{Event, Failure, Outlook, Reason, Timestamp};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(12);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub const USE_JSON: &str = "Set tool_style = \"json\" in this backend's table of the config.";

pub struct Client {
    http: reqwest::Client,
    endpoint: Endpoint,
    model: Option<String>,
    api: Api,
    /// Whether the user has left the choice of API to us.
    may_change_api: bool,
    tool_style: ToolStyle,
    /// Fields that a request can do without, and that some servers refuse.
    optional: Map<String, Value>,
}

#[derive(Serialize)]
struct Request<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a str>,
    stream: bool,
    #[serde(flatten)]
    optional: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<&'a RawValue>,
    messages: &'a [&'a RawValue],
}

/// What every request of a turn starts with.
pub struct Preamble {
    instructions: String,
    schemas: Vec<Value>,
    /// The same two for Chat Completions.
    system: Box<RawValue>,
    tools: Option<Box<RawValue>>,
}

impl Preamble {
    /// No text takes fewer tokens than this allows.
    const MAX_BYTES_PER_TOKEN: usize = 7;

    pub fn new(instructions: String, schemas: Vec<Value>) -> Self {
        let system = raw(&json!({"role": "system", "content": instructions}));
        Self { system, tools: (!schemas.is_empty()).then(|| raw(&json!(schemas))), instructions, schemas }
    }

    pub fn bytes(&self) -> usize {
        self.system.get().len() + self.tools.as_ref().map_or(0, |tools| tools.get().len())
    }

    /// llama.cpp drops the tools in silence when the model's template has no place for them. The
    /// prompt then has enough tokens for the messages, and too few for the tools as well.
    pub fn lost_its_tools(&self, reply: &Reply, history_bytes: usize) -> bool {
        let fewest_tokens = |fixed: usize| (fixed + history_bytes) / Self::MAX_BYTES_PER_TOKEN;
        let telling = fewest_tokens(self.system.get().len())..fewest_tokens(self.bytes());
        reply.said.calls.is_empty() && reply.prompt_tokens().is_some_and(|tokens| telling.contains(&tokens))
    }

    /// Ollama cuts a prompt in silence. Returns the power of two that its context seems to hold.
    pub fn tokens_if_cut(&self, reply: &Reply, history_bytes: usize) -> Option<usize> {
        const SMALLEST_CUT: usize = 1000;
        let too_few = SMALLEST_CUT..(self.system.get().len() + history_bytes) / Self::MAX_BYTES_PER_TOKEN;
        reply.prompt_tokens().filter(|tokens| too_few.contains(tokens)).map(usize::next_power_of_two)
    }
}

impl Client {
    pub fn new(launch: &Launch) -> Result<Self, Failure> {
        let endpoint = Endpoint::of(&launch.backend, &launch.config)?;
        #[expect(deprecated, reason = "the provider with post-quantum key exchange is a large C build")]
        rustls::crypto::ring::default_provider().install_default().ok();
        // A redirect would take the conversation to an address that the user did not name.
        let mut builder = reqwest::Client::builder()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("understudy/", env!("CARGO_PKG_VERSION")));
        if endpoint.is_loopback() {
            builder = builder.no_proxy();
        }
        if endpoint.url.scheme() == "http" {
            // Loading the system's certificates takes longer than all the rest of a start.
            builder = builder.tls_certs_only([]);
        }
        let http = builder.build().map_err(|error| Failure::failed(reply::root_cause(&error)))?;
        let mut optional = Map::from_iter([("stream_options".to_owned(), json!({"include_usage": true}))]);
        optional.extend(launch.effort.as_ref().map(|effort| ("reasoning_effort".to_owned(), json!(effort))));
        let settings = &launch.backend.settings;
        Ok(Self {
            http,
            endpoint,
            model: launch.model.clone(),
            optional,
            api: settings.api.unwrap_or(Api::Chat),
            may_change_api: settings.api.is_none(),
            tool_style: settings.tool_style,
        })
    }

    /// A fault that may pass is retried for as long as the turn lets this run.
    pub async fn complete(
        &mut self,
        preamble: &Preamble,
        history: &History,
        turn: &dyn Turn,
    ) -> Result<Reply, Failure> {
        let mut back_off = FIRST_WAIT;
        if self.may_change_api
            && history.entries().any(|it| matches!(it, Entry::Assistant(said) if !said.items.is_empty()))
        {
            self.api = Api::Responses;
        }
        loop {
            let (failure, asked_wait) = match self.send(preamble, history, turn).await {
                Ok(reply) => return Ok(reply),
                Err(refusal) => refusal,
            };
            if failure.reason == Reason::Failed
                && (self.change_api(&failure) || self.drop_refused_field(&failure, turn))
            {
                continue;
            }
            let failure = diagnose::back_at(failure, asked_wait.map(|wait| Timestamp::now() + wait));
            if !matches!(failure.outlook, Outlook::Passing | Outlook::NoResponse) {
                return Err(failure);
            }
            let asked_wait = asked_wait.or(failure.retry_at.map(|time| time.since(Timestamp::now())));
            // The spread keeps the turns of a batch from all coming back at once.
            let spread = back_off.mul_f32(fastrand::f32() / 4.0);
            let wait = asked_wait
                .map_or(back_off, |asked| asked.max(back_off.min(Duration::from_secs(1))))
                .saturating_add(spread);
            turn.retrying(failure, Some(wait));
            tokio::time::sleep(wait).await;
            turn.emit(Event::Retracted);
            back_off = (back_off * 2).min(LONGEST_WAIT);
        }
    }

    /// A failure comes with the wait that the server asked for.
    async fn send(
        &self,
        preamble: &Preamble,
        history: &History,
        turn: &dyn Turn,
    ) -> Result<Reply, (Failure, Option<Duration>)> {
        let request = self.http.post(self.endpoint.url_for(self.api));
        let mut request = match self.api {
            Api::Chat => {
                let messages: Vec<_> = [&*preamble.system].into_iter().chain(history.messages()).collect();
                let (model, tools) = (self.model.as_deref(), preamble.tools.as_deref());
                request.json(&Request {
                    model,
                    stream: true,
                    optional: &self.optional,
                    tools,
                    messages: &messages,
                })
            }
            Api::Responses => request.json(&self.for_responses(preamble, history)),
        };
        if let Some(key) = &self.endpoint.authorization {
            request = request.header(AUTHORIZATION, key);
        }
        let located = |mut failure: Failure| {
            failure.cause = format!("{}: {}", self.endpoint.shown(self.api), failure.cause);
            failure
        };
        let response = request.send().await.map_err(|error| {
            (located(diagnose::no_response(&reply::root_cause(&error.without_url()))), None)
        })?;
        let (status, wait) = (response.status(), retry_after(response.headers()));
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let reply = if status.is_redirection() {
            let cause = format!("HTTP {}, a redirect, which is never followed", status.as_u16());
            Err(Failure::failed(cause).and("Give the final address as the base URL."))
        } else if !status.is_success() {
            Err(self.advise(reply::refusal(response).await))
        } else if kind.is_some_and(|kind| kind.contains("/json") || kind.contains("/html")) {
            reply::whole(response, self.api, turn).await
        } else {
            reply::streamed(response, self.api, turn).await
        };
        reply.map_err(|failure| (located(failure), wait))
    }

    fn for_responses(&self, preamble: &Preamble, history: &History) -> Value {
        let mut body = json!({
            "stream": true, "store": false, "include": ["reasoning.encrypted_content"],
            "instructions": preamble.instructions, "input": responses::input(history.entries(), self.tool_style),
            "tools": preamble.schemas.iter().map(responses::tool).collect::<Value>(),
        });
        if let Some(model) = &self.model {
            body["model"] = json!(model);
        }
        if let Some(effort) = self.optional.get("reasoning_effort") {
            body["reasoning"] = json!({"effort": effort});
        }
        body
    }

    /// Returns whether the endpoint has sent us to the Responses API.
    fn change_api(&mut self, failure: &Failure) -> bool {
        let words = failure.cause.to_lowercase();
        let is_sent = self.may_change_api
            && self.api == Api::Chat
            && (words.contains("/responses") || words.contains("responses api"));
        if is_sent {
            self.api = Api::Responses;
        }
        is_sent
    }

    fn advise(&self, failure: Failure) -> Failure {
        // As Ollama, llama.cpp and vLLM say it.
        const NO_TOOLS: [&str; 3] = ["not support tools", "--jinja", "--enable-auto-tool-choice"];
        let says = |words: &str| failure.cause.to_lowercase().contains(words);
        if NO_TOOLS.into_iter().any(says) {
            Failure::failed(failure.cause).and(USE_JSON)
        } else if failure.reason == Reason::Failed && says("model") && self.model.is_none() {
            failure.and("No model was named: give `model`, or set one for this backend.")
        } else if says("http 404") && !says("model") {
            failure.and(reply::CHECK_ADDRESS)
        } else {
            failure
        }
    }

    fn drop_refused_field(&mut self, failure: &Failure, turn: &dyn Turn) -> bool {
        let cause = failure.cause.replace("reasoning.effort", "reasoning_effort");
        let Some(field) = self.optional.keys().find(|field| cause.contains(*field)).cloned() else {
            return false;
        };
        self.optional.remove(&field);
        turn.emit(Event::Note { text: format!("The endpoint refused {field}, so it was left out.") });
        true
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
        }
    }
}
