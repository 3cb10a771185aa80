use std::io::IsTerminal;

use clap::Args;

use super::output::{Output, Tone};
use super::{Exit, Terminal};
use crate::domain::SessionId;
use crate::session::View;

/// Show what a session changed
#[derive(Args)]
pub struct Diff {
    /// The session
    id: SessionId,
    /// Only this turn
    #[arg(short, long)]
    turn: Option<u32>,
}

impl Diff {
    pub async fn run(self, Terminal { sessions, output }: &Terminal) -> Exit {
        let page = sessions.inspect(&self.id, View::Diff, self.turn).await?;
        output.json_or(&page, || print(output, &page.result));
        Ok(0)
    }
}

pub fn print(output: &Output, diff: &str) {
    if std::io::stdout().is_terminal() {
        return diff.lines().for_each(|line| output.line(Tone::of_diff_line(line), line));
    }
    // A patch must keep its line endings, but a pager would pass an escape on to the terminal.
    output.exact(&diff.replace(['\u{1b}', '\u{9b}', '\u{9d}', '\u{7}'], "\u{FFFD}"));
}
