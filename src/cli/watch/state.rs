//! What is on the screen, and what each key does to it. Nothing here reads or writes.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Size;

use crate::cli::output::Tone;
use crate::cli::sessions::cells;
use crate::domain::text::printable;
use crate::domain::{Question, Reply, SessionId};
use crate::session::{SessionList, SessionSummary, Status};

/// The lines around a page or the list's rows: a title, a summary, a rule and the keys.
const FRAME_LINES: u16 = 4;
/// A filter looks at this many of the latest.
const SEARCHED_SESSIONS: usize = 1000;

#[derive(Default)]
pub struct WatchState {
    pub sessions: Vec<SessionSummary>,
    pub total: usize,
    /// How many are at work, whatever the filter.
    pub active: usize,
    pub selected: usize,
    /// The selected session, opened.
    pub page: Option<SessionPage>,
    pub footer: Footer,
    /// Only sessions that have each of these words are listed.
    pub filter: String,
    /// What has been used today.
    pub today: String,
    pub size: Size,
    pub allows_colour: bool,
}

pub struct SessionPage {
    pub tab: Tab,
    /// `None` for the latest turn's events, or the diff of all turns.
    pub turn: Option<u32>,
    /// Printable, and wrapped to the screen.
    pub lines: Vec<(Tone, String)>,
    /// The first line shown. `None` follows the end.
    top: Option<usize>,
    read_at: Option<Version>,
}

/// What a page's lines depend on: the number of turns, the last one's state, and the width.
type Version = (Option<u32>, Status, u16);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Events,
    Diff,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Footer {
    #[default]
    Keys,
    Message(Tone, String),
    /// It holds its session's id, as the list may change before the answer comes.
    Question(SessionAction, SessionId, String),
    /// A turn's own request for approval.
    Approval(SessionId, Question),
    Typing(TypingFor, String),
}

/// What a line that is being typed is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TypingFor {
    Filter,
    FollowUp(SessionId),
    Answer(SessionId, Question),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionAction {
    Stop,
    Undo,
    Apply,
}

/// What a key asks of the world outside.
#[derive(Debug, PartialEq, Eq)]
pub enum WatchEffect {
    Quit,
    Propose(SessionAction, SessionId),
    Perform(SessionAction, SessionId),
    /// Finds out whether the session has a question, or takes a follow-up.
    BeginReply(SessionId),
    FollowUp(SessionId, String),
    Answer(SessionId, Question, Reply),
}

