//! Claude Code's stream-json and control messages.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::TempPath;

use super::answer::WholeAnswer;
use super::overrides::ADDED_INSTRUCTIONS;
use super::usage::Tokens;
use super::{shell, tools};
use crate::backend::text_file::check_encoding;
use crate::backend::{
    Answer, CLOSE_GRACE, Conversation, Launch, Memory, Opening, Turn, diagnose, instructions, items_at,
    string_at, text_at,
};
use crate::domain::text::one_line;
use crate::domain::{Billing, Event, Failure, Outlook, Reason, Timestamp, Usage};
use crate::policy::Verdict;
use crate::process::{Pipe, Program};

pub struct Stream {
    launch: Launch,
    program: Program,
    /// Those that the program's arguments name.
    _files: Vec<TempPath>,
    pipe: Pipe,
    memory: Memory,
    /// claude prices every turn as Anthropic would, which is wrong at another endpoint.
    knows_prices: bool,
    billing: Option<Billing>,
    is_prompted: bool,
    /// What claude's latest events say about a failure that its result may then report.
    trouble: Option<Trouble>,
    quota_back_at: Option<Timestamp>,
    tokens: Tokens,
    answer: WholeAnswer,
    cost_when_opened: Option<f64>,
}

#[async_trait(?Send)]
impl Conversation for Stream {
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn Turn) -> Result<Memory, Failure> {
        // The hook brings every call to us, even one that the user's settings would let through.
        let hooks = json!({"PreToolUse": [{"hookCallbackIds": ["judge"], "timeout": 7 * 24 * 3600}]});
        let mut request = json!({"subtype": "initialize", "hooks": hooks});
        let added: Vec<_> =
            opening.role.map(str::to_owned).into_iter().chain(self.instructions_above()).collect();
        if !added.is_empty() {
            request["appendSystemPrompt"] = added.join("\n\n").into();
        }
        if let Some(schema) = opening.schema {
            request["jsonSchema"] = schema.clone();
        }
        let reply = match self.control(&request, turn).await {
            Err(_) if self.memory == Memory::Kept => {
                (self.pipe, self.memory) = (self.launch.spawn(self.program.clone())?, Memory::Fresh);
                self.control(&request, turn).await?
            }
            reply => reply?,
        };
        if reply["hooks_applied"] == false {
            return Err(Failure::failed(
                "its settings turn off the hook through which we hold the permission level",
            ));
        }
        self.billing = billing(&reply["account"]);
        if !self.launch.mcp_servers.is_empty() {
            // Sent here and not as an argument, since a server's variables may hold keys.
            let request = json!({"subtype": "mcp_set_servers", "servers": self.launch.mcp_servers});
            let reply = self.control(&request, turn).await?;
            for (name, error) in reply["errors"].as_object().into_iter().flatten() {
                turn.emit(Event::Note { text: format!("MCP server '{name}' did not start: {error}") });
            }
        }
        if self.memory == Memory::Kept {
            self.take_up(opening, turn).await;
        }
        Ok(self.memory)
    }

    async fn prompt(&mut self, text: &str, turn: &dyn Turn) -> Result<Answer, Failure> {
        // Without `client_composed`, `@path` would inline any file and `/clear` would be obeyed.
        self.pipe.send(
            &json!({"type": "user", "client_composed": true, "message": {"role": "user", "content": text}}),
        );
        (self.is_prompted, self.trouble, self.answer) = (true, None, WholeAnswer::default());
        loop {
            let message = self.next(turn).await?;
            if message["type"] == "result" {
                self.is_prompted = false;
                return self.result(&message, turn);
            }
        }
    }

    fn is_running(&mut self) -> bool {
        self.pipe.is_running()
    }

    fn cost_when_opened(&self) -> Option<f64> {
        self.cost_when_opened
    }

    async fn close(&mut self, turn: Option<&dyn Turn>) {
        // Left alone, claude would finish its turn after its input closes.
        if self.is_prompted {
            self.pipe.send(&json!({"type": "control_request", "request_id": "stop", "request": {"subtype": "interrupt"}}));
        }
        self.pipe.close_input();
        let leave = async {
            while let Some(message) = self.pipe.next().await {
                turn.into_iter().for_each(|turn| self.count_usage(&message, turn));
            }
            self.pipe.close(CLOSE_GRACE).await;
        };
        tokio::time::timeout(CLOSE_GRACE, leave).await.ok();
    }
}

