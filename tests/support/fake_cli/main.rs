//! A stand-in for the coding CLIs. Its arguments tell it which one to be, and its prompt carries the
//! script that it plays. All that it is given goes into `~/fake.jsonl`.
//!
//! Every dialect knows these steps:
//! - `{"text": S, "repeat": N}`, `{"shell": COMMAND}`, `{"write": PATH, "content": S}`, `{"gate": PORT}`
//! - `{"raw": VALUE, "times": N}` prints a line: a string bare, `{"hex": H}` as those bytes
//! - `{"stderr": S}`, `{"exit": CODE}`, and `{"hold_pipe": PORT}`, a child that keeps stdout open
//! - `{"only": NAME, ...}`, a step for the program of that name alone

mod acp;
mod claude;
mod codex;
mod mcp;
#[cfg(unix)]
mod probe;
#[path = "../script.rs"]
#[allow(dead_code)]
mod script;

use std::io::{BufRead, Read, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["wait", port] => return script::wait_at(port.parse().unwrap()),
        ["escape", port] => return escape(port),
        ["escaped", port] => return escaped(port.parse().unwrap()),
        #[cfg(unix)]
        ["probe", ..] => return probe::run(&args[1..]),
        ["mcp-server", behaviour] => return mcp::serve(behaviour),
        ["--version"] => return println!("1.0.0 (fake)"),
        _ => {}
    }
    let env: Value = std::env::vars().collect();
    log(
        json!({"started": name(), "pid": std::process::id(), "args": args, "env": env, "cwd": std::env::current_dir().unwrap()}),
    );
    // For a CLI that fills its output, or fails, before it reads anything.
    if let Ok(steps) = std::env::var("FAKE_AT_START") {
        play(&steps, |_| {});
    }
    let value_of = |flag: &str| args.iter().position(|arg| arg == flag).map(|at| args[at + 1].clone());
    if has("--input-format") {
        claude::serve(value_of("--resume"));
    } else if has("app-server") {
        codex::serve();
    } else if has("--workspace") {
        // cursor's tests spell its streams out, line by line.
        let mut prompt = String::new();
        std::io::stdin().read_to_string(&mut prompt).unwrap();
        play(&prompt, |_| {});
    } else {
        acp::serve();
    }
}

/// Plays a prompt's script. The steps that differ by dialect go to `other`.
fn play(prompt: &str, mut other: impl FnMut(&Value)) {
    log(json!({"prompt": prompt, "to": name(), "pid": std::process::id()}));
    // Replayed turns come before the task, and their scripts are not for now.
    let task = prompt.rsplit("</turn>").next().unwrap();
    for step in script::steps_in(task).unwrap_or(vec![json!({"text": "pong"})]) {
        if step["only"].as_str().is_some_and(|only| only != name()) {
            continue;
        }
        if let Some(port) = step["gate"].as_u64() {
            script::wait_at(port);
        } else if let Some(raw) = step.get("raw") {
            let mut line = match (raw.as_str(), raw["hex"].as_str()) {
                (Some(text), _) => text.repeat(step["repeat"].as_u64().unwrap_or(1) as usize).into_bytes(),
                (_, Some(digits)) => hex::decode(digits).unwrap(),
                _ => raw.to_string().into_bytes(),
            };
            line.push(b'\n');
            (0..step["times"].as_u64().unwrap_or(1))
                .for_each(|_| std::io::stdout().write_all(&line).unwrap());
        } else if let Some(text) = step["stderr"].as_str() {
            eprintln!("{text}");
        } else if let Some(code) = step["exit"].as_i64() {
            std::process::exit(code as i32);
        } else if let Some(port) = step.get("hold_pipe") {
            start_self(&["wait", &port.to_string()], Stdio::inherit());
        } else {
            other(&step);
        }
    }
}

/// Does what a `shell` or `write` step says, and returns whether that went well.
fn perform(step: &Value) -> bool {
    match (step["shell"].as_str(), step["write"].as_str()) {
        (Some(command), _) => {
            // As claude does, it takes the real shell if the one that it was given is not there.
            let given =
                std::env::var("CLAUDE_CODE_SHELL").ok().filter(|shell| std::path::Path::new(shell).exists());
            let mut shell = Command::new(given.as_deref().unwrap_or("sh"));
            let output = shell.args(["-c", command]).stdin(Stdio::null()).output().unwrap();
            log(json!({"ran": command, "stdout": String::from_utf8_lossy(&output.stdout)}));
            output.status.success()
        }
        (_, Some(path)) => std::fs::write(path, step["content"].as_str().unwrap_or_default()).is_ok(),
        _ => true,
    }
}

fn name() -> String {
    let program = std::path::PathBuf::from(std::env::args().next().unwrap());
    std::env::var("FAKE_NAME").unwrap_or_else(|_| program.file_stem().unwrap().to_string_lossy().into_owned())
}

fn receive() -> Option<Value> {
    serde_json::from_str(&std::io::stdin().lock().lines().next()?.ok()?).ok()
}

fn send(message: Value) {
    println!("{message}");
}

fn log(entry: Value) {
    let path = std::path::Path::new(&std::env::var_os("HOME").unwrap()).join("fake.jsonl");
    let file = std::fs::File::options().append(true).create(true).open(path);
    file.and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes())).ok();
}

/// The process is meant to be left behind.
fn start_self(args: &[&str], stdout: Stdio) -> Option<ChildStdout> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(args).stdin(Stdio::null()).stdout(stdout).stderr(Stdio::null()).spawn().unwrap().stdout
}

/// Returns once the child is out of reach. Until then, a CLI that closes its terminal would end it.
fn escape(port: &str) {
    start_self(&["escaped", port], Stdio::piped()).unwrap().read_exact(&mut [0]).unwrap();
}

fn escaped(port: u64) {
    #[cfg(unix)]
    {
        nix::unistd::setsid().unwrap();
        nix::sys::signal::SigSet::all().thread_block().unwrap();
    }
    println!();
    script::wait_at(port);
}
