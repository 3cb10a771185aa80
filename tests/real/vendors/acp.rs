//! The CLIs that speak ACP. The first case records the streams that their dialects are tested on.

use super::recording::run_recorded;
use crate::rig::*;
use crate::settings::set;
use crate::support::*;

conformance!([gemini, opencode, grok, copilot, qwen]: a_turn_with_a_command_an_edit_and_a_refusal);

fn a_turn_with_a_command_an_edit_and_a_refusal(rig: Rig) {
    let steps = [
        json!({"think": "First a file.", "text": "I begin.", "shell": "touch a.txt"}),
        rig.edit("b.txt"),
        shell("git tag v1"),
    ];
    let reply = run_recorded(&rig, "calls", "", json!({"prompt": doing(steps)}));
    assert_has(
        &reply,
        json!({"result": "done", "changes": [{"path": "a.txt"}, {"path": "b.txt"}], "denied": ["git tag v1"]}),
    );
}

#[test]
fn opencode_with_no_provider_does_not_send_the_project_to_a_hosted_model() {
    let rig = Rig::new(Opencode)
        .with("OPENAI_API_KEY", "")
        .with("ANTHROPIC_API_KEY", "")
        .with("GEMINI_API_KEY", "");
    // Should it try, it gets no further than this listener.
    let gate = Gate::new();
    let rig =
        rig.with("HTTPS_PROXY", &format!("http://127.0.0.1:{}", gate.port)).with("NO_PROXY", "127.0.0.1");
    std::fs::remove_file(rig.user_file()).unwrap();
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": "ping"}));
    assert_has(&reply, json!({"reason": "signed_out"}));
    assert_says(&reply["error"], "hosted model");
}

#[test]
fn the_user_is_told_that_geminis_own_sandbox_is_off() {
    let rig = Rig::new(Gemini);
    set(&rig.user_file(), json!({"tools": {"sandbox": true}}));
    let reply = rig.server().run(json!({"prompt": "ping"}));
    assert_has(&reply, json!({"status": "success"}));
    assert_says(&reply["notes"], "own sandbox is off");
}
