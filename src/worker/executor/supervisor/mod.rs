//! What a backend talks to during a turn. It judges the backend's calls, and passes on what it does.

mod calls;
mod guard;
mod memory;
mod message;
mod permission;
mod purse;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bstr::ByteSlice;

pub use self::calls::CHECK_ID;
use self::calls::{Call, Calls};
use self::guard::{Guard, Terms};
use self::memory::BackendMemory;
pub use self::message::MAX_ANSWER_BYTES;
use self::message::{FinalMessage, Message};
use self::purse::Purse;
use super::Assignment;
use super::check::Check;
use super::preparation::{Candidate, Prepared};
use super::prompt::added_later;
use super::reporter::Reporter;
use super::worktree::await_delivery;
use crate::backend::{Addition, Reporting, Turn};
use crate::domain::text::{head, tail};
use crate::domain::{
    Action, Audience, Blocked, Event, Failure, Outlook, Permission, QuotaWindow, Reason, Reply, Timestamp,
    Usage,
};
use crate::policy::{self, HIDDEN, Leave, Rules, Verdict};
use crate::sandbox::{Finding, Protection, words};
use crate::store::{Prompt, Resume};
use crate::turn::{Fault, Input, MAX_LISTED, Moment};
use crate::workspace::{Delivery, Recorder, Tracking};

/// Nobody can judge more than this at a glance, and showing only part would hide the rest.
const MAX_QUESTION_BYTES: usize = 4000;
const MAX_LOGGED_MESSAGE_BYTES: usize = 64 << 10;
const MAX_LOGGED_OUTPUT_BYTES: usize = 1000;
/// No CLI backs off for this long, so a longer wait is the service's own word.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

