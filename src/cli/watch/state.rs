//! What is on the screen, and what each key does to it. Nothing here reads or writes.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Size;

use crate::cli::output::Tone;
use crate::domain::SessionId;
use crate::domain::text::printable;
use crate::session::{Listing, Status, Summary};

/// The lines around a page or the list's rows: a title, a summary, a rule and the keys.
const FRAME_LINES: u16 = 4;

pub struct State {
    pub sessions: Vec<Summary>,
    pub total: usize,
    pub selected: usize,
    /// The selected session, opened.
    pub page: Option<Page>,
    pub footer: Footer,
    pub size: Size,
    pub allows_colour: bool,
}

pub struct Page {
    pub tab: Tab,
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
    Question(Deed, SessionId, String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    Stop,
    Undo,
    Apply,
}

/// What a key asks of the world outside.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    Propose(Deed, SessionId),
    Perform(Deed, SessionId),
}

impl State {
    pub fn new(allows_colour: bool) -> Self {
        let (sessions, total, selected, page, footer, size) = Default::default();
        Self { sessions, total, selected, page, footer, size, allows_colour }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Effect> {
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            return (key == KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL)).then_some(Effect::Quit);
        }
        if let Footer::Question(deed, id, _) = std::mem::take(&mut self.footer) {
            matches!(key.code, KeyCode::Char('y' | 'Y')).then_some(())?;
            self.footer = Footer::Message(Tone::Quiet, "Working…".to_owned());
            self.page.iter_mut().for_each(|page| page.read_at = None);
            return Some(Effect::Perform(deed, id));
        }
        let (screenful, tab) = (self.body_lines().cast_signed(), self.page.as_ref().map(|page| page.tab));
        match key.code {
            KeyCode::Char('q') => return Some(Effect::Quit),
            KeyCode::Char('s') => return self.propose(Deed::Stop),
            KeyCode::Char('u') => return self.propose(Deed::Undo),
            KeyCode::Char('a') => return self.propose(Deed::Apply),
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
    pub fn show(&mut self, listing: Listing) {
        let id = self.current().map(|current| &current.session_id);
        let moved = listing.sessions.iter().position(|summary| Some(&summary.session_id) == id);
        self.page = self.page.take().filter(|_| moved.is_some());
        self.selected = moved.unwrap_or(self.selected).min(listing.sessions.len().saturating_sub(1));
        (self.sessions, self.total) = (listing.sessions, listing.total);
    }

    pub fn current(&self) -> Option<&Summary> {
        self.sessions.get(self.selected)
    }

    /// A run is unfolded while it is going on, and while it or one of its steps is selected.
    pub fn shows_steps_of(&self, summary: &Summary) -> bool {
        let selected =
            self.current().map(|it| it.branch.as_ref().map_or(&it.session_id, |branch| &branch.run));
        summary.workflow.is_some() && (summary.status.is_pending() || selected == Some(&summary.session_id))
    }

    pub fn is_busy(&self) -> bool {
        self.sessions.iter().any(|summary| summary.status.is_pending())
    }

    pub fn rows_wanted(&self) -> usize {
        self.selected + 2 * self.body_lines()
    }

    /// The open page, if it has to be read again.
    pub fn stale_page(&self) -> Option<(SessionId, Tab)> {
        let (page, current) = (self.page.as_ref()?, self.current()?);
        // A diff is made when a turn ends, but events keep coming.
        let is_growing = page.tab == Tab::Events && current.status.is_pending();
        (is_growing || page.read_at != self.version()).then(|| (current.session_id.clone(), page.tab))
    }

    pub fn fill_page(&mut self, lines: Vec<(Tone, String)>) {
        let (read_at, width) = (self.version(), usize::from(self.size.width).max(1));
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

    fn open(&mut self, tab: Tab) {
        let top = (tab == Tab::Diff).then_some(0);
        self.page = self.current().map(|_| Page { tab, lines: Vec::new(), top, read_at: None });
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

    fn propose(&mut self, deed: Deed) -> Option<Effect> {
        let Summary { session_id: id, status, worktree, .. } = self.current()?;
        let obstacle = match deed {
            Deed::Stop if !status.is_pending() => "is not running.",
            Deed::Undo | Deed::Apply if status.is_pending() => {
                "has not ended. Wait for it, or stop it first."
            }
            Deed::Apply if worktree.is_none() => "has no worktree, so there is nothing to apply.",
            _ => return Some(Effect::Propose(deed, id.clone())),
        };
        self.footer = Footer::Message(Tone::Warning, format!("{id} {obstacle}"));
        None
    }
}

impl Page {
    /// The first line to show in a space of this height.
    pub fn top(&self, height: usize) -> usize {
        self.top.unwrap_or(usize::MAX).min(self.lines.len().saturating_sub(height))
    }
}
