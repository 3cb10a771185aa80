use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Client, Sandbox, Value, assert_has, assert_says, json};

const HOSTS: [&str; 7] = ["cursor", "claude-desktop", "codex", "claude-code", "gemini", "vscode", "windsurf"];
const CURSOR: &str = ".cursor/mcp.json";
const CODEX: &str = ".codex/config.toml";
const GEMINI: &str = ".gemini/settings.json";

/// Runs `install`, and returns the first file that it names and what became of that.
#[track_caller]
fn install(sandbox: &Sandbox, args: &[&str]) -> (PathBuf, String) {
    let ran = sandbox.cli(&[&["install", "--json"], args].concat());
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let file = &ran.json()["files"][0];
    (file["path"].as_str().unwrap().into(), file["effect"].as_str().unwrap().to_owned())
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn entry(path: &Path) -> Value {
    let all: Value = match path.extension().unwrap() == "toml" {
        true => toml::from_str(&text(path)).unwrap(),
        false => jsonc_parser::parse_to_serde_value(&text(path), &Default::default()).unwrap(),
    };
    let servers = ["mcpServers", "mcp_servers", "servers"].iter().find_map(|key| all.get(key));
    servers.map_or(Value::Null, |servers| servers["understudy"].clone())
}

#[test]
fn every_host_gets_an_entry_that_serves_and_is_the_same_twice_and_can_be_removed() {
    let sandbox = Sandbox::new();
    for host in HOSTS {
        let (path, effect) = install(&sandbox, &[host]);
        let (first, ours) = (text(&path), entry(&path));
        assert!(effect == "added" && path.starts_with(&sandbox.home), "{host}");
        let mut command = sandbox.command(ours["command"].as_str().unwrap());
        command.args(ours["args"].as_array().unwrap().iter().flat_map(Value::as_str));
        assert_says(&Client::start(command).call("list_agents", json!({})).value, "code-reviewer");

        assert_eq!((install(&sandbox, &[host]).1, text(&path)), ("unchanged".into(), first));
        assert_eq!((install(&sandbox, &[host, "--remove"]).1, entry(&path)), ("removed".into(), Value::Null));
        assert_eq!(install(&sandbox, &[host, "--remove"]).1, "absent");
    }
}

#[test]
fn a_project_entry_goes_in_the_project_where_the_host_has_such_a_file() {
    let sandbox = Sandbox::bare();
    let files = [
        ("cursor", CURSOR),
        ("codex", CODEX),
        ("gemini", GEMINI),
        ("claude-code", ".mcp.json"),
        ("vscode", ".vscode/mcp.json"),
    ];
    for (host, file) in files {
        assert_eq!(install(&sandbox, &[host, "--project"]).0, sandbox.work.join(file));
    }
    assert!(sandbox.read(".vscode/mcp.json").unwrap().contains("\"servers\""));
    for host in ["claude-desktop", "windsurf"] {
        let ran = sandbox.cli(&["install", host, "--project"]);
        assert!(ran.code == Some(1) && ran.stderr.contains("Leave out --project"), "{ran:?}");
    }
}

#[test]
fn a_hosts_own_variables_and_folders_say_where_its_file_is() {
    let sandbox = Sandbox::bare().with("CODEX_HOME", "~/c").with("CLAUDE_CONFIG_DIR", "~/d");
    sandbox.write_home(".codeium/windsurf/other", "");
    let places = [
        ("codex", "c/config.toml"),
        ("claude-code", "d/.claude.json"),
        ("windsurf", ".codeium/windsurf/mcp_config.json"),
    ];
    for (host, file) in places {
        assert_eq!(install(&sandbox, &[host]).0, sandbox.home.join(file));
    }
}

#[test]
fn installing_and_removing_gives_back_the_file_as_it_was() {
    let jsonc = "// mine\n{\n\t\"theme\": 1e3, /* big */\n\t\"mcpServers\": {\n\t\t// docs\n\t\t\"docs\": {\"command\": \"d\"},\n\t},\n}\n";
    let cases = [
        ("cursor", CURSOR, jsonc),
        (
            "codex",
            CODEX,
            "# mine\nmodel = 'o3'  # best\n\n[mcp_servers.docs]\ncommand = 'd'\n\n[tui]\nx = 1\n# y = 2\n",
        ),
        ("codex", CODEX, "mcp_servers.docs.command = 'd'\n"),
        ("codex", CODEX, "# only a comment\n"),
        ("codex", CODEX, ""),
    ];
    let sandbox = Sandbox::bare();
    for (host, file, source) in cases {
        for source in [source.to_owned(), source.replace('\n', "\r\n")] {
            sandbox.write_home(file, &source);
            let (path, _) = install(&sandbox, &[host]);
            let edited = text(&path);
            assert_has(&entry(&path), json!({"args": ["serve"]}));
            assert!(source.lines().all(|line| edited.contains(line)), "{edited}");
            assert!(host != "codex" || edited.starts_with(&source), "{edited}");
            assert!(!source.contains('\r') || !edited.replace("\r\n", "").contains('\n'), "{edited:?}");
            install(&sandbox, &[host, "--remove"]);
            assert_eq!(text(&path), source);
        }
    }
}

#[test]
fn a_file_as_people_save_it_works_like_a_clean_one() {
    let utf16: Vec<u8> = "\u{feff}{\"kept\": 1}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&str, &str, &[u8]); 10] = [
        ("cursor", CURSOR, b""),
        ("cursor", CURSOR, b" \r\n"),
        ("cursor", CURSOR, b"// kept"),
        ("cursor", CURSOR, b"\xef\xbb\xbf{\"kept\": 1}"),
        ("cursor", CURSOR, &utf16),
        ("cursor", CURSOR, b"{\"kept\":1,\"mcpServers\":null}"),
        ("cursor", CURSOR, b"{\"mcpServers\":{},\"mcpServers\":{\"kept\":{}}}"),
        ("codex", CODEX, b"\xef\xbb\xbfkept = 1"),
        ("codex", CODEX, b"a = 1\n# kept"),
        ("codex", CODEX, b"mcp_servers = { kept = { command = 'd' } }\n"),
    ];
    let sandbox = Sandbox::bare();
    for (host, file, source) in cases {
        sandbox.write_home(file, source);
        let (path, _) = install(&sandbox, &[host]);
        assert_has(&entry(&path), json!({"args": ["serve"]}));
        install(&sandbox, &[host, "--remove"]);
        assert_eq!((text(&path).contains("kept"), entry(&path)), (source.len() > 3, Value::Null));
    }
}

