//! What happens during a turn: where a backend's events go, and who answers its questions.

mod calls;
mod commands;
mod message;
mod questions;

use std::cell::{Cell, RefCell, RefMut};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bstr::ByteSlice;
use tokio::time::Instant;

pub use self::calls::CHECK_ID;
use self::calls::Call;
use self::commands::Guard;
pub use self::message::MAX_ANSWER_BYTES;
use self::message::Message;
use self::questions::MAX_QUESTION_BYTES;
use super::job::Job;
use super::protocol::Reply;
use super::session::Session;
use crate::backend::{Reporting, Turn};
use crate::domain::text::head;
use crate::domain::{Action, Event, Failure, Outcome, Reason, Timestamp, Usage};
use crate::policy::{self, HIDDEN, Rules, Verdict};
use crate::store::{Audience, EventLog, Resume};
use crate::workspace::{Recorder, Tracking};

/// Of refusals, notes and calls at once, so that a backend cannot make a result grow without end.
const MAX_LISTED: usize = 200;
/// How long a backend may keep retrying its model. The CLIs would go on for three minutes.
const RETRY_BUDGET: Duration = Duration::from_secs(10);

pub struct Journal<'a> {
    job: &'a Job,
    session: &'a Session,
    /// Those of the backend that has the task, or of the check.
    rules: Cell<&'a Rules>,
    state: RefCell<State>,
}

pub struct State {
    pub outcome: Outcome,
    pub tracking: Option<Tracking>,
    pub recorder: Option<Arc<Recorder>>,
    /// Whether the backend has reported a command as done while none has come to the sandbox's wrapper.
    pub has_unseen_command: bool,
    guard: Guard,
    /// Whether the backend reported an edit, or ran a command that could be one.
    pub has_written: bool,
    /// Whether it has begun one since it was given the task, however that ended.
    pub has_tried_to_write: bool,
    /// The backend's running total before the next figure.
    pub cost_so_far: f64,
    pub reporting: Reporting,
    message: Message,
    log: EventLog,
    running: Vec<Call>,
    last_sign: Instant,
    is_asking: bool,
    retrying_since: Option<Instant>,
}

