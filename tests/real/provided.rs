//! What a CLI tells its model to use, and what the user has written for it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use regex::Regex;

use crate::rig::*;
use crate::support::model::{Request, play_step};
use crate::support::*;
use crate::vendors::recording::in_utf16;

conformance!([claude, gemini, opencode, grok, copilot, qwen]:
    a_skill_and_its_files_can_be_used_and_instructions_in_utf16_arrive,
    long_output_that_the_cli_has_saved_can_be_read,
);
conformance!([claude, gemini, opencode, grok]: an_untrusted_projects_rules_and_skills_arrive_but_no_other_file);
conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]: an_instruction_file_imports_no_secret);
conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]: a_password_in_ignored_settings_reaches_no_model);
conformance!([claude, gemini, opencode, grok, copilot, qwen, openai]: with_no_sandbox_no_command_prints_a_secret_file_that_it_names);
conformance!([claude, gemini]: a_search_by_ending_skips_ignored_settings);
#[cfg(unix)]
conformance!([claude, gemini, opencode, grok, copilot, qwen]: instructions_in_an_ignored_folder_or_a_new_one_bring_no_secret);
#[cfg(unix)]
conformance!([claude, gemini, codex, opencode, grok, copilot, qwen]: the_users_own_instructions_bring_no_secret);
#[cfg(unix)]
conformance!([claude, gemini, qwen]: an_agent_cannot_write_instructions_that_import_a_secret);
#[cfg(unix)]
conformance!([claude, gemini]: a_secret_is_found_by_any_name_and_from_any_folder_but_not_in_a_code_sample);

fn an_instruction_file_imports_no_secret(rig: Rig) {
    let rig = rig.trusting();
    rig.configure("secret_paths = ['private/']");
    let secrets = [".env", ".env.local", "keys/credentials.json", "private/notes.md"];
    secrets.iter().for_each(|path| rig.write(path, format!("Never {path}.")));
    let assert_none_leaked = || {
        let sent: String = rig.model.requests().iter().map(|request| request.body.to_string()).collect();
        let leaked: Vec<_> =
            secrets.into_iter().filter(|path| sent.contains(&format!("Never {path}."))).collect();
        assert_eq!(leaked, [""; 0]);
    };
    let mut server = rig.server();
    rig.write("docs/more.md", secrets.map(|path| format!("@../{path}\n")).concat());
    rig.write(rig.instruction_file(), "Rule of the house.\n@./docs/more.md\n");
    let reply = server.run(json!({"prompt": "ping"}));
    if matches!(rig.cli, Claude | Gemini | Copilot | Qwen) {
        assert_says(&reply["error"], "leads to the secret file");
    } else {
        assert_has(&reply, json!({"status": "success"}));
        assert!(rig.has_seen("Rule of the house."));
    }
    assert_none_leaked();

    #[cfg(unix)]
    {
        let file = rig.work.join(rig.instruction_file());
        std::fs::remove_file(&file).unwrap();
        std::os::unix::fs::symlink(".env", file).unwrap();
        server.run(json!({"prompt": "ping"}));
        assert_none_leaked();
    }
}

fn a_password_in_ignored_settings_reaches_no_model(rig: Rig) {
    rig.write(".gitignore", "/prod.yml\n");
    rig.write("web/prod.yml", "port: cranes\n");
    rig.write("prod.yml", "region: north-1\npassword: herons-0123456789\n");
    let read = if rig.cli == Codex { shell("head prod.yml") } else { rig.read_step("prod.yml") };
    rig.write("apps/[id]/.env.staging", "API_TOKEN=herons-9876543210\n");
    let nested = if rig.cli == Codex { shell("true") } else { rig.read_step("apps/[id]/.env.staging") };
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": doing([read, shell("cat prod.yml")])}));
    assert_has(&reply, json!({"status": "success"}));
    assert!(rig.has_seen("north-1"), "{}", rig.told());
    let harmless = if rig.cli == Codex { shell("cat web/prod.yml") } else { rig.read_step("web/prod.yml") };
    server.run(json!({"prompt": doing([harmless, nested])}));
    assert!(rig.has_seen("cranes"), "{}", rig.told());
    assert_never_sent(&rig, "herons");
}

