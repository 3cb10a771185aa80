use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::output::Tone;
use super::terminal::{CommandResult, Terminal};
use super::{exit_code, run};
use crate::domain::{Budget, Failure, SessionId};
use crate::session::{self, LAST, Report, workspace_for};
use crate::workflow::{self, GivenArguments, Launched, RunRequest};

/// Run a workflow, or list them: steps on stderr, its result on stdout
///
/// Exit codes: 0 success, 3 partial, 1 error, 130 cancelled.
#[derive(Args)]
#[command(after_help = "Examples:
  understudy workflow ship --arg task=\"Add a --quiet flag\" --arg check=\"cargo test\"
  understudy workflow review --arg range=main...HEAD
  understudy workflow each --arg task=\"Add tests for {item}\" --arg items=\"$(ls src/*.py)\"
  understudy workflow --session k3v9x2m7 --budget-usd 5")]
pub struct RunWorkflow {
    /// A workflow's name, or the path of its file
    name: Option<String>,
    /// One of its arguments. Repeat a name for a list
    #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = pair)]
    pairs: Vec<(String, String)>,
    /// All its arguments, as JSON or as one text
    #[arg(long, value_name = "VALUE", conflicts_with = "pairs")]
    args: Option<String>,
    /// The project's folder [default: this one]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// For the steps that name none
    #[arg(short, long)]
    backend: Option<String>,
    /// Stop once the run has cost this many dollars
    #[arg(long, value_name = "USD")]
    budget_usd: Option<f64>,
    /// Stop once the run has used this many tokens
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// The most agents to start [default: 50]
    #[arg(long, value_name = "N")]
    max_agents: Option<u64>,
    /// Resume this run
    #[arg(short = 's', long = "session", value_name = "ID")]
    session_id: Option<SessionId>,
    /// Invent the answers, and spend nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print the run's id and leave it running
    #[arg(short, long)]
    detach: bool,
}

impl RunWorkflow {
    pub async fn run(self, terminal: &Terminal) -> CommandResult {
        let Terminal { sessions, output, .. } = terminal;
        if self.name.is_none() && self.session_id.is_none() {
            return self.list(terminal);
        }
        let is_path = |name: &String| {
            name.contains(std::path::is_separator) || name.ends_with(".js") || name.ends_with(".md")
        };
        // A run that is given its workflow may be a new one, under a name of the person's.
        let session_id = match self.session_id {
            Some(word) if self.name.is_none() || word.as_str() == LAST => {
                Some(session::find(sessions, &word)?)
            }
            named => named,
        };
        let request = RunRequest {
            file: self.name.clone().filter(is_path).map(|path| sessions.env().absolute(path)),
            name: self.name,
            script: None,
            args: match self.args {
                Some(text) => GivenArguments::Json(text.into()),
                None if self.pairs.is_empty() => GivenArguments::Nothing,
                None => GivenArguments::Typed(self.pairs),
            },
            cwd: self.cwd,
            backend: self.backend,
            budget: Budget::new(self.budget_usd, self.budget_tokens)?,
            max_agents: self.max_agents,
            session_id,
            dry_run: self.dry_run.then_some(true),
            detach: Some(self.detach),
        };
        match workflow::start(sessions, request, sessions.env().cwd()).await {
            Ok(Launched::Started(turn) | Launched::Joined(turn)) => {
                run::attend(terminal, turn, self.detach).await
            }
            Err(rejection) => Ok(output.fail(&Report::Rejected(rejection))),
        }
    }

    fn list(&self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        if !self.pairs.is_empty() || self.args.is_some() {
            return Err(Failure::invalid("No workflow is named.", "`understudy workflow` alone lists them."));
        }
        let config = sessions.config()?;
        let workspace = workspace_for(self.cwd.as_deref(), sessions.env().cwd(), &config);
        let workspace = if self.cwd.is_some() { Some(workspace?) } else { workspace.ok() };
        let (workflows, problems) = workflow::list(&config, workspace.as_deref());
        let rows: Vec<_> = workflows.iter().map(workflow::Workflow::row).collect();
        output.json_or(&json!({"workflows": rows, "problems": problems}), || {
            for row in &rows {
                output.line(Tone::Strong, &row.name);
                output.line(Tone::Plain, &format!("  {}", row.description));
                row.args.iter().for_each(|(name, about)| {
                    output.line(
                        Tone::Quiet,
                        &format!("  --arg {name}=…  {}", about.as_str().unwrap_or_default()),
                    )
                });
            }
            problems.iter().for_each(|problem| {
                output.aside(Tone::Warning, &format!("{}: {}", problem.path.display(), problem.message))
            });
        });
        Ok(exit_code::SUCCESS)
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
