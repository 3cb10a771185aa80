use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::sandbox::Ran;
use crate::support::{Client, Gate, Sandbox, Value, assert_has, json, script};

/// A loopback registry with the packages of this build. It ends when its stdin closes with us.
static REGISTRY: LazyLock<(String, Child)> = LazyLock::new(|| {
    let (root, packed) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let platform = format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH);
    let platform = platform.replace("macos", "darwin").replace("x86_64", "x64").replace("aarch64", "arm64");
    let mut build = Command::new("node");
    build
        .arg(root.join("npm/build.mjs"))
        .arg(packed.path())
        .arg(format!("{platform}={}", env!("CARGO_BIN_EXE_understudy")));
    // Another platform's package, which npm must pass over.
    assert!(build.arg("win32-x64=LICENSE").current_dir(root).status().unwrap().success());

    let mut serve = Command::new("node");
    serve.arg(root.join("tests/package/registry.mjs")).current_dir(&packed);
    let mut server =
        serve.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    (BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap(), server)
});

fn with_npm() -> Sandbox {
    let sandbox =
        Sandbox::new().with("npm_config_registry", &REGISTRY.0).with("npm_config_update_notifier", "false");
    ["node", "npm", "npx"].iter().for_each(|name| sandbox.install(name, &which::which(name).unwrap()));
    sandbox.with("npm_config_audit", "false")
}

fn npx(sandbox: &Sandbox, args: &[&str]) -> Command {
    let mut command = sandbox.command("npx");
    command.args(["-y", "understudy-mcp"]).args(args);
    command
}

fn ran(mut command: Command) -> Ran {
    command.output().unwrap().into()
}

fn registered(sandbox: &Sandbox) -> PathBuf {
    let file: Value =
        serde_json::from_slice(&std::fs::read(sandbox.home.join(".cursor/mcp.json")).unwrap()).unwrap();
    file["mcpServers"]["understudy"]["command"].as_str().unwrap().into()
}

#[track_caller]
fn assert_delegates(server: Command) {
    let reply = Client::start(server).run(json!({"agent": "explorer", "prompt": "ping"}));
    assert_has(&reply.value, json!({"status": "success", "agent": "explorer", "result": "pong"}));
}

#[test]
fn a_host_delegates_through_npx_and_nothing_outlives_it() {
    let sandbox = with_npm();
    assert_delegates(npx(&sandbox, &[]));
    sandbox.assert_falls_quiet();
    assert_eq!(ran(npx(&sandbox, &["--no-such-flag"])).code, Some(2));
}

#[test]
fn what_install_registers_from_npx_outlives_its_cache() {
    let sandbox = with_npm();
    assert_eq!(ran(npx(&sandbox, &["install", "cursor"])).code, Some(0));
    std::fs::remove_dir_all(sandbox.home.join(".npm")).unwrap();
    assert_eq!(registered(&sandbox), sandbox.home.join(".understudy/bin/understudy"));
    assert_delegates(sandbox.command(registered(&sandbox)));
}

#[test]
fn a_global_install_is_registered_in_place_and_its_launcher_passes_signals_both_ways() {
    let (sandbox, gate) = (with_npm(), Gate::new());
    let prefix = sandbox.home.join(".npm-global");
    let mut npm = sandbox.command("npm");
    assert!(
        npm.args(["install", "-g", "understudy-mcp", "--prefix"]).arg(&prefix).status().unwrap().success()
    );
    let launcher = || sandbox.command(prefix.join("bin/understudy"));
    assert!(launcher().args(["install", "cursor"]).status().unwrap().success());
    assert!(registered(&sandbox).starts_with(&prefix));
    assert_eq!(prefix.join("lib/node_modules/understudy-mcp/node_modules").read_dir().unwrap().count(), 1);

    let mut host = Client::start(launcher());
    host.begin("run_agent", json!({"prompt": script(json!([gate.step()]))}));
    let backend = gate.arrival();
    kill(Pid::from_raw(host.child.id().cast_signed()), Signal::SIGTERM).unwrap();
    backend.assert_dies();
    sandbox.assert_falls_quiet();

    let mut host = Client::start(launcher());
    let is_binary = |(_, args): &(u32, String)| Path::new(args) == registered(&sandbox);
    crate::support::sandbox::kill(sandbox.processes().into_iter().find(is_binary).unwrap().0);
    assert_eq!(host.child.wait().unwrap().signal(), Some(Signal::SIGKILL as i32));
}

#[test]
fn a_missing_binary_is_explained() {
    let sandbox = with_npm();
    let mut npm = sandbox.command("npm");
    assert!(
        npm.args(["install", "--prefix", ".", "--omit=optional", "understudy-mcp"])
            .status()
            .unwrap()
            .success()
    );
    let failed = ran(sandbox.command(sandbox.work.join("node_modules/.bin/understudy")));
    assert!(failed.code == Some(1) && failed.stderr.contains("without --omit=optional"), "{failed:?}");
}
