use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use serde_json::json;
use strum::VariantArray;

use super::exit_code;
use super::output::{Output, Tone};
use super::terminal::{CommandResult, Terminal};
use crate::backend::{Account, Backend, Login, LoginStatus, Probe, registry};
use crate::catalog::Catalog;
use crate::config::{Config, Env};
use crate::domain::{Billing, Failure, Permission, Reason, Remedy, ToolLimits};
use crate::hosts::{Host, HostFile, Registered, SettingsScope};
use crate::policy::{Masker, Rules};
use crate::sandbox::Protection;
use crate::session::workspace_for;
use crate::store::Store;
use crate::{files, process, workflow};

/// Check the configuration, backends, agent files and hosts, without spending a token
///
/// Exits with 1 if something needs fixing.
#[derive(Args)]
pub struct Doctor {
    /// How long each backend has to answer
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=600))]
    timeout: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Health {
    #[default]
    Ok,
    /// Not set up, and nothing asks for it.
    Absent,
    Warning,
    Problem,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
struct Diagnosis {
    name: String,
    status: Health,
    /// What was found and, unless all is well, the remedy.
    message: String,
    path: Option<PathBuf>,
    default: Option<bool>,
    version: Option<String>,
    signed_in: Option<bool>,
    billing: Option<Billing>,
    quota: Option<String>,
}

impl Diagnosis {
    fn new(name: impl ToString, status: Health, message: impl Into<String>) -> Self {
        Self { name: name.to_string(), status, message: message.into(), ..Self::default() }
    }

    fn at(self, path: &Path) -> Self {
        Self { path: Some(path.to_string_lossy().into_owned().into()), ..self }
    }
}

impl Doctor {
    pub async fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        let scratch = tempfile::tempdir().map_err(|error| {
            Failure::failed(format!("Cannot make a temporary folder: {error}."))
                .and("Set TMPDIR to a writable one.")
        })?;
        let (config, mut setup) = configuration(sessions.env(), scratch.path())?;
        setup.extend([store(&config), git(&config), sandbox(&config)]);
        let backends = tokio::select! {
            found = backends(&config, scratch.path(), Duration::from_secs(self.timeout)) => found,
            () = process::terminated() => return Ok(exit_code::CANCELLED),
        };
        let mut sections = [
            ("setup", setup),
            ("backends", backends),
            ("agents", agents(&config)),
            ("hosts", hosts(&config)),
        ];

        let masker = Masker::new(&config);
        let mut problems = 0;
        for diagnosis in sections.iter_mut().flat_map(|(_, diagnoses)| diagnoses) {
            diagnosis.message = masker.mask(&diagnosis.message).into_owned();
            problems += usize::from(diagnosis.status == Health::Problem);
        }
        let mut report = json!({"ok": problems == 0, "version": env!("CARGO_PKG_VERSION")});
        sections.iter().for_each(|(title, diagnoses)| report[title] = json!(diagnoses));
        output.json_or(&report, || {
            sections.iter().for_each(|(title, diagnoses)| print(output, title, diagnoses));
            match problems {
                0 => output.line(Tone::Good, "Nothing needs fixing."),
                1 => output.line(Tone::Bad, "1 problem needs fixing."),
                _ => output.line(Tone::Bad, &format!("{problems} problems need fixing.")),
            }
        });
        Ok(u8::from(problems > 0))
    }
}

fn print(output: &Output, title: &str, diagnoses: &[Diagnosis]) {
    output.line(Tone::Strong, title);
    let (absent, shown): (Vec<_>, Vec<_>) =
        diagnoses.iter().partition(|diagnosis| diagnosis.status == Health::Absent);
    let width = shown.iter().map(|diagnosis| diagnosis.name.len()).max().unwrap_or(0);
    for Diagnosis { name, status, message, path, .. } in shown {
        let tone = match status {
            Health::Ok | Health::Absent => Tone::Plain,
            Health::Warning => Tone::Warning,
            Health::Problem => Tone::Bad,
        };
        let path = path.iter().map(|path| path.display().to_string()).filter(|path| !message.contains(path));
        let lines: Vec<String> = message.lines().map(str::to_owned).chain(path).collect();
        let text = lines.join(&format!("\n{:1$}", "", width + 13));
        output.line(tone, &format!("  {status:7}  {name:width$}  {text}"));
    }
    if !absent.is_empty() {
        let names: Vec<_> = absent.iter().map(|diagnosis| diagnosis.name.as_str()).collect();
        output.line(Tone::Quiet, &format!("  not set up: {}", names.join(", ")));
    }
    output.exact("\n");
}

