//! The screen for a state. All that an agent wrote passes through `one_line` or `printable`.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Borders, Cell, Row, Table, TableState};
use unicode_width::UnicodeWidthStr;

use super::state::{Footer, SessionPage, Tab, TypingFor, WatchState};
use crate::cli::output::Tone;
use crate::cli::sessions::{HEADER, cells};
use crate::cli::wording::for_person;
use crate::domain::text::{one_line, printable, tail};
use crate::session::SessionSummary;

/// From this width on, the list also has each session's age and folder.
const WIDE: u16 = 120;
const AGE_COLUMN: usize = 4;
const MAX_LINE_CHARS: usize = 500;

pub fn draw(frame: &mut Frame, state: &WatchState) {
    let footer = footer(state, frame.area().width);
    let parts = [Constraint::Fill(1), Constraint::Length(footer.height() as u16)];
    let [main, bottom] = Layout::vertical(parts).areas(frame.area());
    frame.render_widget(footer, bottom);
    match (&state.page, state.current()) {
        (Some(page), Some(current)) => opened(frame, main, state, page, current),
        (_, Some(current)) => list(frame, main, state, current),
        (_, None) => {
            let hint = match state.filter.is_empty() {
                true => "No sessions yet. Each one appears here as a host or `understudy run` starts it.",
                false => "No session matches the filter. Esc clears it.",
            };
            frame.render_widget(Text::from_iter([title(state), Line::default(), hint.into()]), main);
        }
    }
}

fn list(frame: &mut Frame, area: Rect, state: &WatchState, current: &SessionSummary) {
    let parts = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(4)];
    let [top, middle, bottom] = Layout::vertical(parts).areas(area);
    frame.render_widget(title(state), top);
    sessions_table(frame, middle, state);
    details(frame, bottom, current);
}

fn sessions_table(frame: &mut Frame, area: Rect, state: &WatchState) {
    let is_wide = area.width >= WIDE;
    let columns = |shared: [String; 8], folder: String, step: Option<String>| {
        let mut all = Vec::from(shared);
        let task = all.pop().unwrap_or_default();
        if is_wide {
            all.extend([folder, task, step.unwrap_or_default()]);
        } else {
            all.remove(AGE_COLUMN);
            all.push(step.unwrap_or(task));
        }
        all
    };
    let step_title = if is_wide { "STEP" } else { "STEP OR TASK" };
    let header = columns(HEADER.map(str::to_owned), "FOLDER".to_owned(), Some(step_title.to_owned()));
    let row = |summary: &SessionSummary| {
        let folder = summary.cwd.as_ref().and_then(|cwd| cwd.file_name()).unwrap_or_default();
        columns(cells(summary), folder.to_string_lossy().into_owned(), summary.activity.clone())
    };
    let rows: Vec<_> = state.sessions.iter().map(row).collect();

    // Names take what they need, up to a limit. The texts at the end share the rest.
    let (texts, most) = if is_wide { (2, 20) } else { (1, 14) };
    let needed =
        |column: usize| rows.iter().chain([&header]).map(|row| row[column].width()).max().unwrap_or(0);
    let mut widths: Vec<usize> = (0..header.len() - texts).map(|column| needed(column).min(most)).collect();
    let left = usize::from(area.width).saturating_sub(widths.iter().sum::<usize>() + header.len() + 1);
    widths.extend(std::iter::repeat_n(left / texts, texts));

    let fitted = |row: &[String], tone| {
        let cell = |(column, (text, width)): (usize, (&String, &usize))| {
            Cell::new(one_line(text, *width))
                .style(style(state, if column == 1 { tone } else { Tone::Plain }))
        };
        Row::new(row.iter().zip(&widths).enumerate().map(cell))
    };
    let body = rows.iter().zip(&state.sessions).map(|(row, summary)| fitted(row, Tone::of(summary.status)));
    let table = Table::new(body, widths.iter().map(|width| Constraint::Length(*width as u16)))
        .header(fitted(&header, Tone::Plain).dim())
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(state.selected));
}

/// The lines under the list, on the session that is selected.
fn details(frame: &mut Frame, area: Rect, current: &SessionSummary) {
    let rule = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
    frame.render_widget(&rule, area);
    let facts = [
        ("task", Some(task(current))),
        (
            "folder",
            current.cwd.as_ref().map(|cwd| {
                cwd.display().to_string() + current.worktree.as_ref().map_or("", |_| ", in a worktree")
            }),
        ),
        ("step", current.activity.clone()),
    ];
    let room = usize::from(area.width).saturating_sub(8);
    let line = |(name, text): (&str, Option<String>)| {
        Some(Line::from_iter([format!("{name:8}").dim(), one_line(&text?, room).into()]))
    };
    frame.render_widget(Text::from_iter(facts.into_iter().filter_map(line)), rule.inner(area));
}

