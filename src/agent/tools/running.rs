//! One call in progress: announcing it, asking permission for it, and saying how it ended.

use std::path::{Path, PathBuf};

use super::output::ToolOutput;
use crate::agent::setup::AgentSupervisor;
use crate::domain::{Action, Event};

pub struct RunningTool<'a> {
    pub id: &'a str,
    /// Of its output.
    pub max_bytes: usize,
    pub turn: &'a dyn AgentSupervisor,
}

impl RunningTool<'_> {
    /// Does `work` if each of the actions is permitted.
    pub async fn run_if_permitted(
        &self,
        actions: Vec<Action>,
        work: impl Future<Output = ToolOutput>,
    ) -> ToolOutput {
        let mut started = Vec::new();
        let output = async {
            for (at, action) in actions.iter().enumerate() {
                let id = format!("{}.{at}", self.id);
                started.push(id.clone());
                self.turn.emit(Event::Started { id, action: action.clone() });
                self.turn.permit(action).await?;
            }
            work.await
        };
        let output = output.await;
        for id in started {
            let (Ok(text) | Err(text)) = &output;
            self.turn.emit(Event::Printed { id: id.clone(), text: text.clone() });
            self.turn.emit(Event::Finished { id, ok: output.is_ok() });
        }
        output
    }

    /// Does `work`, for which the user's configuration has given permission already.
    pub async fn run_without_asking(
        &self,
        action: Action,
        work: impl Future<Output = ToolOutput>,
    ) -> ToolOutput {
        self.turn.emit(Event::Started { id: self.id.to_owned(), action });
        let output = work.await;
        self.turn.emit(Event::Finished { id: self.id.to_owned(), ok: output.is_ok() });
        output
    }

    /// Reports a refusal, and gives `why` back for the model.
    pub fn refuse(&self, action: Action, why: String) -> String {
        self.turn.emit(Event::Denied { action });
        why
    }

    /// The real path, if it may be read.
    pub fn readable(&self, path: &Path) -> Result<PathBuf, String> {
        self.turn
            .rules()
            .readable(path)
            .map_err(|why| self.refuse(Action::Read { path: path.to_owned() }, why))
    }
}
