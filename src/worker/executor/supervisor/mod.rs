//! What a backend talks to during a turn. It judges the backend's calls, and passes on what it does.

mod audit;
mod guard;
mod memory;
mod message;
mod permission;
mod running;
mod spending;
mod stray_writes;
mod tool_calls;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;

use self::audit::{Audit, GitFiles};
use self::guard::CommandLimits;
use self::memory::BackendMemory;
pub use self::message::MAX_ANSWER_BYTES;
use self::message::{AnswerSoFar, FinalMessage};
pub use self::running::CHECK_ID;
use self::running::RunningCall;
use self::spending::SpendingReporter;
use self::tool_calls::{MAX_QUESTION_BYTES, ToolCalls};
use super::assignment::Assignment;
use super::prepared_backend::PreparedBackend;
use super::prompt::added_later;
use super::reporter::Reporter;
use crate::backend::{Confinement, Reporting, SteeringMessage, TurnHandle};
use crate::domain::text::{head, tail};
use crate::domain::{
    Action, Audience, Event, Failure, Outlook, QuotaReport, Reason, Reply, Timestamp, Usage,
};
use crate::policy::{OutsideScope, Rules};
use crate::sandbox::WriteWatch;
use crate::store::{BackendConversation, Prompt};
use crate::turn::{Fault, Input, Moment};
use crate::workspace::{DependencyCopy, Tracking};

const MAX_LOGGED_MESSAGE_BYTES: usize = 64 << 10;
const MAX_LOGGED_OUTPUT_BYTES: usize = 1000;
/// No CLI backs off for this long, so a longer wait is the service's own word.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

