//! Setting up and looking on: `install`, `doctor`, finding programs, and `watch` in a terminal.

#[path = "../support/mod.rs"]
mod support;

#[cfg(unix)]
mod doctor;
#[cfg(unix)]
mod finding;
mod install;
#[cfg(unix)]
mod watch;

/// Writes a shell script that stands for a program.
#[cfg(unix)]
fn program(path: &std::path::Path, script: &str) {
    // Written by a child: a file that this process had open could be busy in another test's fork.
    let write = "mkdir -p \"${1%/*}\" && printf '#!/bin/sh\\n%s\\n' \"$2\" > \"$1\" && chmod +x \"$1\"";
    let status = std::process::Command::new("sh").args(["-c", write, "sh"]).arg(path).arg(script).status();
    assert!(status.unwrap().success());
}
