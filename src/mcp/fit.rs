//! Keeping every reply under the size that all hosts pass on whole.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::text::{head, one_line, tail};
use crate::domain::{Change, Failure, Usage};
use crate::session::{Front, Listing, Overview, Page, Report, ReportJson, Status};

const MAX_REPLY_BYTES: usize = 24_000;

pub fn report(report: &Report) -> Value {
    json!(within(report, MAX_REPLY_BYTES))
}

pub fn drop_excess(report: &mut Report) {
    if let Report::Turn { turn, .. } = report {
        turn.answer = head(&turn.answer, MAX_REPLY_BYTES + 4).to_owned();
    }
}

/// The answer gets what is left once the other fields have had up to half.
fn within(whole: &Report, budget: usize) -> ReportJson {
    let mut report = ReportJson::new(whole, Front::Server);
    let mut answer = std::mem::take(&mut report.result);
    // A structured answer stands twice, and its text is the copy that can be paged.
    let output = report.output.take();
    let lengths = |report: &ReportJson| {
        [
            ("changes", report.changes.as_ref().map_or(0, Vec::len)),
            ("denied", report.denied.len()),
            ("notes", report.notes.len()),
        ]
    };
    let totals = lengths(&report);
    let mut keep = 256;
    while size(&report) > budget / 2 && keep > 0 {
        keep /= 2;
        shorten_steps(&mut report, keep.max(1));
        report.earlier_turns.iter_mut().for_each(|row| row.shorten(keep));
        report.changes.iter_mut().for_each(|changes| changes.truncate(keep.max(1)));
        [&mut report.denied, &mut report.notes, &mut report.available_agents]
            .into_iter()
            .for_each(|list| list.truncate(keep.max(2)));
        let single = [&mut report.error, &mut report.next, &mut report.model, &mut report.backend_session_id];
        for text in report.notes.iter_mut().chain(single.into_iter().flatten()) {
            *text = one_line(text, 150 + keep * 30);
        }
        if let Some(check) = &mut report.check {
            (check.command, check.output) =
                (one_line(&check.command, 200), tail(&check.output, 200 + keep * 30).to_owned());
        }
    }
    for ((name, total), (_, shown)) in
        totals.into_iter().zip(lengths(&report)).filter(|(total, shown)| total != shown)
    {
        let view = if name == "changes" { "diff" } else { "events" };
        report
            .notes
            .push(format!("`{name}` lists {shown} of {total}. inspect_session (view {view}) has them all."));
    }
    match output {
        Some(output) if size(&report) + size(&output) + 800 > budget => {
            // A run's `result` is otherwise only a line on its steps.
            let line = std::mem::replace(&mut answer, whole.text());
            report
                .notes
                .extend(report.workflow.as_ref().filter(|_| report.status != Status::Success).map(|_| line));
            report.notes.push(
                "`output` is valid but too large to repeat. inspect_session pages the answer that holds it."
                    .into(),
            );
        }
        output => report.output = output,
    }
    if size(&report) + size(&answer) <= budget {
        return ReportJson { result: answer, ..report };
    }
    // An error's text that stands in for an answer is not in the store, and has no further pages.
    let is_stored = report.session_id.is_some()
        && report.error.as_ref().is_none_or(|error| !answer.starts_with(head(error, 100)));
    if is_stored {
        let more =
            "`result` is cut: inspect_session with this `turn` and next_offset as `offset` has the rest.";
        report.next = Some(report.next.map_or(more.to_owned(), |next| format!("{more} {next}")));
        report.next_offset = Some(answer.len());
    }
    report.result = start_of(&answer, budget.saturating_sub(size(&report))).to_owned();
    report.next_offset = is_stored.then_some(report.result.len());
    report
}

/// The steps that failed are the last to go.
fn shorten_steps(report: &mut ReportJson, keep: usize) {
    if report.steps.len() > keep {
        report.steps_total.get_or_insert(report.steps.len());
        report.steps.sort_by_key(|row| row.status == Status::Success || row.made_good);
        report.steps.truncate(keep);
    }
}

