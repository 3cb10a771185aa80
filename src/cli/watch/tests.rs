use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode::{self, Char, Down, End, Enter, Esc, Tab as TabKey, Up};
use ratatui::layout::Size;
use ratatui::style::Color;

use super::draw::draw;
use super::state::{Footer, SessionAction, Tab, TypingFor, WatchEffect, WatchState};
use crate::cli::output::Tone;
use crate::domain::{Audience, Question, Reply, SessionId};
use crate::session::{SessionList, SessionSummary, Status};

fn id(name: &str) -> SessionId {
    name.parse().unwrap()
}

fn listing(sessions: &[(&str, Status)]) -> SessionList {
    let summary = |(name, status): &(&str, Status)| SessionSummary {
        status: *status,
        prompt: Some(format!("task of {name}")),
        cwd: Some("/code/shop".into()),
        ..SessionSummary::unknown(id(name))
    };
    SessionList { sessions: sessions.iter().map(summary).collect(), total: sessions.len() }
}

fn watching(sessions: &[(&str, Status)]) -> WatchState {
    let mut state = WatchState { size: Size::new(80, 24), ..WatchState::new(true) };
    state.show(listing(sessions));
    state
}

fn press(state: &mut WatchState, keys: &[KeyCode]) -> Option<WatchEffect> {
    keys.iter().fold(None, |_, key| state.press((*key).into()))
}

fn drawn(state: &WatchState) -> Buffer {
    let mut screen = ratatui::Terminal::new(TestBackend::new(state.size.width, state.size.height)).unwrap();
    screen.draw(|frame| draw(frame, state)).unwrap().buffer.clone()
}

fn text(state: &WatchState) -> String {
    drawn(state).content.iter().map(|cell| cell.symbol()).collect()
}

fn numbered(count: usize) -> Vec<(Tone, String)> {
    (1..=count).map(|number| (Tone::Good, format!("line {number}."))).collect()
}

#[test]
fn the_selection_and_a_question_stay_with_their_session_when_the_list_moves() {
    let mut state = watching(&[("a", Status::Running), ("b", Status::Running)]);
    assert_eq!(
        press(&mut state, &[Down, Char('s')]),
        Some(WatchEffect::Propose(SessionAction::Stop, id("b")))
    );
    state.footer = Footer::Question(SessionAction::Stop, id("b"), "Stop b?".into());
    state.show(listing(&[("b", Status::Running), ("c", Status::Running), ("a", Status::Running)]));
    assert_eq!(state.selected, 0);
    state.show(listing(&[("c", Status::Running)]));
    assert_eq!(press(&mut state, &[Char('y')]), Some(WatchEffect::Perform(SessionAction::Stop, id("b"))));
}

#[test]
fn only_y_confirms() {
    for key in [Enter, Esc, Char('n'), Char('u'), Char('q')] {
        let mut state = watching(&[("a", Status::Success)]);
        state.footer = Footer::Question(SessionAction::Undo, id("a"), "Undo a?".into());
        assert_eq!((press(&mut state, &[key]), press(&mut state, &[Char('y')])), (None, None));
    }
}

#[test]
fn an_operation_that_makes_no_sense_is_explained_and_not_offered() {
    for (status, key, why) in [
        (Status::Success, 's', "not running"),
        (Status::Running, 'u', "not ended"),
        (Status::Success, 'a', "no worktree"),
    ] {
        let mut state = watching(&[("a", status)]);
        assert_eq!(press(&mut state, &[Char(key)]), None);
        assert!(text(&state).contains(why), "{why}");
    }
}

#[test]
fn events_follow_the_end_until_one_scrolls_up() {
    let mut state = watching(&[("a", Status::Running)]);
    press(&mut state, &[Enter]);
    state.fill_page(numbered(50));
    assert!(text(&state).contains("31-50 of 50"));
    press(&mut state, &[Up]);
    state.fill_page(numbered(60));
    assert!(text(&state).contains("30-49 of 60"));
    press(&mut state, &[End]);
    state.fill_page(numbered(70));
    assert!(text(&state).contains("line 70."));
}

#[test]
fn a_page_is_read_again_only_when_it_can_have_changed() {
    let mut state = watching(&[("a", Status::Running)]);
    press(&mut state, &[Enter, TabKey]);
    state.fill_page(Vec::new());
    assert_eq!(state.stale_page(), Some((id("a"), Tab::Diff, None)));
    state.show(listing(&[("a", Status::Success)]));
    assert_eq!(state.stale_page(), Some((id("a"), Tab::Diff, None)));
    state.fill_page(Vec::new());
    assert_eq!(state.stale_page(), None);
}

