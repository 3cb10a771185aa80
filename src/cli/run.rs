use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;

use super::follow::follow;
use super::output::Tone;
use super::terminal::{CommandResult, Terminal};
use super::{each, exit_code, piped, result, wait};
use crate::catalog::Catalog;
use crate::domain::text::decode;
use crate::domain::{Failure, TurnId};
use crate::session::{self, CancelScope, Front, LAST, Report, ReportJson, Subject, TaskRequest};

/// Give a task to an agent: steps on stderr, the answer on stdout
///
/// What is piped in is handed over with the task.
/// Exit codes: 0 success, 3 partial, 1 error, 124 timeout, 130 cancelled.
#[derive(Args)]
#[command(
    override_usage = "understudy run [OPTIONS] [AGENT] <PROMPT>",
    after_help = "AGENT is the role, and may be left out. PROMPT is the task, or - to read that from stdin.

Examples:
  understudy run explorer \"Where are retries configured?\"
  understudy run code-reviewer \"Review this branch\" --file git:main...HEAD --backend gemini
  understudy run --session k3v9x2m7 \"Now add a test\"
  ls src/*.rs | understudy run --each \"Fix the typos in {}\"
  cargo test 2>&1 | understudy run bug-investigator \"Why does this fail?\""
)]
pub struct Run {
    // The role, or the task if it stands alone. clap would list it as a required role, so both words are hidden.
    #[arg(value_name = "PROMPT", hide = true)]
    first: String,
    #[arg(value_name = "PROMPT", hide = true)]
    second: Option<String>,
    #[command(flatten)]
    request: TaskRequest,
    /// A file with a JSON Schema that the answer must fit
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// Start a session under the name in --session, however much it looks like another's
    #[arg(long, requires = "session_id")]
    new: bool,
    /// Do the task once for each line of stdin. {} in the prompt or in --file stands for the line
    #[arg(long, conflicts_with = "session_id")]
    each: bool,
    /// With --each: the most at once
    #[arg(short = 'P', long, value_name = "N", requires = "each")]
    max_parallel: Option<NonZeroUsize>,
}

impl Run {
    pub async fn run(self, terminal: &Terminal) -> CommandResult {
        let Terminal { sessions, output, .. } = terminal;
        let is_for_each = self.each;
        let max_parallel = self.max_parallel.map(usize::from);
        let request = self.request(terminal).await?;
        if is_for_each {
            return each::run(terminal, request, max_parallel).await;
        }
        let is_detached = request.detach == Some(true);
        let steered = request.session_id.as_ref().filter(|_| request.steer);
        let turns_before = steered.map_or(Ok(0), |id| sessions.count_turns(id))?;
        let turn = match session::start(sessions, request, sessions.env().cwd()).await {
            Ok(turn) => turn,
            Err(rejection) => return Ok(output.fail(&Report::Rejected(rejection))),
        };
        // Ctrl-C must not stop a turn that is someone else's.
        if turn.number <= turns_before && !is_detached {
            return wait::for_one(terminal, &Subject::Turn(turn)).await;
        }
        attend(terminal, turn, is_detached).await
    }

    async fn request(self, terminal: &Terminal) -> Result<TaskRequest, Failure> {
        let config = terminal.sessions.config()?;
        let mut request = self.request;
        let (agent, prompt) = match self.second {
            Some(prompt) => (Some(self.first), prompt),
            None => (None, self.first),
        };
        request.agent = agent;
        let is_one_word =
            request.agent.is_none() && request.session_id.is_none() && !prompt.contains(char::is_whitespace);
        if is_one_word && Catalog::lookup(&config, Some(config.env.cwd()), &prompt).is_ok() {
            return Err(Failure::invalid(
                format!("'{prompt}' is an agent, and there is no task."),
                format!("Try: understudy run {prompt} \"PROMPT\""),
            ));
        }
        request.output_schema = self.output_schema.as_deref().map(read_schema).transpose()?;

        request.session_id = match request.session_id {
            Some(word) if request.steer || request.interrupt => {
                Some(session::find(&terminal.sessions, &word)?)
            }
            Some(word) if self.new && word.as_str() == LAST => {
                return Err(Failure::invalid("`last` means the latest session.", "Choose another name."));
            }
            Some(word) if !self.new => {
                let found = session::find_unless_new(&terminal.sessions, &word)?;
                // A person should hear this before the turn has cost anything. A script reads it in the result's notes.
                if found.is_none() && !terminal.output.is_json {
                    let warning =
                        format!("There is no session '{word}' yet, so this starts a new conversation.");
                    terminal.output.aside(Tone::Warning, &warning);
                    request.was_announced_as_new = true;
                }
                Some(found.unwrap_or(word))
            }
            named => named,
        };

        let names_stdin = request.files.iter().any(|reference| reference == "-");
        request.files.retain(|reference| reference != "-");
        if self.each {
            if names_stdin || prompt == "-" {
                return Err(Failure::invalid(
                    "--each takes its lines from stdin, so `-` cannot.",
                    "Use a file.",
                ));
            }
            request.prompt = Some(prompt);
        } else if prompt == "-" {
            request.prompt = Some(piped::read().await?);
        } else {
            request.prompt = Some(prompt);
            request.piped = if names_stdin {
                Some(piped::read().await?)
            } else {
                piped::read_if_sent(&terminal.output).await?
            };
        }
        if let Some(text) = &request.piped {
            terminal.output.aside(Tone::Quiet, &format!("handing over {} bytes from stdin", text.len()));
        }
        Ok(request)
    }
}

/// Follows a turn that has just been started and shows its result, or else leaves it running.
pub async fn attend(terminal: &Terminal, turn: TurnId, is_detached: bool) -> CommandResult {
    let Terminal { sessions, output, .. } = terminal;
    let subject = Subject::Turn(turn.clone());
    if is_detached {
        sessions.leave_workers();
        output.json_or(&ReportJson::new(&session::report(sessions, &subject).await, Front::Terminal), || {
            output.line(Tone::Plain, turn.session.as_str());
            output.aside(Tone::Quiet, &format!("For the result: understudy wait {}", turn.session));
        });
        return Ok(exit_code::SUCCESS);
    }
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => session::cancel(sessions, std::slice::from_ref(&subject), CancelScope::OnlyThisTurn).await,
        () = follow(terminal, &subject) => {}
    }
    Ok(result::deliver(terminal, &session::report(sessions, &subject).await))
}

fn read_schema(path: &Path) -> Result<Value, Failure> {
    let unreadable = |cause: &dyn std::error::Error| {
        Failure::invalid(
            format!("Cannot read {}: {cause}.", path.display()),
            "Give a file with a JSON Schema.",
        )
    };
    let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
    serde_json::from_str(&decode(&bytes).unwrap_or_default()).map_err(|error| unreadable(&error))
}
