use std::path::{Path, PathBuf};

use serde_json::Value;
use understudy::domain::{Agent, Permission};

use crate::{Home, parse};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/agent-forms")
}

#[test]
fn every_form_loads_as_labelled() {
    let expected: Value = understudy::files::read_json(&fixtures().join("expected.json")).unwrap();
    let files = expected["files"].as_object().unwrap();
    let agents: Vec<_> =
        files.iter().filter(|(_, file)| file["agent"] == true && file["duplicate_of"].is_null()).collect();
    let home = Home::reading(&[fixtures()]);
    assert_eq!((home.listed().len(), home.load().problems()), (agents.len(), &[][..]));
    for (path, file) in agents {
        let entry = home.find(file["name"].as_str().unwrap()).unwrap();
        let agent = &entry.agent;
        assert_eq!(entry.path, Some(fixtures().join(path)));
        assert_eq!(file["description"], agent.description);
        assert_eq!(*file.get("summary").unwrap_or(&file["description"]), entry.summary());
        assert_eq!(file["first_body_line"], agent.role.lines().next().unwrap());
        assert!(file.get("last_body_line").is_none_or(|line| line == agent.role.lines().last().unwrap()));
        assert_eq!(file["read_only"] == true, agent.permission == Some(Permission::ReadOnly), "{path}");
        let models = file["model"].as_array().cloned().unwrap_or_else(|| vec![file["model"].clone()]);
        assert_eq!(
            agent.models,
            models.iter().filter_map(Value::as_str).filter(|model| *model != "inherit").collect::<Vec<_>>()
        );
        assert_eq!(
            (file["backend"].as_str(), file["effort"].as_str()),
            (agent.backend.as_deref(), agent.effort.as_deref())
        );
        assert_eq!(file["timeout_mins"].as_u64().map(|minutes| minutes * 60_000), agent.timeout_ms);
        assert!(
            !(file["tools"].is_null() && file["denied_tools"].is_null()) || agent.tools.withheld.is_empty()
        );
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let words = |agent: Agent| Agent { role: agent.role.split_whitespace().collect(), ..agent };
    for entry in Home::reading(&[fixtures()]).load().entries() {
        let file = entry.path.as_ref().unwrap().file_name().unwrap().to_str().unwrap();
        let text = entry.source.replace("\r\n", "\n");
        let marked = format!("\u{FEFF}{text}");
        let variants = [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.replace('\n', "\r\n").into_bytes(),
            format!("\n\n{}", text.replace("---\n", "--- \n").trim_end()).into_bytes(),
            text.replace("\ntools:", "\nTOOLS:").replace("\npermission", "\nPermission").into_bytes(),
            text.replace("\n  - ", "\n\t- ")
                .replace("\n  edit", "\n\tedit")
                .replace("\n  bash", "\n\tbash")
                .replace("\n  read", "\n\tread")
                .replace("\n  grep", "\n\tgrep")
                .replace("\n  write", "\n\twrite")
                .replace("\n    \"*", "\n\t\t\"*")
                .into_bytes(),
        ];
        for (at, variant) in variants.iter().enumerate() {
            let home = Home::reading(&["a"]);
            home.write(&format!("a/{file}"), variant);
            let agent = home.find(&entry.agent.name).map(|entry| words(entry.agent));
            assert_eq!(agent, Ok(words(entry.agent.clone())), "{file}, variant {at}");
        }
    }
}

#[test]
fn the_built_in_agents_load_and_the_reviewers_cannot_write() {
    let catalog = Home::new().load();
    let read_only =
        catalog.entries().iter().filter(|entry| entry.agent.permission == Some(Permission::ReadOnly));
    assert_eq!(
        read_only.map(|entry| &entry.agent.name).collect::<Vec<_>>(),
        ["code-reviewer", "explorer", "security-checker"]
    );
    assert_eq!((catalog.entries().len(), catalog.problems()), (8, &[][..]));
    assert!(
        catalog
            .entries()
            .iter()
            .all(|entry| entry.path.is_none() && entry.summary() == entry.agent.description)
    );
}

#[test]
fn a_missing_description_is_the_first_prose() {
    for (body, expected) in [
        ("# Title\n\n```sh\n# code\n```\n\nFixes *all* `bugs`.\nMore.", "Fixes all bugs."),
        ("Title\n=====\n\n- First\n- Second", "First"),
        ("<!-- note -->\n# Only a title", "Only a title"),
    ] {
        assert_eq!(parse("x.md", body).unwrap().description, expected);
    }
}
