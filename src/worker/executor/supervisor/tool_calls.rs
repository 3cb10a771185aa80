//! The tool calls of a turn: what limits them now, and what has come of them.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bstr::ByteSlice;

use super::guard::{CommandLimits, Guard};
use super::running::{RunningCall, RunningCalls};
use crate::domain::text::head;
use crate::domain::{Action, Blocked, Event, Failure};
use crate::policy::{self, HIDDEN, Rules, Verdict};
use crate::sandbox::{SandboxEvent, words};
use crate::turn::MAX_LISTED;
use crate::worker::executor::assignment::Assignment;
use crate::worker::executor::prepared_backend::PreparedBackend;
use crate::worker::executor::reporter::Reporter;
use crate::workspace::{DependencyCopy, Recorder, Tracking};

/// Nobody can judge more than this at a glance, and showing only part would hide the rest.
pub const MAX_QUESTION_BYTES: usize = 4000;

pub struct ToolCalls<'a> {
    pub assignment: &'a Assignment,
    pub reporter: &'a Reporter,
    pub dependency_copy: &'a DependencyCopy,
    cwd: &'a Path,
    recorder: Option<Arc<Recorder>>,
    guard: RefCell<Rc<Guard<'a>>>,
    pub running: RefCell<RunningCalls<'a>>,
    /// Whether a rule of the user's, or an approval, has allowed a call that could commit or write anywhere.
    pub was_allowed_anything: Cell<bool>,
    /// The real paths of the files whose edits were approved.
    pub approved_edits: RefCell<Vec<PathBuf>>,
    /// Whether it has called a tool that may be an MCP server's.
    pub has_called_other_tool: Cell<bool>,
    /// Whether the backend has used, without asking, a tool that does not say what it does.
    pub has_used_unknown_tool: Cell<bool>,
    /// The commands that a limit of the sandbox has made fail, as people read them.
    pub blocked_commands: RefCell<Vec<String>>,
    /// The refused reads and edits that a command may do instead. They count as denied unless one names their file.
    left_to_commands: RefCell<Vec<Action>>,
    /// Those whose file a command has since named.
    done_by_commands: RefCell<Vec<Action>>,
    has_noted_suspected_limit: Cell<bool>,
}

impl<'a> ToolCalls<'a> {
    /// No command can run in the sandbox until [`Self::replace_guard`].
    pub fn new(
        assignment: &'a Assignment,
        reporter: &'a Reporter,
        backend: &'a PreparedBackend,
        dependency_copy: &'a DependencyCopy,
        tracking: Option<Tracking>,
    ) -> Self {
        let limits = CommandLimits { confinement: None, ..CommandLimits::of(backend) };
        Self {
            assignment,
            reporter,
            dependency_copy,
            cwd: &backend.launch.cwd,
            recorder: tracking.as_ref().and_then(Tracking::recorder).map(Arc::new),
            guard: RefCell::new(Rc::new(Guard::new(limits, assignment, None, dependency_copy))),
            running: RefCell::new(RunningCalls::new(reporter, tracking)),
            was_allowed_anything: Cell::new(false),
            approved_edits: RefCell::default(),
            has_called_other_tool: Cell::new(false),
            has_used_unknown_tool: Cell::new(false),
            blocked_commands: RefCell::default(),
            left_to_commands: RefCell::default(),
            done_by_commands: RefCell::default(),
            has_noted_suspected_limit: Cell::new(false),
        }
    }

