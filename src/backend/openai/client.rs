//! One completion over HTTP, with its retries.

use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use reqwest::redirect::Policy;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::endpoint::Endpoint;
use super::reply::{self, Reply};
use crate::backend::{Launch, Turn, diagnose};
use crate::domain::{Event, Failure, Outlook, Reason, Timestamp};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(12);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub const USE_JSON: &str = "Set tool_style = \"json\" in this backend's table of the config.";

pub struct Client {
    http: reqwest::Client,
    endpoint: Endpoint,
    model: Option<String>,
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
        Ok(Self { http, endpoint, model: launch.model.clone(), optional })
    }

    /// A fault that may pass is retried for as long as the turn lets this run.
    pub async fn complete(
        &mut self,
        messages: &[&RawValue],
        tools: Option<&RawValue>,
        turn: &dyn Turn,
    ) -> Result<Reply, Failure> {
        let mut back_off = FIRST_WAIT;
        loop {
            let (failure, asked_wait) = match self.send(messages, tools, turn).await {
                Ok(reply) => return Ok(reply),
                Err(refusal) => refusal,
            };
            if failure.reason == Reason::Failed && self.drop_refused_field(&failure, turn) {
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
        messages: &[&RawValue],
        tools: Option<&RawValue>,
        turn: &dyn Turn,
    ) -> Result<Reply, (Failure, Option<Duration>)> {
        let (model, optional) = (self.model.as_deref(), &self.optional);
        let body = Request { model, stream: true, optional, tools, messages };
        let mut request = self.http.post(self.endpoint.url.clone()).json(&body);
        if let Some(key) = &self.endpoint.authorization {
            request = request.header(AUTHORIZATION, key);
        }
        let located = |mut failure: Failure| {
            failure.cause = format!("{}: {}", self.endpoint, failure.cause);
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
            reply::whole(response, turn).await
        } else {
            reply::streamed(response, turn).await
        };
        reply.map_err(|failure| (located(failure), wait))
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
        let Some(field) = self.optional.keys().find(|field| failure.cause.contains(*field)).cloned() else {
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
