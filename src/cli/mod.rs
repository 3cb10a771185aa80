//! The command line: one file for each command.

mod agents;
mod allow;
mod apply;
mod diff;
mod doctor;
mod each;
mod exit_code;
mod follow;
mod install;
mod keyboard;
mod logging;
mod output;
mod piped;
mod result;
mod resume;
mod run;
mod sessions;
mod several;
mod show;
mod stop;
mod terminal;
mod undo;
mod usage;
mod wait;
mod watch;
mod wording;
mod workflow;

use clap::{CommandFactory, Parser, Subcommand};

use self::logging::WithoutLogFile;
use self::output::{Output, Tone};
use self::terminal::{CommandResult, Terminal};
use crate::config::Env;
use crate::domain::Failure;
use crate::process::{self, tree};
use crate::session::{self, Front, Sessions};
use crate::{mcp, worker, workspace};

/// Hand a task to a sub-agent, see what it did, and undo it.
///
/// With no command, this is an MCP server on stdin and stdout.
#[derive(Parser)]
#[command(name = "understudy", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print one JSON object, for scripts
    #[arg(long, global = true)]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  understudy install cursor
  understudy run code-reviewer \"Review my uncommitted changes\"
  understudy run implementer \"Add a --quiet flag\" --worktree --check \"cargo test\"
  understudy workflow ship --arg task=\"Add a --quiet flag\" --arg check=\"cargo test\"
  understudy undo last";

#[derive(Subcommand)]
enum Command {
    /// Serve MCP on stdin and stdout (the default)
    Serve,
    Run(Box<run::Run>),
    Workflow(Box<workflow::RunWorkflow>),
    Agents(agents::Agents),
    #[command(aliases = ["ls", "list"])]
    Sessions(sessions::ListSessions),
    Show(show::Show),
    Wait(wait::Wait),
    Watch(watch::Watch),
    Resume(resume::ResumeCommand),
    Diff(diff::Diff),
    Stop(stop::Stop),
    Undo(undo::Undo),
    Apply(apply::Apply),
    Usage(usage::ShowUsage),
    Allow(allow::Allow),
    Doctor(doctor::Doctor),
    Install(install::Install),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[command(name = tree::WORKER_ARGUMENT, hide = true)]
    Worker {
        /// It is only there to be seen in the list of processes.
        #[arg(long = &tree::RUN_FLAG[2..])]
        is_run: bool,
        #[arg(long = &tree::BATCH_FLAG[2..])]
        is_dispatcher: bool,
    },
}

pub fn main() -> u8 {
    #[cfg(unix)]
    if let Some(code) = crate::sandbox::run_if_called() {
        return code;
    }
    // A host's launch needs no parser, and is quicker and smaller without building one.
    let cli = if std::env::args_os().skip(1).all(|arg| arg == "serve") {
        Cli { command: None, json: false }
    } else {
        Cli::parse()
    };
    let env = Env::current();
    let command = cli.command.unwrap_or(Command::Serve);
    let without_file = match command {
        Command::Serve => WithoutLogFile::UseStderr,
        _ => WithoutLogFile::LogNothing,
    };
    let _logging = logging::start(&env, without_file);
    let output = Output::new(&env, cli.json);
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return output.fail(&Failure::failed(format!("Cannot start: {error}.")).into()),
    };
    let code = runtime.block_on(async {
        process::ignore_file_size_signal();
        let terminal =
            Terminal { sessions: Sessions::new(env, Front::Terminal), output, keyboard: Default::default() };
        if !matches!(command, Command::Serve | Command::Worker { .. }) {
            for note in session::recover(&terminal.sessions).await {
                terminal.output.aside(Tone::Warning, &note);
            }
        }
        let code =
            command.run(&terminal).await.unwrap_or_else(|failure| terminal.output.fail(&failure.into()));
        terminal.sessions.close().await;
        code
    });
    workspace::wait_for_writes();
    // Dropping the runtime would wait for its blocking threads, and a read of stdin may never end.
    std::mem::forget(runtime);
    code
}

impl Command {
    async fn run(self, terminal: &Terminal) -> CommandResult {
        let env = terminal.sessions.env();
        match self {
            Self::Serve => mcp::serve(env.clone()).await,
            Self::Worker { is_dispatcher: true, .. } => {
                logging::exit_on_panic();
                crate::dispatcher::run(env).await?;
            }
            Self::Worker { .. } => {
                logging::exit_on_panic();
                worker::run(env, crate::workflow::run_script).await;
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "understudy", &mut script);
                terminal.output.exact(&String::from_utf8_lossy(&script));
            }
            Self::Run(command) => return command.run(terminal).await,
            Self::Workflow(command) => return command.run(terminal).await,
            Self::Agents(command) => return command.run(terminal).await,
            Self::Sessions(command) => return command.run(terminal).await,
            Self::Show(command) => return command.run(terminal).await,
            Self::Wait(command) => return command.run(terminal).await,
            Self::Resume(command) => return command.run(terminal).await,
            Self::Watch(command) => return command.run(terminal).await,
            Self::Diff(command) => return command.run(terminal).await,
            Self::Stop(command) => return command.run(terminal).await,
            Self::Undo(command) => return command.run(terminal).await,
            Self::Apply(command) => return command.run(terminal).await,
            Self::Doctor(command) => return command.run(terminal).await,
            Self::Install(command) => return command.run(terminal),
            Self::Usage(command) => return command.run(terminal),
            Self::Allow(command) => return command.run(terminal),
        }
        Ok(exit_code::SUCCESS)
    }
}
