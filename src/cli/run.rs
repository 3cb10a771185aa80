use std::io::Read;
use std::path::PathBuf;

use clap::Args;

use super::follow::{follow, present};
use super::output::Tone;
use super::{Exit, Terminal};
use crate::catalog::Catalog;
use crate::domain::text::{choice, decode};
use crate::domain::{Failure, Isolation, Permission, SessionId};
use crate::session::{MAX_PROMPT_BYTES, Reach, TaskRequest};

/// Give a task to an agent: steps on stderr, the answer on stdout
///
/// Exit codes: 0 success, 3 partial, 1 error, 124 timeout, 130 cancelled.
#[derive(Args)]
#[command(
    override_usage = "understudy run [OPTIONS] [AGENT] <PROMPT>",
    after_help = "Examples:
  understudy run explorer \"Where are retries configured?\"
  understudy run code-reviewer \"Review this branch\" --file git:main...HEAD --backend gemini
  understudy run --session k3v9x2m7 \"Now add a test\"
  git log -5 | understudy run doc-writer -"
)]
pub struct Run {
    /// The role. Given alone, this is the task, for no role
    #[arg(value_name = "AGENT")]
    first: String,
    /// The task; - reads it from stdin
    #[arg(value_name = "PROMPT")]
    second: Option<String>,
    /// Continue this session, or start one under this name
    #[arg(short, long, value_name = "ID")]
    session: Option<SessionId>,
    /// Replace the session's running turn, and do not queue behind it
    #[arg(long, requires = "session")]
    interrupt: bool,
    /// The project's folder [default: this one]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// claude, codex, gemini, cursor, openai, or another that `understudy agents` lists
    #[arg(short, long)]
    backend: Option<String>,
    /// A model of that backend
    #[arg(short, long)]
    model: Option<String>,
    /// Reasoning effort, such as low or high
    #[arg(long)]
    effort: Option<String>,
    /// read-only, safe-edit or yolo; at most AGENT_PERMISSION
    #[arg(short, long, value_name = "LEVEL", value_parser = |word: &str| choice::<Permission>("the level", word))]
    permission: Option<Permission>,
    /// Limit for the turn [default: 30 minutes]
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Hand over path, path:10-40, git:main...HEAD, session:ID/answer or session:ID/diff
    #[arg(short, long = "file", value_name = "REFERENCE")]
    files: Vec<String>,
    /// Work in a copy, until `understudy apply`
    #[arg(short, long)]
    worktree: bool,
    /// A command to run afterwards, such as "cargo test"
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// A file with a JSON Schema that the answer must fit
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// BACKEND or BACKEND:MODEL to try next
    #[arg(long, value_name = "BACKEND", value_delimiter = ',')]
    fallback: Option<Vec<String>>,
    /// A short name for the session
    #[arg(long)]
    label: Option<String>,
    /// Print the session's id and leave it running
    #[arg(short, long)]
    detach: bool,
    /// Start on uncommitted work despite require_clean
    #[arg(long)]
    allow_dirty: bool,
}

impl Run {
    pub async fn run(self, terminal: &Terminal) -> Exit {
        let (sessions, output, is_detached) = (&terminal.sessions, &terminal.output, self.detach);
        let request = self.request(terminal)?;
        let turn = match sessions.start(request, sessions.env().cwd(), None).await {
            Ok(turn) => turn,
            Err(rejection) => return Ok(output.fail(rejection.into())),
        };
        if is_detached {
            sessions.leave_workers();
            let report = sessions.report(&turn).await;
            output.json_or(&report, || {
                output.line(Tone::Plain, turn.session.as_str());
                output
                    .aside(Tone::Quiet, &format!("For the result: understudy show {} --wait", turn.session));
            });
            return Ok(0);
        }
        tokio::select! {
        biased;
                   _ = tokio::signal::ctrl_c() => sessions.cancel(std::slice::from_ref(&turn), Reach::Exactly).await,
                   () = follow(terminal, &turn) => {}
               }
        Ok(present(output, &sessions.report(&turn).await))
    }

    fn request(self, terminal: &Terminal) -> Result<TaskRequest, Failure> {
        let config = terminal.sessions.config()?;
        let (agent, prompt) = match self.second {
            Some(prompt) => (Some(self.first), prompt),
            None => (None, self.first),
        };
        let is_one_word = agent.is_none() && self.session.is_none() && !prompt.contains(char::is_whitespace);
        if is_one_word && Catalog::lookup(&config, Some(config.env.cwd()), &prompt).is_ok() {
            return Err(Failure::invalid(format!(
                "'{prompt}' is an agent, and there is no task. Try: understudy run {prompt} \"PROMPT\""
            )));
        }
        let output_schema = self.output_schema.map(|path| {
            let text = std::fs::read(&path)
                .map_err(|error| error.to_string())
                .map(|bytes| decode(&bytes).unwrap_or_default().into_owned());
            let schema = text.and_then(|text| serde_json::from_str(&text).map_err(|error| error.to_string()));
            schema.map_err(|cause| {
                Failure::invalid(format!(
                    "Cannot read {}: {cause}. Give a file with a JSON Schema.",
                    path.display()
                ))
            })
        });
        Ok(TaskRequest {
            prompt: Some(if prompt == "-" { read_stdin()? } else { prompt }),
            agent,
            cwd: self.cwd,
            session_id: self.session,
            interrupt: self.interrupt,
            label: self.label,
            backend: self.backend,
            model: self.model,
            effort: self.effort,
            permission: self.permission,
            timeout_ms: self.timeout_ms,
            files: self.files,
            isolation: self.worktree.then_some(Isolation::Worktree),
            check: self.check,
            output_schema: output_schema.transpose()?,
            fallback: self.fallback,
            detach: Some(self.detach),
            allow_dirty: self.allow_dirty,
        })
    }
}

/// Reads a little past the limit, so that an endless input is refused for its size.
fn read_stdin() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes);
    crate::session::check_prompt_size(
        read.map_err(|error| Failure::invalid(format!("Cannot read stdin: {error}.")))?,
    )?;
    decode(&bytes)
        .map(String::from)
        .ok_or_else(|| Failure::invalid("stdin is not text. Send the prompt as UTF-8."))
}
