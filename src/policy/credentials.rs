//! Telling a credential from a setting, by a variable's name and value.

use std::path::Path;

use url::{Host, Url};

use super::key_shapes::has_key_shape;
use crate::config::{Config, Env, Footprint};

/// A shorter credential may be a word too, and is masked only if it looks random.
const MIN_KEY_BYTES: usize = 12;
/// Shorter texts occur in any output by chance.
pub const MIN_TEXT_BYTES: usize = 8;

/// What a database on this machine is given as its password. Withheld, it would make tests skip themselves.
const PLACEHOLDERS: &[&str] = &[
    "postgres",
    "mysql",
    "mariadb",
    "mongo",
    "redis",
    "guest",
    "minioadmin",
    "root",
    "admin",
    "user",
    "password",
    "pass",
    "secret",
    "test",
    "testing",
    "dev",
    "development",
    "local",
    "example",
    "dummy",
    "fake",
    "changeme",
];

/// Whether a variable holds a real credential, and not a word or a path under a name such as `PROJECT_KEY`.
pub fn is_credential(name: &str, value: &str) -> bool {
    let value = value.trim();
    let is_switch = ["true", "false", "yes", "no", "on", "off", "none", "null"]
        .contains(&value.to_ascii_lowercase().as_str());
    let is_small_number = value.len() < 6 && value.parse::<f64>().is_ok();
    // Without `PATH` nothing would run, whatever its folders are called.
    if value.is_empty() || is_switch || is_small_number || name == "PATH" {
        return false;
    }
    let is_secret = match Naming::of(name) {
        Naming::Certain => looks_random(value) || !is_place(value),
        Naming::Vague => looks_random(value),
        Naming::Other => false,
    };
    (is_secret && !is_in_existing_folder(value)) || (!value.contains("://") && has_key_shape(value))
}

pub(super) fn is_placeholder(value: &str) -> bool {
    PLACEHOLDERS.contains(&value.trim().to_ascii_lowercase().as_str())
}

/// A key in base64 may start with a slash too, but then names no folder of this machine.
fn is_in_existing_folder(value: &str) -> bool {
    let folder = Path::new(value).parent();
    value.starts_with('/') && folder.is_some_and(|folder| folder != Path::new("/") && folder.exists())
}

/// Whether a variable's name says that it holds a key, rather than where one is kept.
pub fn is_secret_variable(name: &str) -> bool {
    const SECRETS: &[&str] = &[
        "KEY",
        "KEYS",
        "PAT",
        "PASS",
        "PASSPHRASE",
        "CREDENTIAL",
        "CREDENTIALS",
        "AUTH",
        "AUTHORIZATION",
        "COOKIE",
        "DSN",
        "SECRETS",
    ];
    const ENDINGS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "APIKEY", "ACCESSKEY"];
    const DESCRIPTIONS: &[&str] = &["FILE", "PATH", "DIR", "SOCK", "URL", "TYPE", "METHOD", "MODE"];
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(['_', '-']).collect();
    let describes_secret = words.last().is_some_and(|last| DESCRIPTIONS.contains(last));
    if describes_secret || name.starts_with("GIT_CONFIG_KEY_") {
        return false;
    }
    words.iter().any(|word| SECRETS.contains(word) || ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// What a variable's name says of its value.
enum Naming {
    /// `GITHUB_TOKEN`
    Certain,
    /// `PARTITION_KEY` or `TOKEN_EXPIRY`: settings have such names too.
    Vague,
    Other,
}

impl Naming {
    fn of(name: &str) -> Self {
        const KINDS_OF_KEY: &[&str] =
            &["API", "ACCESS", "PRIVATE", "MASTER", "SIGNING", "ENCRYPTION", "LICENSE", "SECRET"];
        const DESCRIPTIONS: &[&str] = &[
            "ARN", "BUCKET", "DOMAIN", "ENDPOINT", "HEADER", "HOST", "ISSUER", "NAME", "PREFIX", "ROUTE",
            "URI",
        ];
        let name = name.to_ascii_uppercase();
        // `API_KEY_2` is as certain as `API_KEY`.
        let words: Vec<_> = name.split(['_', '-']).filter(|word| word.parse::<u32>().is_err()).collect();
        match words[..] {
            [.., kind, "KEY" | "KEYS"] if KINDS_OF_KEY.contains(&kind) => Self::Certain,
            [.., _, "PWD" | "PW"] => Self::Certain,
            [.., "KEY" | "KEYS" | "AUTH" | "COOKIE" | "SK"] => Self::Vague,
            [.., last] if is_secret_variable(last) => Self::Certain,
            [.., last] if DESCRIPTIONS.contains(&last) => Self::Other,
            _ if is_secret_variable(&name) || words.contains(&"WEBHOOK") => Self::Vague,
            _ => Self::Other,
        }
    }
}

/// Whether a value is a path, or an address with no user in it.
fn is_place(value: &str) -> bool {
    if value.contains("://") {
        return !value.contains('@');
    }
    let starts_like_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let has_extension =
        Path::new(value).extension().is_some_and(|extension| (2..=5).contains(&extension.len()));
    starts_like_path || (value.contains('/') && has_extension)
}

/// Whether some run of letters and digits is too mixed to be words and numbers, as `oauth2client` is not.
pub fn looks_random(value: &str) -> bool {
    let hex = value.replace('-', "");
    let is_hex = hex.len() >= 16 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex || value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random_run)
}

