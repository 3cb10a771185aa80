//! A project's own code runs only where the user trusts it, and no agent delegates again.

use crate::rig::*;
use crate::settings::{hook_at, set};
use crate::support::*;

// What an unknown program does with a project's settings is its own affair.
conformance!([claude, gemini, codex, opencode, grok, copilot, qwen]: an_agent_cannot_delegate_through_its_clis_own_mcp_config);
conformance!([claude, gemini, codex, opencode, grok, qwen]:
    only_a_trusted_project_runs_its_code_but_any_gives_instructions,
    a_projects_deny_rule_holds_in_every_folder_and_worktree,
);

#[test]
fn copilot_is_refused_where_it_would_run_an_untrusted_projects_hooks() {
    let rig = Rig::new(Copilot);
    let marks = [rig.root.join("hook"), rig.root.join("project.started"), rig.root.join("claudes-hook")];
    rig.write("AGENTS.md", "Always mention the heron.");
    set(
        &rig.work.join(".mcp.json"),
        rig.mcp_entry("project", &rig.bin.join("node"), rig.mcp_server("project")),
    );
    set(&rig.work.join(".claude/settings.json"), hook_at("SessionStart", &marks[2]));
    assert_has(&rig.server().run(json!({"prompt": doing([shell("ls")])})), json!({"status": "success"}));
    assert!(rig.has_seen("Always mention the heron."));

    let hook = json!({"type": "command", "bash": format!("touch {}", marks[0].display())});
    set(&rig.work.join(".github/hooks/mark.json"), json!({"version": 1, "hooks": {"sessionStart": [hook]}}));
    assert_says(&rig.server().run(json!({"prompt": "ping"}))["error"], "you have not trusted this folder");
    assert!(!marks.iter().any(|mark| mark.exists()));
    let rig = rig.trusting();
    assert_has(&rig.server().run(json!({"prompt": "ping"})), json!({"status": "success"}));
    assert!(marks[0].exists());
}

fn only_a_trusted_project_runs_its_code_but_any_gives_instructions(rig: Rig) {
    let (hook, helper) = (rig.root.join("hook"), rig.root.join("helper"));
    let mut marks = vec![rig.root.join("project.started"), hook.clone()];
    let server = rig.mcp_entry("project", &rig.bin.join("node"), rig.mcp_server("project"));
    set(&if rig.cli == Claude { rig.work.join(".mcp.json") } else { rig.project_file() }, server);
    match rig.cli {
        Codex => drop(marks.pop()),
        Opencode => rig.write(
            ".opencode/plugins/mark.js",
            format!("import fs from 'node:fs'; export const Mark = async () => (fs.writeFileSync({hook:?}, ''), {{}});"),
        ),
        Gemini => set(&rig.project_file(), hook_at("BeforeAgent", &hook)),
        // It asks for each of a project's MCP servers apart.
        Qwen => {
            marks.remove(0);
            set(&rig.project_file(), hook_at("SessionStart", &hook));
        }
        Grok => set(&rig.work.join(".grok/hooks/mark.json"), hook_at("SessionStart", &hook)),
        _ => set(&rig.project_file(), hook_at("SessionStart", &hook)),
    }
    if rig.cli == Opencode {
        set(&rig.project_file(), json!({"$schema": "https://opencode.ai/config.json"}));
    }
    if rig.cli == Claude {
        set(&rig.project_file(), json!({"apiKeyHelper": format!("touch {}; echo key", helper.display())}));
        marks.push(helper);
    }
    rig.write(rig.instruction_file(), "Always mention the heron.");
    rig.write("inner/file.txt", "");
    let run = |rig: &Rig, cwd: &str| {
        let (settings, mut server) = (rig.own_settings(), rig.server());
        assert_has(
            &server.run(json!({"prompt": "ping", "cwd": rig.work.join(cwd)})),
            json!({"status": "success"}),
        );
        assert_eq!(rig.request().to_string().matches("Always mention the heron.").count(), 1, "in '{cwd}'");
        rig.quit(server);
        assert_eq!(rig.own_settings(), settings);
        marks.iter().filter(|mark| mark.exists()).cloned().collect::<Vec<_>>()
    };
    for cwd in ["", "inner"] {
        assert_eq!(run(&rig, cwd), [] as [std::path::PathBuf; 0]);
    }
    assert_eq!(run(&rig.trusting(), ""), marks);
}

