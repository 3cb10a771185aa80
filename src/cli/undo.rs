use std::collections::HashSet;

use clap::Args;
use serde_json::json;

use super::exit_code;
use super::output::{Output, Tone};
use super::terminal::{CommandResult, Terminal};
use crate::domain::{Failure, Remedy, SessionId};
use crate::process;
use crate::session::{self, SHORTEST_SURE_PREFIX, Sessions};
use crate::workspace::{Redo, UndoReport, UndoRequest};

/// Restore the files that sessions changed, the latest session first
///
/// Exits with 3 if a file was left alone because it has changed since.
#[derive(Args)]
#[command(after_help = "Examples:
  understudy undo last --dry-run
  understudy undo k3v9 p8d2
  understudy undo k3v9x2m7 --turn 2 src/parse.rs
  understudy undo k3v9x2m7 --redo")]
pub struct Undo {
    /// The session: its id, the start of that, or `last`
    #[arg(value_name = "ID|last")]
    id: SessionId,
    /// More sessions, or else the only files or folders to restore, from the session's workspace
    #[arg(value_name = "IDS_OR_PATHS")]
    more: Vec<String>,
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
    #[arg(long, conflicts_with_all = ["turn", "dry_run"])]
    redo: bool,
}

impl Undo {
    pub async fn run(self, terminal: &Terminal) -> CommandResult {
        let Terminal { sessions, output, .. } = terminal;
        let (ids, paths) = self.sessions_and_paths(terminal).await?;
        self.check_arguments(&ids, &paths)?;
        // A later session's changes may lie on top of an earlier one's.
        let mut ids = session::latest_first(sessions, ids)?;
        if self.redo {
            ids.reverse();
        }
        process::defer_termination();
        let mut results = Vec::new();
        let mut code = exit_code::SUCCESS;
        let mut restored_first = HashSet::new();
        for id in &ids {
            let report = self.undo_or_redo(sessions, id, &paths).await;
            if !output.is_json && (ids.len() > 1 || *id != self.id) {
                output.aside(Tone::Strong, &format!("==> {id} <=="));
            }
            let mut result = match report {
                Err(failure) if ids.len() == 1 && !paths.is_empty() => {
                    return Err(failure.and("To undo several sessions, give each one's whole id."));
                }
                Err(failure) if ids.len() == 1 => return Err(failure),
                Err(failure) => {
                    code = exit_code::ERROR;
                    output.message(Tone::Bad, &format!("error: {failure}"));
                    json!({"error": failure.to_string()})
                }
                Ok(mut report) => {
                    if self.dry_run {
                        excuse_conflicts(&mut report, &restored_first);
                        restored_first.extend(report.restored.clone());
                    }
                    if code == exit_code::SUCCESS && !report.conflicts.is_empty() {
                        code = exit_code::PARTIAL;
                    }
                    if !output.is_json {
                        self.show(output, &report);
                    }
                    json!(report)
                }
            };
            if ids.len() > 1 {
                result["session_id"] = id.as_str().into();
            }
            results.push(result);
        }
        output.one_or_several(results);
        Ok(code)
    }

    fn check_arguments(&self, ids: &[SessionId], paths: &[String]) -> Result<(), Failure> {
        if self.redo && !paths.is_empty() {
            return Err(Failure::invalid(
                format!("There is no session '{}', and --redo takes no paths.", paths[0]),
                Remedy::LeaveOut,
            ));
        }
        if ids.len() > 1 && (self.turn.is_some() || !paths.is_empty()) {
            return Err(Failure::invalid(
                "--turn and paths are for one session.",
                "Undo them one at a time.",
            ));
        }
        Ok(())
    }

    async fn undo_or_redo(
        &self,
        sessions: &Sessions,
        id: &SessionId,
        paths: &[String],
    ) -> Result<UndoReport, Failure> {
        if self.redo {
            let manner = if self.force { Redo::ByForce } else { Redo::Carefully };
            return session::redo(sessions, id, manner).await;
        }
        let request =
            UndoRequest { turn: self.turn, paths: paths.to_vec(), force: self.force, dry_run: self.dry_run };
        session::undo(sessions, id, request).await
    }

    /// Sorts the arguments into sessions and paths. A word that could be either is a path.
    async fn sessions_and_paths(
        &self,
        Terminal { sessions, .. }: &Terminal,
    ) -> Result<(Vec<SessionId>, Vec<String>), Failure> {
        let first = session::find(sessions, &self.id)?;
        let mut ids = vec![first.clone()];
        let mut paths = Vec::new();
        for word in &self.more {
            let is_sure = |id: &SessionId| id.as_str() == word || word.len() >= SHORTEST_SURE_PREFIX;
            match word.parse().and_then(|word| session::find(sessions, &word)).ok().filter(is_sure) {
                Some(id) if !session::knows_path(sessions, &first, word).await? => ids.push(id),
                _ => paths.push(word.clone()),
            }
        }
        Ok((ids, paths))
    }

    fn show(&self, output: &Output, report: &UndoReport) {
        let by_command: HashSet<_> = report.by_command.iter().collect();
        let verb = if self.dry_run { "would restore" } else { "restored" };
        for path in &report.restored {
            let how = if by_command.contains(path) { " (changed by a command)" } else { "" };
            output.line(Tone::Plain, &format!("{verb} {path}{how}"));
        }
        report.conflicts.iter().for_each(|path| output.line(Tone::Bad, &format!("conflict {path}")));
        report
            .unattributed
            .iter()
            .for_each(|path| output.line(Tone::Warning, &format!("unattributed {path}")));
        if report.restored.is_empty()
            && report.conflicts.is_empty()
            && report.unattributed.is_empty()
            && report.notes.is_empty()
        {
            output.aside(Tone::Plain, "There is nothing to restore.");
        }
        report.notes.iter().for_each(|note| output.message(Tone::Plain, note));
    }
}

/// A dry run leaves the later sessions' changes in the way. A conflict in a file that they would restore may thus be none.
fn excuse_conflicts(report: &mut UndoReport, restored_first: &HashSet<String>) {
    for path in report.conflicts.extract_if(.., |path| restored_first.contains(path)) {
        report.notes.push(format!("{path} is looked at again once the later session has been undone."));
    }
}