impl<'a> Journal<'a> {
    pub fn new(job: &'a Job, session: &'a Session, rules: &'a Rules) -> Self {
        let state = State {
            outcome: Outcome { backend: job.submission.task.engine.backend.clone(), ..Outcome::default() },
            tracking: None,
            recorder: None,
            has_unseen_command: false,
            guard: Guard::default(),
            has_written: false,
            has_tried_to_write: false,
            cost_so_far: 0.0,
            reporting: Reporting::Before,
            message: Message::default(),
            log: session.held.event_log(job.number()),
            running: Vec::new(),
            last_sign: Instant::now(),
            is_asking: false,
            retrying_since: None,
        };
        Self { job, session, rules: Cell::new(rules), state: RefCell::new(state) }
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub fn note(&self, text: impl Into<String>) {
        self.emit(Event::Note { text: text.into() });
    }

    /// Forgets the last prompt's message and calls, ahead of another.
    pub fn begin_prompt(&self) {
        self.end_message(String::new());
        self.end_calls(|_| true, false);
        let mut state = self.state();
        state.message.supersede();
        state.retrying_since = None;
    }

    /// The agent's final message, if it has given one, and whether that passed the limit.
    pub fn answer(&self) -> Option<(String, bool)> {
        self.end_message(String::new());
        self.state().message.answer()
    }

    /// The latest thing that the agent said, final or not.
    pub fn text_so_far(&self) -> String {
        self.end_message(String::new());
        self.state().message.take_latest()
    }

    fn end_message(&self, whole: String) {
        let State { message, log, .. } = &mut *self.state();
        if let Some(text) = message.end(whole) {
            log.append(&Event::Said { text: head(text, 64 << 10).to_owned() }, &self.job.masker);
        }
    }

    /// Resolves when the backend has been silent for `limit` with nothing to wait for.
    pub async fn stalled(&self, limit: Duration) {
        loop {
            let deadline = self.state().last_sign + limit;
            tokio::time::sleep_until(deadline).await;
            let mut state = self.state();
            let takes_time = |call: &Call| matches!(call.action, Action::Run { .. } | Action::Tool { .. });
            if state.is_asking || state.running.iter().any(takes_time) {
                state.last_sign = Instant::now();
            } else if state.last_sign + limit <= deadline {
                return;
            }
        }
    }

    fn opened(&self, id: Option<String>, model: Option<String>) {
        let mut state = self.state();
        state.outcome.model = model.or(state.outcome.model.take());
        let Some(id) = id else { return };
        let backend = state.outcome.backend.clone();
        state.outcome.backend_session_id = Some(id.clone());
        // Stored now, so that the conversation can be resumed even if this worker is killed.
        if !self
            .session
            .record()
            .resume
            .as_ref()
            .is_some_and(|known| known.backend == backend && known.id == id)
        {
            self.session
                .update(|record| {
                    record.resume = Some(Resume { backend, id, model: None, through_turn: 0, cost_usd: 0.0 })
                })
                .ok();
        }
    }

    /// Whether this refusal is news.
    fn denied(&self, action: &Action) -> bool {
        self.end_calls(|call| call.action == *action, false);
        let shown = self.shown(action.clone());
        let denied = self.state().outcome.denied.clone();
        if denied.contains(&shown) || denied.len() >= MAX_LISTED {
            return false;
        }
        self.state().outcome.denied.push(shown);
        if let Verdict::Open { rules } = self.rules().judge(action) {
            self.want_rules(rules);
        }
        true
    }

    fn want_rules(&self, rules: Vec<String>) {
        let wanted = &mut self.state().outcome.wanted_rules;
        for rule in rules.into_iter().filter(|rule| self.job.masker.mask(rule) == *rule) {
            if !wanted.contains(&rule) {
                wanted.push(rule);
            }
        }
    }

    /// An action as people read it: paths from the workspace, and no keys.
    fn shown(&self, mut action: Action) -> Action {
        match &mut action {
            Action::Read { path } | Action::Edit { path } => {
                *path = path.strip_prefix(self.session.record().cwd()).unwrap_or(path).to_owned();
            }
            Action::Run { command: text }
            | Action::Fetch { target: text }
            | Action::Search { query: text }
            | Action::Tool { name: text } => {
                *text = self.job.masker.mask(head(text, 2 * MAX_QUESTION_BYTES)).into_owned();
            }
        }
        action
    }
}

#[async_trait(?Send)]
impl Turn for Journal<'_> {
    fn emit(&self, event: Event) {
        self.state().last_sign = Instant::now();
        if matches!(event, Event::Text { .. } | Event::Said { .. } | Event::Started { .. }) {
            self.state().retrying_since = None;
        }
        let event = match event {
            Event::Thinking => return,
            Event::Retracted => return self.state().message.retract(),
            Event::Said { text } => return self.end_message(text),
            Event::Text { text } => return self.state().message.push(&text),
            Event::Opened { backend_session_id, model } => return self.opened(backend_session_id, model),
            Event::Started { id, action } => {
                self.end_message(String::new());
                self.state().message.supersede();
                self.start_call(Call { id: id.clone(), action: action.clone() });
                Event::Started { id, action: self.shown(action) }
            }
            Event::Finished { id, ok } => {
                for call in self.end_calls(|call| call.id == id, ok) {
                    if let Action::Run { command } = call.action {
                        self.command_ended(&command, ok);
                    }
                }
                Event::Finished { id, ok }
            }
            Event::Denied { action } if self.denied(&action) => Event::Denied { action: self.shown(action) },
            Event::Denied { .. } => return,
            Event::Blocked(blocked) => match self.blocked(blocked) {
                Some(shown) => Event::Blocked(shown),
                None => return,
            },
            Event::Note { text } => {
                let text = self.job.masker.mask(head(&text, 2000)).into_owned();
                let notes = &mut self.state().outcome.notes;
                if !notes.contains(&text) && notes.len() < MAX_LISTED {
                    notes.push(text.clone());
                }
                Event::Note { text }
            }
            Event::Retry { cause } => Event::Retry { cause: self.job.masker.mask(&cause).into_owned() },
            other @ (Event::Asked { .. } | Event::Protection { .. }) => other,
        };
        self.state().log.append(&event, &self.job.masker);
        event.step().into_iter().for_each(|line| self.job.step(line));
    }

