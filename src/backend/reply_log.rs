//! Learning why a model's reply ended, and what it used, from the log of a CLI whose messages do not always say.
//!
//! The log also holds a CLI to a budget. It logs two lines before each request, and the second cannot be written
//! until we have let the first go by.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::TurnHandle;
use super::conversation::CLOSE_GRACE;
use super::finish::LatestReply;
use super::reading::BackendUpdate;
use super::stream_event::StreamEvent;
use crate::config::Env;
use crate::domain::Usage;
use crate::process::{LineHandling, LogFilter, Pipe};

pub const VARIABLE: &str = "RUST_LOG";

/// What a line of a CLI's stderr is.
pub enum LogLine {
    /// A request is about to be made, and another line will come before it is.
    Preparing,
    /// A request for the agent's next reply.
    Request,
    /// An event of that reply, as the endpoint sent it.
    Event(String),
    /// A request that the CLI makes for itself and never reports, as for a summary or a title.
    SideRequest,
    SideEvent(String),
    /// It is there only because we turned the log on.
    Noise,
    Other,
}

pub struct ReplyLog {
    classify: fn(&str) -> LogLine,
    logged: Arc<Mutex<Logged>>,
    request_waits: Arc<Notify>,
}

#[derive(Default)]
struct Logged {
    latest: LatestReply,
    /// What the latest reply has used. It joins the queue at the next request, or when the queue is read.
    latest_usage: Option<Usage>,
    /// The replies that the CLI has not reported yet, the oldest first.
    unreported: VecDeque<UnreportedReply>,
    /// What the latest side request has used so far.
    side_usage: Option<Usage>,
    /// What side requests have used that the turn has not been told of.
    uncounted_side_usage: Vec<Usage>,
    gate: RequestGate,
}

struct UnreportedReply {
    usage: Usage,
    /// Whether the turn has been told of it already, as a request had to wait for that.
    is_counted: bool,
}

/// Whether the CLI may make a request without asking.
#[derive(Default)]
enum RequestGate {
    #[default]
    Open,
    Closed,
    /// A request waits for this.
    Holding(oneshot::Sender<()>),
}

impl ReplyLog {
    pub fn new(classify: fn(&str) -> LogLine) -> Self {
        Self { classify, logged: Arc::default(), request_waits: Arc::default() }
    }

    /// Adds `directives` to any that the user has set.
    pub fn turn_on(env: &mut Env, directives: &str) {
        let all = format!("{},{directives}", env.text(VARIABLE).unwrap_or("error"));
        env.set(VARIABLE, all);
    }

    /// It keeps the log's lines out of the stderr that is stored, as they hold whole replies.
    pub fn filter(&self, has_budget: bool) -> LogFilter {
        let (classify, logged, request_waits) =
            (self.classify, self.logged.clone(), self.request_waits.clone());
        let judge = Box::new(move |line: &str| {
            let mut logged = logged.lock().unwrap();
            match classify(line) {
                LogLine::Preparing if matches!(logged.gate, RequestGate::Closed) => {
                    let (release, released) = oneshot::channel();
                    logged.gate = RequestGate::Holding(release);
                    request_waits.notify_one();
                    return LineHandling::Hold(released);
                }
                LogLine::Request => logged.begin_request(),
                LogLine::Event(event) => logged.read_event(&event),
                LogLine::SideRequest => logged.side_usage = None,
                LogLine::SideEvent(event) => logged.read_side_event(&event),
                LogLine::Preparing | LogLine::Noise => {}
                LogLine::Other => return LineHandling::Keep,
            }
            LineHandling::Skip
        });
        LogFilter { judge, holds_program: has_budget }
    }

    /// In a prompt that has a budget, each request waits for [`Self::answer_request`].
    pub fn begin_prompt(&self, turn: &dyn TurnHandle) {
        self.logged.lock().unwrap().set_gate(if turn.has_budget() {
            RequestGate::Closed
        } else {
            RequestGate::Open
        });
    }

    pub fn end_prompt(&self) {
        self.logged.lock().unwrap().set_gate(RequestGate::Open);
    }

    /// If the budget has stopped the turn, the CLI gets no further request through.
    pub fn begin_closing(&self, turn: Option<&dyn TurnHandle>) {
        if !turn.is_some_and(TurnHandle::is_stopped_by_budget) {
            self.end_prompt();
        }
    }

    /// For a CLI that is being stopped, and may never report its last reply.
    pub async fn count_the_rest(&self, turn: &dyn TurnHandle, pipe: &Pipe) {
        timeout(CLOSE_GRACE, pipe.catch_up_with_log()).await.ok();
        let mut logged = self.logged.lock().unwrap();
        logged.queue_latest();
        logged.count_now(turn);
    }

    pub async fn until_request_waits(&self) {
        self.request_waits.notified().await;
    }

    /// Counts the replies so far, and lets a waiting request go if the budget allows it.
    pub fn answer_request(&self, turn: &dyn TurnHandle) {
        let mut logged = self.logged.lock().unwrap();
        if !matches!(logged.gate, RequestGate::Holding(_)) {
            return;
        }
        if logged.latest != LatestReply::UnderWay {
            logged.queue_latest();
        }
        logged.count_now(turn);
        if turn.may_request() {
            logged.set_gate(RequestGate::Closed);
        }
    }

