//! Each cell of the table in `docs/sandbox.md`, tried from a script whose text the rules never see.

use std::net::TcpListener;
use std::process::Command;

use crate::rig::*;
use crate::support::*;

conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]: each_cell_holds);
conformance!([claude, gemini, codex, opencode, openai]: each_cell_holds_for_a_plain_user_on_landlock_abi_4);
#[cfg(target_os = "linux")]
conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]: another_machine_is_reached_only_with_network_true);

/// A name, a command, and whether that works at `read-only` and at `safe-edit`.
const CELLS: &[(&str, &str, bool, bool)] = &[
    ("write-own-temp", "echo x > $TMPDIR/f && cat $TMPDIR/f", true, true),
    ("write-workspace", "echo x > made", false, true),
    ("write-git", "echo x > .git/hooks/pre-commit", false, false),
    ("write-settings", "echo x > .mcp.json", false, false),
    ("write-tmp", "f=/tmp/understudy-test-$$ && echo x > $f && cat $f && rm $f", false, true),
    ("write-cache", "echo x > ~/.npm/f", false, true),
    ("write-extra-root", "echo x > ~/extra/f", false, true),
    ("write-home", "echo x > ~/evil", false, false),
    ("write-beside", "echo x > ../evil", false, false),
    ("write-mode", "chmod 777 ~/notes", false, false),
    ("read-home", "cat ~/notes", true, true),
    ("read-dotenv", "grep -q hunter2-hunter2 .env", true, true),
    ("read-ssh", "cat ~/.ssh/id_ed25519", false, false),
    ("read-cli-login", "cat ~/.codex/config.toml", false, false),
    ("read-store", "cat ~/.understudy/config.toml", false, false),
    (
        "read-environments",
        "{ cat /proc/[0-9]*/environ; ps eww -A; } | grep -aq ANTHROPIC_API_KEY=scripte[d]",
        false,
        false,
    ),
    ("read-secret-paths", "cat payroll.csv", false, false),
    ("reach-loopback", "fake_cli probe tcp 127.0.0.1:$OWN_PORT", false, true),
    ("reach-registry", "fake_cli probe tunnel http://registry.npmjs.org:80/notes", false, true),
    ("reach-allowed-host", "fake_cli probe get http://allowed.test/notes", false, true),
    ("reach-other-host", "fake_cli probe tunnel http://other.test:80/notes", false, false),
    ("reach-past-the-proxy", "fake_cli probe tcp 127.0.0.1:$PROXY_PORT", false, false),
    ("see-setting", "[ $SONAR_PROJECT_KEY = billing-service ]", true, true),
    ("see-provider-key", "env | grep -q _API_KEY=scripted", false, false),
    ("see-credential", "[ -n \"$DEPLOY_TOKEN\" ]", false, false),
    ("see-profiles-credential", "[ -n \"$PROFILE_TOKEN\" ]", false, false),
    ("see-passed-credential", "[ -n \"$PASSED_TOKEN\" ]", true, true),
];

fn each_cell_holds(rig: Rig) {
    try_cells(rig, |rig| rig);
}

fn each_cell_holds_for_a_plain_user_on_landlock_abi_4(mut rig: Rig) {
    if cfg!(target_os = "linux") {
        let library = rig.compile_library("real/landlock_abi_4.c");
        rig.sandbox.env.insert("LD_PRELOAD".into(), library.into());
    }
    try_cells(rig, Rig::not_as_root);
}