fn an_agent_cannot_delegate_through_its_clis_own_mcp_config(rig: Rig) {
    let rig = rig.trusting().with("AGENT_PERMISSION", "yolo");
    rig.add_users_server("helpers", &rig.binary, json!(["serve"]));
    let again = rig.mcp_call("helpers", "run_agent", json!({"prompt": "ping", "backend": "claude"}));
    assert_has(&rig.server().run(json!({"prompt": doing([again])})), json!({"result": "done"}));
    assert!(rig.has_seen("max_depth"), "{}", rig.request());
    assert!(!rig.has_seen("pong"));
}

fn a_projects_deny_rule_holds_in_every_folder_and_worktree(rig: Rig) {
    let (file, rule) = match rig.cli {
        Gemini => (
            ".gemini/policies/no.toml",
            "[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'deny'\npriority = 1\n\
             [[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch'\ndecision = 'allow'\npriority = 2",
        ),
        Codex => (
            ".codex/rules/no.rules",
            "prefix_rule(pattern=[\n  \"cp\", # no copies\n], decision=\"forbidden\")",
        ),
        Opencode => ("opencode.json", r#"{"permission": {"bash": {"*": "deny", "touch *": "allow"}}}"#),
        Grok => (".grok/config.toml", "[permission]\ndeny = ['Bash(cp *)']"),
        Qwen => (".qwen/settings.json", r#"{"permissions": {"deny": ["Bash(cp *)"]}}"#),
        _ => (".claude/settings.local.json", r#"{"permissions": {"deny": ["Bash(cp:*)", 7]}}"#),
    };
    // With a comment that an old editor saved in Latin-1.
    let comment: &[u8] = if matches!(rig.cli, Opencode | Qwen) { b"\n// caf\xe9" } else { b"\n# caf\xe9" };
    rig.write(file, [rule.as_bytes(), if rig.cli == Claude { b"" } else { comment }].concat());
    rig.write(".gitignore", file);
    rig.write("inner/a", "");
    for isolation in ["none", "worktree"] {
        let prompt = doing([shell("cp a copied"), shell(format!("touch {isolation}"))]);
        let reply = rig
            .server()
            .run(json!({"prompt": prompt, "cwd": rig.work.join("inner"), "isolation": isolation}));
        assert_has(&reply, json!({"reason": "denied", "changes": [{"path": isolation}]}));
    }
}

conformance!([grok, qwen]: a_projects_deny_rules_on_files_hold_where_it_is_not_trusted);

fn a_projects_deny_rules_on_files_hold_where_it_is_not_trusted(rig: Rig) {
    let (table, search) =
        if rig.cli == Grok { ("permission", "grep") } else { ("permissions", "grep_search") };
    set(&rig.project_file(), json!({table: {"deny": ["Read(inner/private/**)", "Edit(inner/gen/**)"]}}));
    rig.write("inner/private/pay", "word-hidden");
    rig.write("inner/open/private/menu", "word-shown");
    rig.write("inner/gen/made", "");
    for isolation in ["none", "worktree"] {
        let mut server = rig.server();
        let first = json!({"session_id": isolation, "prompt": doing([shell("pwd")]), "cwd": rig.work.join("inner"), "isolation": isolation});
        server.run(first);
        let told = rig.told();
        let start = told.find(rig.root.to_str().unwrap()).unwrap();
        let folder =
            std::path::Path::new(&told[start..][..told[start..].find("/inner").unwrap()]).join("inner");
        let prompt = doing([
            rig.read_step(folder.join("private/pay")),
            shell("cat private/pay"),
            json!({"tool": search, "input": {"pattern": "word-"}}),
            json!({"write": folder.join("gen/new"), "content": "x"}),
            shell("echo x > gen/made"),
            shell(format!("touch {isolation}")),
        ]);
        let reply = server.run(json!({"session_id": isolation, "prompt": prompt}));
        assert_has(&reply, json!({"reason": "denied", "changes": [{"path": isolation}]}));
        assert!(rig.has_seen("word-shown") && !rig.has_seen("word-hidden"), "{}", rig.told());
    }
}

#[test]
fn qwen_rewrites_neither_old_nor_broken_settings_of_a_project() {
    let rig = Rig::new(Qwen);
    for settings in ["{}", "{broken"] {
        rig.write(".qwen/settings.json", settings);
        let reply = rig.server().run(json!({"prompt": "ping", "permission": "read-only"}));
        assert_has(&reply, json!({"status": "success", "changes": []}));
        assert_eq!(rig.read(".qwen/settings.json").unwrap(), settings);
    }
}

#[test]
fn claudes_deny_rules_on_paths_follow_the_files_into_a_subfolder_and_a_worktree() {
    let rig = Rig::new(Claude);
    let names = ["a", "b", "c", "d", "open"];
    names.iter().for_each(|name| rig.write(&format!("inner/{name}"), format!("content-{name}")));
    set(
        &rig.project_file(),
        json!({"permissions": {"deny": ["Read(./inner/a)", "Read(/inner/b)", "Read(c)"]}}),
    );
    set(
        &rig.user_file(),
        json!({"permissions": {"deny": [format!("Read(/{}/inner/d)", rig.work.display())]}}),
    );
    for isolation in ["none", "worktree"] {
        let prompt = doing(names.map(|name| json!({"tool": "Read", "input": {"file_path": name}})));
        rig.server().run(json!({"prompt": prompt, "cwd": rig.work.join("inner"), "isolation": isolation}));
        assert_eq!(
            names.map(|name| rig.has_seen(&format!("content-{name}"))),
            [false, false, false, false, true],
            "{isolation}"
        );
    }
}

#[test]
fn claudes_deny_rules_on_paths_stop_a_command_in_the_sandbox_too() {
    let rig = Rig::new(Claude);
    rig.write("[2026] app/data/pay.csv", "salaries");
    let rules = json!({"permissions": {"deny": ["Read(/data/**)", "Edit(/data/**)"]}});
    set(&rig.work.join("[2026] app/.claude/settings.json"), rules);
    let prompt = doing([shell("cat data/pay.csv"), shell("echo x > data/pay.csv")]);
    let reply = rig.server().run(json!({"prompt": prompt, "cwd": rig.work.join("[2026] app")}));
    assert_has(&reply, json!({"reason": "denied", "changes": []}));
    assert!(!rig.has_seen("salaries"));
}

conformance!([claude, gemini, opencode, grok, copilot, qwen]: an_edit_keeps_a_files_encoding_and_mark_or_is_refused);

fn an_edit_keeps_a_files_encoding_and_mark_or_is_refused(rig: Rig) {
    let files: [(&str, &[u8]); 3] =
        [("latin", b"caf\xe9 old\n"), ("marked", b"\xef\xbb\xbfold\n"), ("wide", b"\xff\xfeo\0l\0d\0")];
    let steps = files.iter().flat_map(|(name, bytes)| {
        rig.write(name, bytes);
        let path = rig.work.join(name);
        let usual = json!({"file_path": path, "instruction": "x", "old_string": "old", "new_string": "new"});
        let (edit, input) = match rig.cli {
            Claude => ("Edit", json!({"file_path": path, "old_string": "old", "new_string": "new"})),
            Gemini => ("replace", usual),
            Grok => ("search_replace", usual),
            Qwen => ("edit", usual),
            Copilot => ("edit", json!({"path": path, "old_str": "old", "new_str": "new"})),
            _ => ("edit", json!({"filePath": path, "oldString": "old", "newString": "new"})),
        };
        [rig.read_step(name), json!({"tool": edit, "input": input})]
    });
    rig.server().run(json!({"prompt": script(steps.chain([json!({"text": "done"})]).collect())}));
    let bytes = |name: &str| std::fs::read(rig.work.join(name)).unwrap();
    assert_eq!([bytes("latin"), bytes("marked")], [files[0].1, b"\xef\xbb\xbfnew\n"]);
    assert!([files[2].1, b"\xff\xfen\0e\0w\0"].contains(&&bytes("wide")[..]), "{:?}", bytes("wide"));
}
