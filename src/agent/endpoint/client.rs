//! One reply over HTTP: retrying a fault that may pass, and changing a request that the endpoint objects to.

use std::time::{Duration, SystemTime};

use reqwest::RequestBuilder;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::redirect::Policy;

use super::address::EndpointAddress;
use super::chat_request::{self, EncodedEntry, StreamOptions};
use super::error::{ReportedError, RequestError, root_cause};
use super::preamble::Preamble;
use super::reply::ModelReply;
use super::{receive, responses};
use crate::agent::entry::HistoryEntry;
use crate::agent::setup::{AgentSetup, AgentSupervisor};
use crate::config::{Api, ToolStyle};
use crate::domain::{Event, Failure, Outlook, Reason, Timestamp};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(12);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub const USE_JSON: &str = "Set tool_style = \"json\" in this backend's table of the config.";
const CHECK_ADDRESS: &str = "Check the base URL, which usually ends in /v1.";

/// As OpenAI and Azure say it.
const WANTS_RESPONSES: [&str; 3] = ["/responses", "responses api", "chatcompletion operation does not work"];
/// As Ollama, llama.cpp and vLLM say it.
const TAKES_NO_TOOLS: [&str; 3] = ["not support tools", "--jinja", "--enable-auto-tool-choice"];

pub struct EndpointClient {
    http: reqwest::Client,
    address: EndpointAddress,
    model: Option<String>,
    effort: Option<String>,
    api: Api,
    /// Whether the user has left the choice of API to us.
    may_change_api: bool,
    tool_style: ToolStyle,
    /// Those that the endpoint has not refused.
    optional_fields: Vec<OptionalField>,
}

/// Why there is no reply. Unless it is `Final`, a request with changed messages might get one.
pub enum NoReply {
    FullContext(Failure),
    /// The endpoint has objected to `reasoning_content`, or to the lack of it.
    ReasoningContent(Failure),
    Final(Failure),
}

/// A field that a request can do without, and that some servers refuse.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OptionalField {
    StreamOptions,
    Effort,
    EncryptedReasoning,
}

impl OptionalField {
    /// The ways in which an error names it. Our own note uses the first.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::StreamOptions => &["stream_options"],
            Self::Effort => &["reasoning_effort", "reasoning.effort"],
            Self::EncryptedReasoning => {
                &[responses::ENCRYPTED_REASONING, "encrypted content is not supported"]
            }
        }
    }
}

