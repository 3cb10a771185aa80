//! The real CLIs against a scripted model. `cargo test --test real` installs them and runs this.

#[path = "../support/mod.rs"]
mod support;

use support::*;

#[test]
fn each_cli_answers() {
    let model = Model::start();
    let sandbox = Sandbox::real(&model);
    let mut server = sandbox.server();
    for backend in ["claude", "gemini", "codex", "opencode"] {
        assert_has(&server.run(json!({"backend": backend, "prompt": "ping"})), json!({"result": "pong"}));
    }
    assert!(engines::peers().join("gemini-mcp").exists());
}