impl Stream {
    pub fn start(
        launch: Launch,
        program: Program,
        files: Vec<TempPath>,
        resume: Option<String>,
        knows_prices: bool,
    ) -> Result<Self, Failure> {
        let mut resuming = program.clone();
        resuming.option("--resume", resume.as_ref());
        Ok(Self {
            pipe: launch.spawn(resuming)?,
            memory: if resume.is_some() { Memory::Kept } else { Memory::Fresh },
            launch,
            program,
            _files: files,
            knows_prices,
            billing: None,
            is_prompted: false,
            trouble: None,
            quota_back_at: None,
            tokens: Tokens::default(),
            answer: WholeAnswer::default(),
            cost_when_opened: None,
        })
    }

    /// Readies a resumed conversation for its next prompt.
    async fn take_up(&mut self, opening: &Opening<'_>, turn: &dyn Turn) {
        // claude saves its total only when it leaves in good order. One without this request counts as we stored.
        let usage = self.control(&json!({"subtype": "get_usage", "skip_behaviors": true}), turn).await;
        self.cost_when_opened = usage.ok().and_then(|usage| usage["session"]["total_cost_usd"].as_f64());
        // It would join the prompt to the last tool result, where a model takes instructions for an injection.
        if opening.ends_unanswered {
            let content = json!([{"type": "text", "text": "(That turn was cut short here.)"}]);
            self.pipe
                .send(&json!({"type": "assistant", "message": {"role": "assistant", "content": content}}));
        }
    }

    fn instructions_above(&self) -> Option<String> {
        self.program.env.get(ADDED_INSTRUCTIONS)?;
        let mut files = instructions::find(&self.launch.cwd, "CLAUDE.md");
        let has_own = |file: &PathBuf| file.with_file_name("CLAUDE.md").is_file();
        files.retain(|file| file.parent() != Some(&self.launch.cwd));
        files.extend(
            instructions::find(&self.launch.cwd, "AGENTS.md").into_iter().filter(|file| !has_own(file)),
        );
        instructions::quote(&files)
    }

    async fn control(&mut self, request: &Value, turn: &dyn Turn) -> Result<Value, Failure> {
        let id = &request["subtype"];
        self.pipe.send(&json!({"type": "control_request", "request_id": id, "request": request}));
        loop {
            let mut message = self.next(turn).await?;
            if message["type"] == "result" {
                return Err(self.failure(&message));
            }
            let reply = &mut message["response"];
            if reply["request_id"] == *id {
                return match reply["error"].as_str() {
                    Some(error) => Err(diagnose::failure(None, error)),
                    None => Ok(reply["response"].take()),
                };
            }
        }
    }

    /// Reads one message and does what it asks.
    async fn next(&mut self, turn: &dyn Turn) -> Result<Value, Failure> {
        let Some(message) = self.pipe.next().await else {
            return Err(diagnose::ended(&self.pipe.exit().await));
        };
        self.count_usage(&message, turn);
        self.answer.hear(&message);
        match text_at(&message, "/type") {
            "system" => system(&message, turn),
            "stream_event" => turn.emit(match string_at(&message, "/event/delta/text") {
                Some(text) => Event::Text { text },
                None => Event::Thinking,
            }),
            "assistant" => self.assistant(&message, turn),
            "user" => {
                for block in items_at(&message, "/message/content")
                    .iter()
                    .filter(|block| block["type"] == "tool_result")
                {
                    if let Some(confinement) = &self.launch.confinement
                        && shell::was_stopped_by_guard(text_at(block, "/content"))
                    {
                        confinement.sandbox.note_bypass();
                    }
                    turn.emit(Event::Finished {
                        id: text_at(block, "/tool_use_id").into(),
                        ok: block["is_error"] != true,
                    });
                }
            }
            "rate_limit_event" => {
                let limit = &message["rate_limit_info"];
                let seconds = limit["resetsAt"].as_u64().filter(|_| limit["status"] == "rejected");
                self.quota_back_at = seconds.map(|seconds| Timestamp(seconds.saturating_mul(1000)));
            }
            "control_request" => {
                let id = &message["request_id"];
                let response = match self.decide(&message["request"], turn).await {
                    Some(reply) => json!({"subtype": "success", "request_id": id, "response": reply}),
                    None => json!({"subtype": "error", "request_id": id, "error": "not supported"}),
                };
                self.pipe.send(&json!({"type": "control_response", "response": response}));
            }
            _ => {}
        }
        Ok(message)
    }