/// The configuration, less whatever is wrong in it, so that the other checks can still run.
fn configuration(env: &Env, scratch: &Path) -> Result<(Config, Vec<Diagnosis>), Failure> {
    let blank = scratch.join("config.toml");
    files::replace(&blank, b"")
        .map_err(|error| Failure::failed(format!("Cannot write {}: {error}.", blank.display())))?;
    let mut usable = env.clone();
    let mut diagnoses = Vec::new();
    let mut config = loop {
        let failure = match Config::load(&usable) {
            Ok(config) => break config,
            Err(failure) => failure,
        };
        // The faulty variable is left out for the next try. If no variable is at fault, the file is.
        let before = usable.clone();
        match failure.remedies.first() {
            Some(Remedy::CorrectVariable { name }) => usable.remove(name),
            _ => usable.set("UNDERSTUDY_CONFIG", &blank),
        }
        if usable == before {
            return Err(failure);
        }
        diagnoses.push(Diagnosis::new("config", Health::Problem, failure.to_string()));
    };
    config.path = env.config_path()?;
    let rules = Rules::new(&config, Permission::SafeEdit, scratch, &ToolLimits::default());
    diagnoses
        .extend(rules.err().map(|failure| Diagnosis::new("config", Health::Problem, failure.to_string())));
    if diagnoses.is_empty() {
        let file = if config.path.exists() { "read" } else { "no file, so the defaults apply" };
        let message = format!("{file}; agents may work at up to {}", config.ceiling);
        diagnoses.push(Diagnosis::new("config", Health::Ok, message).at(&config.path));
    }
    Ok((config, diagnoses))
}

fn store(config: &Config) -> Diagnosis {
    let writable = |folder: &Path| {
        let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
        tempfile::tempfile_in(nearest).map(drop)
    };
    match writable(&config.home).and_then(|()| writable(&config.sessions_dir)) {
        Ok(()) => Diagnosis::new("store", Health::Ok, "writable").at(&config.sessions_dir),
        Err(error) => {
            Diagnosis::new("store", Health::Problem, Store::new(config).unwritable(&error).to_string())
        }
    }
}

fn git(config: &Config) -> Diagnosis {
    match process::find_all("git", &config.env).next() {
        Some(path) => Diagnosis::new("git", Health::Ok, "found").at(&path),
        None => Diagnosis::new(
            "git",
            Health::Warning,
            "not found. Install it to use worktrees and `git:` references.",
        ),
    }
}

fn sandbox(config: &Config) -> Diagnosis {
    match Protection::of(config) {
        whole if whole.is_whole() => Diagnosis::new("sandbox", Health::Ok, whole.to_string()),
        less => Diagnosis::new(
            "sandbox",
            Health::Warning,
            format!("{less}. The command rules decide what may run."),
        ),
    }
}

async fn backends(config: &Config, scratch: &Path, patience: Duration) -> Vec<Diagnosis> {
    let default = registry::default_for(config);
    let examine = async |name: String| {
        let is_default = default.as_ref().is_ok_and(|default| default.name == name);
        let is_needed = is_default || config.settings.backends.contains_key(&name);
        let probed = async {
            let backend = registry::named(&name, config)?;
            Probe::of(&backend, config, scratch, patience)
                .await
                .map(|probe| describe(&backend, probe, &Account::of(&backend, config, None)))
        };
        let mut diagnosis = probed.await.unwrap_or_else(|failure: Failure| {
            let is_absent = matches!(failure.reason, Reason::NotInstalled | Reason::SignedOut);
            Diagnosis::new(
                &name,
                if is_absent { Health::Absent } else { Health::Warning },
                failure.to_string(),
            )
        });
        if is_needed && diagnosis.status != Health::Ok {
            diagnosis.status = Health::Problem;
        }
        if is_default {
            diagnosis.message.insert_str(0, "default; ");
        }
        Diagnosis { default: is_default.then_some(true), ..diagnosis }
    };
    let mut diagnoses = futures::future::join_all(registry::names(config).into_iter().map(examine)).await;
    diagnoses
        .extend(default.err().map(|failure| Diagnosis::new("default", Health::Problem, failure.to_string())));
    diagnoses
}