#[test]
fn an_agents_text_cannot_steer_the_terminal() {
    let hostile = "x\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}y".to_owned();
    let mut state = watching(&[("a", Status::Running)]);
    let first = &mut state.sessions[0];
    [first.agent, first.label, first.activity] = [(); 3].map(|()| Some(hostile.clone()));
    first.cwd = Some(hostile.clone().into());
    state.footer = Footer::Message(Tone::Bad, hostile.clone());
    let list = text(&state);
    press(&mut state, &[Enter]);
    state.fill_page(vec![(Tone::Plain, hostile)]);
    for screen in [list, text(&state)] {
        assert!(
            screen.contains("x\u{FFFD}]0;title")
                && !screen.contains(|c: char| c.is_control() || c == '\u{202e}')
        );
    }
}

#[test]
fn no_color_leaves_no_colour() {
    let mut state = watching(&[("a", Status::Error)]);
    let has_colour = |state: &WatchState| drawn(state).content.iter().any(|cell| cell.fg != Color::Reset);
    assert!(has_colour(&state));
    state.allows_colour = false;
    assert!(!has_colour(&state));
}

#[test]
fn every_size_can_be_drawn_and_a_wide_one_adds_columns() {
    for (width, height) in [(0, 0), (1, 1), (10, 3), (40, 10), (80, 24), (200, 60)] {
        let mut state = WatchState { size: Size::new(width, height), ..watching(&[("a", Status::Running)]) };
        assert_eq!(text(&state).contains("FOLDER"), width == 200);
        press(&mut state, &[Enter]);
        state.fill_page(numbered(3));
        assert_eq!(text(&state).contains("line 3."), width >= 40);
    }
}

fn typed(text: &str) -> Vec<KeyCode> {
    text.chars().map(Char).collect()
}

#[test]
fn a_filter_keeps_the_sessions_that_have_its_words() {
    let all = [("alpha", Status::Success), ("beta", Status::Error), ("quiet", Status::Error)];
    let mut state = watching(&all);
    assert_eq!(press(&mut state, &[typed("/ERROR qui"), vec![Enter]].concat()), None);
    state.show(listing(&all));
    assert_eq!(state.sessions.iter().map(|it| it.session_id.as_str()).collect::<Vec<_>>(), ["quiet"]);
    press(&mut state, &[Esc]);
    state.show(listing(&all));
    assert_eq!(state.sessions.len(), 3);
}

#[test]
fn the_brackets_go_through_the_turns() {
    let mut state = watching(&[("a", Status::Success)]);
    state.sessions[0].turns = Some(3);
    press(&mut state, &[Enter]);
    for (key, shown) in [
        ('[', "turn 2 of 3"),
        ('[', "turn 1 of 3"),
        ('[', "turn 1 of 3"),
        ('d', "turn 1 of 3"),
        (']', "turn 2 of 3"),
        (']', "turn 3 of 3"),
        (']', "all 3 turns"),
    ] {
        press(&mut state, &[Char(key)]);
        assert!(text(&state).contains(shown), "{shown}");
    }
}

#[test]
fn what_is_typed_or_pasted_as_a_reply_is_no_command() {
    let mut state = watching(&[("a", Status::Success)]);
    state.paste("uy");
    assert_eq!(press(&mut state, &[Char('r')]), Some(WatchEffect::BeginReply(id("a"))));
    state.footer = Footer::Typing(TypingFor::FollowUp(id("a")), String::new());
    assert_eq!(press(&mut state, &[typed("quux"), vec![KeyCode::Backspace]].concat()), None);
    state.paste("\rmore");
    assert_eq!(press(&mut state, &[Enter]), Some(WatchEffect::FollowUp(id("a"), "quu\nmore".into())));
}

#[test]
fn an_approval_is_given_for_the_question_that_is_shown() {
    let question = Question {
        id: "1".into(),
        text: "Allow git push?".into(),
        audience: Audience::User,
        scope: Some("any push".into()),
    };
    for (key, reply) in [
        (Char('y'), Some(Reply::Allow)),
        (Char('s'), Some(Reply::AllowForSession)),
        (Char('n'), Some(Reply::Refuse)),
        (Enter, None),
    ] {
        let mut state = watching(&[("a", Status::WaitingInput)]);
        state.footer = Footer::Approval(id("a"), question.clone());
        assert!(text(&state).contains("Allow git push?") && text(&state).contains("any push"));
        assert_eq!(
            press(&mut state, &[key]),
            reply.map(|reply| WatchEffect::Answer(id("a"), question.clone(), reply))
        );
    }
}