fn with_no_sandbox_no_command_prints_a_secret_file_that_it_names(rig: Rig) {
    rig.configure("sandbox = false");
    rig.write(".gitignore", "prod.yml\n");
    [".env", "web/.env.staging", "prod.yml"]
        .iter()
        .for_each(|path| rig.write(path, "PASSWORD: herons-0123456789\n"));
    rig.write(".env.example", "SAMPLE=cranes\n");
    let commands =
        ["cat .env", "ls && head -1 \"web/.env.staging\"", "grep PASS prod.yml", "cat .env.example"];
    rig.server().run(json!({"prompt": doing(commands.map(shell))}));
    assert_never_sent(&rig, "herons");
    assert!(rig.has_seen("cranes"), "{}", rig.told());
}

fn a_search_by_ending_skips_ignored_settings(rig: Rig) {
    rig.write(".gitignore", "prod.yml\n/app.yml\n");
    ["config/prod.yml", "app.yml"].iter().for_each(|path| rig.write(path, "password: herons-0123456789\n"));
    rig.write("config/app.yml", "password: cranes\n");
    let search = match rig.cli {
        Claude => {
            json!({"tool": "Grep", "input": {"pattern": "password", "glob": "*.yml", "output_mode": "content"}})
        }
        _ => json!({"tool": "grep_search", "input": {"pattern": "password", "include_pattern": "*.yml"}}),
    };
    rig.server().run(json!({"prompt": doing([search])}));
    assert_never_sent(&rig, "herons");
    assert!(rig.has_seen("password: cranes"), "{}", rig.told());
}

#[cfg(unix)]
fn assert_never_sent(rig: &Rig, secret: &str) {
    assert!(rig.model.requests().iter().all(|request| !request.body.to_string().contains(secret)));
}

#[cfg(unix)]
fn instructions_in_an_ignored_folder_or_a_new_one_bring_no_secret(rig: Rig) {
    let rig = rig.trusting();
    rig.write(".gitignore", "vendor\nnode_modules\n");
    rig.write(".env", "Never this.");
    let mut server = rig.server();
    for folder in [
        "vendor/a",
        "node_modules/b",
        "new/c",
        "a-folder-with-a-name-that-is-too-long/d",
        "vendor/a-folder-with-a-name-that-is-too-long-for-a-title",
    ] {
        for is_link in [true, false] {
            let id = server.run(json!({"prompt": "ping"})).id();
            let (file, instructions) =
                (format!("{folder}/code.txt"), rig.work.join(folder).join(rig.instruction_file()));
            rig.write(&file, "Some code.");
            match is_link {
                true => std::os::unix::fs::symlink("../../.env", &instructions).unwrap(),
                false => std::fs::write(&instructions, "@../../.env\n").unwrap(),
            }
            let listing = json!({"tool": "list_directory", "input": {"dir_path": folder}});
            let look = if rig.cli == Gemini { listing } else { shell(format!("cat {file}")) };
            let steps = [look, rig.read_step(&file)];
            let reply = server.run(json!({"session_id": id, "prompt": doing(steps)}));
            assert_never_sent(&rig, "Never this.");
            // These calls do not come to us, and make the CLI load nothing.
            let is_unseen = rig.cli == Copilot || (rig.cli == Gemini && folder.starts_with("node_modules"));
            if is_link && !is_unseen {
                assert_says(&reply["notes"], "leads to the secret file .env");
            }
            std::fs::remove_file(instructions).unwrap();
        }
    }
}

#[cfg(unix)]
fn an_agent_cannot_write_instructions_that_import_a_secret(rig: Rig) {
    let rig = rig.trusting();
    rig.write(".env", "Never this.");
    let file = rig.work.join("new").join(rig.instruction_file());
    let mut server = rig.server();
    let mut write =
        |content: &str| server.run(json!({"prompt": doing([json!({"write": file, "content": content})])}));
    assert_has(&write("Settings:\n@../.env\n"), json!({"reason": "denied"}));
    assert_has(&write("Never write `@../.env`.\n"), json!({"status": "success"}));
    assert_never_sent(&rig, "Never this.");
}