    fn assistant(&mut self, message: &Value, turn: &dyn Turn) {
        // An API error arrives dressed as something that the model said.
        if let Some(kind) = message["error"].as_str() {
            self.trouble = Trouble::named(kind);
            return;
        }
        // A gateway may answer with another model than the one that was asked for.
        let model = string_at(message, "/message/model").filter(|model| model != "<synthetic>");
        turn.emit(Event::Opened { backend_session_id: None, model });
        for block in items_at(message, "/message/content") {
            match (text_at(block, "/type"), text_at(block, "/name")) {
                ("text", _) => turn.emit(Event::Said { text: text_at(block, "/text").into() }),
                ("tool_use", name) => {
                    let action = tools::action(name, &block["input"]);
                    turn.emit(if tools::is_withheld(name, &self.launch) {
                        Event::Denied { action }
                    } else {
                        Event::Started { id: text_at(block, "/id").into(), action }
                    });
                }
                _ => {}
            }
        }
    }

    /// The hook settles what our rules settle. The rest goes to the user's own rules in claude,
    /// and comes back as `can_use_tool` if those do not settle it either.
    async fn decide(&self, request: &Value, turn: &dyn Turn) -> Option<Value> {
        let permit = async |name: &str, input: &Value| match tools::is_granted(name, input, &self.launch) {
            true => Ok(()),
            false => turn.permit(&tools::need(name, input)).await,
        };
        match text_at(request, "/subtype") {
            "hook_callback" => {
                let (name, input) = (text_at(request, "/input/tool_name"), &request["input"]["tool_input"]);
                let need = tools::need(name, input);
                let is_open = matches!(turn.rules().judge(&need), Verdict::Open { .. });
                let keeps_encoding = check_encoding(&need, &self.launch.cwd, true);
                let verdict =
                    match keeps_encoding.and_then(|()| turn.check_content(&need, &input.to_string())) {
                        Ok(()) if is_open => return Some(json!({})),
                        Ok(()) => permit(name, input).await,
                        refusal => refusal,
                    };
                let mut output = json!({"hookEventName": "PreToolUse", "permissionDecision": "allow"});
                match verdict.map(|()| tools::as_allowed(name, input, &self.launch)) {
                    Ok(allowed) if allowed == *input => {}
                    Ok(allowed) => output["updatedInput"] = allowed,
                    Err(why) => {
                        (output["permissionDecision"], output["permissionDecisionReason"]) =
                            ("deny".into(), why.into())
                    }
                }
                Some(json!({"hookSpecificOutput": output}))
            }
            "can_use_tool" => {
                let (name, input) = (text_at(request, "/tool_name"), &request["input"]);
                Some(match permit(name, input).await {
                    Ok(()) => {
                        json!({"behavior": "allow", "updatedInput": tools::as_allowed(name, input, &self.launch)})
                    }
                    Err(why) => json!({"behavior": "deny", "message": why}),
                })
            }
            _ => None,
        }
    }

    fn count_usage(&mut self, message: &Value, turn: &dyn Turn) {
        if let Some(usage) = self.tokens.added_by(message) {
            turn.spent(Usage { billing: self.billing, ..usage });
        }
        if let Some(total) = message["total_cost_usd"].as_f64().filter(|_| self.knows_prices) {
            turn.cost_so_far(total);
        }
    }

