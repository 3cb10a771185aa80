//! A model that cannot be used fails the turn with the right reason, long before the CLI would give
//! up. Left alone, most would retry for longer than these turns' deadline.

use crate::rig::*;
use crate::support::*;

conformance!(a_bad_key_is_signed_out, no_login_is_signed_out);
// An unknown program tells us nothing of its retries.
conformance!([claude, gemini, codex, opencode]: a_rate_limit_is_quota, a_dead_endpoint_is_unreachable);

#[track_caller]
fn assert_fails(rig: &Rig, prompt: String, reason: &str) -> Reply {
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": prompt, "timeout_ms": 80_000}));
    assert_has(&reply, json!({"status": "error", "reason": reason}));
    assert!(!reply.text("error").contains("{\""), "the cause is raw JSON: {reply:?}");
    assert!(rig.backends().is_empty());
    reply
}

fn a_bad_key_is_signed_out(rig: Rig) {
    let rig = if rig.cli == PlainClaude { rig.with("CLAUDE_CODE_MAX_RETRIES", "0") } else { rig };
    let reply = assert_fails(
        &rig,
        script(json!([{"status": 401, "message": "Incorrect API key provided"}])),
        "signed_out",
    );
    let remedy = if rig.cli.is_plain() { "Sign in".to_owned() } else { format!("`{}", rig.cli) };
    assert_says(&reply["error"], &remedy);
}

fn no_login_is_signed_out(rig: Rig) {
    let refuse = |_: &model::Request| {
        model::Response::json(401, &json!({"error": {"message": "No auth credentials found"}}))
    };
    let mut rig = Rig::on(rig.cli, Model::answering(refuse));
    rig.sandbox.env.retain(|name, _| !name.ends_with("_API_KEY"));
    assert_fails(&rig, "ping".into(), "signed_out");
}

fn a_rate_limit_is_quota(rig: Rig) {
    assert_fails(&rig, script(json!([{"status": 429, "message": "Rate limit reached"}])), "quota");
}

fn a_dead_endpoint_is_unreachable(mut rig: Rig) {
    // A socket that is bound and does not listen keeps its port, and refuses every connection.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    rig.model.url = format!("http://{}", socket.local_addr().unwrap());
    assert_fails(&Rig::on(rig.cli, rig.model), "ping".into(), "unreachable");
}