fn describe(backend: &Backend, Probe { program, version, login }: Probe, account: &Account) -> Diagnosis {
    let billing = login.billing();
    let payer = match billing {
        Some(Billing::Subscription) => ", billed to a subscription",
        Some(Billing::ApiKey) => ", billed to an API key",
        Some(Billing::Cloud) => ", billed to a cloud account",
        None => "",
    };
    let remedy = backend.profile().login;
    let (signed_in, words) = match (login, account.login_status()) {
        (Login::Missing, _) => (Some(false), format!("not signed in. {remedy}")),
        (_, LoginStatus::Refused) => {
            (Some(false), format!("its login was refused in the last few minutes. {remedy}"))
        }
        (_, LoginStatus::Worked) => (Some(true), format!("signed in{payer}")),
        (Login::Present(_), LoginStatus::Unchecked) => {
            (Some(true), format!("has a login{payer}; a task will show if it is valid"))
        }
        (Login::Unseen(_), LoginStatus::Unchecked) => {
            (None, format!("its login shows only on first use{payer}"))
        }
    };
    let status = if version.is_err() || signed_in == Some(false) { Health::Warning } else { Health::Ok };
    let quota = account.describe_quota();
    let words = match &quota {
        Some(left) => format!("{words}; {left}"),
        None => words,
    };
    let message = match &version {
        Ok(Some(version)) => format!("version {version}; {words}"),
        Ok(None) => words,
        Err(failure) => failure.to_string(),
    };
    let diagnosis = Diagnosis::new(&backend.name, status, message);
    let diagnosis = Diagnosis { version: version.ok().flatten(), signed_in, billing, quota, ..diagnosis };
    match program {
        Some(path) => diagnosis.at(&path),
        None => diagnosis,
    }
}

fn agents(config: &Config) -> Vec<Diagnosis> {
    let workspace = workspace_for(None, config.env.cwd(), config).ok();
    let catalog = Catalog::load(config, workspace.as_deref());
    let (_, of_workflows) = workflow::list(config, workspace.as_deref());
    let all = catalog.entries().len();
    let own = catalog.entries().iter().filter(|entry| entry.path.is_some()).count();
    let loaded = match all {
        0 => {
            Diagnosis::new("loaded", Health::Warning, "none. Add a Markdown file to AGENTS_DIR, or unset it.")
        }
        _ => Diagnosis::new("loaded", Health::Ok, format!("{own} from files, {} built in", all - own)),
    };
    let faults = catalog.problems().iter().chain(&of_workflows);
    let faults =
        faults.map(|problem| Diagnosis::new("file", Health::Problem, &problem.message).at(&problem.path));
    std::iter::once(loaded).chain(faults).collect()
}

fn hosts(config: &Config) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::new();
    for &host in Host::VARIANTS {
        let scoped =
            |scope| host.files(scope, &config.env).into_iter().flatten().map(move |path| (scope, path));
        let mut places: Vec<_> = scoped(SettingsScope::User).chain(scoped(SettingsScope::Project)).collect();
        // In the home folder, a project's file is the user's.
        places.dedup_by(|a, b| a.1 == b.1);
        let before = diagnoses.len();
        diagnoses.extend(places.into_iter().filter_map(|(scope, path)| {
            match HostFile::read(host, path.clone()) {
                Ok(file) => {
                    file.registered().map(|entry| registration(host, scope, &entry, &config.env).at(&path))
                }
                Err(failure) => Some(Diagnosis::new(host, Health::Problem, failure.to_string()).at(&path)),
            }
        }));
        if diagnoses.len() == before {
            diagnoses.push(Diagnosis::new(host, Health::Absent, format!("Run `understudy install {host}`.")));
        }
    }
    if diagnoses.iter().all(|diagnosis| diagnosis.status == Health::Absent) {
        diagnoses.push(Diagnosis::new(
            "none",
            Health::Warning,
            "No host has this server. Run `understudy install HOST`.",
        ));
    }
    diagnoses
}

fn registration(host: Host, scope: SettingsScope, entry: &Registered, env: &Env) -> Diagnosis {
    let again = format!(
        "Run `understudy install {host}{}`.",
        if scope == SettingsScope::Project { " --project" } else { "" }
    );
    let command = entry.command().display().to_string();
    // A host fills in its own variables, and reads a relative path from a folder of its own choosing.
    let is_checkable =
        !command.contains('$') && (entry.command().is_absolute() || !command.contains(['/', '\\']));
    let mut given = env.clone();
    entry.variables().for_each(|(name, value)| given.set(name, value));
    let named_backend = |config: Config| {
        let name = entry.variables().find(|(name, _)| *name == "AGENT_TYPE");
        name.and(config.default_backend.as_ref())
            .map_or(Ok(None), |name| registry::named(name, &config)?.ready(&config))
    };

    let (status, message) = if is_checkable && process::find_all(&command, &given).next().is_none() {
        (Health::Problem, format!("it starts '{command}', which is not there. {again}"))
    } else if let Err(failure) = Config::load(&given).and_then(named_backend) {
        (Health::Problem, format!("with its env: {failure}"))
    } else if entry.waits_too_long() {
        (Health::Problem, format!("its UNDERSTUDY_WAIT_MS is not below its limit on a call. {again}"))
    } else if entry.is_switched_off() {
        (Health::Warning, "the entry is switched off. Switch it on in the host.".to_owned())
    } else {
        (Health::Ok, format!("starts {command}"))
    };
    Diagnosis::new(host, status, message)
}