impl WatchState {
    pub fn new(allows_colour: bool) -> Self {
        Self { allows_colour, ..Self::default() }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<WatchEffect> {
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            return (key == KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL))
                .then_some(WatchEffect::Quit);
        }
        match std::mem::take(&mut self.footer) {
            Footer::Question(operation, id, _) => {
                if !matches!(key.code, KeyCode::Char('y' | 'Y')) {
                    return None;
                }
                self.footer = Footer::Message(Tone::Quiet, "Working…".to_owned());
                if let Some(page) = &mut self.page {
                    page.read_at = None;
                }
                return Some(WatchEffect::Perform(operation, id));
            }
            Footer::Approval(id, question) => {
                let reply = match key.code {
                    KeyCode::Char('y' | 'Y') => Reply::Allow,
                    KeyCode::Char('s' | 'S') if question.scope.is_some() => Reply::AllowForSession,
                    KeyCode::Char('n' | 'N') => Reply::Refuse,
                    _ => return None,
                };
                return Some(WatchEffect::Answer(id, question, reply));
            }
            Footer::Typing(input, text) => return self.type_key(input, text, key.code),
            Footer::Keys | Footer::Message(..) => {}
        }
        self.navigate(key.code)
    }

    /// A key that is pressed while the footer asks for nothing.
    fn navigate(&mut self, key: KeyCode) -> Option<WatchEffect> {
        let screenful = self.body_lines().cast_signed();
        let tab = self.page.as_ref().map(|page| page.tab);
        match key {
            KeyCode::Char('q') => return Some(WatchEffect::Quit),
            KeyCode::Char('s') => return self.propose(SessionAction::Stop),
            KeyCode::Char('u') => return self.propose(SessionAction::Undo),
            KeyCode::Char('a') => return self.propose(SessionAction::Apply),
            KeyCode::Char('r') => {
                return self.current().map(|it| WatchEffect::BeginReply(it.session_id.clone()));
            }
            KeyCode::Char('/') => {
                self.page = None;
                self.footer = Footer::Typing(TypingFor::Filter, self.filter.clone());
            }
            KeyCode::Char('[') => self.turn_page(-1),
            KeyCode::Char(']') => self.turn_page(1),
            KeyCode::Esc if tab.is_none() => self.filter.clear(),
            KeyCode::Esc | KeyCode::Left => self.page = None,
            KeyCode::Tab if tab == Some(Tab::Events) => self.open(Tab::Diff),
            KeyCode::Char('d') => self.open(Tab::Diff),
            KeyCode::Enter | KeyCode::Right | KeyCode::Tab | KeyCode::Char('e') => self.open(Tab::Events),
            KeyCode::Up | KeyCode::Char('k') => self.scroll(-1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll(1),
            KeyCode::PageUp => self.scroll(-screenful),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll(screenful),
            KeyCode::Home | KeyCode::Char('g') => self.scroll(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.scroll(isize::MAX),
            _ => {}
        }
        None
    }

    /// Takes a new listing. The selection stays on its session, wherever that has moved.
    pub fn show(&mut self, mut listing: SessionList) {
        self.active =
            listing.sessions.iter().filter(|it| it.status.is_pending() && it.step_of.is_none()).count();
        listing.sessions.retain(|summary| self.is_wanted(summary));
        let id = self.current().map(|current| &current.session_id);
        let moved = listing.sessions.iter().position(|summary| Some(&summary.session_id) == id);
        self.page = self.page.take().filter(|_| moved.is_some());
        self.selected = moved.unwrap_or(self.selected).min(listing.sessions.len().saturating_sub(1));
        self.sessions = listing.sessions;
        self.total = listing.total;
    }

    pub fn current(&self) -> Option<&SessionSummary> {
        self.sessions.get(self.selected)
    }

    /// A run is unfolded while it is going on, and while it or one of its steps is selected.
    pub fn shows_steps_of(&self, summary: &SessionSummary) -> bool {
        let selected =
            self.current().map(|it| it.step_of.as_ref().map_or(&it.session_id, |step_of| &step_of.run));
        summary.workflow.is_some() && (summary.status.is_pending() || selected == Some(&summary.session_id))
    }

    pub fn is_busy(&self) -> bool {
        self.sessions.iter().any(|summary| summary.status.is_pending())
    }

    pub fn rows_wanted(&self) -> usize {
        if self.filter.is_empty() { self.selected + 2 * self.body_lines() } else { SEARCHED_SESSIONS }
    }

    /// The open page, if it has to be read again.
    pub fn stale_page(&self) -> Option<(SessionId, Tab, Option<u32>)> {
        let page = self.page.as_ref()?;
        let current = self.current()?;
        let is_growing =
            current.status.is_pending() && page.turn.is_none_or(|turn| Some(turn) == current.turns);
        (is_growing || page.read_at != self.version())
            .then(|| (current.session_id.clone(), page.tab, page.turn))
    }

    pub fn fill_page(&mut self, lines: Vec<(Tone, String)>) {
        let read_at = self.version();
        let width = usize::from(self.size.width).max(1);
        let Some(page) = &mut self.page else { return };
        page.read_at = read_at;
        page.lines.clear();
        for (tone, text) in lines {
            let text = printable(&text).replace('\t', "    ");
            page.lines.extend(textwrap::wrap(&text, width).into_iter().map(|line| (tone, line.into_owned())));
        }
    }

    fn version(&self) -> Option<Version> {
        self.current().map(|current| (current.turns, current.status, self.size.width))
    }

    fn body_lines(&self) -> usize {
        self.size.height.saturating_sub(FRAME_LINES).max(1).into()
    }

    fn is_wanted(&self, summary: &SessionSummary) -> bool {
        let folder = summary.cwd.as_ref().map(|cwd| cwd.display().to_string()).unwrap_or_default();
        let text = format!("{} {} {folder}", cells(summary).join(" "), summary.status).to_lowercase();
        self.filter.to_lowercase().split_whitespace().all(|word| text.contains(word))
    }

    fn type_key(&mut self, input: TypingFor, mut text: String, key: KeyCode) -> Option<WatchEffect> {
        match (key, input.clone()) {
            (KeyCode::Esc, TypingFor::Filter) => self.filter.clear(),
            (KeyCode::Esc, _) | (KeyCode::Enter, TypingFor::Filter) => {}
            (KeyCode::Enter, _) if text.trim().is_empty() => {}
            (KeyCode::Enter, TypingFor::FollowUp(id)) => return Some(WatchEffect::FollowUp(id, text)),
            (KeyCode::Enter, TypingFor::Answer(id, question)) => {
                return Some(WatchEffect::Answer(id, question, Reply::Say(text)));
            }
            _ => {
                if key == KeyCode::Backspace {
                    text.pop();
                }
                text.extend(key.as_char());
                self.set_typed(input, text);
            }
        }
        None
    }

    /// Pasted text is never taken for keys.
    pub fn paste(&mut self, pasted: &str) {
        if let Footer::Typing(input, text) = &self.footer {
            self.set_typed(input.clone(), format!("{text}{}", pasted.replace('\r', "\n")));
        }
    }

    fn set_typed(&mut self, input: TypingFor, text: String) {
        if input == TypingFor::Filter {
            self.filter.clone_from(&text);
        }
        self.footer = Footer::Typing(input, text);
    }

    fn open(&mut self, tab: Tab) {
        // A diff opens at its start, and events at their end.
        let top = if tab == Tab::Diff { Some(0) } else { None };
        let turn = self.page.as_ref().and_then(|page| page.turn);
        self.page = self.current().map(|_| SessionPage { tab, turn, lines: Vec::new(), top, read_at: None });
    }

    /// Going past the last turn leads back to the page as it was opened.
    fn turn_page(&mut self, step: i32) {
        let turns = self.current().and_then(|current| current.turns).unwrap_or(1);
        let Some(page) = &mut self.page else { return };
        // The page as it was opened stands at this number: events show the last turn, and the diff of all turns comes after it.
        let as_opened = if page.tab == Tab::Diff { turns + 1 } else { turns };
        let turn = page.turn.unwrap_or(as_opened).saturating_add_signed(step).max(1);
        page.turn = if turn < as_opened { Some(turn) } else { None };
        let tab = page.tab;
        self.open(tab);
    }

    fn scroll(&mut self, lines: isize) {
        let height = self.body_lines();
        match &mut self.page {
            Some(page) => {
                let top = page.top(height).saturating_add_signed(lines);
                page.top = (top < page.lines.len().saturating_sub(height)).then_some(top);
            }
            None => {
                self.selected =
                    self.selected.saturating_add_signed(lines).min(self.sessions.len().saturating_sub(1))
            }
        }
    }

    fn propose(&mut self, operation: SessionAction) -> Option<WatchEffect> {
        let SessionSummary { session_id: id, status, worktree, .. } = self.current()?;
        let obstacle = match operation {
            SessionAction::Stop if !status.is_pending() => "is not running.",
            SessionAction::Undo | SessionAction::Apply if status.is_pending() => {
                "has not ended. Wait for it, or stop it first."
            }
            SessionAction::Apply if worktree.is_none() => "has no worktree, so there is nothing to apply.",
            _ => return Some(WatchEffect::Propose(operation, id.clone())),
        };
        self.footer = Footer::Message(Tone::Warning, format!("{id} {obstacle}"));
        None
    }
}

impl SessionPage {
    /// The first line to show in a space of this height.
    pub fn top(&self, height: usize) -> usize {
        self.top.unwrap_or(usize::MAX).min(self.lines.len().saturating_sub(height))
    }
}