pub struct Supervisor<'a> {
    assignment: &'a Assignment,
    reporter: &'a Reporter,
    /// The one that has the task, or had it last.
    backend: Cell<&'a PreparedBackend>,
    calls: ToolCalls<'a>,
    message: RefCell<AnswerSoFar>,
    memory: RefCell<BackendMemory<'a>>,
    spending: SpendingReporter<'a>,
    has_model_replied: Cell<bool>,
    /// Whether the model has made a call for the latest message.
    has_acted: Cell<bool>,
    git_before: RefCell<GitFiles>,
    /// Set if the backend's latest report leaves no quota for another request.
    quota_used_up_until: Cell<Option<Timestamp>>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        assignment: &'a Assignment,
        reporter: &'a Reporter,
        first: &'a PreparedBackend,
        dependency_copy: &'a DependencyCopy,
        tracking: Option<Tracking>,
    ) -> Self {
        Self {
            assignment,
            reporter,
            backend: Cell::new(first),
            calls: ToolCalls::new(assignment, reporter, first, dependency_copy, tracking),
            message: RefCell::default(),
            memory: RefCell::new(BackendMemory::new(&assignment.session, &first.launch.backend.name)),
            spending: SpendingReporter::new(reporter, assignment.meter()),
            has_model_replied: Cell::new(false),
            has_acted: Cell::new(false),
            git_before: RefCell::new(GitFiles::before(first)),
            quota_used_up_until: Cell::new(None),
        }
    }

    pub fn backend(&self) -> &'a PreparedBackend {
        self.backend.get()
    }

    /// This backend has the task from now on.
    pub fn watch_backend(&self, backend: &'a PreparedBackend) {
        self.calls.replace_guard(CommandLimits::of(backend));
        self.spending.begin_attempt(&backend.launch);
        self.backend.set(backend);
        self.git_before.replace(GitFiles::before(backend));
        backend.launch.write_watch.iter().for_each(WriteWatch::begin_turn);
        self.memory.replace(BackendMemory::new(&self.assignment.session, &backend.launch.backend.name));
        self.has_model_replied.set(false);
        self.quota_used_up_until.set(None);
        self.calls.blocked_commands.borrow_mut().clear();
    }

    /// The backend that has the task goes on with it, after a check.
    pub fn watch_backend_again(&self) {
        self.calls.replace_guard(CommandLimits::of(self.backend()));
    }

    pub fn watch_check(&self, command: &str, rules: &'a Rules, confinement: Option<&'a Confinement>) {
        self.calls.replace_guard(CommandLimits {
            rules,
            confinement,
            could_be_confined: true,
            reporting: Reporting::Before,
            is_check: true,
        });
        self.calls.guard().expect(command, OutsideScope::ByRule);
    }

    /// The first file that the check has read in the original of its worktree, as far as can be seen.
    pub fn file_read_in_original(&self) -> Option<PathBuf> {
        self.calls.guard().file_read_in_original()
    }

    pub fn note_if_unstored(&self, what: &str, stored: std::io::Result<()>) {
        self.reporter.note_if_unstored(what, stored);
    }

    /// A message may take several prompts, if faults cut them short.
    pub fn begin_message(&self) {
        self.has_acted.set(false);
    }

    /// Forgets the last prompt's message and calls, ahead of another.
    pub fn begin_prompt(&self) {
        self.backend().launch.write_watch.iter().for_each(WriteWatch::begin_prompt);
        self.calls.end_calls(|_| true, false);
        self.message.borrow_mut().begin_prompt();
    }

    pub fn final_message(&self) -> Option<FinalMessage> {
        self.end_message(String::new());
        self.message.borrow().final_message()
    }

    /// The latest thing that the agent said, final or not.
    pub fn text_so_far(&self) -> String {
        self.end_message(String::new());
        self.message.borrow().latest()
    }

    pub fn check_budgets(&self) -> Result<(), Failure> {
        self.spending.check(&self.backend().launch)
    }

    pub fn has_acted(&self) -> bool {
        self.has_acted.get()
    }

    pub fn audit(&self) -> Audit<'a> {
        Audit::new(self.backend(), &self.calls, self.git_before.take())
    }

    pub fn has_workspace_changed(&self) -> bool {
        self.calls.running.borrow().has_workspace_changed()
    }

    pub fn count_cost_from(&self, total_usd: f64) {
        self.memory.borrow_mut().count_cost_from(total_usd);
    }

    pub fn remember_cost(&self) {
        self.reporter.note_if_unstored("The conversation's cost", self.memory.borrow().store_cost());
    }

    /// Returns the conversation as it is now on record.
    pub fn remember_turn(&self) -> Option<BackendConversation> {
        self.note_reply();
        if let Some(time) = self.quota_used_up_until.get() {
            let PreparedBackend { launch, account, .. } = self.backend();
            let used_up = Failure::new(Reason::Quota, "its subscription's quota is used up");
            account.remember(&launch.backend.explain(Failure { retry_at: Some(time), ..used_up }));
        }
        let memory = self.memory.borrow();
        self.reporter
            .note_if_unstored("How far the conversation has come", memory.store_turn(self.assignment.number));
        memory.on_record()
    }

    /// A failure of the backend's, as the caller may see it. The other turns on its account learn of it too.
    pub fn fault(&self, mut failure: Failure, wait: Option<Duration>, moment: Moment) -> Fault {
        let PreparedBackend { launch, account, .. } = self.backend();
        if let (Reason::Quota, Some(wait)) = (failure.reason, wait.filter(|wait| *wait > LONGEST_BACK_OFF)) {
            failure.retry_at.get_or_insert(Timestamp::now() + wait);
        }
        let wait = failure.retry_at.map(|time| time.since(Timestamp::now())).max(wait);
        let failure = self.reporter.masked(launch.backend.explain(failure));
        let has_answered_others = account.has_answered_since(self.assignment.submitted);
        if failure.outlook == Outlook::Passing && moment == Moment::Working {
            account.note_answered();
        }
        account.remember(&failure);
        Fault { failure, wait, moment, has_answered_others }
    }

    /// Lets no more commands run. Returns the text so far, and the tracking.
    pub fn finish(self) -> (String, Option<Tracking>) {
        self.calls.report_what_no_command_did();
        self.calls.replace_guard(CommandLimits { confinement: None, ..CommandLimits::of(self.backend()) });
        (self.text_so_far(), self.calls.running.into_inner().into_tracking())
    }

    fn on_piece_of_message(&self, text: &str) {
        self.note_words();
        self.message.borrow_mut().push(text);
        // The keeper needs to know only that the model is speaking.
        self.reporter.event(Event::Text { text: String::new() });
    }

    fn on_whole_message(&self, text: String) {
        if !text.is_empty() {
            self.note_words();
        }
        self.end_message(text);
    }

    fn on_opened(&self, backend_session_id: Option<String>, model: Option<String>) {
        let stored = self.memory.borrow_mut().note_opened(backend_session_id.as_ref(), model.as_ref());
        self.reporter.note_if_unstored("The conversation's id", stored);
        if model.is_some() {
            self.spending.note_model(&self.backend().launch, model.as_deref());
        }
        self.reporter.event(Event::Opened { backend_session_id, model });
    }

    fn on_call_started(&self, id: String, action: Action) {
        if id != CHECK_ID {
            self.has_acted.set(true);
            self.note_call(&action);
            self.note_reply();
        }
        self.end_message(String::new());
        self.message.borrow_mut().supersede();
        self.calls.start_call(RunningCall { id: id.clone(), action: action.clone() });
        self.reporter.event(Event::Started { id, action: self.calls.shown(action) });
    }

    fn on_call_output(&self, id: String, text: &str) {
        if !self.calls.running.borrow().is_command(&id) || text.trim().is_empty() {
            return;
        }
        // More is masked than is kept, because part of a secret would not be recognised as one.
        let masked = self.reporter.mask(tail(text.trim_end(), 16 * MAX_LOGGED_OUTPUT_BYTES));
        self.reporter.event(Event::Printed { id, text: tail(&masked, MAX_LOGGED_OUTPUT_BYTES).to_owned() });
    }

    fn on_call_finished(&self, id: String, ok: bool) {
        for call in self.calls.end_calls(|call| call.id == id, ok) {
            if let Action::Run { command } = call.action {
                self.calls.end_command(command, ok);
            }
        }
        self.reporter.event(Event::Finished { id, ok });
    }

    /// Returns whether a budget has stopped the turn for it. A call that hands in the answer leads to no more requests.
    fn note_call(&self, action: &Action) -> bool {
        let answering_tool = self.backend().launch.backend.driver.answering_tool();
        let is_answer = matches!(action, Action::Tool { name } if Some(name.as_str()) == answering_tool);
        !is_answer && self.spending.note_call()
    }

    fn note_words(&self) {
        if !self.has_model_replied.get() {
            self.note_reply();
        }
        self.spending.note_words();
    }

    fn note_reply(&self) {
        self.has_model_replied.set(true);
        self.backend().account.note_reply();
    }

    fn end_message(&self, whole: String) {
        let text =
            self.message.borrow_mut().end(whole).map(|text| head(text, MAX_LOGGED_MESSAGE_BYTES).to_owned());
        if let Some(text) = text {
            self.reporter.event(Event::Said { text });
        }
    }
}

