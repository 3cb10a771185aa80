use understudy::domain::{Agent, Isolation};

use crate::{parse, with_header};

/// The level, then each withheld kind after `-`, each only command after `+`, and each denied one after `!`.
fn limits(agent: Agent) -> String {
    let level = agent.permission.map(|level| level.to_string());
    let withheld = agent.tools.withheld.iter().map(|kind| format!("-{kind}"));
    let only = agent.tools.only_commands.iter().flatten().map(|rule| format!("+{rule}"));
    let denied = agent.tools.deny_commands.iter().map(|rule| format!("!{rule}"));
    level.into_iter().chain(withheld).chain(only).chain(denied).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_dialect_becomes_a_level_and_tool_limits() {
    const READER: &str = "read-only -search -edit -shell -web -mcp";
    for (header, expected) in [
        ("color: red", ""),
        ("tools: '*'", ""),
        ("tools: *", ""),
        ("tools: []", "read-only -read -search -edit -shell -web -mcp"),
        ("tools: Read", READER),
        ("tools: Read Grep Bash", "-edit -web -mcp"),
        ("tools: [read_file, replace, google_web_search, mcp_docs_find]", "-search -shell"),
        ("tools: [search/codebase, edit/editFiles, execute/getTerminalOutput, github/*]", "-shell -web"),
        ("tools: [Agent(a, Bash), Read]", READER),
        ("tools: Read, Bash(git diff:*), Bash(ls *)", "-search -edit -web -mcp +git diff +ls"),
        ("tools: Read, Bash(ls), Bash", "-search -edit -web -mcp"),
        ("tools: Read, Write\ndisallowedTools: Write", READER),
        ("disallowedTools: Write, Bash(git push:*), mcp__docs, Task", "-edit -mcp !git push"),
        ("tools: {write: false, webfetch: false}", "-edit -web"),
        ("tools: {'*': false, read: true}", READER),
        ("permission: {edit: ask, bash: {'*': deny, 'git log*': allow}}", "-edit +git log"),
        ("permission: {bash: {'*': allow, 'rm -rf *': deny}}", "!rm -rf"),
        ("permission: {bash: {'ls': allow, '*': deny}}", "-shell"),
        ("readonly: true\npermission: {edit: {'docs/**': deny}}", "read-only"),
        (
            "permission: {'*': deny, read: allow, bash: {'rm *': deny}}",
            "read-only -search -edit -shell -web -mcp !rm",
        ),
        ("permission: yolo\nreadonly: yes", "read-only"),
        ("permission: Read_Only", "read-only"),
        ("readonly: false", ""),
        ("permissionMode: acceptEdits", "safe-edit"),
        ("permissionMode: bypassPermissions", "yolo"),
        ("capabilities: read_only", "read-only"),
        ("Tools: read", READER),
        ("tools:Read", READER),
        ("tools = Read", READER),
        ("name: x\n\ttools: Read", READER),
        ("name: x\n  tools: Read", READER),
        ("  name: x\n  tools: Read", READER),
        ("tools:\n\t- Read", READER),
        ("tools:\n- Read\ndescription: a: b", READER),
        ("tools: Read\ntools: Read, Write", READER),
        ("description: a: b\nREAD-ONLY: true", "read-only"),
        ("description: |\n  tools: Read", ""),
    ] {
        assert_eq!(with_header(header).map(limits).as_deref(), Ok(expected), "{header}");
    }
    let codex =
        "developer_instructions = 'Go.'\nsandbox_mode = 'workspace-write'\n[features]\nshell_tool = false";
    assert_eq!(parse("x.toml", codex).map(limits).unwrap(), "safe-edit -shell");
}

#[test]
fn what_cannot_be_read_refuses_the_file_and_names_the_cause() {
    for (header, cause) in [
        ("permission: raed-only", "permission is 'raed-only'"),
        ("permission:", "permission is"),
        ("permission: {edit: perhaps}", "allow, ask or deny"),
        ("readonly: maybe", "true or false"),
        ("tools:", "[] for none"),
        ("tools: 3", "a list of tool names"),
        ("tools: [Read, Grep", "'tools' is not valid YAML"),
        ("tools: Bash(git diff", "a list of tool names"),
        ("tools: Read, Edit(docs/**)", "cannot be enforced"),
        ("disallowedTools: Bash(curl | sh)", "shell syntax"),
        ("disallowedTools: Wirte", "misspelt tool"),
        ("permision: read-only", "misspelt restriction"),
        ("description: a: b\ntool: Read", "misspelt restriction"),
        ("description:\n  readonly: true", "indented under"),
        ("description: |\n    Text.\n  readonly: true", "not valid YAML"),
        ("isolation: container", "none, worktree"),
        ("timeout_ms: soon", "a whole number"),
        ("max_steps: 0", "a whole number"),
        ("disable: true", "switched off"),
    ] {
        let message = with_header(header).expect_err(header);
        assert!(message.contains(cause) && message.contains("x.md"), "{header}: {message}");
    }
    for (file, content, cause) in [
        ("x.md", &b"---\ntools: Read\n\nBody."[..], "never closed"),
        ("x.md", b"# Title\n---\ntools: Read\n---\nBody.", "outside a header"),
        ("x.md", b"name: x\nreadonly: true\n\nBody.", "outside a header"),
        ("x.md", b"---\nname: x\n---\n", "no instructions"),
        ("x.md", b"caf\xe9", "Save it as UTF-8"),
        ("x.md", b"a\0b\0", "Save it as UTF-8"),
        ("x.md", &vec![b'a'; 2 << 20], "larger than 1 MiB"),
        ("x.toml", b"name = 'x'\nsandbox_mode = read-only", "Line 2 is not TOML"),
    ] {
        let message = parse(file, content).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn deep_or_expanding_headers_are_refused() {
    let aliases: String = (1..40).map(|at| format!("\n  - &a{at} [*a{0}, *a{0}]", at - 1)).collect();
    for value in [
        "[".repeat(30_000),
        format!("{}{}", "[".repeat(1500), "]".repeat(1500)),
        format!("\n  - &a0 x{aliases}"),
    ] {
        assert!(with_header(&format!("tools: {value}")).is_err());
        assert!(parse("x.toml", format!("tools = {value}")).is_err());
    }
}

#[test]
fn our_own_keys_are_read_and_servers_are_only_named() {
    let header = "backend: codex\nmodel: a | b\neffort: high\ntimeout_ms: '5000'\nmaxTurns: 4\nisolation: Worktree\n\
        mcpServers:\n  - docs\n  - db: {command: never-run}";
    let expected = Agent {
        name: "x".into(),
        description: "Body.".into(),
        role: "Body.\n".into(),
        backend: Some("codex".into()),
        models: vec!["a".into(), "b".into()],
        effort: Some("high".into()),
        timeout_ms: Some(5000),
        max_steps: Some(4),
        isolation: Some(Isolation::Worktree),
        mcp_servers: vec!["docs".into(), "db".into()],
        ..Agent::default()
    };
    assert_eq!(with_header(header), Ok(expected));
}
