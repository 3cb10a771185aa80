//! Codex's items, and its requests for approval, in our words.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::backend::survey::parse_json;
use crate::backend::{Turn, items_at, rpc, string_at, text_at};
use crate::domain::{Action, Event, Permission};

/// How a write that codex's own sandbox refuses reads in a command's output.
const SANDBOX_REFUSAL: &str =
    if cfg!(target_os = "linux") { "Read-only file system" } else { "Operation not permitted" };

#[derive(Default)]
pub struct Items {
    /// What each running item does. A request to approve an edit names only the item.
    running: HashMap<String, Vec<Action>>,
    /// The patch of each running edit.
    patches: HashMap<String, String>,
    /// The commands that the model has called for, and that have no item yet.
    called: HashMap<String, Action>,
    /// The pieces of the answer so far. What is only commentary is not among them.
    partial_answer: String,
}

impl Items {
    pub fn started(&mut self, item: &Value, turn: &dyn Turn) {
        let (id, actions) = (text_at(item, "/id"), actions(item));
        actions.iter().for_each(|action| turn.emit(Event::Started { id: id.into(), action: action.clone() }));
        self.called.remove(id);
        self.running.insert(id.into(), actions);
        self.patches.extend(item.get("changes").map(|changes| (id.to_owned(), changes.to_string())));
    }

    /// An item as the model sees it. A command that is refused at once shows nowhere else.
    pub fn raw(&mut self, item: &Value, turn: &dyn Turn) {
        let id = text_at(item, "/call_id");
        if item["name"] == "exec_command" && item["type"] == "function_call" {
            let arguments = parse_json(text_at(item, "/arguments"));
            self.called.insert(id.into(), Action::Run { command: text_at(&arguments, "/cmd").into() });
        } else if let Some(action) = self.called.remove(id)
            && (text_at(item, "/output").contains("rejected") || was_stopped(text_at(item, "/output"), turn))
        {
            turn.emit(Event::Denied { action });
        }
    }

    pub fn completed(&mut self, item: &Value, turn: &dyn Turn) {
        let id = text_at(item, "/id");
        if !self.running.contains_key(id) {
            self.started(item, turn);
        }
        self.patches.remove(id);
        let actions = self.running.remove(id).unwrap_or_default();
        if item["type"] == "agentMessage" {
            turn.emit(Event::Said { text: self.said(text_at(item, "/phase"), text_at(item, "/text")) });
        } else if !actions.is_empty() {
            let was_stopped =
                item["status"] == "failed" && was_stopped(text_at(item, "/aggregatedOutput"), turn);
            if was_stopped || item["status"] == "declined" {
                actions.into_iter().for_each(|action| turn.emit(Event::Denied { action }));
            }
            turn.emit(Event::Finished {
                id: id.into(),
                ok: !matches!(text_at(item, "/status"), "failed" | "declined"),
            });
        }
    }

    fn said(&mut self, phase: &str, text: &str) -> String {
        if phase == "commentary" {
            return text.to_owned();
        }
        let whole = [&self.partial_answer, text].concat();
        if phase == "partial_answer" {
            self.partial_answer = format!("{}\n\n", whole.trim_end());
        }
        whole
    }

    pub async fn decide(&self, method: &str, params: &Value, turn: &dyn Turn) -> Result<Value, Value> {
        let known =
            self.running.get(text_at(params, "/itemId")).cloned().filter(|actions| !actions.is_empty());
        let tool = |name: &str| vec![Action::Tool { name: name.to_owned() }];
        let (field, wanted) = match method {
            "item/commandExecution/requestApproval" => {
                let command = string_at(params, "/command").map(|command| vec![run(&command)]);
                ("decision", command.or(known).unwrap_or_else(|| tool("a request to leave the sandbox")))
            }
            "item/fileChange/requestApproval" => {
                ("decision", known.unwrap_or_else(|| tool("an edit of unknown files")))
            }
            "mcpServer/elicitation/request" if params["_meta"]["codex_approval_kind"] == "mcp_tool_call" => {
                ("action", tool(text_at(params, "/serverName")))
            }
            "mcpServer/elicitation/request" => return Ok(json!({"action": "decline"})),
            "item/permissions/requestApproval" => return Ok(json!({"permissions": {}})),
            "item/tool/requestUserInput" => return Ok(json!({"answers": {}})),
            _ => return Err(rpc::unknown_method()),
        };
        let patch = self.patches.get(text_at(params, "/itemId")).map_or("", String::as_str);
        for action in &wanted {
            if turn.check_content(action, patch).is_err() || turn.permit(action).await.is_err() {
                return Ok(json!({field: "decline"}));
            }
        }
        Ok(json!({field: "accept"}))
    }
}

/// Our own sandbox reports for itself.
fn was_stopped(output: &str, turn: &dyn Turn) -> bool {
    turn.rules().level() != Permission::Yolo
        && !turn.rules().is_confined()
        && output.contains(SANDBOX_REFUSAL)
}

fn actions(item: &Value) -> Vec<Action> {
    match text_at(item, "/type") {
        "commandExecution" => vec![run(text_at(item, "/command"))],
        "fileChange" => {
            let paths = items_at(item, "/changes")
                .iter()
                .flat_map(|change| ["/path", "/kind/move_path"].map(|at| string_at(change, at)));
            paths.flatten().map(|path| Action::Edit { path: path.into() }).collect()
        }
        "mcpToolCall" => {
            vec![Action::Tool { name: format!("{} {}", text_at(item, "/server"), text_at(item, "/tool")) }]
        }
        "webSearch" => vec![Action::Fetch { target: text_at(item, "/query").into() }],
        _ => Vec::new(),
    }
}

/// The command as the model wrote it, without the system's shell that codex wraps it in.
fn run(command: &str) -> Action {
    // The model may name a shell too, so one counts only where a package manager puts it.
    const PLACES: [&str; 7] = [
        "/bin/",
        "/usr/",
        "/opt/homebrew/",
        "/home/linuxbrew/",
        "/nix/",
        "/run/current-system/",
        "/etc/profiles/",
    ];
    let is_shell = |path: &str| {
        PLACES.iter().any(|place| path.starts_with(place))
            && !path.contains("..")
            && ["/bin/bash", "/bin/zsh", "/bin/sh"].iter().any(|shell| path.ends_with(shell))
    };
    let command = match shlex::split(command).as_deref() {
        Some([shell, flag, inner]) if is_shell(shell) && (flag == "-lc" || flag == "-c") => inner.clone(),
        _ => command.to_owned(),
    };
    Action::Run { command }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_in_pieces_is_whole_and_commentary_is_no_part_of_it() {
        let mut items = Items::default();
        let messages = [("partial_answer", "One."), ("commentary", "Looking."), ("final_answer", "Two.")];
        assert_eq!(
            messages.map(|(phase, text)| items.said(phase, text)),
            ["One.", "Looking.", "One.\n\nTwo."]
        );
    }

    #[test]
    fn only_an_installed_shell_is_taken_off_a_command() {
        for (shell, is_taken_off) in [
            ("/nix/store/a1-bash/bin/bash", true),
            ("/usr/bin/zsh", true),
            ("/tmp/bin/sh", false),
            ("/usr/../tmp/bin/sh", false),
        ] {
            assert_eq!(
                run(&format!("{shell} -lc ls")) == Action::Run { command: "ls".into() },
                is_taken_off,
                "{shell}"
            );
        }
    }
}