/// Several results: whole if there is room, else as rows that keep what it takes to compare them.
pub fn several(reports: &[Report]) -> Value {
    let is_pending = |report: &Report| report.status().is_pending();
    let pending: Vec<_> = reports.iter().filter(|report| is_pending(report)).map(Report::session).collect();
    let mut result = json!({"sessions": [], "pending": pending, "totals": totals(reports)});
    if reports.iter().any(|report| report.status() == Status::WaitingInput) {
        result["next"] =
            "Answer each session that is waiting_input with answer_session, then call wait_sessions with the pending ids."
                .into();
    } else if !pending.is_empty() {
        result["next"] = "Call wait_sessions with the pending ids. Do not start these tasks again.".into();
    }
    let room = MAX_REPLY_BYTES.saturating_sub(size(&result) + reports.len());

    // Small results leave their share to the large ones.
    let whole = |report: &Report| ReportJson::new(report, Front::Server);
    let size_of =
        |report: &Report| if is_pending(report) { size(&row(report, 200)) } else { size(&whole(report)) };
    let sizes: Vec<usize> = reports.iter().map(size_of).collect();
    let fits = |share: &usize| sizes.iter().map(|size| (*size).min(*share)).sum::<usize>() <= room;
    let share = (0..=room).rev().step_by(100).find(fits).unwrap_or(0);
    let fitted = |report: &Report| {
        if is_pending(report) { row(report, 200) } else { json!(within(report, share)) }
    };
    let whole = (share >= 1200).then(|| reports.iter().map(fitted).collect::<Vec<_>>());
    if let Some(whole) = whole.filter(|whole| size(whole) <= room) {
        result["sessions"] = whole.into();
        return result;
    }
    let shortened =
        "The rows are shortened. run_agent with only a session_id gives that session's whole result.";
    result["notes"] = std::iter::once(shortened.to_owned()).chain(common_notes(reports)).collect();
    if result.get("next").is_none()
        && reports.iter().any(|report| report.outcome().is_some() && report.failure().is_some())
    {
        result["next"] =
            "To continue a session that failed, call run_agent with its session_id and a prompt.".into();
    }
    for detail in [800, 400, 200, 100, 50, 1, 0] {
        result["sessions"] = reports.iter().map(|report| row(report, detail)).collect();
        if size(&result) <= MAX_REPLY_BYTES {
            break;
        }
    }
    lists(result)
}

/// One line for a session. `detail` is how many characters of text it may have.
fn row(report: &Report, detail: usize) -> Value {
    let pending = report.view().and_then(|view| view.pending());
    let mut fields = vec![
        ("session_id", json!(report.session())),
        ("status", json!(report.status())),
        ("reason", json!(report.reason())),
    ];
    if detail > 0 {
        fields.push(("label", json!(report.label())));
    }
    if let Report::Turn { earlier, .. } = report
        && !earlier.is_empty()
        && detail > 0
    {
        fields.push(("unseen_turns", json!(earlier.len())));
    }
    if let Some(pending) = pending.filter(|_| detail > 1) {
        fields.extend([
            ("question", json!(pending.question.as_ref().map(|question| &question.text))),
            ("question_id", json!(pending.question.as_ref().map(|question| &question.id))),
            ("activity", json!(pending.activity.last().map(|step| [one_line(step, detail.min(80))]))),
        ]);
    }
    let is_rejected = matches!(report, Report::Rejected(_));
    if !report.status().is_pending() && (detail > 1 || (is_rejected && detail > 0)) {
        let (name, text) =
            report.failure().map_or(("result", report.text()), |failure| ("error", failure.to_string()));
        fields.push((name, one_line(&text, detail.max(50)).into()));
    }
    if let Some(outcome) = report.outcome().filter(|_| detail > 50) {
        fields.extend([
            ("backend", json!(outcome.backend)),
            ("changed", json!(outcome.changes.as_deref().map(diff_size))),
            ("check", json!(outcome.check.as_ref().map(|check| json!({"passed": check.passed})))),
            ("execution_time", json!(outcome.execution_ms)),
            ("cost_usd", json!(outcome.usage.cost_usd)),
        ]);
    }
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn diff_size(changes: &[Change]) -> String {
    let added: u64 = changes.iter().filter_map(|change| change.added).sum();
    let removed: u64 = changes.iter().filter_map(|change| change.removed).sum();
    format!("{} files +{added} -{removed}", changes.len())
}

/// What several sessions have to say, such as why they fell back, said once.
fn common_notes(reports: &[Report]) -> Vec<String> {
    let mut counts = BTreeMap::new();
    reports
        .iter()
        .filter_map(Report::view)
        .flat_map(|view| &view.notes)
        .for_each(|note| *counts.entry(note).or_insert(0) += 1);
    let mut common: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 1).collect();
    common.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    common.iter().take(3).map(|(note, count)| format!("{count} sessions: {}", one_line(note, 200))).collect()
}