impl EndpointClient {
    pub fn new(address: EndpointAddress, setup: &AgentSetup) -> Result<Self, Failure> {
        #[expect(deprecated, reason = "the provider with post-quantum key exchange is a large C build")]
        rustls::crypto::ring::default_provider().install_default().ok();
        // A redirect would take the conversation to an address that the user did not name.
        let mut builder = reqwest::Client::builder()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("understudy/", env!("CARGO_PKG_VERSION")));
        if address.is_loopback() {
            builder = builder.no_proxy();
        }
        if !address.is_encrypted() {
            // Loading the system's certificates takes longer than all the rest of a start.
            builder = builder.tls_certs_only([]);
        }
        let mut optional_fields = vec![OptionalField::StreamOptions, OptionalField::EncryptedReasoning];
        if setup.effort.is_some() {
            optional_fields.push(OptionalField::Effort);
        }
        Ok(Self {
            http: builder.build().map_err(|error| Failure::failed(root_cause(&error)))?,
            address,
            model: setup.model.clone(),
            effort: setup.effort.clone(),
            api: setup.settings.api.unwrap_or(Api::Chat),
            may_change_api: setup.settings.api.is_none(),
            tool_style: setup.settings.tool_style,
            optional_fields,
        })
    }

    /// Goes on in the API that a stored conversation was held in.
    pub fn resume(&mut self, messages: &[EncodedEntry]) {
        let has_items = |message: &EncodedEntry| matches!(&message.entry, HistoryEntry::Assistant(said) if !said.items.is_empty());
        if self.may_change_api && messages.iter().any(has_items) {
            self.api = Api::Responses;
        }
    }

    /// A fault that may pass is retried for as long as the turn lets this run.
    pub async fn complete(
        &mut self,
        preamble: &Preamble,
        messages: &[EncodedEntry],
        turn: &dyn AgentSupervisor,
    ) -> Result<ModelReply, NoReply> {
        let mut back_off = FIRST_WAIT;
        loop {
            turn.emit(Event::Retracted);
            let response = self.request(preamble, messages).send().await;
            let asked_wait = response.as_ref().ok().and_then(|response| retry_after(response.headers()));
            let received = match response {
                Ok(response) => receive::reply(response, self.api, turn).await,
                Err(error) => Err(RequestError::NoResponse(root_cause(&error.without_url()))),
            };
            let error = match received {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if let RequestError::Reported(reported) = &error {
                let plain = || self.with_address(Failure::failed(&reported.message));
                if reported.is_full_context() {
                    return Err(NoReply::FullContext(plain()));
                }
                if reported.is_objection() && reported.says_any(&["reasoning_content"]) {
                    return Err(NoReply::ReasoningContent(plain()));
                }
                if reported.is_objection() && self.adapt_to_objection(reported, turn) {
                    continue;
                }
            }
            let failure = self.with_address(self.failure(error, asked_wait, turn));
            if !matches!(failure.outlook, Outlook::Passing | Outlook::NoResponse) {
                return Err(NoReply::Final(failure));
            }
            let asked_wait = asked_wait.or(failure.retry_at.map(|time| time.since(Timestamp::now())));
            let wait = wait_before_retry(back_off, asked_wait);
            turn.retrying(failure, wait);
            tokio::time::sleep(wait).await;
            back_off = (back_off * 2).min(LONGEST_WAIT);
        }
    }

    fn request(&self, preamble: &Preamble, messages: &[EncodedEntry]) -> RequestBuilder {
        let sends = |field| self.optional_fields.contains(&field);
        let effort = self.effort.as_deref().filter(|_| sends(OptionalField::Effort));
        let request = self.http.post(self.address.url_for(self.api)).headers(self.address.headers());
        match self.api {
            Api::Chat => request.json(&chat_request::ChatRequest {
                model: self.model.as_deref(),
                stream: true,
                stream_options: sends(OptionalField::StreamOptions)
                    .then_some(StreamOptions { include_usage: true }),
                reasoning_effort: effort,
                tools: preamble.chat_tools.as_deref(),
                messages: [&*preamble.chat_system]
                    .into_iter()
                    .chain(messages.iter().map(EncodedEntry::json))
                    .collect(),
            }),
            Api::Responses => request.json(&responses::ResponsesRequest {
                model: self.address.deployment().or(self.model.as_deref()),
                stream: true,
                store: false,
                include: sends(OptionalField::EncryptedReasoning).then_some([responses::ENCRYPTED_REASONING]),
                reasoning: effort.map(|effort| responses::Reasoning { effort }),
                instructions: &preamble.instructions,
                tools: preamble.tools.iter().map(responses::ResponsesTool::of).collect(),
                input: responses::input(messages.iter().map(|message| &message.entry), self.tool_style),
            }),
        }
    }

    /// Changes the requests from now on, and returns whether there was something to change.
    fn adapt_to_objection(&mut self, objection: &ReportedError, turn: &dyn AgentSupervisor) -> bool {
        if self.api == Api::Chat && objection.says_any(&WANTS_RESPONSES) {
            if self.may_change_api {
                self.api = Api::Responses;
            }
            return self.may_change_api;
        }
        let Some(at) = self.optional_fields.iter().position(|field| objection.says_any(field.names())) else {
            return false;
        };
        let name = self.optional_fields.remove(at).names()[0];
        turn.note(format!("The endpoint refused {name}, so it was left out."));
        true
    }

    fn failure(
        &self,
        error: RequestError,
        asked_wait: Option<Duration>,
        turn: &dyn AgentSupervisor,
    ) -> Failure {
        match error {
            RequestError::NoResponse(cause) => {
                Failure { outlook: Outlook::NoResponse, ..Failure::new(Reason::Unreachable, cause) }
            }
            RequestError::Redirected { status } => {
                Failure::failed(format!("HTTP {status}, a redirect, which is never followed"))
                    .and("Give the final address as the base URL.")
            }
            RequestError::BrokeOff(cause) => {
                Failure::new(Reason::Unreachable, format!("the reply broke off before its end ({cause})"))
            }
            RequestError::Unreadable(cause) => {
                Failure::failed(format!("the reply cannot be read: {cause}")).and(CHECK_ADDRESS)
            }
            // llama.cpp gives this the status of a fault that would pass.
            RequestError::Reported(reported) if reported.says_any(&TAKES_NO_TOOLS) => {
                Failure::failed(reported.message).and(USE_JSON)
            }
            RequestError::Reported(reported) => {
                let failure = turn.diagnose(reported.status, &reported.message, asked_wait);
                match self.advice(&reported).filter(|_| failure.reason == Reason::Failed) {
                    Some(advice) => failure.and(advice),
                    None => failure,
                }
            }
        }
    }

    fn advice(&self, reported: &ReportedError) -> Option<&'static str> {
        let names_model = reported.says_any(&["model"]);
        if self.api == Api::Chat && reported.says_any(&WANTS_RESPONSES) {
            Some("Set api = \"responses\" in this backend's table of the config.")
        } else if names_model && self.model.is_none() {
            Some("No model was named: give `model`, or set one for this backend.")
        } else if !names_model && reported.status == Some(404) {
            Some(CHECK_ADDRESS)
        } else {
            None
        }
    }

    fn with_address(&self, mut failure: Failure) -> Failure {
        failure.cause = format!("{}: {}", self.address.shown(self.api), failure.cause);
        failure
    }
}

fn wait_before_retry(back_off: Duration, asked: Option<Duration>) -> Duration {
    // An endpoint that always asks for no wait is still not asked in a tight loop.
    let shortest = back_off.min(Duration::from_secs(1));
    // The spread keeps the turns of a batch from all coming back at once.
    let spread = back_off.mul_f32(fastrand::f32() / 4.0);
    asked.map_or(back_off, |asked| asked.max(shortest)).saturating_add(spread)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
        }
    }
}
