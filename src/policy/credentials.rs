//! Telling a credential from a setting, in variables and in a workspace's secret files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ignore::{WalkBuilder, WalkState};
use url::{Host, Url};

use super::mask::{MIN_KEY_BYTES, has_key_shape, is_secret_variable};
use super::secrets::SAMPLES;
use super::{Rules, is_usual_output_name, listed};
use crate::config::{Config, Env, Footprint};

/// A larger one is a bundle of public certificates or a state file, and too slow to look for in output.
const MAX_READ_BYTES: u64 = 64 << 10;
/// Shorter texts occur in any output by chance.
const MIN_TEXT_BYTES: usize = 8;

/// What a database on this machine is given as its password. Withheld, it would make tests skip themselves.
const PLACEHOLDERS: &str = "postgres mysql mariadb mongo redis guest minioadmin root admin user password pass secret \
    test testing dev development local example dummy fake changeme";

/// Whether a variable holds a real credential, and not a word or a path under a name such as `PROJECT_KEY`.
pub fn is_credential(name: &str, value: &str) -> bool {
    let value = value.trim();
    let is_switch = listed("true false yes no on off none null", &value.to_ascii_lowercase());
    // Without `PATH` nothing would run, whatever its folders are called.
    if value.is_empty() || is_switch || (value.len() < 6 && value.parse::<f64>().is_ok()) || name == "PATH" {
        return false;
    }
    let is_secret = match Naming::of(name) {
        Naming::Certain => looks_random(value) || !is_place(value),
        Naming::Vague => looks_random(value),
        Naming::Other => false,
    };
    let is_folder_here = value.starts_with('/')
        && Path::new(value).ancestors().nth(1).is_some_and(|it| it != Path::new("/") && it.exists());
    (is_secret && !is_folder_here) || (!value.contains("://") && has_key_shape(value))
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
        const KINDS_OF_KEY: &str = "API ACCESS PRIVATE MASTER SIGNING ENCRYPTION LICENSE SECRET";
        const DESCRIPTIONS: &str = "ARN BUCKET DOMAIN ENDPOINT HEADER HOST ISSUER NAME PREFIX ROUTE URI";
        let name = name.to_ascii_uppercase();
        // `API_KEY_2` is as certain as `API_KEY`.
        let words: Vec<_> = name.split(['_', '-']).filter(|word| word.parse::<u32>().is_err()).collect();
        match words[..] {
            [.., kind, "KEY" | "KEYS"] if listed(KINDS_OF_KEY, kind) => Self::Certain,
            [.., _, "PWD" | "PW"] => Self::Certain,
            [.., "KEY" | "KEYS" | "AUTH" | "COOKIE" | "SK"] => Self::Vague,
            [.., last] if is_secret_variable(last) => Self::Certain,
            [.., last] if listed(DESCRIPTIONS, last) => Self::Other,
            _ if is_secret_variable(&name) || words.contains(&"WEBHOOK") => Self::Vague,
            _ => Self::Other,
        }
    }
}

/// Whether a value is a path, or an address with no user in it.
fn is_place(value: &str) -> bool {
    let has_extension = Path::new(value).extension().is_some_and(|it| (2..=5).contains(&it.len()));
    match value.contains("://") {
        true => !value.contains('@'),
        false => {
            ["/", "./", "../", "~/"].iter().any(|it| value.starts_with(it))
                || (value.contains('/') && has_extension)
        }
    }
}

/// Whether some run of letters and digits is too mixed to be words and numbers, as `oauth2client` is not.
fn looks_random(value: &str) -> bool {
    let hex = value.replace('-', "");
    let is_hex = hex.len() >= 16 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex
        || value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
            let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
            let switches = run.as_bytes().windows(2).filter(|pair| kind(&pair[0]) != kind(&pair[1])).count();
            let has_digit = run.contains(|c: char| c.is_ascii_digit());
            let is_dense = switches >= 4 && switches * 3 >= run.len();
            if has_digit {
                run.len() >= 24 || (run.len() >= MIN_TEXT_BYTES && is_dense)
            } else {
                run.len() >= 16 && is_dense
            }
        })
}

/// The part of a variable that is to be masked wherever it appears. A short one may be a word too.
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
        Host::Domain(name) => listed("localhost 127.0.0.1", name),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    (!is_local).then_some(url)
}

/// `env` as a command gets it: without credentials, except those that `pass_env` names.
pub fn without_credentials(env: &Env, config: &Config) -> Env {
    let settings = &config.settings;
    let mut kept = env.clone();
    for (name, value) in env.vars().filter_map(|(name, value)| name.to_str().zip(value.to_str())) {
        let is_backends =
            settings.backends.values().any(|backend| backend.api_key_env.as_deref() == Some(name));
        let is_passed =
            settings.pass_env.iter().any(|passed| wildmatch::WildMatch::new(passed).matches(name));
        // A command that has the network needs the user's proxy to use it.
        if is_passed || name.to_ascii_lowercase().ends_with("_proxy") {
            continue;
        }
        if is_backends
            || (is_credential(name, value) && !listed(PLACEHOLDERS, &value.trim().to_ascii_lowercase()))
        {
            kept.remove(name);
        } else if value.contains("://") {
            // The address stays: without its private index, pip would take a package from the public one.
            let bare = |part: &str| match url_with_password(part) {
                Some(mut url) => url
                    .set_password(None)
                    .and(url.set_username(""))
                    .map_or_else(|()| String::new(), |()| url.into()),
                None => part.to_owned(),
            };
            kept.set(name, value.split(' ').map(bare).collect::<Vec<_>>().join(" "));
        }
    }
    kept
}

