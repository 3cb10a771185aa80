//! A project's own code runs only where the user trusts it, and no agent delegates again.

use crate::rig::*;
use crate::settings::{hook_at, set};
use crate::support::*;

// What an unknown program does with a project's settings is its own affair.
conformance!([claude, gemini, codex, opencode]:
    only_a_trusted_project_runs_its_code_but_any_gives_instructions,
    an_agent_cannot_delegate_through_its_clis_own_mcp_config,
    a_projects_deny_rule_holds_in_every_folder_and_worktree,
);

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
            "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'cp'\ndecision = 'deny'\npriority = 1",
        ),
        Codex => (".codex/rules/no.rules", r#"prefix_rule(pattern=["cp"], decision="forbidden")"#),
        Opencode => ("opencode.json", r#"{"permission": {"bash": {"*": "deny", "touch *": "allow"}}}"#),
        _ => (".claude/settings.local.json", r#"{"permissions": {"deny": ["Bash(cp:*)", 7]}}"#),
    };
    rig.write(file, rule);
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