fn opened(frame: &mut Frame, area: Rect, state: &WatchState, page: &SessionPage, current: &SessionSummary) {
    let [top, rest] = Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(area);
    let [id, status, agent, backend, _, time, cost, _] =
        cells(current).map(|cell| one_line(&cell, MAX_LINE_CHARS));
    let turn = match (page.turn, page.tab, current.turns.unwrap_or(1)) {
        (_, _, 1) => "-".to_owned(),
        (None, Tab::Diff, turns) => format!("all {turns} turns"),
        (turn, _, turns) => format!("turn {} of {turns}", turn.unwrap_or(turns)),
    };
    let known: Vec<_> = [agent, backend, turn, time, cost].into_iter().filter(|fact| fact != "-").collect();
    let status = Span::styled(format!("  {status}  "), style(state, Tone::of(current.status)));
    let heading = Line::from_iter([id.bold(), status, known.join("  ").into()]);
    frame.render_widget(Text::from_iter([heading, one_line(&task(current), area.width.into()).into()]), top);

    let height = usize::from(rest.height.saturating_sub(1));
    let first = page.top(height);
    let count = page.lines.len();
    let tab = |tab, name: &'static str| {
        if page.tab == tab { format!("[{name}]").bold() } else { format!(" {name} ").dim() }
    };
    let position =
        if count > height { format!(" {}-{} of {count}", first + 1, first + height) } else { String::new() };
    let rule = Block::new()
        .borders(Borders::TOP)
        .title(Line::from_iter([tab(Tab::Events, "events"), tab(Tab::Diff, "diff")]))
        .title(Line::from(position).right_aligned());
    frame.render_widget(&rule, rest);

    let shown = page.lines.iter().skip(first).take(height);
    let text = match (count, page.tab) {
        (0, Tab::Diff) if current.status.is_pending() => "No changes yet.".dim().into(),
        (0, Tab::Diff) => "No changes.".dim().into(),
        (0, Tab::Events) => "No events.".dim().into(),
        _ => Text::from_iter(shown.map(|(tone, line)| Line::styled(line.as_str(), style(state, *tone)))),
    };
    frame.render_widget(text, rule.inner(rest));
}

fn title(state: &WatchState) -> Line<'static> {
    let filter =
        if state.filter.is_empty() { String::new() } else { format!("  /{}", one_line(&state.filter, 40)) };
    let counts = format!("  {} active, {} in all", state.active, state.total);
    Line::from_iter(["understudy".bold(), counts.into(), filter.bold(), format!("  {}", state.today).dim()])
}

fn task(summary: &SessionSummary) -> String {
    let [.., task] = cells(summary);
    task
}

fn footer(state: &WatchState, width: u16) -> Text<'static> {
    let (tone, text) = match (&state.footer, &state.page) {
        (Footer::Message(tone, text), _) => (*tone, one_line(&for_person(text), MAX_LINE_CHARS)),
        (Footer::Question(_, _, text), _) => (Tone::Warning, one_line(text, MAX_LINE_CHARS) + " [y/N]"),
        (Footer::Approval(_, question), _) => {
            let lasting =
                question.scope.as_ref().map(|scope| format!("  s allow {scope} for the rest of the session"));
            (
                Tone::Warning,
                printable(&format!(
                    "{}\ny allow{}  n refuse  esc later",
                    question.text,
                    lasting.unwrap_or_default()
                )),
            )
        }
        (Footer::Typing(input, text), _) => {
            let title = match input {
                TypingFor::Filter => "filter".to_owned(),
                TypingFor::FollowUp(id) => format!("to {id}"),
                TypingFor::Answer(_, question) => format!("{}\nanswer", question.text),
            };
            (Tone::Plain, printable(&format!("{title}: {}▏", tail(text, MAX_LINE_CHARS))))
        }
        (Footer::Keys, None) => {
            (Tone::Quiet, "enter open  d diff  r reply  s stop  u undo  a apply  / filter  q quit".into())
        }
        (Footer::Keys, Some(_)) => (
            Tone::Quiet,
            "tab events/diff  [ ] turns  r reply  s stop  u undo  a apply  esc back  q quit".into(),
        ),
    };
    Text::styled(textwrap::fill(&text, usize::from(width).max(1)), style(state, tone))
}

fn style(state: &WatchState, tone: Tone) -> Style {
    let plain = Style::new();
    match tone {
        Tone::Quiet => plain.dim(),
        Tone::Strong => plain.bold(),
        Tone::Good if state.allows_colour => plain.green(),
        Tone::Warning if state.allows_colour => plain.yellow(),
        Tone::Bad if state.allows_colour => plain.red(),
        _ => plain,
    }
}
