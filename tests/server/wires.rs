//! A CLI's message with a part missing never counts in the CLI's favour.

use crate::*;

#[test]
fn a_claude_that_does_not_confirm_our_hook_is_given_no_task() {
    let sandbox = Sandbox::new().with("FAKE_IGNORES_HOOKS", "1");
    let reply = sandbox.server().run(json!({"prompt": "hi"}));
    assert_says(&reply["error"], "did not confirm the hook");
    assert!(sandbox.fake_log().iter().all(|entry| entry.get("prompt").is_none()));
}

#[test]
fn claudes_request_with_no_command_is_refused_at_every_level() {
    let sandbox = Sandbox::new().with("AGENT_PERMISSION", "yolo");
    let reply = sandbox.server().run(json!({"prompt": script(json!([{"shell": null}, {"text": "ok"}]))}));
    assert_has(&reply, json!({"status": "partial", "denied": ["tool call that could not be read"]}));
    let log = sandbox.fake_log();
    let decision = log.iter().find_map(|entry| entry.get("decision")).unwrap();
    assert_has(decision, json!({"hookSpecificOutput": {"permissionDecision": "deny"}}));
}

#[test]
fn codexs_request_with_no_command_is_refused_at_every_level() {
    let sandbox = Sandbox::bare().with_fake("codex").with("AGENT_PERMISSION", "yolo");
    let request =
        json!({"method": "item/commandExecution/requestApproval", "params": {"itemId": "1", "cwd": "/"}});
    let reply = sandbox.server().run(json!({"prompt": script(json!([{"ask": request}, {"text": "ok"}]))}));
    assert_has(&reply, json!({"status": "partial", "denied": ["tool call that could not be read"]}));
    assert!(sandbox.fake_log().contains(&json!({"decision": "decline"})));
}