fn totals(reports: &[Report]) -> Value {
    let (mut counts, mut usage) = (BTreeMap::new(), Usage::default());
    for report in reports {
        *counts.entry(report.status()).or_insert(0) += 1;
        usage.add_turn(report.outcome().map(|outcome| outcome.usage).unwrap_or_default());
        if let Report::Turn { earlier, .. } = report {
            earlier
                .iter()
                .filter_map(|turn| turn.view.outcome())
                .for_each(|outcome| usage.add_turn(outcome.usage));
        }
    }
    let mut totals = json!(counts);
    if let Some(cost) = usage.cost_usd {
        totals["cost_usd"] = cost.into();
    }
    if usage.estimated {
        totals["estimated"] = true.into();
    }
    if usage.unpriced_tokens > 0 {
        totals["unpriced_tokens"] = usage.unpriced_tokens.into();
    }
    totals
}

/// The part of a view that starts at the byte `offset`.
pub fn page(mut page: Page, offset: usize) -> Result<Value, Failure> {
    let text = std::mem::take(&mut page.result);
    if offset > text.len() {
        return Err(Failure::invalid(
            format!("`offset` is {offset}, and there are only {} bytes.", text.len()),
            "Use a result's next_offset.",
        ));
    }
    let start = text.floor_char_boundary(offset);
    page.next_offset = Some(text.len());
    page.result = start_of(&text[start..], MAX_REPLY_BYTES - size(&page)).to_owned();
    page.next_offset = Some(start + page.result.len()).filter(|end| *end < text.len());
    Ok(json!(page))
}

pub fn listing(mut listing: Listing, workspace: &Path, offset: usize) -> Value {
    listing.sessions.iter_mut().for_each(|summary| drop(summary.cwd.take_if(|cwd| cwd == workspace)));
    while size(&listing) > MAX_REPLY_BYTES - 50 {
        listing.sessions.pop();
    }
    let (end, mut result) = (offset.saturating_add(listing.sessions.len()), json!(listing));
    if end < listing.total && end > offset {
        result["next_offset"] = end.into();
    }
    result
}

pub fn overview(mut overview: Overview) -> Value {
    // More than this many would not fit even as bare names.
    let total = overview.agents.len();
    overview.agents.truncate(600);
    for most in [160, 80, 0] {
        if size(&overview) > MAX_REPLY_BYTES {
            overview.agents.iter_mut().for_each(|agent| {
                agent.description = if most == 0 { String::new() } else { one_line(&agent.description, most) }
            });
        }
    }
    if total > 100 {
        overview.notes.push(format!(
            "There are {total} agents. Use `query` to see those that match, with their descriptions."
        ));
    }
    lists(json!(overview))
}

/// Shortens an object's longest lists until it fits, and says how long they were.
pub fn lists(mut result: Value) -> Value {
    let mut totals = BTreeMap::new();
    while size(&result) > MAX_REPLY_BYTES - 200 {
        let over = size(&result) - (MAX_REPLY_BYTES - 200);
        let lists = result
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((name, value.as_array_mut()?)));
        let Some((name, longest)) =
            lists.filter(|(_, list)| !list.is_empty()).max_by_key(|(_, list)| size(list))
        else {
            break;
        };
        totals.entry(format!("{name}_total")).or_insert(longest.len());
        let excess = (over * longest.len() / size(longest)).clamp(1, longest.len().div_ceil(2));
        longest.truncate(longest.len() - excess);
    }
    totals.into_iter().for_each(|(name, total)| result[name] = total.into());
    result
}

fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// The longest start of `text` that takes at most `budget` bytes inside a JSON string.
fn start_of(text: &str, budget: usize) -> &str {
    let mut used = 0;
    let past = text.char_indices().find(|(_, c)| {
        used += match c {
            '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
            '\0'..='\u{1f}' => 6,
            _ => c.len_utf8(),
        };
        used > budget
    });
    past.map_or(text, |(at, _)| &text[..at])
}
