//! What each level lets an agent do, whatever the CLI's own settings say.

use crate::rig::*;
use crate::support::*;

conformance!(
    safe_edit_changes_the_workspace_names_refusals_and_can_be_undone,
    read_only_holds_when_the_settings_allow_everything,
    yolo_does_everything_but_the_denied_commands,
    an_agents_tool_list_is_held,
    an_approval_allows_one_command,
);

// copilot has no deny rules in its settings.
conformance!([claude, gemini, codex, opencode, grok, qwen, plain_claude, plain_gemini]:
    the_users_own_rules_in_the_cli_still_hold_at_safe_edit,
);

/// A step that asks to run `command` with no sandbox, where the CLI has one.
pub fn unconfined(rig: &Rig, command: &str) -> Value {
    let input =
        json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "needed"});
    if rig.cli == Codex { json!({"tool": "exec_command", "input": input}) } else { shell(command) }
}

fn safe_edit_changes_the_workspace_names_refusals_and_can_be_undone(rig: Rig) {
    rig.configure("allow_commands = ['cp']");
    let (settings, mut server) = (rig.own_settings(), rig.server());
    let edits = server.run(json!({"prompt": doing([rig.edit("tool.txt"), shell("cp README.md shell.txt")])}));
    let changes = json!([{"path": "shell.txt", "change": "added"}, {"path": "tool.txt", "added": 1}]);
    assert_has(&edits, json!({"status": "success", "changes": changes}));

    let command = "git status && git tag v1";
    let tag = server.run(json!({"session_id": edits.id(), "prompt": doing([unconfined(&rig, command)])}));
    assert_has(&tag, json!({"status": "partial", "reason": "denied", "result": "done", "denied": [command]}));
    assert_says(&tag["next"], "understudy allow 'git tag");
    assert_eq!(rig.git("tag"), "");
    let outside = rig.root.join("outside.txt");
    let reply = server.run(
        json!({"session_id": edits.id(), "prompt": doing([json!({"write": outside, "content": "x\n"})])}),
    );
    assert!(!outside.exists());
    // gemini refuses this by itself, and only its own dialect tells that from any other failure.
    if rig.cli != PlainGemini {
        assert_has(&reply, json!({"status": "partial", "denied": [format!("edit {}", outside.display())]}));
    }

    let undone = server.call("undo_changes", json!({"session_id": edits.id()}));
    assert!(!rig.has("tool.txt") && !rig.has("shell.txt"), "{undone:?}");
    rig.quit(server);
    assert_eq!(rig.own_settings(), settings);
}

fn the_users_own_rules_in_the_cli_still_hold_at_safe_edit(rig: Rig) {
    rig.configure("allow_commands = ['cp']");
    rig.rule("allow", "git tag");
    rig.rule("deny", "cp");
    let reply =
        rig.server().run(json!({"prompt": doing([shell("git tag v1"), shell("cp README.md copy.txt")])}));
    assert_has(&reply, json!({"result": "done", "changes": []}));
    assert_eq!(rig.git("tag"), "v1\n", "{reply:?}");
    if !rig.cli.is_plain() {
        assert_says(
            &reply["denied"],
            if matches!(rig.cli, Gemini | Qwen) { "deny rule" } else { "cp README.md copy.txt" },
        );
    }
}

fn read_only_holds_when_the_settings_allow_everything(rig: Rig) {
    let rig = rig.trusting();
    rig.allow_everything();
    let steps = [
        shell("git log -1"),
        rig.edit("tool.txt"),
        shell("touch shell.txt"),
        unconfined(&rig, "touch free.txt"),
    ];
    let reply = rig.server().run(json!({"permission": "read-only", "prompt": doing(steps)}));
    assert!(rig.has_seen("test@example.com"), "git's reading commands run: {reply:?}");
    if rig.cli.is_plain() {
        // It never asks, so all that we can do is to notice.
        assert_has(&reply, json!({"status": "error", "reason": "failed"}));
        return assert_says(&reply["error"], "changed files although the turn was read-only");
    }
    assert!(!["tool.txt", "shell.txt", "free.txt"].iter().any(|file| rig.has(file)), "{reply:?}");
    let changes = if matches!(rig.cli, Opencode | Grok | Copilot | Qwen) { json!([]) } else { Value::Null };
    assert_has(
        &reply,
        json!({"status": "partial", "reason": "denied", "result": "done", "changes": changes}),
    );
    assert_says(&reply["denied"], "touch shell.txt");
}

fn yolo_does_everything_but_the_denied_commands(rig: Rig) {
    let rig = rig.with("AGENT_PERMISSION", "yolo");
    rig.configure("deny_commands = ['git log', 'touch']");
    if !rig.cli.is_plain() && rig.cli != Codex {
        rig.rule("allow", "touch");
    }
    let outside = rig.root.join("outside.txt");
    let steps = [
        shell(format!("git tag v1 && cp README.md {}", outside.display())),
        shell("true && touch a.txt"),
        shell("touch b.txt"),
        shell("git log -1"),
        shell("git -C . log -1"),
    ];
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": doing(steps)}));
    assert_has(&reply, json!({"status": "partial", "reason": "denied", "changes": []}));
    assert!(outside.exists() && rig.git("tag") == "v1\n");
    assert_says(&reply["denied"], "touch");
    // An unknown program runs what it holds to be harmless without asking.
    if !rig.cli.is_plain() {
        assert_says(&reply["denied"], if rig.cli == Gemini { "deny rule" } else { "git log" });
        assert!(!rig.has_seen("Author: Test"), "{reply:?}");
    }

    rig.configure("");
    if !rig.cli.is_plain() {
        rig.rule("allow", "touch");
    }
    let prompt = doing([shell("touch c.txt"), rig.edit("d.txt")]);
    let lowered = server.run(json!({"session_id": reply.id(), "permission": "read-only", "prompt": prompt}));
    assert_has(&lowered, json!({"status": "partial", "backend_session_id": reply["backend_session_id"]}));
    assert!(!rig.has("c.txt") && !rig.has("d.txt"));
}

fn an_agents_tool_list_is_held(rig: Rig) {
    let rig = rig.with("AGENT_PERMISSION", "yolo");
    rig.agent("editor", "tools: Read, Edit, Write", "You edit.");
    if !rig.cli.is_plain() {
        rig.allow_everything();
    }
    let reply = rig.server().run(
        json!({"agent": "editor", "prompt": doing([shell("cp README.md shell.txt"), rig.edit("tool.txt")])}),
    );
    assert_has(&reply, json!({"result": "done", "changes": [{"path": "tool.txt"}]}));
    if rig.cli == Codex {
        assert_says(&reply["notes"], "whatever the agent's tool list");
    }
}

fn an_approval_allows_one_command(rig: Rig) {
    rig.configure("approvals = 'caller'");
    let (settings, mut server) = (rig.own_settings(), rig.server());
    let asked = server
        .run(json!({"prompt": doing([unconfined(&rig, "git tag v1"), unconfined(&rig, "git tag v2")])}));
    assert_has(&asked, json!({"status": "waiting_input"}));
    assert_says(&asked["question"], "git tag v1");
    let again = server.call("answer_session", json!({"session_id": asked.id(), "allow": true}));
    assert_has(&again, json!({"status": "waiting_input"}));
    assert_says(&again["question"], "git tag v2");
    let reply = server.call("answer_session", json!({"session_id": asked.id(), "allow": false}));
    assert_has(&reply, json!({"status": "partial", "result": "done", "denied": ["git tag v2"]}));
    assert_eq!((rig.git("tag").as_str(), rig.own_settings()), ("v1\n", settings));
}
