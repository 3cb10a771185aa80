use std::io::{self, ErrorKind, IsTerminal, Write};

use clap::Args;
use serde_json::json;

use super::exit_code;
use super::output::{Output, Tone};
use super::result::describe_change;
use super::terminal::{CommandResult, Terminal};
use crate::domain::{Change, SessionId};
use crate::session::{self, View};

/// Show what sessions have changed, a running turn's work included
///
/// Into a file or a pipe, this is a patch for `git apply`. It then exits with 3 if it leaves a file out.
#[derive(Args)]
pub struct Diff {
    /// The sessions: each an id, the start of one, or `last`
    #[arg(default_value = "last")]
    ids: Vec<SessionId>,
    /// Only this turn
    #[arg(short, long)]
    turn: Option<u32>,
    /// Only the files, with their counts of lines
    #[arg(long)]
    stat: bool,
}

impl Diff {
    pub async fn run(self, terminal: &Terminal) -> CommandResult {
        let Terminal { sessions, output, .. } = terminal;
        let ids = terminal.find_all(&self.ids)?;
        if output.is_json {
            let mut results = Vec::new();
            for id in &ids {
                results.push(match self.stat {
                    true => {
                        json!({"session_id": id, "changes": session::changes(sessions, id, self.turn).await?})
                    }
                    false => json!(session::inspect(sessions, id, View::Diff, self.turn).await?),
                });
            }
            output.one_or_several(results);
            return Ok(exit_code::SUCCESS);
        }
        let mut code = exit_code::SUCCESS;
        for id in &ids {
            // git passes over such a line in a patch.
            if ids.len() > 1 {
                output.line(Tone::Strong, &format!("==> {id} <=="));
            }
            if self.stat {
                show_counts(output, &session::changes(sessions, id, self.turn).await?);
            } else {
                code = code.max(show(terminal, id, self.turn).await?);
            }
        }
        Ok(code)
    }
}

fn show_counts(output: &Output, changes: &[Change]) {
    changes.iter().for_each(|change| output.line(Tone::Plain, &describe_change(change)));
    let added: u64 = changes.iter().filter_map(|change| change.added).sum();
    let removed: u64 = changes.iter().filter_map(|change| change.removed).sum();
    let files = if changes.len() == 1 { "file" } else { "files" };
    output.line(Tone::Quiet, &format!("{} {files}, +{added} -{removed}", changes.len()));
}

pub async fn show(
    Terminal { sessions, output, .. }: &Terminal,
    id: &SessionId,
    turn: Option<u32>,
) -> CommandResult {
    if !output.is_json && !std::io::stdout().is_terminal() {
        let left_out = session::write_patch(sessions, id, turn, Stdout).await?;
        left_out.iter().for_each(|note| output.aside(Tone::Warning, note));
        return Ok(if left_out.is_empty() { exit_code::SUCCESS } else { exit_code::PARTIAL });
    }
    let page = session::inspect(sessions, id, View::Diff, turn).await?;
    output.json_or(&page, || {
        page.result.lines().for_each(|line| output.line(Tone::of_diff_line(line), line));
        if page.result.is_empty() {
            output.aside(Tone::Quiet, "No changes.");
        }
    });
    Ok(exit_code::SUCCESS)
}

/// A reader that has gone, such as `head`, is no error. A full disk is.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
            _ => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
