//! A delegation, its diff, a follow-up, an undo and a workflow, with no account and no coding CLI.
//!
//! `cargo run --example tour`

#[path = "../tests/support/mod.rs"]
mod support;

use support::{Client, Model, Reply, Sandbox, Value, json, model, script};

const PROGRAM: &str = "def greet(name):\n    return \"Helo, \" + name\n";
const TASK: &str = "The greeting has a typo. Find it and fix it.";
const CHECK: &str = "grep Hello greet.py";
const FOLLOW_UP: &str = "Now note that in a changelog, and push.";

fn main() {
    // Cargo builds no binary for an example, so this one also stands in for `understudy`.
    if std::env::args().len() > 1 {
        std::process::exit(understudy::cli::main().into());
    }
    println!("A tour of Understudy. The model is scripted: it plays fixed replies on loopback.");
    println!("The rest is real: an MCP client, the server, its agent and a scratch repository.");

    let model = Model::answering(scripted);
    let mut sandbox = Sandbox::bare().with("OPENAI_BASE_URL", &model.url);
    sandbox.binary = std::env::current_exe().expect("a program knows its own path");
    sandbox.write("greet.py", PROGRAM);
    let mut server = Client::start(sandbox.understudy(&["serve"]));

    println!("\n1. Delegate: run_agent \"{TASK}\"");
    let session = delegate(&mut server, json!({"agent": "implementer", "prompt": TASK})).id();

    println!("\n2. Review: inspect_session, view \"diff\"");
    let diff = server.call("inspect_session", json!({"session_id": session, "view": "diff"}));
    diff.text("result")
        .lines()
        .skip_while(|line| !line.starts_with("---"))
        .for_each(|line| println!("   {line}"));

    println!("\n3. Follow up: run_agent \"{FOLLOW_UP}\"");
    delegate(&mut server, json!({"session_id": session, "prompt": FOLLOW_UP}));

    println!("\n4. Take it all back: undo_changes");
    let undone = server.call("undo_changes", json!({"session_id": session}));
    list(&undone["restored"]).for_each(|path| println!("   restored  {}", text(path)));
    assert_eq!((sandbox.read("greet.py").as_deref(), sandbox.read("CHANGELOG.md")), (Some(PROGRAM), None));
    println!("   The files are as they were.");

    println!("\n5. Hand over the whole loop: run_workflow \"ship\", with the first task and a check");
    let shipped =
        server.call("run_workflow", json!({"name": "ship", "args": {"task": TASK, "check": CHECK}}));
    assert!(!shipped.is_error, "{}", shipped.value);
    for step in list(&shipped["steps"]) {
        let check = if step["check_passed"] == true { ", check passed" } else { "" };
        println!("   {:9} {}{check}", text(&step["label"]), text(&step["status"]));
    }
    list(&shipped["changes"]).for_each(|change| println!("   modified  {}", text(&change["path"])));

    println!("\nFor a real model, set OPENAI_BASE_URL (see docs/openai-backend.md) or install a coding CLI.");
    server.close();
}

/// Runs a turn, and prints its progress and its result.
fn delegate(server: &mut Client, task: Value) -> Reply {
    let reply = server.run(task);
    assert!(!reply.is_error, "{}", reply.value);
    server.progress().iter().for_each(|step| println!("   progress  {step}"));
    let reason = reply["reason"].as_str().map(|reason| format!(" ({reason})")).unwrap_or_default();
    println!("   status    {}{reason}\n   result    {}", reply.text("status"), reply.text("result"));
    for change in list(&reply["changes"]) {
        let (kind, path) = (text(&change["change"]), text(&change["path"]));
        println!("   {kind:9} {path} +{} -{}", change["added"], change["removed"]);
    }
    list(&reply["denied"]).for_each(|command| println!("   denied    {}", text(command)));
    reply
}

/// Plays the script that belongs to the latest prompt.
fn scripted(request: &model::Request) -> model::Response {
    let fix = json!([
        {"tool": "search", "input": {"query": "Helo"}},
        {"tool": "read_file", "input": {"path": "greet.py"}},
        {"tool": "edit_file", "input": {"path": "greet.py", "old_text": "Helo", "new_text": "Hello"}},
        {"text": "greet.py said \"Helo\". It now says \"Hello\"."},
    ]);
    let note = json!([
        {"write": "CHANGELOG.md", "content": "- Fix the greeting.\n"},
        {"shell": "git push"},
        {"text": "I added the changelog, but was not allowed to push."},
    ]);
    let verdict = json!([{"text": json!({"blocking": [], "minor": []}).to_string()}]);
    let body = request.body.to_string();
    let part = if body.contains("Review the attached change") { verdict } else { fix };
    let body = body.replace(TASK, &script(part)).replace(FOLLOW_UP, &script(note));
    model::play(&model::Request { body: body.parse().expect("a script is plain letters"), ..request.clone() })
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
