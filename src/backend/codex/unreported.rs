//! Finding the refused commands of which codex makes no item.
//!
//! A command gets no item if one of the user's rules or hooks forbids it, or if codex's own sandbox stops it at
//! once. Only the output that the model is given tells of that. Under a real model's name the command is called
//! from a script, so the script's text has to tell which command it was.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::sandbox::{SandboxStop, Sandboxing};
use crate::domain::Action;
use crate::domain::text::one_line;

#[derive(Default)]
pub struct UnreportedCommands {
    /// The calls that have had no output yet, by their ids.
    calls: HashMap<String, PendingCall>,
    /// The scripts that went on running after their call returned, by the ids of their cells.
    cells: HashMap<String, PendingCall>,
}

#[derive(Default)]
struct PendingCall {
    /// The commands that are written out in the call, and have had no item.
    commands: Vec<String>,
    /// The start of the script, if it also computes a command.
    computing_script: Option<String>,
    /// Whether an item has shown a stop by the sandbox. The call's output then repeats that.
    is_stop_reported: bool,
}

/// What an output shows to have been refused.
#[derive(Default)]
pub struct RefusedCommands {
    pub actions: Vec<Action>,
    pub stop: Option<SandboxStop>,
}

impl UnreportedCommands {
    pub fn add_function_call(&mut self, id: String, name: &str, arguments: &str) {
        #[derive(Deserialize)]
        struct Command {
            cmd: String,
        }
        #[derive(Deserialize)]
        struct Wait {
            cell_id: String,
        }
        // codex runs nothing for arguments that it cannot read either.
        let call = match name {
            "exec_command" => serde_json::from_str(arguments)
                .ok()
                .map(|Command { cmd }| PendingCall { commands: vec![cmd], ..PendingCall::default() }),
            "wait" => {
                serde_json::from_str(arguments).ok().and_then(|Wait { cell_id }| self.cells.remove(&cell_id))
            }
            _ => None,
        };
        self.calls.extend(call.map(|call| (id, call)));
    }

    pub fn add_script(&mut self, id: String, script: &str) {
        let commands = commands_in(script);
        let computes = script.matches("exec_command").count() > commands.len();
        let computing_script = computes.then(|| one_line(script, 200));
        self.calls.insert(id, PendingCall { commands, computing_script, is_stop_reported: false });
    }

    /// This command has an item, which tells what becomes of it.
    pub fn note_item(&mut self, command: &str) {
        for call in self.calls.values_mut().chain(self.cells.values_mut()) {
            if let Some(at) = call.commands.iter().position(|written| written == command) {
                call.commands.remove(at);
                return;
            }
        }
    }

    pub fn note_reported_stop(&mut self) {
        self.calls.values_mut().chain(self.cells.values_mut()).for_each(|call| call.is_stop_reported = true);
    }

    /// Whether the model is waiting for a command or a script, which may be asleep.
    pub fn is_waiting(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn read_output(&mut self, id: &str, output: &str, sandboxing: Sandboxing) -> RefusedCommands {
        static FORBIDDEN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"Rejected\(.*?` rejected: |blocked by PreToolUse hook").expect("it is valid")
        });
        let Some(mut call) = self.calls.remove(id) else { return RefusedCommands::default() };
        let stop = sandboxing.stop_in(output).filter(|_| !call.is_stop_reported);
        // A forbidden command ends a script that does not catch the error, so the later ones were never tried.
        let count = if stop.is_some() { usize::MAX } else { FORBIDDEN.find_iter(output).count() };
        let commands = call.commands.drain(..count.min(call.commands.len()));
        let mut actions: Vec<_> = commands.map(|command| Action::Run { command }).collect();
        if count > 0
            && actions.is_empty()
            && let Some(script) = &call.computing_script
        {
            actions.push(Action::Tool { name: format!("exec {script}") });
        }
        if let Some(rest) = output.strip_prefix("Script running with cell ID ")
            && let Some(cell) = rest.split_whitespace().next()
        {
            self.cells.insert(cell.to_owned(), call);
        }
        RefusedCommands { stop: stop.filter(|_| !actions.is_empty()), actions }
    }
}

/// The commands that a script gives as plain strings, as in `tools.exec_command({cmd: "ls"})`.
fn commands_in(script: &str) -> Vec<String> {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        let string = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\$]|\\.)*`"#;
        Regex::new(&format!(r#"\bcmd["']?\s*:\s*({string})\s*[,}}]"#)).expect("it is valid")
    });
    let literals = COMMAND.captures_iter(script).map(|found| found.extract::<1>().1[0]);
    literals.map(|literal| serde_json::from_str(literal).unwrap_or_else(|_| unquoted(literal))).collect()
}

/// The text of a JavaScript string that is not also JSON.
fn unquoted(literal: &str) -> String {
    let mut characters = literal[1..literal.len() - 1].chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
            continue;
        }
        text.push(match characters.next() {
            Some('n') => '\n',
            Some('t') => '\t',
            Some(escaped) => escaped,
            None => character,
        });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::reading::testing::run;

    const FORBIDDEN: &str =
        r#"CreateProcess { message: "Rejected(\"`/bin/bash -lc 'cp a b'` rejected: policy\")" }"#;

    fn refused_in(script: &str, output: &str) -> Vec<Action> {
        let mut unreported = UnreportedCommands::default();
        unreported.add_script("1".into(), script);
        unreported.note_item("ls");
        unreported.read_output("1", output, Sandboxing::CodexOwn).actions
    }

    #[test]
    fn a_command_is_read_from_each_kind_of_string_but_not_from_an_expression() {
        let script = r#"f({"cmd": "a \"b\""}); f({cmd:'it\'s\n', x: 1}); f({cmd: `c`}); f({cmd: `${d}`}); f({cmd: "e" + g})"#;
        assert_eq!(commands_in(script), ["a \"b\"", "it's\n", "c"]);
    }

    #[test]
    fn a_refusal_names_neither_a_command_that_ran_nor_one_that_was_never_tried() {
        let script = ["ls", "cp a b", "pwd"]
            .map(|cmd| format!("await tools.exec_command({{cmd: '{cmd}'}});"))
            .concat();
        assert_eq!(refused_in(&script, FORBIDDEN), [run("cp a b")]);
        assert_eq!(refused_in(&script, "Script completed"), []);
        assert_eq!(refused_in("text(await tools.exec_command({cmd: 'ls'}))", FORBIDDEN), []);
    }

    #[test]
    fn a_computed_command_is_named_by_its_script() {
        let script = "await tools.exec_command({cmd})";
        assert_eq!(refused_in(script, FORBIDDEN), [Action::Tool { name: format!("exec {script}") }]);
    }

    #[test]
    fn a_refusal_is_found_in_the_later_output_of_a_script_that_ran_on() {
        let mut unreported = UnreportedCommands::default();
        unreported.add_script("1".into(), "await tools.exec_command({cmd: 'cp a b'})");
        assert_eq!(
            unreported.read_output("1", "Script running with cell ID 7\n", Sandboxing::Ours).actions,
            []
        );
        unreported.add_function_call("2".into(), "wait", r#"{"cell_id": "7"}"#);
        assert_eq!(unreported.read_output("2", FORBIDDEN, Sandboxing::Ours).actions, [run("cp a b")]);
    }
}