    fn spent(&self, usage: Usage) {
        self.state().outcome.usage.add(usage);
    }

    fn cost_so_far(&self, total_usd: f64) {
        let before = std::mem::replace(&mut self.state().cost_so_far, total_usd);
        // A backend that lost its count has started again from nothing.
        let cost_usd = Some(if total_usd >= before { total_usd - before } else { total_usd });
        self.spent(Usage { cost_usd, ..Usage::default() });
    }

    fn retrying(&self, mut cause: Failure, wait: Duration) -> Result<(), Failure> {
        let is_first = self.state().retrying_since.is_none();
        let since = *self.state().retrying_since.get_or_insert_with(Instant::now);
        // One retry may refresh a token; a second will not mend a login.
        if since.elapsed().saturating_add(wait) > RETRY_BUDGET
            || (cause.reason == Reason::SignedOut && !is_first)
        {
            // A first wait as long as this is the service's own word, and no mere back-off.
            let is_dated = is_first && cause.reason == Reason::Quota;
            cause.retry_at = cause.retry_at.or(is_dated.then(|| Timestamp::now() + wait));
            return Err(cause);
        }
        self.emit(Event::Retry { cause: cause.message });
        Ok(())
    }

    fn rules(&self) -> &Rules {
        self.rules.get()
    }

    async fn permit(&self, action: &Action) -> Result<(), String> {
        let decision = match action {
            Action::Run { command } => self.permit_command(action, command).await,
            _ => match self.rules().judge(action) {
                Verdict::Allow => Ok(()),
                Verdict::Forbid { why } => Err(why),
                Verdict::Open { .. } => self.approve(action).await,
            },
        };
        decision.inspect_err(|_| self.emit(Event::Denied { action: action.clone() }))
    }

    fn note_masks(&self) {
        if let Err(error) = self.session.held.note_masks() {
            tracing::warn!("a mask that the model copies may reach a file: {error}");
        }
    }

    fn check_content(&self, action: &Action, content: &str) -> Result<(), String> {
        if !content.contains(HIDDEN) {
            return Ok(());
        }
        self.collect_findings();
        let would_add_it = match action {
            Action::Run { command } => !policy::only_reads(command),
            // A file that has this text of its own may keep it, unless a mask could pass for it.
            Action::Edit { path } => {
                let path = self.rules().root().join(path);
                let bytes = if path.is_file() { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
                let (text, mut masker) = (bytes.to_str_lossy(), self.job.masker.clone());
                masker.learn(self.rules().credentials_in_files(self.job.config()));
                !text.contains(HIDDEN) || masker.mask_known(&text) != text
            }
            _ => false,
        };
        if would_add_it && self.session.held.folder.has_seen_masks() {
            return Err(format!(
                "{HIDDEN} stands for a credential that you were not shown, so it must not be written to a file. \
                 Change only the text around it, or have a program copy the value."
            ));
        }
        Ok(())
    }

    async fn ask(&self, question: &str) -> Option<String> {
        match self.put(head(question, MAX_QUESTION_BYTES).to_owned(), Audience::Anyone).await? {
            Reply::Allow => Some("Yes.".to_owned()),
            Reply::Say(words) if words.is_empty() => Some("No.".to_owned()),
            Reply::Say(words) => Some(words),
            Reply::Unaskable(why) => {
                self.note(why);
                None
            }
        }
    }
}