fn is_random_run(run: &str) -> bool {
    // A switch is a step between digits, capitals and small letters.
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let switches = run.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    let switches_often = switches >= 4 && switches * 3 >= run.len();
    if run.contains(|c: char| c.is_ascii_digit()) {
        run.len() >= 24 || (run.len() >= MIN_TEXT_BYTES && switches_often)
    } else {
        run.len() >= 16 && switches_often
    }
}

/// The part of a variable that is to be masked wherever it appears.
pub(super) fn maskable(name: &str, value: &str) -> Option<String> {
    let value = value.trim();
    let password = url_with_password(value).and_then(|url| url.password().map(str::to_owned));
    let credential = password.or_else(|| is_credential(name, value).then(|| value.to_owned()));
    credential.filter(|text| text.len() >= MIN_KEY_BYTES || looks_random(text))
}

/// The URL in `value`, if it has the password of another machine.
fn url_with_password(value: &str) -> Option<Url> {
    let url = Url::parse(value.trim())
        .ok()
        .filter(|url| url.password().is_some() || has_key_shape(url.username()))?;
    let is_local = match url.host()? {
        Host::Domain(name) => ["localhost", "127.0.0.1"].contains(&name),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    (!is_local).then_some(url)
}

/// `env` as a command gets it: without credentials, except those that `pass_env` names.
pub fn without_credentials(env: &Env, config: &Config) -> Env {
    let mut kept = env.clone();
    for (name, value) in env.text_vars() {
        let is_passed =
            config.settings.pass_env.iter().any(|passed| wildmatch::WildMatch::new(passed).matches(name));
        // A command that has the network needs the user's proxy to use it.
        if is_passed || name.to_ascii_lowercase().ends_with("_proxy") {
            continue;
        }
        if is_backends_key(name, config) || (is_credential(name, value) && !is_placeholder(value)) {
            kept.remove(name);
        } else if value.contains("://") {
            // The address stays: without its private index, pip would take a package from the public one.
            let addresses: Vec<_> = value.split(' ').map(without_login).collect();
            kept.set(name, addresses.join(" "));
        }
    }
    kept
}

/// Takes the user and the password out of another machine's URL. Any other text stays as it is.
fn without_login(text: &str) -> String {
    let Some(mut url) = url_with_password(text) else { return text.to_owned() };
    let is_removed = url.set_password(None).is_ok() && url.set_username("").is_ok();
    if is_removed { url.into() } else { String::new() }
}

/// `env` without the keys that pay for a model.
pub fn without_model_keys(env: &Env, config: &Config) -> Env {
    let prefixes = Footprint::all(|cli| cli.variable_prefixes);
    let belongs_to_model = |name: &str| {
        name == "CLI_API_KEY"
            || is_backends_key(name, config)
            || prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    let harmless = without_credentials(env, config);
    let mut kept = env.clone();
    kept.retain(|name| harmless.get(name).is_some() || !belongs_to_model(name));
    kept
}

/// Whether the config names this variable as the one with a backend's key.
pub fn is_backends_key(name: &str, config: &Config) -> bool {
    config.settings.backends.values().any(|backend| backend.api_key_env.as_deref() == Some(name))
}