    /// Call after [`Self::add_unreported`] has seen the end of the prompt.
    pub fn take_latest(&self) -> LatestReply {
        std::mem::take(&mut self.logged.lock().unwrap().latest)
    }

    /// Adds the usage of replies that were cut short or empty. The CLI asks again or gives up, and reports none.
    pub async fn add_unreported(&self, updates: Vec<BackendUpdate>, pipe: &Pipe) -> Vec<BackendUpdate> {
        let mut all = Vec::new();
        for mut update in updates {
            let is_report = matches!(update, BackendUpdate::Spent(usage) if usage.tokens() > 0);
            if is_report || matches!(update, BackendUpdate::Retrying { .. } | BackendUpdate::Ended(_)) {
                pipe.catch_up_with_log().await;
                all.extend(
                    self.logged.lock().unwrap().settle(&mut update).into_iter().map(BackendUpdate::Spent),
                );
            }
            all.push(update);
        }
        all
    }
}

impl Logged {
    fn begin_request(&mut self) {
        self.latest = LatestReply::Unseen;
        self.queue_latest();
    }

    fn queue_latest(&mut self) {
        self.unreported
            .extend(self.latest_usage.take().map(|usage| UnreportedReply { usage, is_counted: false }));
    }

    /// Tells the turn of all that is in the queue, without waiting for the CLI's reports.
    fn count_now(&mut self, turn: &dyn TurnHandle) {
        self.uncounted_side_usage.drain(..).for_each(|usage| turn.spent(usage));
        for reply in self.unreported.iter_mut().filter(|reply| !reply.is_counted) {
            reply.is_counted = true;
            turn.spent(reply.usage);
        }
    }

    fn read_side_event(&mut self, json: &str) {
        let Some(usage) = StreamEvent::read(json).and_then(|mut event| event.take_usage(self.side_usage))
        else {
            return;
        };
        let before = self.side_usage.replace(usage).unwrap_or_default();
        self.uncounted_side_usage.push(usage.tokens_since(&before));
    }

    /// A request that was waiting goes on.
    fn set_gate(&mut self, gate: RequestGate) {
        if let RequestGate::Holding(release) = std::mem::replace(&mut self.gate, gate) {
            release.send(()).ok();
        }
    }

    fn read_event(&mut self, json: &str) {
        let Some(mut event) = StreamEvent::read(json) else { return };
        self.latest_usage = event.take_usage(self.latest_usage).or(self.latest_usage);
        match event.finish() {
            Some(finish) => self.latest = LatestReply::Ended(finish),
            // The usage may follow the end.
            None if matches!(self.latest, LatestReply::Ended(_)) => {}
            None => self.latest = LatestReply::UnderWay,
        }
    }

    /// Takes the replies that `update` is about out of the queue. Returns the usage that it leaves unreported.
    /// If it reports a reply that is counted already, it is reduced to what it adds.
    fn settle(&mut self, update: &mut BackendUpdate) -> Vec<Usage> {
        let is_under_way = self.latest == LatestReply::UnderWay;
        // The usage of a later reply may still grow.
        if !is_under_way || self.unreported.is_empty() || matches!(update, BackendUpdate::Ended(_)) {
            self.queue_latest();
        }
        let left_out: Vec<_> = match update {
            BackendUpdate::Spent(reported) => {
                // Any reply before the one that it reports has gone unreported.
                let is_reported = |reply: &UnreportedReply| reply.usage.input_tokens == reported.input_tokens;
                let at = self.unreported.iter().position(is_reported).unwrap_or(0);
                let passed_over = self.unreported.drain(..at).collect();
                if let Some(counted) = self.unreported.pop_front().filter(|reply| reply.is_counted) {
                    *reported = reported.tokens_since(&counted.usage);
                }
                passed_over
            }
            BackendUpdate::Retrying { .. } => Vec::from_iter(self.unreported.pop_front()),
            _ => self.unreported.drain(..).collect(),
        };
        let left_out = left_out.into_iter().filter(|reply| !reply.is_counted).map(|reply| reply.usage);
        self.uncounted_side_usage.drain(..).chain(left_out).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::finish::Finish;

    fn after(events: &[&str]) -> LatestReply {
        let log = ReplyLog::new(|line| LogLine::Event(line.to_owned()));
        let mut filter = log.filter(false);
        assert!(events.iter().all(|event| matches!((filter.judge)(event), LineHandling::Skip)));
        log.take_latest()
    }

    #[test]
    fn each_apis_end_is_read_and_what_follows_it_is_not() {
        let usage = r#"{"choices": [], "usage": {}}"#;
        for (event, finish) in [
            (r#"{"choices": [{"finish_reason": "stop"}]} more=1"#, Finish::Whole),
            (r#"{"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}"#, Finish::TokenLimit),
            (
                r#"{"type": "response.completed", "response": {"incomplete_details": {"reason": ""}}}"#,
                Finish::Whole,
            ),
            (
                r#"{"type": "response.completed", "response": {"status": "incomplete"}}"#,
                Finish::Unknown("incomplete".to_owned()),
            ),
        ] {
            assert_eq!(after(&[event, usage]), LatestReply::Ended(finish));
        }
        assert_eq!(after(&[r#"{"choices": [{"finish_reason": null}]}"#, usage]), LatestReply::UnderWay);
        assert_eq!(after(&["no JSON"]), LatestReply::Unseen);
    }
}