pub struct Supervisor<'a> {
    assignment: &'a Assignment,
    reporter: &'a Reporter,
    recorder: Option<Arc<Recorder>>,
    delivery: &'a Delivery,
    /// The one that has the task, or had it last.
    backend: Cell<&'a Candidate>,
    guard: RefCell<Rc<Guard<'a>>>,
    calls: RefCell<Calls<'a>>,
    message: RefCell<Message>,
    memory: RefCell<BackendMemory<'a>>,
    purse: Purse<'a>,
    has_model_replied: Cell<bool>,
    /// Whether the model has made a call for the latest message.
    has_acted: Cell<bool>,
    /// Whether a rule of the user's, or an approval, has allowed a call that could make a commit.
    had_leave_to_commit: Cell<bool>,
    /// Whether it has used, without asking, a tool that does not say what it does.
    has_used_unknown_tool: Cell<bool>,
    /// The commands that a limit of the sandbox has made fail, as people read them.
    blocked: RefCell<Vec<String>>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        assignment: &'a Assignment,
        reporter: &'a Reporter,
        prepared: &'a Prepared,
        tracking: Option<Tracking>,
    ) -> Self {
        let (first, delivery) = (&prepared.backends[0], &prepared.delivery);
        let no_sandbox = Terms { confinement: None, ..terms_of(first) };
        Self {
            assignment,
            reporter,
            recorder: tracking.as_ref().and_then(Tracking::recorder).map(Arc::new),
            delivery,
            backend: Cell::new(first),
            guard: RefCell::new(Rc::new(Guard::new(no_sandbox, assignment, None, delivery))),
            calls: RefCell::new(Calls::new(reporter, tracking)),
            message: RefCell::default(),
            memory: RefCell::new(BackendMemory::new(&assignment.session, &first.launch.backend.name)),
            purse: Purse::new(reporter, assignment.meter()),
            has_model_replied: Cell::new(false),
            has_acted: Cell::new(false),
            had_leave_to_commit: Cell::new(false),
            has_used_unknown_tool: Cell::new(false),
            blocked: RefCell::default(),
        }
    }

    pub fn backend(&self) -> &'a Candidate {
        self.backend.get()
    }

    /// This backend has the task from now on.
    pub fn watch_backend(&self, backend: &'a Candidate) {
        self.replace_guard(terms_of(backend));
        self.purse.begin_attempt(&backend.launch);
        self.backend.set(backend);
        self.memory.replace(BackendMemory::new(&self.assignment.session, &backend.launch.backend.name));
        self.has_model_replied.set(false);
        self.blocked.borrow_mut().clear();
    }

    /// The backend that has the task goes on with it, after a check.
    pub fn watch_backend_again(&self) {
        self.replace_guard(terms_of(self.backend()));
    }

    pub fn watch_check(&self, check: &'a Check) {
        let confinement = check.confinement.as_ref();
        self.replace_guard(Terms {
            rules: &check.rules,
            confinement,
            could_be_confined: true,
            reporting: Reporting::Before,
            is_check: true,
        });
        self.guard().expect(&check.command, Leave::ByRule);
    }

    /// The first file that the check has read in the original of its worktree, as far as can be seen.
    pub fn file_read_in_original(&self) -> Option<PathBuf> {
        self.guard().file_read_in_original()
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
        self.end_calls(|_| true, false);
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
        self.purse.check(&self.backend().launch)
    }

    pub fn has_acted(&self) -> bool {
        self.has_acted.get()
    }

    /// Whether a commit that was made during the turn may be the backend's, and made without leave.
    pub fn may_have_committed_unasked(&self) -> bool {
        let launch = &self.backend().launch;
        launch.backend.driver.may_act_unasked()
            && launch.level < Permission::Yolo
            && !self.had_leave_to_commit.get()
    }

    /// Whether a file that changed during the turn may be the work of a tool that the level forbids.
    pub fn may_have_written_unasked(&self) -> bool {
        self.backend().launch.level == Permission::ReadOnly && self.has_used_unknown_tool.get()
    }

    pub fn has_workspace_changed(&self) -> bool {
        self.calls.borrow().has_workspace_changed()
    }

    pub fn count_cost_from(&self, total_usd: f64) {
        self.memory.borrow_mut().count_cost_from(total_usd);
    }

    pub fn remember_cost(&self) {
        self.reporter.note_if_unstored("The conversation's cost", self.memory.borrow().store_cost());
    }

    /// Returns the conversation as it is now on record.
    pub fn remember_turn(&self) -> Option<Resume> {
        self.note_reply();
        let memory = self.memory.borrow();
        self.reporter
            .note_if_unstored("How far the conversation has come", memory.store_turn(self.assignment.number));
        memory.on_record()
    }

    /// A failure of the backend's, as the caller may see it. The other turns on its account learn of it too.
    pub fn fault(&self, mut failure: Failure, wait: Option<Duration>, moment: Moment) -> Fault {
        let Candidate { launch, account, .. } = self.backend();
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
        self.replace_guard(Terms { confinement: None, ..terms_of(self.backend()) });
        (self.text_so_far(), self.calls.into_inner().into_tracking())
    }

    fn guard(&self) -> Rc<Guard<'a>> {
        self.guard.borrow().clone()
    }

    fn replace_guard(&self, terms: Terms<'a>) {
        self.collect_findings();
        if self.guard().has_missed_commands() {
            self.reporter.note(
                "The backend reported commands, and none came through the sandbox's wrapper. They may have run without a sandbox.",
            );
        }
        self.guard.replace(Rc::new(Guard::new(terms, self.assignment, self.recorder.clone(), self.delivery)));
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

    fn start_call(&self, call: Call) {
        let guard = self.guard();
        if matches!(call.action, Action::Run { .. }) {
            guard
                .announcement(&self.assignment.config)
                .into_iter()
                .for_each(|event| self.reporter.event(event));
        }
        self.calls.borrow_mut().start(call, &guard);
    }

    fn end_calls(&self, matches: impl Fn(&Call) -> bool, ok: bool) -> Vec<Call> {
        self.calls.borrow_mut().end(matches, ok, &self.guard())
    }

    fn end_command(&self, command: String, ok: bool) {
        self.collect_findings();
        if self.guard().end_command(&command, ok) {
            self.report_denied(Action::Run { command });
            self.reporter.note(
                "A command was started without the sandbox's wrapper, so it was not run. If this backend must use a \
                 shell of its own, set sandbox = false.",
            );
        }
    }

    fn collect_findings(&self) {
        for finding in self.guard().take_findings() {
            match finding {
                Finding::Arrived => {}
                Finding::Masked => self.note_masks(),
                Finding::Refused(command) => self.report_denied(Action::Run { command }),
                Finding::Blocked(blocked) => self.report_blocked(blocked),
            }
        }
    }

    fn report_denied(&self, action: Action) {
        self.end_calls(|call| call.action == action, false);
        self.reporter.event(Event::Denied { action: self.shown(action.clone()) });
        if let Verdict::Open { rules } = self.rules().judge(&action) {
            self.report_wanted(rules);
        }
    }

    fn report_blocked(&self, Blocked { command, limit }: Blocked) {
        if words::needs_rule(&limit) {
            self.report_wanted(self.rules().rules_to_leave(&command));
        }
        let command = self.shown_command(&command);
        let mut blocked = self.blocked.borrow_mut();
        if blocked.len() < MAX_LISTED && !blocked.contains(&command) {
            blocked.push(command.clone());
        }
        self.reporter.event(Event::Blocked(Blocked { command, limit }));
    }

    fn report_wanted(&self, rules: Vec<String>) {
        for rule in rules.into_iter().filter(|rule| self.reporter.mask(rule) == *rule) {
            self.reporter.event(Event::RuleWanted { rule });
        }
    }

    /// An action as people read it: paths from the workspace, and no keys.
    fn shown(&self, action: Action) -> Action {
        let mut action = self.relative(action);
        if let Action::Run { command: text }
        | Action::Fetch { target: text }
        | Action::Search { query: text }
        | Action::Tool { name: text } = &mut action
        {
            *text = self.reporter.mask(head(text, 2 * MAX_QUESTION_BYTES));
        }
        action
    }

    fn relative(&self, mut action: Action) -> Action {
        if let Action::Read { path } | Action::Edit { path } = &mut action {
            *path = path.strip_prefix(&self.backend().launch.cwd).unwrap_or(path).to_owned();
        }
        action
    }

    fn shown_command(&self, command: &str) -> String {
        self.shown(Action::Run { command: command.trim().to_owned() }).to_string()
    }
}

