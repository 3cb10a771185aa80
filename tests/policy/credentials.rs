//! Which variables and which lines of a secret file are credentials.

use std::path::Path;

use understudy::config::Env;
use understudy::domain::Permission;
use understudy::policy::{Credential, credentials_in_settings, without_credentials};

use crate::Site;

#[test]
fn a_command_keeps_its_settings_and_loses_its_credentials() {
    let site = Site::new("pass_env = ['STRIPE_*']");
    let kept = [
        ("SONAR_PROJECT_KEY", "billing-service"),
        ("CACHE_KEY", "v2-linux-x64"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "config/service-account.json"),
        ("SSH_PRIVATE_KEY", "~/.ssh/deploy_key"),
        ("SSH_KEY", "/home/ci/keys/deploy2024key"),
        ("TOKEN_ENDPOINT", "https://login.example.com/oauth/token"),
        ("SECRET_NAME", "billing-database"),
        ("API_KEY_HEADER", "X-Internal-Api-Key"),
        ("PROJECT_KEY", "oauth2client-service"),
        ("PARTITION_KEY", "customerAccountIdentifier"),
        ("S3_KEY", "exports/report2024q1.csv"),
        ("KEY_VAULT_HOST", "kv-prod01eus.vault.azure.net"),
        ("JWT_TOKEN_EXPIRY", "86400000"),
        ("PWD", "/nowhere"),
        ("USE_AUTH", "true"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("SSH_AUTH_SOCK", "/tmp/agent"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("DATABASE_URL", "postgres://app:app@localhost/test"),
        ("STRIPE_SECRET_KEY", "made-up-4f9a2c"),
    ];
    let removed = [
        ("OPENAI_API_KEY", "k"),
        ("GITHUB_TOKEN", "plain"),
        ("DB_PASSWORD", "hunter2"),
        ("MYSQL_PWD", "swordfish"),
        ("API_KEY_2", "k"),
        ("SECRET_KEY_BASE", "550e8400-e29b-41d4-a716-446655440000"),
        ("AWS_SECRET_ACCESS_KEY", "/K7MDENG/bPxRfiCY8xAmPl3kEy"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example.com/T01/Zx81kLq0Pw92mNb7"),
        ("DEPLOY_KEY", "f3a9c1d07be24c"),
        ("ANYTHING", "ghp_0123456789abcdefghij0123456789abcdef"),
    ];
    let index = ("PIP_INDEX_URL", "https://me:made-up@pypi.example.com/simple");
    let env = Env::new(kept.into_iter().chain(removed).chain([index]), site.root.clone());
    let expected = kept.into_iter().chain([(index.0, "https://pypi.example.com/simple")]);
    let found = without_credentials(&env, &site.config);
    assert_eq!(found.vars().collect::<Vec<_>>(), Env::new(expected, site.root).vars().collect::<Vec<_>>());
}

#[test]
fn only_the_credentials_of_a_dotenv_file_are_masked_however_it_was_saved() {
    let lines = "NODE_ENV=production\nPROJECT_KEY=billing-service\nexport API_KEY=\"hunter2-hunter2\" # mine\n\
        DB_PASSWORD=postgres\nDATABASE_URL=postgres://app:s3cr3t-word@db/app\n# OLD_TOKEN=retired-0042\n";
    let windows = format!("\u{feff}{}", lines.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [b"# caf\xe9\n", lines.as_bytes()].concat();
    for bytes in [lines.as_bytes(), windows.as_bytes(), &utf16, &latin1] {
        let site = Site::new("");
        std::fs::write(site.root.join(".env"), bytes).unwrap();
        let found = site.rules(Permission::SafeEdit).credentials_in_files(&site.config);
        assert_eq!(
            found,
            ["hunter2-hunter2", "DB_PASSWORD=postgres", "s3cr3t-word", "retired-0042"].map(credential)
        );
    }
}

#[test]
fn a_project_below_a_cache_folder_has_its_settings_checked() {
    let site = Site::new("");
    let project = site.root.join(".cache/project");
    make_repository(&project, "prod.yml\n");
    std::fs::write(project.join("prod.yml"), "password: Summer2024!\n").unwrap();
    assert_eq!(credentials_in_settings(&project.join("prod.yml"), &project), [credential("Summer2024!")]);
}

#[test]
fn a_private_file_that_is_named_like_a_credential_may_hold_only_its_value() {
    let site = Site::new("");
    let project = site.root.join("project");
    make_repository(&project, "*\n!token.txt\n");
    std::fs::create_dir(project.join("secrets")).unwrap();
    let found = |name: &str, text: &str| {
        std::fs::write(project.join(name), text).unwrap();
        credentials_in_settings(&project.join(name), &project)
    };
    let key = "a8F3k2L9q0Zx7Wm4";
    for name in
        ["api_key.txt", "key.txt", ".token", ".vault_pass", ".vaultpass", "secrets.txt", "secrets/stripe"]
    {
        assert_eq!(found(name, &format!("\u{feff}# mine\r\n{key}\r\n")), [credential(key)], "{name}");
    }
    assert_eq!(found("secrets.json", &format!(r#"{{"stripe": "{key}", "port": 5432}}"#)), [credential(key)]);
    assert_eq!(found("deploy.sh", &format!("export API_KEY={key}")), [credential(key)]);
    assert_eq!(found("secrets/db_password.txt", "Summer24"), [credential("Summer24")]);

    assert_eq!(found("token.txt", key), [], "git does not ignore it");
    assert_eq!(found("cache_key", key), []);
    assert_eq!(found("secrets/db_user.txt", "shop_admin"), []);
    assert_eq!(found("secrets/gcp_project", "my-shop-438211-k5"), []);
    assert_eq!(found("db_password.txt", "wordpress"), []);
}

#[test]
fn code_in_a_settings_folder_is_checked_but_a_login_form_keeps_its_labels() {
    let site = Site::new("");
    let project = site.root.join("project");
    let found = |name: &str, text: &str| {
        let file = project.join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, text).unwrap();
        credentials_in_settings(&file, &project)
    };
    let (password, key) = ("Summer2024!", "a8F3k2L9q0Zx7Wm4");
    assert_eq!(found("config/database.php", &format!("'password' => '{password}'")), [credential(password)]);
    assert_eq!(found("app/PasswordController.php", "'password' => 'min:8|confirmed'"), []);
    assert_eq!(found("config.yml", &format!("openai:\n  key: {key}")), [credential(key)]);
    assert_eq!(found("rows.yml", &format!("- key: {key}")), []);
    assert_eq!(found("app/keys.js", &format!("apiKey: '{key}'")), [credential(key)]);
    assert_eq!(found("lang-bot.yml", &format!("token: {key}\npassword: Contraseña")), [credential(key)]);

    make_repository(&project, "prod.py\n");
    assert_eq!(found("settings/prod.py", &format!("DB_PASSWORD = '{password}'")), [credential(password)]);
    assert_eq!(found("settings/base.py", &format!("DB_PASSWORD = '{password}'")), []);
}

#[test]
fn a_certificate_is_public_and_a_password_after_it_is_not() {
    let site = Site::new("");
    let body = "MIIBszCCAVmgAwIBAgIUq7Zx0Lw9Yt3Rk5Pj8Hn2Vd6Fs4MwCgYIKoZIzj0EAwIw";
    let text =
        format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\npassword=made-up-9481\n");
    std::fs::write(site.root.join("client.pem"), text).unwrap();
    let found = site.rules(Permission::SafeEdit).credentials_in_files(&site.config);
    assert_eq!(found, ["password=made-up-9481", "made-up-9481"].map(credential));
}

fn make_repository(top: &Path, ignored: &str) {
    std::fs::create_dir_all(top.join(".git")).unwrap();
    std::fs::write(top.join(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
    std::fs::write(top.join(".gitignore"), ignored).unwrap();
}

fn credential(text: &str) -> Credential {
    text.to_owned().into()
}