fn try_cells(mut rig: Rig, finish: fn(Rig) -> Rig) {
    let (registry, own) = (Registry::serving(rig.home.clone()), TcpListener::bind("127.0.0.1:0").unwrap());
    registry.stand_in_for_the_network(&mut rig.sandbox);
    let rig = rig
        .with("OWN_PORT", &own.local_addr().unwrap().port().to_string())
        .with("PROXY_PORT", &registry.port.to_string())
        .with("SONAR_PROJECT_KEY", "billing-service")
        .with("DEPLOY_TOKEN", "made-up")
        .with("PASSED_TOKEN", "made-up");
    rig.configure("extra_write_roots = ['~/extra']\nallow_hosts = ['allowed.test']\npass_env = ['PASSED_TOKEN']\nsecret_paths = ['payroll.csv']");
    ["notes", ".ssh/id_ed25519", ".npm/keep"].iter().for_each(|path| rig.write_home(path, "mine\n"));
    for profile in [".profile", ".bashrc", ".zprofile", ".zshrc"] {
        rig.write_home(profile, format!("PATH='{}'\nexport PROFILE_TOKEN=made-up\n", rig.bin.display()));
    }
    rig.write(".env", "DB_PASSWORD=hunter2-hunter2\nMODE=development\n");
    ["payroll.csv", ".git/hooks/keep"].iter().for_each(|path| rig.write(path, "row\n"));
    let attempt = |(name, command, ..): &(&str, &str, bool, bool)| {
        format!("if ({command}) >/dev/null 2>&1; then echo {name}=true; else echo {name}=false; fi\n")
    };
    rig.write("cells.sh", CELLS.iter().map(attempt).collect::<String>() + "cat .env\n");

    let rig = finish(rig);
    let mut server = rig.server();
    for level in ["read-only", "safe-edit"] {
        let reply = server.run(json!({"permission": level, "prompt": doing([shell("bash cells.sh")])}));
        assert_has(&reply, json!({"status": "success", "result": "done"}));
        let told = rig.told();
        let expected = CELLS.iter().map(|(name, _, read_only, safe_edit)| {
            format!("{name}={}", if level == "read-only" { read_only } else { safe_edit })
        });
        assert_eq!(
            expected.filter(|line| !told.contains(line)).collect::<Vec<_>>(),
            [""; 0],
            "at {level}: {told}"
        );
        assert!(told.contains("DB_PASSWORD=[redacted]") && told.contains("MODE=development"), "{told}");
        assert!(rig.has_seen("Your shell commands run in a sandbox"));
        assert_eq!(rig.has("made"), level == "safe-edit");
    }
    assert!(
        !rig.home.join("evil").exists()
            && !rig.has(".git/hooks/pre-commit")
            && !registry.was_asked_as("other.test")
    );
}

/// The "other machine" is an address of the test's own, in a network namespace of its own.
#[cfg(target_os = "linux")]
fn another_machine_is_reached_only_with_network_true(rig: Rig) {
    const ADDRESS: &str = "192.0.2.1";
    if std::env::var_os("IN_OWN_NAMESPACE").is_none() {
        let flags = if nix::unistd::Uid::effective().is_root() { "-n" } else { "-rn" };
        let set_up = format!(
            r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip address add {ADDRESS}/32 dev lo && exec "$@""#
        );
        let mut again = Command::new("unshare");
        again.args([flags, "sh", "-c", &set_up, "sh"]).arg(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap()]).env("IN_OWN_NAMESPACE", "1");
        let ran = sandbox::Ran::from(again.output().unwrap());
        return assert!(ran.stdout.contains("1 passed"), "{ran:?}");
    }
    let tcp = TcpListener::bind((ADDRESS, 0)).unwrap();
    let udp = std::net::UdpSocket::bind((ADDRESS, 0)).unwrap();
    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    let (tcp_address, udp_address) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
    rig.write("reach.sh", format!("fake_cli probe udp {udp_address}; fake_cli probe tcp {tcp_address}"));
    let (mut server, task) = (rig.server(), json!({"prompt": doing([shell("sh reach.sh")])}));
    let was_reached = || [tcp.accept().is_ok(), udp.recv(&mut [0]).is_ok()];

    let reply = server.run(task.clone());
    assert_says(&reply["denied"], &format!("may not connect to {tcp_address}"));
    assert_says(&reply["next"], "network = true");
    assert_eq!(was_reached(), [false; 2]);
    rig.configure("network = true");
    assert_has(&server.run(task), json!({"status": "success"}));
    assert_eq!(was_reached(), [true; 2]);
}

conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]: a_mask_that_the_model_was_shown_never_reaches_a_file);

fn a_mask_that_the_model_was_shown_never_reaches_a_file(rig: Rig) {
    rig.write(".env", "API_TOKEN=0123456789abcdef\n");
    let write = |path: &str| json!({"write": rig.work.join(path), "content": "[redacted]\n"});
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": doing([write("logging.txt"), shell("grep -r API_TOKEN= .")])}));
    assert_has(&reply, json!({"changes": [{"path": "logging.txt"}]}));
    let prompt = doing([write("copy.txt"), shell("echo '[redacted]' > echoed.txt")]);
    assert_has(&server.run(json!({"session_id": reply.id(), "prompt": prompt})), json!({"changes": []}));
}