#[async_trait(?Send)]
impl TurnHandle for Supervisor<'_> {
    fn emit(&self, event: Event) {
        match event {
            Event::Text { text } => self.on_piece_of_message(&text),
            Event::Retracted => self.message.borrow_mut().retract(),
            Event::Said { text } => self.on_whole_message(text),
            Event::Opened { backend_session_id, model } => self.on_opened(backend_session_id, model),
            Event::Started { id, action } => self.on_call_started(id, action),
            Event::Printed { id, text } => self.on_call_output(id, &text),
            Event::Finished { id, ok } => self.on_call_finished(id, ok),
            Event::Denied { action } => self.calls.report_denied_by_backend(action),
            Event::Unasked { action } => permission::judge_afterwards(&self.calls, action),
            Event::Note { text } => self.reporter.note(text),
            other => self.reporter.event(other),
        }
    }

    fn keep_answer(&self) {
        self.end_message(String::new());
        self.message.borrow_mut().keep();
    }

    fn steering(&self) -> Option<SteeringMessage> {
        let messages = self.assignment.steering.waiting();
        (!messages.is_empty()).then(|| SteeringMessage {
            text: added_later(messages.iter().map(Prompt::whole)),
            count: messages.len(),
        })
    }

    async fn until_steered(&self) {
        self.assignment.steering.until_waiting().await;
    }

    fn note_steered(&self, addition: &SteeringMessage) {
        for message in self.assignment.steering.note_delivered(addition.count) {
            let text = head(&self.reporter.mask(&message.request), MAX_QUESTION_BYTES).to_owned();
            self.reporter.event(Event::Steered { text });
        }
    }

    fn spent(&self, usage: Usage) {
        self.spending.add(usage);
    }

    fn has_budget(&self) -> bool {
        self.spending.has_limit()
    }

    fn note_reply_began(&self) {
        self.spending.note_reply_began();
    }

    fn note_going_on(&self) {
        self.spending.note_call();
    }

    fn may_request(&self) -> bool {
        self.spending.may_request()
    }

    fn is_stopped_by_budget(&self) -> bool {
        self.spending.has_stopped_turn()
    }

    fn spent_unknown(&self) {
        if self.spending.has_limit() {
            let cause =
                "The budget cannot be held, because the endpoint does not say how many tokens it uses.";
            self.spending
                .forbid_requests(Failure::invalid(cause, "Leave the budget out, or use another `backend`."));
        }
    }

    fn quota(&self, report: QuotaReport) {
        self.quota_used_up_until.set(report.used_up_until());
        self.backend().account.note_quota(report.windows);
    }

    fn cost_so_far(&self, total_usd: f64) {
        let cost_usd = Some(self.memory.borrow_mut().advance_cost(total_usd));
        self.spent(Usage { cost_usd, ..Usage::default() });
    }

    fn retrying(&self, cause: Failure, wait: Option<Duration>) {
        // A retry is another request, so a spent budget stops the turn here.
        if !self.spending.may_request() {
            return;
        }
        self.reporter.send(Input::Retrying(self.fault(cause, wait, Moment::Working)));
    }

    fn rules(&self) -> &Rules {
        self.calls.rules()
    }

    async fn permit(&self, action: &Action) -> Result<(), String> {
        // Any reply would have the backend ask its model again before the stop arrives.
        if self.note_call(action) {
            return std::future::pending().await;
        }
        if let Some(check) = self.backend().instruction_check() {
            check.before_call(action).map_err(|failure| self.calls.refuse(action, &failure))?;
        }
        permission::permit(&self.calls, action).await
    }

    fn note_masks(&self) {
        self.calls.note_masks();
    }

    fn check_content(&self, action: &Action, content: &str) -> Result<(), String> {
        if let (Some(check), Action::Edit { path }) = (self.backend().instruction_check(), action) {
            check.before_writing(path, content).map_err(|failure| self.calls.refuse(action, &failure))?;
        }
        self.calls.check_content(action, content)
    }

    async fn ask(&self, question: &str) -> Option<String> {
        match self.reporter.ask(head(question, MAX_QUESTION_BYTES), Audience::Anyone, None).await {
            Reply::Allow | Reply::AllowForSession => Some("Yes.".to_owned()),
            Reply::Refuse => Some("No.".to_owned()),
            Reply::Say(words) => Some(words),
            Reply::Missing(_) => None,
        }
    }
}
