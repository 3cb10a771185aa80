use std::borrow::Cow;

use understudy::policy::{Masker, is_secret_variable};

use crate::{Site, rows};

#[test]
fn known_keys_are_hidden_wherever_they_are_configured() {
    let mut site = Site::new(
        "[backends.a]\napi_key_env = 'GATEWAY'\nenv = { A_TOKEN = 'first-made-up-value' }\n\
         [mcp_servers.b]\ncommand = 'b'\nenv = { PASSWORD = 'second-made-up-value' }",
    );
    site.config.env.set("GATEWAY", "third-made-up-value");
    site.config.env.set("MY_API_KEY", "made-up-value-and-more");
    site.config.env.set("SHORT_KEY", "true");
    site.config.env.set("EDITOR", "a-long-editor-name");
    let text =
        "first-made-up-value second-made-up-value é third-made-up-value-and-more true a-long-editor-name";
    assert_eq!(
        Masker::new(&site.config).mask(text),
        "[redacted] [redacted] é [redacted] true a-long-editor-name"
    );
}

#[test]
fn key_shapes_are_hidden() {
    let masker = Masker::new(&Site::new("").config);
    let body = "a1B2".repeat(9);
    let keys = ["sk-ant-", "AIza", "ghp_", "github_pat_", "xoxb-"].map(|start| format!("{start}{body}"));
    for key in keys.into_iter().chain([format!("AKIA{}", "A1".repeat(8)), format!("eyJ{body}.{body}.{body}")])
    {
        assert_eq!(masker.mask(&format!("k=\"{key}\";")), "k=\"[redacted]\";");
    }
    assert_eq!(masker.mask(&format!("Authorization: Bearer {body}")), "Authorization: Bearer [redacted]");
    assert_eq!(masker.mask("postgres://me:p%40ss@db/x"), "postgres://me:[redacted]@db/x");
    let pem = |body: &str| format!("-----BEGIN RSA PRIVATE KEY-----\n{body}\n-----END RSA PRIVATE KEY-----");
    assert_eq!(masker.mask(&pem(&format!("{body}\n{body}=="))), pem("[redacted]"));
}

#[test]
fn ordinary_code_is_left_alone() {
    let masker = Masker::new(&Site::new("").config);
    let code = r#"
        let token = self.tokenizer.next_token(); password = read_password()
        class="sk-folding-cube-with-a-long-name" task-0123456789abcdef0123456789
        format!("Bearer {token}") uses Bearer authentication/authorization
        http://localhost:8080/a@b postgres://user:${PASSWORD}@db git@host:a/b
        if line == "-----BEGIN PRIVATE KEY-----" { parse(line) }
        commit 0123456789abcdef0123456789abcdef01234567
    "#;
    rows(code).for_each(|line| assert!(matches!(masker.mask(&line), Cow::Borrowed(_)), "{line}"));
}

#[test]
fn secret_variables_are_known_by_whole_words() {
    for name in ["OPENAI_API_KEY", "GH_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "npm_config__authToken"]
    {
        assert!(is_secret_variable(name), "{name}");
    }
    for name in ["PATH", "PWD", "KEYBOARD", "MAX_TOKENS", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "TOKEN_FILE"] {
        assert!(!is_secret_variable(name), "{name}");
    }
}