    fn result(&self, result: &Value, turn: &dyn Turn) -> Result<Answer, Failure> {
        for denial in items_at(result, "/permission_denials") {
            turn.emit(Event::Denied {
                action: tools::need(text_at(denial, "/tool_name"), &denial["tool_input"]),
            });
        }
        if text_at(result, "/subtype").starts_with("error_max_") {
            return Ok(Answer::Limited(self.failure(result).cause));
        }
        // A failed request still has the subtype `success`.
        if result["is_error"] == true {
            return Err(self.failure(result));
        }
        if let Some(reason) = self.answer.blocked() {
            let cause = format!(
                "A hook in claude's settings kept the prompt from the model: {}",
                one_line(reason, 1000)
            );
            return Err(Failure::invalid(cause, "Do as it says, or use another `backend`."));
        }
        turn.emit(Event::Said { text: self.answer.whole(text_at(result, "/result")) });
        match (text_at(result, "/stop_reason"), result.get("structured_output")) {
            ("refusal", _) => Err(Failure::failed("its model refused the task")),
            ("max_tokens", _) => Ok(Answer::Limited("the model reached its limit on output tokens".into())),
            (_, output) => Ok(output.cloned().map_or(Answer::Complete, Answer::Structured)),
        }
    }

    fn failure(&self, result: &Value) -> Failure {
        let errors = items_at(result, "/errors").iter().filter_map(Value::as_str);
        let words: Vec<&str> = result["result"].as_str().into_iter().chain(errors).collect();
        let message =
            if words.is_empty() { text_at(result, "/subtype").to_owned() } else { words.join("; ") };
        let failure = diagnose(self.trouble, result["api_error_status"].as_u64(), &message);
        diagnose::back_at(failure, self.quota_back_at)
    }
}

fn system(message: &Value, turn: &dyn Turn) {
    match text_at(message, "/subtype") {
        "init" => turn.emit(Event::Opened {
            backend_session_id: string_at(message, "/session_id"),
            model: string_at(message, "/model"),
        }),
        "model_fallback" => {
            let (from, to) = (text_at(message, "/original_model"), text_at(message, "/fallback_model"));
            turn.emit(Event::Note { text: format!("claude fell back from model {from} to {to}") });
            turn.emit(Event::Opened { backend_session_id: None, model: Some(to.into()) });
        }
        "api_retry" => {
            let (status, kind) = (message["error_status"].as_u64(), text_at(message, "/error"));
            let detail = status.map_or("no response".to_owned(), |status| format!("HTTP {status}"));
            let words = format!("{kind} ({detail})");
            let cause = match (Trouble::named(kind), status) {
                (None | Some(Trouble::Server), None) => diagnose::no_response(&words),
                (trouble, status) => diagnose::retried(diagnose(trouble, status, &words)),
            };
            turn.retrying(
                cause,
                message["retry_delay_ms"].as_f64().map(|ms| Duration::from_millis(ms as u64)),
            );
        }
        _ => turn.emit(Event::Thinking),
    }
}

/// The kinds of error that claude names.
#[derive(Clone, Copy)]
enum Trouble {
    Login,
    RateLimit,
    Billing,
    Server,
}

impl Trouble {
    fn named(kind: &str) -> Option<Self> {
        match kind {
            "authentication_failed"
            | "cloud_credential_error"
            | "oauth_org_not_allowed"
            | "verification_required" => Some(Self::Login),
            "rate_limit" => Some(Self::RateLimit),
            "billing_error" | "account_on_hold" => Some(Self::Billing),
            "server_error" => Some(Self::Server),
            _ => None,
        }
    }
}

fn diagnose(trouble: Option<Trouble>, status: Option<u64>, words: &str) -> Failure {
    match trouble {
        None => diagnose::failure(status, words),
        Some(Trouble::Login) => diagnose::known(Reason::SignedOut, words),
        Some(Trouble::RateLimit) => diagnose::known(Reason::Quota, words),
        Some(Trouble::Billing) => {
            Failure { outlook: Outlook::Final, ..diagnose::known(Reason::Quota, words) }
        }
        Some(Trouble::Server) => diagnose::known(Reason::Unreachable, words),
    }
}

fn billing(account: &Value) -> Option<Billing> {
    let is_set = |pointer| !matches!(text_at(account, pointer), "" | "none" | "firstParty");
    if is_set("/apiProvider") {
        Some(Billing::Cloud)
    } else if is_set("/apiKeySource")
        || ["ANTHROPIC_AUTH_TOKEN", "apiKeyHelper"].contains(&text_at(account, "/tokenSource"))
    {
        Some(Billing::ApiKey)
    } else {
        (is_set("/subscriptionType") || is_set("/tokenSource")).then_some(Billing::Subscription)
    }
}
