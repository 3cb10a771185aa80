//! The bundle for Claude Desktop. It is started here as its manifest says; the app itself is not at hand.

use crate::support::sandbox::Ran;
use crate::support::{Client, Sandbox, Value, assert_has, engines, json, script};

#[test]
fn the_bundle_unpacks_to_a_server_that_takes_a_task() {
    let sandbox = Sandbox::new();
    sandbox.install("node", &engines::clis().join("node"));
    sandbox.install("mcpb", &engines::installed("mcpb", &["@anthropic-ai/mcpb@2.1.2"], &[]).join("mcpb"));
    let run = |program: &str, args: &[&str]| {
        let ran: Ran =
            sandbox.command(program).current_dir(&sandbox.root).args(args).output().unwrap().into();
        assert_eq!(ran.code, Some(0), "{ran:?}");
    };
    // Packing all of a debug build would take long.
    sandbox.install_script("launcher", &format!("exec '{}' \"$@\"", sandbox.binary.display()));
    let build = format!("linux-x64={}", sandbox.bin.join("launcher").display());
    run("node", &[concat!(env!("CARGO_MANIFEST_DIR"), "/npm/bundle.mjs"), "dist", &build]);
    run("mcpb", &["unpack", "dist/understudy-linux-x64.mcpb", "unpacked"]);

    let folder = sandbox.root.join("unpacked");
    let manifest: Value = std::fs::read_to_string(folder.join("manifest.json")).unwrap().parse().unwrap();
    assert_has(
        &manifest,
        json!({"version": env!("CARGO_PKG_VERSION"), "server": {"mcp_config": {"args": ["serve"]}}}),
    );
    let program = manifest["server"]["mcp_config"]["command"]
        .as_str()
        .unwrap()
        .replace("${__dirname}", folder.to_str().unwrap());
    let mut command = sandbox.command(program);
    command.arg("serve");
    assert_has(
        &Client::start(command).run(json!({"prompt": script(json!([{"text": "packed"}]))})),
        json!({"result": "packed"}),
    );
}
