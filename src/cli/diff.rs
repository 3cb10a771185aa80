use std::io::{self, ErrorKind, IsTerminal, Write};

use clap::Args;

use super::output::Tone;
use super::{Exit, Terminal};
use crate::domain::SessionId;
use crate::session::View;

/// Show what a session changed
///
/// Into a file or a pipe, this is a patch for `git apply`. It then exits with 3 if it leaves a file out.
#[derive(Args)]
pub struct Diff {
    /// The session
    id: SessionId,
    /// Only this turn
    #[arg(short, long)]
    turn: Option<u32>,
}

impl Diff {
    pub async fn run(self, terminal: &Terminal) -> Exit {
        show(terminal, &self.id, self.turn).await
    }
}

pub async fn show(Terminal { sessions, output }: &Terminal, id: &SessionId, turn: Option<u32>) -> Exit {
    if !output.is_json && !std::io::stdout().is_terminal() {
        let left_out = sessions.write_patch(id, turn, Stdout).await?;
        left_out.iter().for_each(|note| output.aside(Tone::Warning, note));
        return Ok(if left_out.is_empty() { 0 } else { 3 });
    }
    let page = sessions.inspect(id, View::Diff, turn).await?;
    output
        .json_or(&page, || page.result.lines().for_each(|line| output.line(Tone::of_diff_line(line), line)));
    Ok(0)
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