/// `env` without the keys that pay for a model.
pub fn without_model_keys(env: &Env, config: &Config) -> Env {
    let vendors = Footprint::all(|cli| cli.variable_prefixes);
    let is_vendors =
        |name: &str| name == "CLI_API_KEY" || vendors.iter().any(|prefix| name.starts_with(prefix));
    let (mut kept, harmless) = (env.clone(), without_credentials(env, config));
    let is_backends =
        |name: &str| config.settings.backends.values().any(|it| it.api_key_env.as_deref() == Some(name));
    kept.retain(|name| harmless.get(name).is_some() || !(is_backends(name) || is_vendors(name)));
    kept
}

impl Rules {
    /// What the workspace's secret files hold now. A command can reach those without naming them, as
    /// `grep -r KEY .` does. The files are looked for once, and the clones of these rules share them.
    pub fn credentials_in_files(&self, config: &Config) -> Vec<String> {
        let files = self.secret_files.get_or_init(|| self.find_secret_files(config));
        files.iter().flat_map(|path| credentials_below(path)).collect()
    }

    /// Looks in ignored folders too, less those that hold builds and packages.
    fn find_secret_files(&self, config: &Config) -> Vec<PathBuf> {
        let mut walk = WalkBuilder::new(self.root());
        for root in config
            .settings
            .extra_read_roots
            .iter()
            .flat_map(dunce::canonicalize)
            .chain(self.bounds.repository.clone())
        {
            walk.add(root);
        }
        let found = Mutex::new(Vec::new());
        walk.standard_filters(false).build_parallel().run(|| {
            Box::new(|entry| {
                let Ok(entry) = entry else { return WalkState::Continue };
                let path = entry.path().strip_prefix(self.root()).unwrap_or(entry.path());
                let is_secret = match entry.file_type().is_some_and(|kind| kind.is_dir()) {
                    true => self.secrets().names_folder(path),
                    false => self.secrets().names_file(path),
                };
                let name = entry.file_name();
                if is_secret {
                    found.lock().unwrap().push(entry.into_path());
                } else if entry.depth() == 0 || (name != ".git" && !is_usual_output_name(name)) {
                    return WalkState::Continue;
                }
                WalkState::Skip
            })
        });
        found.into_inner().unwrap()
    }
}

fn credentials_below(path: &Path) -> Vec<String> {
    // A Python environment is often called `.env`, and its lines are ordinary code.
    if path.join("pyvenv.cfg").exists() {
        return Vec::new();
    }
    // What `.env` shares with the sample that it was copied from is no secret.
    let samples = SAMPLES.split(' ').map(|name| path.with_file_name(name));
    let samples: Vec<_> = samples.filter(|sample| !sample.is_symlink()).filter_map(|it| read(&it)).collect();
    let public: HashSet<_> = samples.iter().flat_map(|text| text.lines()).map(str::trim).collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let holds_settings = name.contains(".env") || name == ".npmrc";

    let files = WalkBuilder::new(path).standard_filters(false).build().flatten().take(100);
    let texts: Vec<_> = files.filter_map(|file| read(file.path())).collect();
    let lines =
        texts.iter().flat_map(|text| text.lines()).map(str::trim).filter(|line| !public.contains(line));
    let found = lines.flat_map(|line| {
        let whole = (!holds_settings && !line.starts_with("-----")).then(|| line.to_owned());
        whole.into_iter().chain(credential_in(line))
    });
    found.filter(|text| text.len() >= MIN_TEXT_BYTES && text.contains(char::is_alphanumeric)).collect()
}

/// The part of a line such as `API_KEY=…` or `"client_secret": "…"` that must not be shown.
fn credential_in(line: &str) -> Option<String> {
    let is_noise = |c: char| c.is_whitespace() || "\"',".contains(c);
    let Some((name, value)) =
        line.split_once('=').filter(|(name, _)| !name.contains(": ")).or(line.split_once(':'))
    else {
        // A line in the middle of a key that spans several.
        return looks_random(line).then(|| line.trim_matches(is_noise).to_owned());
    };
    let name = name.trim_matches(is_noise).rsplit([' ', ':', '#']).next()?;
    let value = value.split(" #").next()?.trim_matches(is_noise);
    if let Some(password) = Url::parse(value).ok().as_ref().and_then(Url::password) {
        return Some(if is_distinctive(password) { password.to_owned() } else { format!(":{password}@") });
    }
    // A password such as `postgres` is also a word, so it is hidden only where the line itself is shown.
    is_credential(name, value).then(|| if is_distinctive(value) { value } else { line }.to_owned())
}

fn is_distinctive(value: &str) -> bool {
    value.len() >= MIN_TEXT_BYTES && (value.len() >= 16 || !value.chars().all(char::is_alphabetic))
}

fn read(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_READ_BYTES)?;
    Some(encoding_rs::UTF_8.decode(&std::fs::read(path).ok()?).0.into_owned())
}