#[test]
fn a_file_that_cannot_be_understood_is_left_alone_and_not_quoted() {
    let cases: [(&str, &str, &[u8], &str); 7] = [
        ("cursor", CURSOR, b"{\n\"a\": \"hunter2\" \"b\": 1}", "line 2"),
        ("cursor", CURSOR, b"{\"mcpServers\": {", "line 1"),
        ("cursor", CURSOR, b"[]", "top level"),
        ("cursor", CURSOR, b"{\"mcpServers\": []}", "mcpServers is not"),
        ("cursor", CURSOR, b"{\"a\": \"\xff\"}", "UTF-8"),
        ("codex", CODEX, b"a = 1\nkey = 'hunter2\n", "line 2"),
        ("codex", CODEX, b"[mcp_servers.understudy]\nenv = 'hunter2'\n", "env is not"),
    ];
    let sandbox = Sandbox::bare();
    for (host, file, source, cause) in cases {
        sandbox.write_home(file, source);
        for args in [&["install", host][..], &["install", host, "--remove"]] {
            let ran = sandbox.cli(args);
            assert!(
                ran.code == Some(1) && ran.stderr.contains(cause) && !ran.stderr.contains("hunter2"),
                "{ran:?}"
            );
            assert_eq!(fs::read(sandbox.home.join(file)).unwrap(), source);
        }
    }
}

#[test]
fn running_it_again_mends_the_command_and_keeps_what_the_user_added() {
    let sandbox = Sandbox::bare();
    let old = json!({"command": "npx", "args": ["-y", "understudy-mcp"], "envFile": ".env", "env": {"AGENT_TYPE": "codex"}});
    sandbox.write_home(CURSOR, json!({"mcpServers": {"understudy": old}}).to_string());
    let (path, effect) = install(&sandbox, &["cursor"]);
    assert_eq!(effect, "updated");
    assert_has(
        &entry(&path),
        json!({"command": sandbox.binary, "args": ["serve"], "envFile": ".env", "env": old["env"]}),
    );

    let old = "[mcp_servers.understudy]\ncommand = 'gone' # mine\nenv_vars = ['OWN']\n\
               [mcp_servers.understudy.env]\nAGENT_TYPE = 'claude'\n# the screen\n[tui]\n";
    sandbox.write_home(CODEX, old);
    let (path, _) = install(&sandbox, &["codex"]);
    assert_has(&entry(&path), json!({"command": sandbox.binary, "env": {"AGENT_TYPE": "claude"}}));
    assert!(entry(&path)["env_vars"][0] == "OWN" && text(&path).contains(" # mine\n"));
    install(&sandbox, &["codex", "--remove"]);
    assert_eq!(text(&path), "# the screen\n[tui]\n");
}

