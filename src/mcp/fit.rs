//! Keeping every reply under the size that all hosts pass on whole.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::Failure;
use crate::domain::text::{head, one_line, tail};
use crate::session::{Front, Listing, Overview, Page, Report, ReportJson, Status};

pub const MAX_REPLY_BYTES: usize = 24_000;
pub const SEE_ERROR: &str = "There is no answer. See `error`.";

pub fn report(report: &Report) -> Value {
    json!(within(report, MAX_REPLY_BYTES))
}

pub fn drop_excess(report: &mut Report) {
    if let Report::Turn { turn, .. } = report {
        turn.answer = head(&turn.answer, MAX_REPLY_BYTES + 4).to_owned();
    }
}

/// The answer gets what is left once the other fields have had up to half.
pub fn within(whole: &Report, budget: usize) -> ReportJson {
    let mut report = ReportJson::new(whole, Front::Server);
    let has_text = report.error.as_ref() != Some(&report.result);
    if !has_text {
        SEE_ERROR.clone_into(&mut report.result);
    }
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
    let is_stored = report.session_id.is_some() && has_text;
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

pub fn size(value: &impl Serialize) -> usize {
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
