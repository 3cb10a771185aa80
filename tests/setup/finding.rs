//! A host that was started from the desktop has none of the CLIs on its PATH.

use std::os::unix::fs::symlink;

use crate::program;
use crate::support::sandbox::built;
use crate::support::{Sandbox, Value, assert_has, json};

fn backend(sandbox: &Sandbox, name: &str) -> Value {
    let report = sandbox.cli(&["doctor", "--json"]).json();
    report["backends"].as_array().unwrap().iter().find(|backend| backend["name"] == name).unwrap().clone()
}

/// A `node` that tells which one it is, and then plays the CLI that it was asked to run.
fn node(sandbox: &Sandbox, folder: &str) {
    let script =
        format!("echo {folder} > ~/node-used; shift; exec '{}' \"$@\"", built("examples/fake_cli").display());
    program(&sandbox.home.join(folder).join("node"), &script);
}

/// A CLI as npm installs one.
fn node_cli(sandbox: &Sandbox, folder: &str) {
    program(&sandbox.home.join(folder).join("claude"), "exec env node claude.js \"$@\"");
}

fn node_used(sandbox: &Sandbox) -> String {
    assert_has(
        &sandbox.cli(&["run", "--json", "ping"]).json(),
        json!({"status": "success", "backend": "claude"}),
    );
    std::fs::read_to_string(sandbox.home.join("node-used")).unwrap().trim().to_owned()
}

#[test]
fn a_cli_under_nvm_runs_on_the_node_that_it_was_installed_for() {
    let sandbox = Sandbox::bare();
    let [old, own, newer] =
        ["v9.11.2", "v22.3.0", "v24.0.0"].map(|version| format!(".nvm/versions/node/{version}/bin"));
    [&old, &own, &newer, "../bin"].into_iter().for_each(|folder| node(&sandbox, folder));
    [&old, &own].into_iter().for_each(|folder| node_cli(&sandbox, folder));
    assert_eq!(node_used(&sandbox), own);
}

#[test]
fn a_cli_with_no_node_beside_it_is_given_one_from_the_usual_places() {
    let sandbox = Sandbox::bare();
    node(&sandbox, ".volta/bin");
    node_cli(&sandbox, ".npm-global/bin");
    assert_eq!(node_used(&sandbox), ".volta/bin");
}

#[test]
fn the_users_path_comes_first_and_a_workspace_never_supplies_a_program() {
    let sandbox = Sandbox::new();
    program(&sandbox.home.join(".local/bin/claude"), "");
    assert_eq!(backend(&sandbox, "claude")["path"], json!(sandbox.bin.join("claude")));

    ["codex", "tools/codex"].iter().for_each(|path| program(&sandbox.work.join(path), ""));
    let path = format!(".::tools:{}", sandbox.bin.display());
    assert_eq!(backend(&sandbox.with("PATH", path), "codex")["status"], "absent");
}

#[test]
fn another_vendors_agent_is_not_taken_for_cursors() {
    let sandbox = Sandbox::bare();
    program(&sandbox.home.join(".grok/bin/agent"), "touch ~/grok-ran");
    sandbox.install("agent", &sandbox.home.join(".grok/bin/agent"));
    assert_eq!(backend(&sandbox, "cursor")["status"], "absent");

    let [real, link] = [".local/share/cursor-agent/versions/2026.09.23/run", ".local/bin/agent"]
        .map(|path| sandbox.home.join(path));
    program(&real, "");
    std::fs::create_dir(link.parent().unwrap()).unwrap();
    symlink(real, &link).unwrap();
    assert_eq!(backend(&sandbox, "cursor")["path"], json!(link));
    assert!(!sandbox.home.join("grok-ran").exists());
}