#[test]
fn the_wait_always_ends_before_the_hosts_own_limit() {
    let sandbox = Sandbox::bare();
    let timing = |host: &str, file: &str, old: Value| {
        sandbox.write_home(file, json!({"mcpServers": {"understudy": old}}).to_string());
        let ours = entry(&install(&sandbox, &[host]).0);
        json!([ours["timeout"], ours["env"]["UNDERSTUDY_WAIT_MS"]])
    };
    let wait = |ms: &str| json!({"UNDERSTUDY_WAIT_MS": ms});
    assert_eq!(timing("gemini", GEMINI, json!({})), json!([3_600_000, "3540000"]));
    assert_eq!(timing("gemini", GEMINI, json!({"env": wait("5000")})), json!([3_600_000, "5000"]));
    assert_eq!(timing("gemini", GEMINI, json!({"env": wait("7200000")})), json!([7_260_000, "7200000"]));
    assert_eq!(
        timing("gemini", GEMINI, json!({"timeout": 60_000, "env": wait("3540000")})),
        json!([60_000, "45000"])
    );
    assert_eq!(timing("claude-code", ".claude.json", json!({})), json!([null, null]));
    assert_eq!(
        timing("claude-code", ".claude.json", json!({"timeout": 600_000})),
        json!([600_000, "540000"])
    );
    assert_eq!(timing("cursor", CURSOR, json!({})), json!([null, null]));
    assert_has(
        &entry(&install(&sandbox, &["codex"]).0),
        json!({"tool_timeout_sec": 3600, "env": wait("3540000")}),
    );
}

#[test]
fn keys_are_forwarded_by_name_and_their_values_are_never_written() {
    let sandbox = Sandbox::bare().with("ANTHROPIC_API_KEY", "hunter2").with("LOCAL_KEY", "hunter2");
    let sandbox = sandbox.with_config("[backends.local]\nkind = 'openai'\napi_key_env = 'LOCAL_KEY'\n");
    for host in HOSTS {
        assert!(!text(&install(&sandbox, &[host]).0).contains("hunter2"), "{host}");
    }
    for name in ["ANTHROPIC_API_KEY", "LOCAL_KEY"] {
        assert_says(&entry(&sandbox.home.join(CODEX))["env_vars"], name);
        assert_eq!(entry(&sandbox.home.join(GEMINI))["env"][name], format!("${{{name}:-}}"));
    }
}

#[test]
fn a_host_is_told_where_the_terminals_state_is() {
    let sandbox = Sandbox::bare().with("UNDERSTUDY_HOME", "~/state");
    let ours = entry(&install(&sandbox, &["claude-desktop"]).0);
    assert_eq!(ours["env"], json!({"UNDERSTUDY_HOME": sandbox.home.join("state")}));
}

#[test]
fn an_entry_for_the_predecessor_is_pointed_out() {
    let sandbox = Sandbox::bare();
    sandbox.write_home(
        CURSOR,
        r#"{"mcpServers": {"old": {"command": "npx", "args": ["-y", "sub-agents-mcp"]}}}"#,
    );
    assert!(sandbox.cli(&["install", "cursor"]).stderr.contains("'old' still starts sub-agents-mcp"));
}

#[test]
fn the_examples_are_what_print_prints_and_printing_writes_nothing() {
    let sandbox = Sandbox::bare();
    let examples = [
        ("cursor", "cursor-mcp.json"),
        ("claude-desktop", "claude-desktop.json"),
        ("codex", "codex-config.toml"),
    ];
    for (host, example) in examples {
        let printed = sandbox.cli(&["install", host, "--print"]).stdout;
        let spellings = [json!(sandbox.binary).to_string(), format!("'{}'", sandbox.binary.display())];
        let printed =
            spellings.iter().fold(printed, |text, own| text.replace(own, "\"/usr/local/bin/understudy\""));
        assert_eq!(printed, text(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(example)));
    }
    assert_eq!(sandbox.home.read_dir().unwrap().count(), 1, "only .gitconfig");
}

#[cfg(unix)]
#[test]
fn a_linked_file_stays_a_link_with_its_mode_and_a_read_only_one_is_refused() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let sandbox = Sandbox::bare();
    let (link, real) = (sandbox.home.join(".claude.json"), sandbox.home.join("dotfiles/claude.json"));
    symlink("dotfiles/claude.json", &link).unwrap();
    install(&sandbox, &["claude-code"]);
    fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    install(&sandbox, &["claude-code", "--remove"]);
    assert!(link.is_symlink());
    assert_eq!((entry(&real), real.metadata().unwrap().permissions().mode() & 0o777), (Value::Null, 0o640));

    fs::set_permissions(&real, PermissionsExt::from_mode(0o444)).unwrap();
    assert!(sandbox.cli(&["install", "claude-code"]).stderr.contains("read-only"));
    assert_eq!(entry(&real), Value::Null);
}

#[cfg(unix)]
#[test]
fn a_package_managers_link_is_preferred_to_the_file_behind_it() {
    let sandbox = Sandbox::bare();
    sandbox.install("understudy", &sandbox.binary);
    assert_has(&entry(&install(&sandbox, &["cursor"]).0), json!({"command": sandbox.bin.join("understudy")}));
}
