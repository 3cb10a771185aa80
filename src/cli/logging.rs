//! Logs go to `LOG_FILE`, or a server's to its stderr. They never go to stdout.

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::config::{Env, LogLevel};
use crate::files;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WithoutLogFile {
    UseStderr,
    LogNothing,
}

/// Keep the guard for as long as there may be something to log.
pub fn start(env: &Env, without_file: WithoutLogFile) -> Option<WorkerGuard> {
    let file = env
        .path("LOG_FILE")
        .and_then(|path| files::private_dir(path.parent()?).and_then(|()| files::private_file(&path)).ok());
    let (writer, guard) = match file {
        Some(file) => (BoxMakeWriter::new(file), None),
        // A host that does not read our stderr must not be able to stop us.
        None if without_file == WithoutLogFile::UseStderr => {
            let (writer, guard) =
                NonBlockingBuilder::default().buffered_lines_limit(256).finish(std::io::stderr());
            (BoxMakeWriter::new(writer), Some(guard))
        }
        None => return None,
    };
    let level = match env.log_level().unwrap_or_default() {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    // Only our own lines: the libraries log whole messages, prompts and all.
    let ours = Targets::new().with_target("understudy", level);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().json().with_writer(writer))
        .with(ours)
        .init();
    guard
}

/// A worker with a dead task would hold its session for ever. One that is gone is cleared up after.
pub fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(%panic, "the worker failed");
        std::process::exit(101);
    }));
}
