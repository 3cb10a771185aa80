//! Keeping every reply under the size that all hosts pass on whole.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use crate::domain::Failure;
use crate::domain::text::{head, one_line, tail};
use crate::session::{Front, Overview, Report, ReportJson, SessionList, Status, TextPage};

pub const MAX_REPLY_BYTES: usize = 24_000;
pub const SEE_ERROR: &str = "There is no answer. See `error`.";

pub fn report(report: &Report) -> Value {
    json!(within(report, MAX_REPLY_BYTES))
}

/// Cuts the answer to a little more than any reply holds, so that it is still seen to be too long.
pub fn drop_excess(report: &mut Report) {
    if let Report::Turn { turn, .. } = report {
        turn.answer = head(&turn.answer, MAX_REPLY_BYTES + 4).to_owned();
    }
}

/// The report in at most `budget` bytes. The answer gets what is left once the other fields have had up to half.
pub fn within(whole: &Report, budget: usize) -> ReportJson {
    let mut report = ReportJson::new(whole, Front::Server);
    let has_text = report.error.as_ref() != Some(&report.result);
    if !has_text {
        SEE_ERROR.clone_into(&mut report.result);
    }
    let mut answer = std::mem::take(&mut report.result);
    // A structured answer stands twice, and its text is the copy that can be paged.
    let output = report.output.take();
    shorten_fields(&mut report, budget / 2);
    match output {
        Some(output) if size(&report) + size(&output) + 800 > budget => {
            // A run's `result` is only a line on its steps. The value's text takes its place, and the line becomes a note
            // if something went wrong.
            let line = std::mem::replace(&mut answer, whole.text());
            if report.workflow.is_some() && report.status != Status::Success {
                report.notes.push(line);
            }
            let note =
                "`output` is valid but too large to repeat. inspect_session pages the answer that holds it.";
            report.notes.push(note.into());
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
        // This holds room for the real offset, which has no more digits.
        report.next_offset = Some(answer.len());
    }
    report.result = start_of(&answer, budget.saturating_sub(size(&report))).to_owned();
    report.next_offset = is_stored.then_some(report.result.len());
    report
}

/// Halves the lists and the texts until the report fits, and notes which lists are no longer whole.
fn shorten_fields(report: &mut ReportJson, budget: usize) {
    let totals = list_lengths(report);
    let mut keep = 256;
    while size(report) > budget && keep > 0 {
        keep /= 2;
        shorten_to(report, keep);
    }
    for ((name, total), (_, shown)) in totals.into_iter().zip(list_lengths(report)) {
        if shown != total {
            let view = if name == "changes" { "diff" } else { "events" };
            report.notes.push(format!(
                "`{name}` lists {shown} of {total}. inspect_session (view {view}) has them all."
            ));
        }
    }
}

fn list_lengths(report: &ReportJson) -> [(&'static str, usize); 3] {
    [
        ("changes", report.changes.as_ref().map_or(0, Vec::len)),
        ("denied", report.denied.len()),
        ("notes", report.notes.len()),
    ]
}

/// Leaves about `keep` entries in each list, and text in proportion.
fn shorten_to(report: &mut ReportJson, keep: usize) {
    shorten_steps(report, keep.max(1));
    for row in &mut report.earlier_turns {
        row.shorten(keep);
    }
    if let Some(changes) = &mut report.changes {
        changes.truncate(keep.max(1));
    }
    for list in [&mut report.denied, &mut report.notes, &mut report.available_agents] {
        list.truncate(keep.max(2));
    }
    let single = [&mut report.error, &mut report.next, &mut report.model, &mut report.backend_session_id];
    for text in report.notes.iter_mut().chain(single.into_iter().flatten()) {
        *text = one_line(text, 150 + keep * 30);
    }
    if let Some(check) = &mut report.check {
        check.command = one_line(&check.command, 200);
        check.output = tail(&check.output, 200 + keep * 30).to_owned();
    }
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
pub fn page(mut page: TextPage, offset: usize) -> Result<Value, Failure> {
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

pub fn listing(mut listing: SessionList, workspace: &Path, offset: usize) -> Value {
    // Only a folder other than the one that was asked about is worth its bytes.
    for summary in &mut listing.sessions {
        summary.cwd.take_if(|cwd| cwd == workspace);
    }
    while size(&listing) > MAX_REPLY_BYTES - 50 {
        listing.sessions.pop();
    }
    let end = offset.saturating_add(listing.sessions.len());
    let mut result = json!(listing);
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
        // The entries are taken to be of equal size. At most half go in one round, in case they are not.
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