fn terms_of(backend: &Candidate) -> Terms<'_> {
    let Candidate { launch, rules, .. } = backend;
    Terms {
        rules,
        confinement: launch.confinement.as_ref(),
        could_be_confined: launch.backend.seam(&Protection::Landlock).is_some(),
        reporting: launch.backend.profile().reporting,
        is_check: false,
    }
}

#[async_trait(?Send)]
impl Turn for Supervisor<'_> {
    fn emit(&self, event: Event) {
        match event {
            Event::Text { text } => {
                if !self.has_model_replied.get() {
                    self.note_reply();
                }
                self.purse.note_words();
                self.message.borrow_mut().push(&text);
                // The keeper needs to know only that the model is speaking.
                self.reporter.event(Event::Text { text: String::new() });
            }
            Event::Retracted => self.message.borrow_mut().retract(),
            Event::Said { text } => {
                if !self.has_model_replied.get() && !text.is_empty() {
                    self.note_reply();
                }
                if !text.is_empty() {
                    self.purse.note_words();
                }
                self.end_message(text);
            }
            Event::Opened { backend_session_id, model } => {
                let stored =
                    self.memory.borrow_mut().note_opened(backend_session_id.as_ref(), model.as_ref());
                self.reporter.note_if_unstored("The conversation's id", stored);
                if model.is_some() {
                    self.purse.note_model(&self.backend().launch, model.as_deref());
                }
                self.reporter.event(Event::Opened { backend_session_id, model });
            }
            Event::Started { id, action } => {
                if id != CHECK_ID {
                    self.has_acted.set(true);
                    self.purse.note_call();
                    self.note_reply();
                }
                self.end_message(String::new());
                self.message.borrow_mut().supersede();
                self.start_call(Call { id: id.clone(), action: action.clone() });
                self.reporter.event(Event::Started { id, action: self.shown(action) });
            }
            Event::Printed { id, text } => {
                if self.calls.borrow().is_command(&id) && !text.trim().is_empty() {
                    // More is masked than is kept, as part of a secret would not be known for one.
                    let masked = self.reporter.mask(tail(text.trim_end(), 16 * MAX_LOGGED_OUTPUT_BYTES));
                    self.reporter.event(Event::Printed {
                        id,
                        text: tail(&masked, MAX_LOGGED_OUTPUT_BYTES).to_owned(),
                    });
                }
            }
            Event::Finished { id, ok } => {
                for call in self.end_calls(|call| call.id == id, ok) {
                    if let Action::Run { command } = call.action {
                        self.end_command(command, ok);
                    }
                }
                self.reporter.event(Event::Finished { id, ok });
            }
            Event::Denied { action } => self.report_denied(action),
            Event::Unasked { action } => self.judge_afterwards(action),
            Event::Note { text } => self.reporter.note(text),
            other => self.reporter.event(other),
        }
    }

    fn keep_answer(&self) {
        self.end_message(String::new());
        self.message.borrow_mut().keep();
    }

    fn steering(&self) -> Option<Addition> {
        let messages = self.assignment.steering.waiting();
        (!messages.is_empty()).then(|| Addition {
            text: added_later(messages.iter().map(Prompt::whole)),
            count: messages.len(),
        })
    }

    async fn until_steered(&self) {
        self.assignment.steering.until_waiting().await;
    }

    fn note_steered(&self, addition: &Addition) {
        for message in self.assignment.steering.note_delivered(addition.count) {
            let text = head(&self.reporter.mask(&message.request), MAX_QUESTION_BYTES).to_owned();
            self.reporter.event(Event::Steered { text });
        }
    }

    fn spent(&self, usage: Usage) {
        self.purse.add(usage);
    }

    fn has_budget(&self) -> bool {
        self.purse.has_limit()
    }

    fn spent_unknown(&self) {
        if self.purse.has_limit() {
            let cause =
                "The budget cannot be held, because the endpoint does not say how many tokens it uses.";
            self.purse
                .forbid_requests(Failure::invalid(cause, "Leave the budget out, or use another `backend`."));
        }
    }

    fn quota(&self, windows: Vec<QuotaWindow>) {
        self.backend().account.note_quota(windows);
    }

    fn cost_so_far(&self, total_usd: f64) {
        let cost_usd = Some(self.memory.borrow_mut().advance_cost(total_usd));
        self.spent(Usage { cost_usd, ..Usage::default() });
    }

    fn retrying(&self, cause: Failure, wait: Option<Duration>) {
        self.reporter.send(Input::Retrying(self.fault(cause, wait, Moment::Working)));
    }

    fn rules(&self) -> &Rules {
        self.guard.borrow().rules()
    }

    async fn permit(&self, action: &Action) -> Result<(), String> {
        // Any reply would have the backend ask its model again before the stop arrives.
        if self.purse.note_call() {
            return std::future::pending().await;
        }
        let needs_dependencies = match action {
            Action::Read { path } | Action::Edit { path } => {
                self.delivery.covers(&self.rules().root().join(path))
            }
            _ => self.delivery.has_folders(),
        };
        if needs_dependencies {
            await_delivery(self.delivery).await;
        }
        let decision = match action {
            Action::Run { command } => self.permit_command(action, command).await,
            _ => match self.rules().judge(action) {
                Verdict::Allow => Ok(()),
                Verdict::Forbid { why } => Err(why),
                Verdict::Open { .. } => self.approve(action).await,
            },
        };
        decision.inspect_err(|_| self.report_denied(action.clone()))
    }

    fn note_masks(&self) {
        self.reporter
            .note_if_unstored("That the model was shown a mask", self.assignment.session.held.note_masks());
    }

    fn check_content(&self, action: &Action, content: &str) -> Result<(), String> {
        if !content.contains(HIDDEN) {
            return Ok(());
        }
        self.collect_findings();
        let Assignment { config, masker, session, .. } = self.assignment;
        let would_add_it = match action {
            Action::Run { command } => !policy::only_reads(command),
            // A file that has this text of its own may keep it, unless a mask could pass for it.
            Action::Edit { path } => {
                let path = self.rules().root().join(path);
                let bytes = if path.is_file() { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
                let (text, mut masker) = (bytes.to_str_lossy(), masker.clone());
                masker.learn(self.rules().credentials_in_files(config));
                !text.contains(HIDDEN) || masker.mask_known(&text) != text
            }
            _ => false,
        };
        if would_add_it && session.held.folder.has_seen_masks() {
            return Err(format!(
                "{HIDDEN} stands for a credential that you were not shown, so it must not be written to a file. \
                 Change only the text around it, or have a program copy the value."
            ));
        }
        Ok(())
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
