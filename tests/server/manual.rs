//! The reference pages say what the code does. `UPDATE_DOCS=1` rewrites their generated parts.

use std::path::Path;

use clap::CommandFactory;
use strum::VariantArray;
use understudy::cli::Cli;
use understudy::mcp::tools::{ParameterKind, Tool};

use crate::*;

const MARK: &str = "<!-- Generated from the code: UPDATE_DOCS=1 cargo test manual -->\n";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn page(name: &str) -> String {
    std::fs::read_to_string(root().join(name)).unwrap().replace("\r\n", "\n")
}

/// A page's generated part runs from the mark to its end.
#[track_caller]
fn assert_ends_with(name: &str, generated: &str) {
    let current = page(name);
    let wanted = format!("{}{MARK}{generated}", current.split_once(MARK).unwrap().0);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(root().join(name), wanted).unwrap();
    }
    assert!(current == wanted, "{name} is out of date: run `UPDATE_DOCS=1 cargo test manual`");
}

#[test]
fn the_tool_reference_is_current() {
    let mut text = String::new();
    for tool in Tool::VARIANTS {
        text += &format!("\n### `{tool}`\n\n{}\n\n| Parameter | Type | |\n|---|---|---|\n", tool.about());
        let is_shared = |name| {
            *tool == Tool::RunAgents
                && name != "wait_ms"
                && Tool::RunAgent.parameters().iter().any(|other| other.name == name)
        };
        for parameter in tool.parameters().into_iter().filter(|parameter| !is_shared(parameter.name)) {
            let kind = match parameter.kind {
                ParameterKind::Text => "string".to_owned(),
                ParameterKind::Number => "integer".to_owned(),
                ParameterKind::Amount => "number".into(),
                ParameterKind::Flag => "boolean".to_owned(),
                ParameterKind::Texts => "strings".to_owned(),
                ParameterKind::Object | ParameterKind::Json => "object".to_owned(),
                ParameterKind::Tasks => "objects, each with any of `run_agent`'s task fields".to_owned(),
                ParameterKind::Choice(words) => format!("`{}`", words.join("`, `")),
            };
            let required = if tool.required().contains(&parameter.name) { "Required." } else { "" };
            text += &format!("| `{}` | {kind} | {required}{} |\n", parameter.name, parameter.about);
        }
    }
    assert_ends_with("docs/tools.md", &text);
}

#[test]
fn the_command_reference_is_current() {
    let mut cli = Cli::command();
    cli.build();
    let commands =
        cli.get_subcommands_mut().filter(|command| !command.is_hide_set() && command.get_name() != "help");
    let section = |command: &mut clap::Command| {
        format!("\n### `{}`\n\n```text\n{}```\n", command.get_name().to_owned(), command.render_help())
    };
    assert_ends_with("docs/command-line.md", &commands.map(section).collect::<String>());
}

#[test]
fn every_config_key_is_documented() {
    let pages = ["configuration", "backends", "openai-backend"];
    let manual = pages.map(|name| page(&format!("docs/{name}.md"))).concat();
    for unknown in ["nonsense = 1", "[backends.x]\nnonsense = 1", "[mcp_servers.x]\nnonsense = 1"] {
        let complaint = Sandbox::bare().with_config(unknown).cli(&["agents"]).stderr;
        let keys = complaint.split_once("expected one of").unwrap().1.split('`').skip(1).step_by(2);
        // As code, as a key in an example, or as the name of a table: not as a word in a sentence.
        let forms = |key: &str| [format!("`{key}`"), format!("\n{key} ="), format!("[{key}.")];
        let missing: Vec<_> =
            keys.filter(|key| !forms(key).iter().any(|form| manual.contains(form))).collect();
        assert_eq!(missing, [""; 0], "these keys are not in the manual");
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let pages = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for path in pages.chain(["README.md", "CONTRIBUTING.md"].map(|name| root().join(name))) {
        let text = std::fs::read_to_string(&path).unwrap();
        for event in pulldown_cmark::Parser::new(&text) {
            if let pulldown_cmark::Event::Start(pulldown_cmark::Tag::Link { dest_url, .. }) = event {
                let target = path.parent().unwrap().join(dest_url.split('#').next().unwrap());
                assert!(dest_url.contains("://") || target.exists(), "{}: {dest_url}", path.display());
            }
        }
    }
}