    pub fn rules(&self) -> &'a Rules {
        self.guard.borrow().rules()
    }

    pub fn guard(&self) -> Rc<Guard<'a>> {
        self.guard.borrow().clone()
    }

    pub fn replace_guard(&self, limits: CommandLimits<'a>) {
        self.collect_findings();
        if self.guard().has_missed_commands() {
            self.reporter.note(
                "The backend reported commands, and none came through the sandbox's wrapper. They may have run without a sandbox.",
            );
        }
        self.guard.replace(Rc::new(Guard::new(
            limits,
            self.assignment,
            self.recorder.clone(),
            self.dependency_copy,
        )));
    }

    pub fn start_call(&self, call: RunningCall) {
        let guard = self.guard();
        if let Action::Run { command } = &call.action {
            let mut left = self.left_to_commands.borrow_mut();
            let done = left.extract_if(.., |action| is_file_named_in(command, action));
            self.done_by_commands.borrow_mut().extend(done);
            guard
                .announcement(&self.assignment.config)
                .into_iter()
                .for_each(|event| self.reporter.event(event));
        }
        if matches!(call.action, Action::Tool { .. }) {
            self.has_called_other_tool.set(true);
        }
        self.running.borrow_mut().start(call, &guard);
    }

    pub fn end_calls(&self, matches: impl Fn(&RunningCall) -> bool, ok: bool) -> Vec<RunningCall> {
        self.running.borrow_mut().end(matches, ok, &self.guard())
    }

    pub fn end_command(&self, command: String, ok: bool) {
        self.collect_findings();
        if self.guard().end_command(&command, ok) {
            self.report_denied(Action::Run { command });
            self.reporter.note(
                "A command was started without the sandbox's wrapper, so it was not run. If this backend must use a \
                 shell of its own, set sandbox = false.",
            );
        }
    }

    pub fn collect_findings(&self) {
        for finding in self.guard().take_findings() {
            match finding {
                SandboxEvent::Arrived => {}
                SandboxEvent::Masked => self.note_masks(),
                SandboxEvent::Refused(command) => self.report_denied(Action::Run { command }),
                SandboxEvent::Blocked(blocked) => self.report_blocked(blocked),
                SandboxEvent::MaybeBlocked(blocked) => self.note_suspected_limit(blocked),
            }
        }
    }

    pub fn report_denied(&self, action: Action) {
        self.end_calls(|call| call.action == action, false);
        if self.rules().allows_by_command_instead(&action) {
            return self.left_to_commands.borrow_mut().push(action);
        }
        self.reporter.event(Event::Denied { action: self.shown(action.clone()) });
        if let Verdict::Open { rules } = self.rules().judge(&action) {
            self.report_wanted(rules);
        }
    }

    /// claude lists our own refusals again when it ends, by which time a command may have done their work.
    pub fn report_denied_by_backend(&self, action: Action) {
        if !self.done_by_commands.borrow().contains(&action) {
            self.report_denied(action);
        }
    }

    /// Call this when the backend's work is over.
    pub fn report_what_no_command_did(&self) {
        for action in self.left_to_commands.take() {
            self.reporter.event(Event::Denied { action: self.shown(action) });
        }
    }

    /// Only the first is noted, since a failing test is often run many times.
    fn note_suspected_limit(&self, Blocked { command, limit }: Blocked) {
        if !self.has_noted_suspected_limit.replace(true) {
            let blocked = Blocked { command: self.shown_command(&command), limit };
            self.reporter.note(format!("A command failed, perhaps because of a limit: {blocked}."));
        }
    }

    fn report_blocked(&self, Blocked { command, limit }: Blocked) {
        if words::needs_rule(&limit) {
            self.report_wanted(self.rules().rules_to_leave(&command));
        }
        let command = self.shown_command(&command);
        let mut blocked = self.blocked_commands.borrow_mut();
        if blocked.len() < MAX_LISTED && !blocked.contains(&command) {
            blocked.push(command.clone());
        }
        self.reporter.event(Event::Blocked(Blocked { command, limit }));
    }

    pub fn report_wanted(&self, rules: Vec<String>) {
        for rule in rules.into_iter().filter(|rule| self.reporter.mask(rule) == *rule) {
            self.reporter.event(Event::RuleWanted { rule });
        }
    }

    /// An action as people read it: paths from the workspace, and no keys.
    pub fn shown(&self, action: Action) -> Action {
        let mut action = self.with_relative_path(action);
        if let Action::Run { command: text }
        | Action::Fetch { target: text }
        | Action::Search { query: text }
        | Action::Tool { name: text } = &mut action
        {
            *text = self.reporter.mask(head(text, 2 * MAX_QUESTION_BYTES));
        }
        action
    }

    pub fn with_relative_path(&self, mut action: Action) -> Action {
        if let Action::Read { path } | Action::Edit { path } = &mut action {
            *path = path.strip_prefix(self.cwd).unwrap_or(path).to_owned();
        }
        action
    }

    pub fn shown_command(&self, command: &str) -> String {
        self.shown(Action::Run { command: command.trim().to_owned() }).to_string()
    }

    pub fn note_masks(&self) {
        self.reporter
            .note_if_unstored("That the model was shown a mask", self.assignment.session.held.note_masks());
    }

    /// Tells the caller, and returns a sentence for the model.
    pub fn refuse(&self, action: &Action, why: &Failure) -> String {
        self.reporter.note(why.to_string());
        self.report_denied(action.clone());
        why.to_string()
    }

    pub fn check_content(&self, action: &Action, content: &str) -> Result<(), String> {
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
}

fn is_file_named_in(command: &str, action: &Action) -> bool {
    let (Action::Read { path } | Action::Edit { path }) = action else { return false };
    path.file_name().is_some_and(|name| command.contains(&*name.to_string_lossy()))
}
