use clap::Args;

use super::output::Tone;
use super::{Exit, Terminal};
use crate::domain::SessionId;
use crate::process;
use crate::workspace::{Redo, UndoRequest};

/// Restore the files that a session changed
///
/// Exits with 3 if a file was left alone because it has changed since.
#[derive(Args)]
#[command(after_help = "Examples:
  understudy undo k3v9x2m7 --dry-run
  understudy undo k3v9x2m7 --turn 2 src/parse.rs
  understudy undo k3v9x2m7 --redo")]
pub struct Undo {
    /// The session
    id: SessionId,
    /// Only these files or folders, from the session's workspace
    paths: Vec<String>,
    /// Only this turn
    #[arg(short, long)]
    turn: Option<u32>,
    /// Also overwrite what others have changed
    #[arg(long)]
    force: bool,
    /// Only say what would happen
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Bring back what the last undo or apply overwrote
    #[arg(long, conflicts_with_all = ["paths", "turn", "dry_run"])]
    redo: bool,
}

impl Undo {
    pub async fn run(self, Terminal { sessions, output }: &Terminal) -> Exit {
        let Self { id, paths, turn, force, dry_run, redo } = self;
        let request = UndoRequest { turn, paths, force, dry_run };
        let manner = if force { Redo::ByForce } else { Redo::Carefully };
        process::defer_termination();
        let report =
            if redo { sessions.redo(&id, manner).await? } else { sessions.undo(&id, request).await? };
        output.json_or(&report, || {
            let by_command: std::collections::HashSet<_> = report.by_command.iter().collect();
            for path in &report.restored {
                let how = if by_command.contains(path) { " (changed by a command)" } else { "" };
                output.line(
                    Tone::Plain,
                    &format!("{} {path}{how}", if dry_run { "would restore" } else { "restored" }),
                );
            }
            report.conflicts.iter().for_each(|path| output.line(Tone::Bad, &format!("conflict {path}")));
            report
                .unattributed
                .iter()
                .for_each(|path| output.line(Tone::Warning, &format!("unattributed {path}")));
            report.notes.iter().for_each(|note| output.aside(Tone::Plain, note));
        });
        Ok(if report.conflicts.is_empty() { 0 } else { 3 })
    }
}
