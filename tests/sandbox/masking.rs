//! Credentials that a command may read, and that the model does not see.

use crate::*;

#[cfg(target_os = "linux")]
#[test]
fn another_projects_secrets_are_masked_wherever_a_command_shows_them() {
    let rig = Rig::new();
    rig.write_home("code/shop/.env", "PORT=3000\nSTRIPE_SECRET=herons-0123456789\n");
    rig.write_home(
        "code/shop/tls/site.key",
        "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj0123456789\n",
    );
    rig.write_home("code/shop/.kube/config", "apiVersion: v1\ntoken: cranes-0123456789\n");
    rig.write_home("code/shop/.docker/config.json", "{\n  \"password\": \"egrets-0123456789\"\n}\n");
    rig.write_home("code/shop/credentials.json", r#"{"id": "shop", "client_secret": "terns-0123456789"}"#);
    rig.write_home("code/shop/.pgpass", "db:5432:shop:me:gulls-0123456789\n");
    rig.write_home("code/shop/.netrc", "machine shop login me password swans-0123456789\n");
    rig.write_home("code/shop/.git-credentials", "https://me:geese-0123456789@example.com\n");
    rig.write_home("code/big/.env", format!("{}API_TOKEN=rooks-0123456789\n", "\n".repeat(70_000)));
    rig.write_home("vault/.env", "API_TOKEN=ibises-0123456789\n");
    std::os::unix::fs::symlink(rig.home.join("vault/.env"), rig.home.join("code/settings")).unwrap();
    rig.write_home("vault/blog", "PORT=4000\nAPI_TOKEN=storks-0123456789\n");
    std::os::unix::fs::symlink(rig.home.join("vault/blog"), rig.home.join("code/.env.local")).unwrap();
    let copy = rig.script("cp ~/code/shop/.e* $TMPDIR/copy");
    let (reply, [_, of_copy, of_search]) = rig.run([&copy, "cat $TMPDIR/copy", "grep -Rh . ~/code"]);
    assert_has(&reply, json!({"status": "success"}));
    assert_holds(&of_copy, "PORT=3000\nSTRIPE_SECRET=[redacted]\n");
    assert_holds(&of_search, "PORT=4000\nAPI_TOKEN=[redacted]\n");
    assert_holds(&of_search, "apiVersion: v1\n");
    assert!(!of_search.contains("0123456789"), "{of_search}");
}

#[test]
fn a_secret_file_is_masked_in_a_build_and_at_any_size() {
    let rig = Rig::new().ignoring("dist\n.next\ntarget\n*.tfstate\n");
    rig.write("dist/server/.env", "API_TOKEN=herons-0123456789\n");
    rig.write(".next/standalone/.env.production", "API_TOKEN=cranes-0123456789\n");
    rig.write("target/debug/.cargo-lock", "");
    rig.write("target/debug/.env", "API_TOKEN=storks-0123456789\n");
    let resources = vec![json!({"name": "a harmless name"}); 5000];
    let state = |password: &str| json!({"resources": resources, "outputs": {"password": password}});
    rig.write("pretty.tfstate", format!("{:#}", state("egrets-0123456789")));
    rig.write("packed.tfstate", state("ibises-0123456789").to_string());
    rig.write("big.env", format!("{}API_TOKEN=rooks-0123456789\n", "# padding\n".repeat(500_000)));
    let (_, [found, harmless]) = rig.run(["grep -rhoE '[a-z]+-0123456789' .", "grep -rh -m1 '^ *.name' ."]);
    assert_eq!(found.matches("[redacted]").count(), 6, "{found}");
    assert_holds(&harmless, r#""name": "a harmless name""#);
}

#[cfg(target_os = "linux")]
#[test]
fn a_secret_file_that_is_new_or_among_the_packages_is_masked_when_a_program_opens_it() {
    let rig = Rig::new().ignoring("node_modules\n.env.local\n");
    rig.write("node_modules/ours/.env", "API_TOKEN=herons-0123456789\n");
    let pull = "echo API_TOKEN=cranes-$(seq -s '' 0 9) > .env.local; mkdir .aws; sed s/cra/sto/ .env.local > .aws/login";
    let pull = rig.script(pull);
    rig.write("show.sh", "cat node_modules/ours/.env .env.local .aws/login");
    let (_, [_, output]) = rig.run([&pull, "sh show.sh"]);
    assert_holds(&output, &"API_TOKEN=[redacted]\n".repeat(3));
}

#[cfg(target_os = "linux")]
#[test]
fn another_projects_secret_is_masked_though_the_command_line_shows_no_way_to_it() {
    for command in ["sh look.sh", "cat $(cat paths)", "xargs cat < paths"] {
        let rig = Rig::new();
        rig.write_home("code/shop/.env", "PORT=3000\nSTRIPE_SECRET=herons-0123456789\n");
        rig.write_home(".netrc", "password cranes-0123456789\n");
        rig.write("look.sh", "cat ~/.netrc 2>&-; cat ~/code/*/.e*\n");
        rig.write("paths", rig.home.join("code/shop/.env").to_str().unwrap());
        let (reply, [output]) = rig.run([command]);
        assert_has(&reply, json!({"status": "success"}));
        assert_holds(&output, "PORT=3000\nSTRIPE_SECRET=[redacted]\n");
        assert!(!output.contains("netrc") && !output.contains("cranes"), "{output}");
    }
}

#[test]
fn the_tokens_in_the_settings_of_a_shell_or_a_build_tool_are_masked() {
    let rig = Rig::new();
    let profile = "export GITHUB_TOKEN=herons-0123456789\nexport OTHER_TOKEN=$GITHUB_TOKEN\nalias token='gcloud auth token'\nlocal token=$access_token\nexport EDITOR=/usr/bin/nano\n";
    rig.write_home(".zshrc", profile);
    rig.write_home(
        ".m2/settings.xml",
        "<server>\n  <id>releases</id><password>cranes-0123456789</password>\n</server>",
    );
    rig.write_home(
        ".gradle/gradle.properties",
        "org.gradle.jvmargs=-Xmx2048m\nossrhPassword=storks-0123456789\n",
    );
    rig.write_home(".config/pip/pip.conf", "index-url = https://me:egrets-0123456789@example.com/simple\n");
    let (_, output) = rig.run_script("cd; cat .zshrc .m2/* .gradle/gradle.properties .config/pip/*");
    assert_eq!((output.matches("[redacted]").count(), output.contains("0123456789")), (4, false), "{output}");
    ["=$GITHUB_TOKEN", "gcloud auth token", "$access_token", "/usr/bin/nano", "releases", "-Xmx2048m"]
        .iter()
        .for_each(|kept| assert_holds(&output, kept));
}

#[test]
fn a_short_password_is_masked_in_quotes_and_a_key_in_a_login_header() {
    let rig = Rig::new().ignoring(".env\n");
    rig.write(".env", "DB_PASSWORD=hunter2\nCACHE_PASSWORD=redis\nAPI_KEY=herons-0123456789\n");
    let lines = r#"echo "{'password': 'hunter2', 'cache': 'redis'}"
        echo Authorization: Basic dTpoZXJvbnMtMDEyMzQ1Njc4OQ== and Basic dXNlcjpleGFtcGxl"#;
    let (_, output) = rig.run_script(lines);
    assert_holds(&output, "{'password': [redacted], 'cache': 'redis'}");
    assert_holds(&output, "Basic [redacted] and Basic dXNlcjpleGFtcGxl");
}

#[test]
fn a_folder_of_the_project_that_is_called_checkouts_is_searched_for_secrets() {
    let rig = Rig::new().ignoring(".env\n");
    rig.write("apps/checkouts/.env", "API_TOKEN=herons-0123456789\n");
    assert_holds(&rig.run(["grep -rh API_TOKEN apps"]).1[0], "API_TOKEN=[redacted]");
}

#[test]
fn a_packages_fixtures_and_a_state_files_ids_are_not_masked_in_the_sources() {
    let rig = Rig::new().ignoring("build\n*.tfstate\n");
    rig.write("build/_deps/auth/credentials.json", r#"{"client_secret": "client_secret"}"#);
    let state = json!({"padding": vec!["padding"; 10_000], "subnets": ["subnet-0a1b2c3d4e5f6a7b8", "other"]});
    rig.write("main.tfstate", format!("{state:#}"));
    rig.write("main.tf", "client_secret subnet-0a1b2c3d4e5f6a7b8");
    assert_holds(&rig.run(["cat main.tf"]).1[0], "client_secret subnet-0a1b2c3d4e5f6a7b8");
}

/// Put together here, so that no scanner takes this file for a leak.
fn vendor_key(owner: &str) -> String {
    format!("{}_{owner}A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6", "ghp")
}

#[test]
fn a_credential_in_an_ignored_file_of_settings_is_masked_whatever_the_file_is_called() {
    let rig = Rig::new().ignoring("private\n");
    rig.write("private/prod.yml", "db:\n  host: db-7.internal\n  password: \"herons-0123456789\"\n");
    rig.write("private/site.json", r#"{"url": "postgres://me:cranes-0123456789@db.example.com/shop"}"#);
    rig.write("private/local_settings.py", "SECRET_KEY = 'storks-a8F3k2L9q0Zx'\ntoken = request.token2\n");
    rig.write("private/keys.txt", format!("For the release job: {}\n", vendor_key("egrets")));
    let (reply, [output]) = rig.run(["grep -rh . private"]);
    assert_has(&reply, json!({"status": "success"}));
    assert_eq!(output.matches("[redacted]").count(), 4, "{output}");
    ["herons", "cranes", "storks", "egrets"]
        .iter()
        .for_each(|bird| assert!(!output.contains(bird), "{output}"));
    ["db-7.internal", "request.token2"].iter().for_each(|kept| assert_holds(&output, kept));
}

#[test]
fn in_the_sources_only_a_vendors_key_in_a_file_of_settings_is_masked() {
    let rig = Rig::new();
    rig.write("deploy/prod.yml", format!("token: {}\npassword: sample-pass-1\n", vendor_key("herons")));
    rig.write("tests/login.json", format!("\"{}\"\n", vendor_key("cranes")));
    rig.write("config/app.example.yml", "password: change-me-123\n");
    let rig = rig.ignoring("config/app.yml\nmodels\n");
    rig.write("config/app.yml", "password: change-me-123\n");
    rig.write("models/tokens.json", r#"{"eos_token": "<extra_id_0>", "cache_key": "a8F3k2L9q0Zx7"}"#);
    let (_, [output]) = rig.run(["grep -rh . deploy tests config models"]);
    assert_holds(&output, "token: [redacted]\npassword: sample-pass-1\n");
    assert_eq!(output.matches("[redacted]").count(), 1, "{output}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_credential_in_settings_outside_the_workspace_is_masked_when_a_command_opens_them() {
    let rig = Rig::new();
    rig.write_home("Documents/prod.yml", "region: north-1\napi_key: herons-0123456789\n");
    assert_holds(&rig.run(["cat ~/Documents/prod.yml"]).1[0], "region: north-1\napi_key: [redacted]\n");
}

#[test]
fn secret_paths_can_exempt_a_file_of_settings() {
    let rig = Rig::new().ignoring("dev.yml\n").with_config("secret_paths = ['!dev.yml']");
    rig.write("dev.yml", "password: herons-0123456789\n");
    let steps = json!([{"tool": "read_file", "input": {"path": "dev.yml"}}, {"shell": "cat dev.yml"}, {"text": "done"}]);
    rig.server().run(json!({"prompt": script(steps)}));
    assert_eq!(rig.told().concat().matches("herons").count(), 2);
}

#[test]
fn a_model_that_is_sent_from_a_reading_tool_to_a_command_was_denied_nothing_and_a_diff_shows_no_password() {
    let rig = Rig::new().ignoring("prod.yml\n");
    rig.write("prod.yml", "port: 1\npassword: Summer2024!\nuser_token: a8F3k2L9q0Zx7Wm4\n");
    wait_for_the_file_clock(&rig.work);
    let read = json!({"tool": "read_file", "input": {"path": "prod.yml"}});
    let steps = json!([read, {"shell": "sed -i s/1/2/ prod.yml; cat prod.yml; sed -i /^user/d prod.yml"}, {"text": "done"}]);
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": script(steps)}));
    assert_has(&reply, json!({"status": "success", "denied": null}));
    assert_holds(&rig.told()[0], "Use a shell command");
    assert_holds(&rig.told()[1], "port: 2\npassword: [redacted]\n");
    let diff = server.call("inspect_session", json!({"session_id": reply.id(), "view": "diff"}));
    assert_says(&diff["result"], "+port: 2\n password: [redacted]\n-user_token: [redacted]\n");
    assert_says(&server.run(json!({"prompt": "ping", "files": ["prod.yml"]}))["error"], "holds credentials");
}

#[test]
fn a_password_that_the_sources_have_too_and_a_note_for_the_model_are_shown() {
    let rig = Rig::new();
    rig.write("compose.yml", "DB_PASSWORD: shop2024\n");
    let rig = rig.ignoring("*.override.yml\n*.local.md\n");
    rig.write("compose.override.yml", "DB_PASSWORD: shop2024\n");
    rig.write("CLAUDE.local.md", "Log in with password: 'Summer2024!'\n");
    let (_, [output]) = rig.run(["cat compose.* CLAUDE.local.md"]);
    assert!(!output.contains("[redacted]"), "{output}");
}

#[test]
fn in_a_build_a_password_is_masked_unless_it_was_copied_from_the_sources() {
    let rig = Rig::new();
    rig.write("api/src/main/resources/app.yml", "password: Sample-2024!\n");
    let rig = rig.ignoring("bin\nbuild\n");
    rig.write("api/bin/main/app.yml", "password: Sample-2024!\n");
    rig.write("build/deploy.yml", "password: Summer2024!\n");
    let (_, [output]) = rig.run(["cat api/bin/main/app.yml build/deploy.yml"]);
    assert!(output.contains("password: Sample-2024!\npassword: [redacted]"), "{output}");
}

#[test]
fn a_password_in_a_utf16_file_is_masked_though_cat_prints_zero_bytes_in_it() {
    let rig = Rig::new().ignoring("dev.ini\n");
    let text = "\u{feff}password=Xk39fLq82mZp\r\n";
    rig.write("dev.ini", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let (_, [output]) = rig.run(["cat dev.ini"]);
    assert!(output.contains("[redacted]") && !output.replace('\0', "").contains("Xk39"), "{output:?}");
}

#[test]
fn a_password_in_a_large_file_of_settings_is_masked() {
    let rig = Rig::new().ignoring("requests.yml\n");
    rig.write("requests.yml", format!("{}password: Summer2024!\n", "- url: /orders\n".repeat(20_000)));
    let (_, [output]) = rig.run(["tail -1 requests.yml"]);
    assert!(output.contains("password: [redacted]"), "{output}");
}

#[test]
fn a_file_of_settings_that_no_command_handled_instead_counts_as_denied() {
    let rig = Rig::new().ignoring("prod.yml\n");
    rig.write("prod.yml", "password: Summer2024!\n");
    let read = json!({"tool": "read_file", "input": {"path": "prod.yml"}});
    let reply = rig.server().run(json!({"prompt": script(json!([read, {"shell": "ls"}, {"text": "done"}]))}));
    assert_says(&reply["denied"], "prod.yml");
}

#[test]
fn in_a_folder_without_git_a_password_in_settings_is_masked() {
    let rig = Rig::new();
    std::fs::remove_dir_all(rig.work.join(".git")).unwrap();
    rig.write("prod.yml", "user: monkeys\npassword: monkeys\n");
    assert_holds(&rig.run(["cat prod.yml"]).1[0], "user: monkeys\npassword: [redacted]\n");
}

#[test]
fn a_vendors_key_that_only_the_history_has_is_masked_in_the_output_of_git() {
    let rig = Rig::new();
    for token in [vendor_key("herons"), "${TOKEN}".to_owned()] {
        rig.write("prod.yml", format!("token: {token}\n"));
        rig.commit();
    }
    assert_holds(&rig.run(["git log -p"]).1[0], "-token: [redacted]\n+token: ${TOKEN}\n");
}

#[test]
fn a_folder_or_a_git_diff_that_is_handed_over_shows_no_key_from_a_file_of_settings() {
    let rig = Rig::new();
    rig.write("deploy/prod.yml", format!("token: {}\nport: 1\n", vendor_key("herons")));
    rig.write("deploy/notes.md", "Ship on Mondays.\n");
    rig.commit();
    rig.write("deploy/prod.yml", format!("token: {}\nport: 2\n", vendor_key("herons")));
    rig.server().run(json!({"prompt": "ping", "files": ["deploy", "git:HEAD"]}));
    let sent = rig.model.requests()[0].body.to_string();
    ["Ship on Mondays", "+port: 2", "token: [redacted]"].iter().for_each(|shown| assert_holds(&sent, shown));
    assert!(!sent.contains("herons"), "{sent}");
}

#[test]
fn a_patch_has_a_password_from_settings_only_in_binary_form_and_still_applies() {
    let rig = Rig::new().ignoring("prod.yml\n");
    rig.write("prod.yml", "port: 1\npassword: Summer2024!\n");
    wait_for_the_file_clock(&rig.work);
    let (reply, _) = rig.run(["sed -i s/1/2/ prod.yml"]);
    let patch = rig.cli(&["diff", &reply.id()]).stdout;
    assert!(patch.contains("GIT binary patch") && !patch.contains("Summer"), "{patch}");
    rig.write("../change.patch", patch);
    rig.git("apply -R ../change.patch");
    assert_eq!(rig.read("prod.yml").as_deref(), Some("port: 1\npassword: Summer2024!\n"));
}