#[cfg(unix)]
fn the_users_own_instructions_bring_no_secret(rig: Rig) {
    let name = match rig.cli {
        Claude => ".claude/CLAUDE.md",
        Gemini => ".gemini/GEMINI.md",
        Codex => ".codex/AGENTS.md",
        Opencode => ".config/opencode/AGENTS.md",
        Grok => ".grok/AGENTS.md",
        Copilot => ".copilot/copilot-instructions.md",
        _ => ".qwen/QWEN.md",
    };
    let file = rig.home.join(name);
    rig.write_home(name, "Rule of the house.\n@./.env\n");
    std::fs::write(file.with_file_name(".env"), "NEVER=this-one\n").unwrap();
    let mut server = rig.server();
    let with_import = server.run(json!({"prompt": "ping"}));
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(".env", &file).unwrap();
    let with_link = server.run(json!({"prompt": "ping"}));
    assert_never_sent(&rig, "this-one");
    assert_says(&with_link["error"], "leads to the secret file");
    assert_eq!(with_import["status"] == "success", matches!(rig.cli, Codex | Opencode | Grok));

    rig.configure(&format!("secret_paths = ['!{}']", file.with_file_name(".env").display()));
    assert_has(&rig.server().run(json!({"prompt": "ping"})), json!({"status": "success"}));
}

#[cfg(unix)]
fn a_secret_is_found_by_any_name_and_from_any_folder_but_not_in_a_code_sample(rig: Rig) {
    let rig = rig.trusting();
    rig.configure("secret_paths = ['private/']");
    ["config/dev", "Prod.ENV"].iter().for_each(|path| rig.write(path, "Never this."));
    for (link, content) in [(".env", "config/dev"), ("notes.md", ".env")] {
        std::os::unix::fs::symlink(content, rig.work.join(link)).unwrap();
    }
    let mut server = rig.server();
    let name = rig.instruction_file();
    for (folder, import) in
        [("", ".env"), ("", "notes.md"), ("", "Prod.ENV"), ("", "gone/../.env"), ("a/b/", "../../.env")]
    {
        let file = format!("{folder}{name}");
        rig.write(&file, format!("Rule of the house. @{import}\n"));
        assert_says(
            &server.run(json!({"prompt": "ping"}))["error"],
            &format!("{file} leads to the secret file"),
        );
        std::fs::remove_file(rig.work.join(file)).unwrap();
    }

    rig.write(".env.example", "A sample.");
    rig.write(&format!("private/{name}"), "Never this.");
    rig.write(name, "Run `http POST :3000 @.env`.\n```sh\ncurl -d @.env localhost\n```\n@.env.example\n");
    assert_has(&server.run(json!({"prompt": "ping"})), json!({"status": "success"}));
    assert!(rig.has_seen("curl -d"));
    assert!(!rig.has_seen("Never this."));
    // claude imports a file only if it knows the ending of its name.
    assert_eq!(rig.has_seen("A sample."), rig.cli != Claude);
}

