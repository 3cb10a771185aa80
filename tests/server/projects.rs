//! Settings for one project, and `understudy allow`.

use crate::*;

#[test]
fn a_projects_table_holds_in_its_folder_and_below_and_nowhere_else() {
    let sandbox = Sandbox::new().with_fake("gemini").with("AGENT_TYPE", "claude").with("AGENT_MODEL", "opus");
    ["app/web/a", "app2/a", "docs/a"].iter().for_each(|path| sandbox.write(path, ""));
    let work = sandbox.work.clone();
    let table = |folder: &str| format!("[projects.{:?}]", work.join(folder));
    let config = format!(
        "deny_commands = ['make deploy']\n{}\nbackend = 'gemini'\ndeny_commands = ['make clean']\n{}\npermission = 'read-only'\n",
        table("app"),
        table("docs")
    );
    let sandbox = sandbox.with_config(&config);
    let mut server = sandbox.server();
    let mut run =
        |cwd: &str, check: Option<&str>| server.run(json!({"cwd": cwd, "prompt": "hi", "check": check}));

    assert_has(&run("app/web", None), json!({"status": "success", "backend": "gemini", "notes": null}));
    assert_has(&run("app2", None), json!({"backend": "claude"}));
    for check in ["make deploy", "make clean"] {
        assert_says(&run("app", Some(check))["error"], "not an allowed command");
    }
    assert_says(&run("docs", Some("true"))["error"], "read-only");
    let raised = server.run(json!({"cwd": "docs", "prompt": "hi", "permission": "safe-edit"}));
    assert_says(&raised["notes"], "`permission` setting allows no more");
    assert_has(&server.call("list_agents", json!({"cwd": "docs"})), json!({"permission": "read-only"}));
}

#[test]
fn the_lower_of_the_variable_and_the_key_is_the_ceiling() {
    for (variable, key, ceiling) in
        [("read-only", "yolo", "read-only"), ("yolo", "safe-edit", "safe-edit"), ("", "yolo", "yolo")]
    {
        let sandbox =
            Sandbox::new().with("AGENT_PERMISSION", variable).with_config(&format!("permission = '{key}'"));
        assert_has(&sandbox.server().call("list_agents", json!({})), json!({"permission": ceiling}));
    }
}

#[test]
fn a_slip_in_a_projects_table_is_reported_with_its_line_and_without_its_value() {
    for slip in ["deny_command = []", "permission = 'all'", "backends.x.env = 'TOKEN=hush-hush'"] {
        let sandbox = Sandbox::new().with_config(&format!("[projects.'~/elsewhere']\n{slip}"));
        let error = sandbox.server().run(json!({"prompt": "hi"}))["error"].clone();
        assert_says(&error, "line 2");
        assert!(!error.to_string().contains("hush"), "{error}");
    }
}

#[test]
fn allow_adds_lists_and_removes_rules_for_a_project_and_for_all() {
    let sandbox = Sandbox::new().with_config("# mine\nallow_commands = ['git tag']\n");
    let tags = || {
        let steps = json!([{"shell": "git branch other"}, {"shell": "git tag -f one"}, {"text": "ok"}]);
        sandbox.server().run(json!({"prompt": script(steps)}))["status"].clone()
    };
    assert_eq!(tags(), "partial");
    assert_eq!(sandbox.cli(&["allow", "--project", "git branch"]).code, Some(0));
    assert_eq!(tags(), "success");
    let listed = json!({"rules": [{"rule": "git tag", "project": null}, {"rule": "git branch", "project": sandbox.work}]});
    assert_eq!(sandbox.cli(&["allow", "--list", "--json"]).json(), listed);

    let misplaced = sandbox.cli(&["allow", "--remove", "git branch"]);
    assert!(misplaced.code != Some(0) && misplaced.stderr.contains("--project"), "{}", misplaced.stderr);
    assert_eq!(sandbox.cli(&["allow", "--remove", "--project", "git branch"]).code, Some(0));
    let config = std::fs::read_to_string(sandbox.home.join(".understudy/config.toml")).unwrap();
    assert_eq!(config, "# mine\nallow_commands = ['git tag']\n");
    assert_eq!(sandbox.cli(&["allow", "--remove", "git tag"]).code, Some(0));
    assert_eq!(sandbox.cli(&["allow", "--list", "--json"]).json(), json!({"rules": []}));

    let cleared = format!("allow_commands = ['docker']\n[projects.{:?}]\nallow_commands = []", sandbox.work);
    let sandbox = sandbox.with_config(&cleared);
    assert!(sandbox.cli(&["allow", "--project", "git branch"]).stderr.contains("would bring them back"));
    assert_eq!(sandbox.cli(&["allow", "--list", "--project", "--json"]).json(), json!({"rules": []}));
}
