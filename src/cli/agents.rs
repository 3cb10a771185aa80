use std::path::PathBuf;

use clap::Args;

use super::exit_code;
use super::output::Tone;
use super::terminal::{CommandResult, Terminal};

/// List the agents, and the backends that are ready
#[derive(Args)]
pub struct Agents {
    /// Only agents that match these words
    query: Option<String>,
    /// The project's folder [default: this one]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<PathBuf>,
}

impl Agents {
    pub async fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        let overview =
            crate::workflow::overview(sessions, self.cwd.as_deref(), sessions.env().cwd(), self.query)
                .await?;
        output.json_or(&overview, || {
            let rows = overview.agents.iter().map(|agent| {
                (Tone::Plain, [agent.name.clone(), agent.permission.to_string(), agent.description.clone()])
            });
            output.table(["AGENT", "PERMISSION", "DESCRIPTION"], rows);
            let ready = overview.backends.iter().filter(|backend| backend.ready);
            let ready: Vec<_> = ready
                .map(|backend| backend.name.clone() + if backend.default { " (default)" } else { "" })
                .collect();
            if !ready.is_empty() {
                output.aside(Tone::Quiet, &format!("backends: {}", ready.join(", ")));
            }
            let workflows: Vec<_> =
                overview.workflows.iter().map(|workflow| workflow.name.as_str()).collect();
            if !workflows.is_empty() {
                output.aside(Tone::Quiet, &format!("workflows: {}", workflows.join(", ")));
            }
            for problem in &overview.problems {
                output.aside(Tone::Warning, &format!("{}: {}", problem.path.display(), problem.message));
            }
            overview.notes.iter().for_each(|note| output.aside(Tone::Warning, note));
        });
        Ok(exit_code::SUCCESS)
    }
}
