//! Following a turn from a terminal, and putting its questions to the person.

use std::io::IsTerminal;
use std::sync::Mutex;

use futures::future::LocalBoxFuture;
use tokio::sync::Notify;

use super::keyboard::Keyboard;
use super::output::{Output, Tone};
use super::terminal::Terminal;
use crate::domain::{Audience, Question, Reply, TurnId};
use crate::session::{self, Observer, Subject, Until, Waited};

/// Shows the steps of `subject` until it ends.
pub async fn follow(terminal: &Terminal, subject: &Subject) {
    GroupFollower::new(terminal, &[]).follow(subject).await;
}

/// Follows one turn of a group at a time. The questions of the others are put too, as they may hold it up.
pub struct GroupFollower<'a> {
    terminal: &'a Terminal,
    group: &'a [Subject],
    /// It is kept from one turn to the next, since starting it means a look at every turn of the group.
    groups_question: LocalBoxFuture<'a, Waited>,
}

impl<'a> GroupFollower<'a> {
    pub fn new(terminal: &'a Terminal, group: &'a [Subject]) -> Self {
        Self { terminal, group, groups_question: Box::pin(next_question(terminal, group)) }
    }

    pub async fn follow(&mut self, subject: &Subject) {
        let terminal = self.terminal;
        let printer = StepPrinter { terminal, shown: Mutex::default() };
        let mut keyboard = terminal.keyboard.lock().await;
        loop {
            let waited = tokio::select! {
                biased;
                waited = session::wait(&terminal.sessions, std::slice::from_ref(subject), Until::All, None, &printer) => waited,
                asks = &mut self.groups_question => asks,
            };
            let Waited::Asks(turn, question) = waited else { return };
            self.groups_question = Box::pin(next_question(terminal, self.group));
            put_question(terminal, &mut keyboard, turn, &question).await;
            if let Ok(mut shown) = printer.shown.lock() {
                shown.restart();
            }
        }
    }
}

/// Never returns if they all end without one.
async fn next_question(terminal: &Terminal, subjects: &[Subject]) -> Waited {
    match session::wait(&terminal.sessions, subjects, Until::All, None, &OnlyQuestions(terminal)).await {
        asks @ Waited::Asks(..) => asks,
        _ => std::future::pending().await,
    }
}

async fn put_question(terminal: &Terminal, keyboard: &mut Keyboard, turn: TurnId, question: &Question) {
    let Terminal { sessions, output, .. } = terminal;
    let subjects = [Subject::Turn(turn.clone())];
    // The question may lapse, or someone else answer it, while the person is thinking.
    let until_settled = UntilSettled { question, settled: Notify::new() };
    let reply = tokio::select! {
        reply = ask(output, keyboard, question) => Some(reply),
        _ = session::wait(sessions, &subjects, Until::All, None, &until_settled) => None,
        () = until_settled.settled.notified() => None,
    };
    let Some(reply) = reply else { return output.aside(Tone::Warning, "That question is no longer open.") };
    if let Err(failure) = session::answer(sessions, &turn.session, &question.id, reply).await {
        output.message(Tone::Warning, &failure.to_string());
        session::answer(sessions, &turn.session, &question.id, Reply::Refuse).await.ok();
    }
}

async fn ask(output: &Output, keyboard: &mut Keyboard, question: &Question) -> Reply {
    if !std::io::stdin().is_terminal() {
        return Reply::Missing("The agent asked for an answer, and there was no terminal to ask at.".into());
    }
    let is_approval = question.audience != Audience::Anyone;
    keyboard.discard_typed();
    let choices = match &question.scope {
        _ if !is_approval => "Your answer:".to_owned(),
        Some(scope) => format!("Allow? [y/N], or s to allow {scope} for the rest of the session"),
        None => "Allow? [y/N]".to_owned(),
    };
    output.aside(Tone::Warning, &format!("{}\n{choices}", question.text));
    match keyboard.line().await.trim() {
        "" => Reply::Refuse,
        words if !is_approval => Reply::Say(words.to_owned()),
        word if word.eq_ignore_ascii_case("y") || word.eq_ignore_ascii_case("yes") => Reply::Allow,
        word if word.eq_ignore_ascii_case("s") && question.scope.is_some() => Reply::AllowForSession,
        _ => Reply::Refuse,
    }
}

struct StepPrinter<'a> {
    terminal: &'a Terminal,
    shown: Mutex<Shown>,
}

/// A new wait is sent the recent steps again, up to the question that ended the last one.
#[derive(Default)]
struct Shown {
    last: Option<String>,
    is_catching_up: bool,
}

impl Shown {
    fn restart(&mut self) {
        self.is_catching_up = self.last.is_some();
    }
}

impl Observer for StepPrinter<'_> {
    fn step(&self, _: &TurnId, line: &str) {
        let Ok(mut shown) = self.shown.lock() else { return };
        if shown.is_catching_up {
            shown.is_catching_up = shown.last.as_deref() != Some(line);
        } else {
            self.terminal.output.aside(Tone::Quiet, line);
            shown.last = Some(line.to_owned());
        }
    }

    fn asked(&self, turn: &TurnId, _: &Question) -> bool {
        is_for_someone_else(self.terminal, turn)
    }
}

/// With no terminal we could only refuse a question, and that is for whoever started the turn. So we just wait on.
fn is_for_someone_else(terminal: &Terminal, turn: &TurnId) -> bool {
    !std::io::stdin().is_terminal() && !terminal.sessions.owns(turn)
}

struct OnlyQuestions<'a>(&'a Terminal);

impl Observer for OnlyQuestions<'_> {
    fn step(&self, _: &TurnId, _: &str) {}

    fn asked(&self, turn: &TurnId, _: &Question) -> bool {
        is_for_someone_else(self.0, turn)
    }
}

/// Keeps a wait going while this one question is open, and signals when it has been settled.
struct UntilSettled<'a> {
    question: &'a Question,
    settled: Notify,
}

impl Observer for UntilSettled<'_> {
    fn step(&self, _: &TurnId, _: &str) {}

    fn asked(&self, _: &TurnId, question: &Question) -> bool {
        question.id == self.question.id
    }

    fn settled(&self) {
        self.settled.notify_one();
    }
}