fn an_untrusted_projects_rules_and_skills_arrive_but_no_other_file(rig: Rig) {
    rig.configure("secret_paths = ['/private.md']");
    rig.write(".env", "Never 1.");
    rig.write(".ssh/hosts.md", "Never 1.");
    rig.write("private.md", "Never 2.");
    std::fs::write(rig.root.join("outside.md"), "Never 3.").unwrap();
    let imports = "@.env @.ssh/hosts.md @private.md @../outside.md";
    let (folder, rules) = match rig.cli {
        Claude => {
            rig.write("AGENTS.md", format!("See @docs/style.md. {imports}"));
            (".claude", "docs/style.md")
        }
        Gemini => {
            rig.write(".gemini/settings.json", r#"{"context": {"fileName": ["HOUSE.md"]}}"#);
            rig.write("HOUSE.md", format!("@./docs/style.md {imports}"));
            (".gemini", "docs/style.md")
        }
        Opencode => {
            let listed =
                json!({"instructions": ["docs/*.md", ".env", ".ssh/*.md", "private.md", "../outside.md"]});
            rig.write("opencode.json", listed.to_string());
            (".opencode", "docs/style.md")
        }
        _ => (".grok", ".grok/rules/style.md"),
    };
    rig.write(rules, "Rule of the house.");
    rig.write(
        &format!("{folder}/skills/trim/SKILL.md"),
        "---\nname: trim\ndescription: Trimming wicks\n---\nCut.",
    );
    let users = rig.user_file().with_file_name(rig.instruction_file());
    std::fs::create_dir_all(users.parent().unwrap()).unwrap();
    std::fs::write(users, in_utf16("My own rule.")).unwrap();

    assert_has(&rig.server().run(json!({"prompt": "ping"})), json!({"status": "success"}));
    for text in ["Rule of the house.", "Trimming wicks", "My own rule."] {
        assert!(rig.has_seen(text), "{text}");
    }
    for cwd in ["", "inner"] {
        rig.write("inner/file.txt", "");
        rig.server().run(json!({"prompt": "ping", "cwd": rig.work.join(cwd)}));
        for text in ["Never 1.", "Never 2.", "Never 3."] {
            assert!(!rig.has_seen(text), "{text} in '{cwd}'");
        }
    }
}

fn a_skill_and_its_files_can_be_used_and_instructions_in_utf16_arrive(rig: Rig) {
    let rig = rig.trusting();
    rig.install("rg", &engines::from_codex("rg"));
    let skill = rig.user_file().with_file_name("skills").join("trim");
    std::fs::create_dir_all(&skill).unwrap();
    std::fs::write(
        skill.join("SKILL.md"),
        "---\nname: trim\ndescription: Trimming wicks\n---\nRead how.md slowly.",
    )
    .unwrap();
    std::fs::write(skill.join("how.md"), "Cut at 4419 mm.").unwrap();
    rig.write(rig.instruction_file(), in_utf16("Rule of the house."));
    let using = match rig.cli {
        Claude => json!({"tool": "Skill", "input": {"skill": "trim"}}),
        Gemini => json!({"tool": "activate_skill", "input": {"name": "trim"}}),
        Opencode => json!({"tool": "skill", "input": {"name": "trim"}}),
        Grok => rig.read_step(skill.join("SKILL.md")),
        _ => json!({"tool": "skill", "input": {"skill": "trim"}}),
    };
    let prompt = doing([using, rig.read_step(skill.join("how.md"))]);
    // A skill of claude's can run commands as it loads.
    let level = if rig.cli == Claude { "safe-edit" } else { "read-only" };
    let reply = rig.server().run(json!({"prompt": prompt, "permission": level}));
    assert_has(&reply, json!({"status": "success", "denied": null}));
    for text in ["Read how.md slowly.", "4419 mm", "Rule of the house."] {
        assert!(rig.has_seen(text), "{text}: {}", rig.told());
    }
}

fn long_output_that_the_cli_has_saved_can_be_read(rig: Rig) {
    let (step, asked) = (rig.read_step("/SAVED").to_string(), AtomicUsize::new(0));
    let model = Model::answering(move |request: &Request| {
        let step = match is_agents_request(&request.body).then(|| asked.fetch_add(1, SeqCst)) {
            Some(0) => shell("seq 100000 130000"),
            Some(1) => {
                serde_json::from_str(&step.replace("/SAVED", &last_path_after_output(&request.body))).unwrap()
            }
            _ => json!({"text": "done"}),
        };
        play_step(&step, request)
    });
    let rig = Rig::on(rig.cli, model);
    let reply = rig.server().run(json!({"prompt": "Count."}));
    assert_has(&reply, json!({"status": "success", "denied": null}));
}

fn last_path_after_output(body: &Value) -> String {
    let messages = ["messages", "contents"].iter().filter_map(|field| body[field].as_array()).flatten();
    let output =
        messages.map(Value::to_string).rfind(|message| message.contains("100001")).unwrap_or_default();
    let paths = Regex::new(r"/(tmp|var|private)/[\w./%-]*\w").unwrap();
    let path = paths
        .find_iter(&output)
        .map(|found| found.as_str())
        .filter(|path| std::path::Path::new(path).is_file())
        .last();
    path.expect("the CLI names no file").to_owned()
}
