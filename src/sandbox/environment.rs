//! The variables that a command gets.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::limits::{AreaAccess, SandboxLimits};
use super::{INSIDE_VARIABLE, TurnSetup, places};
use crate::config::Env;
use crate::domain::Permission;
use crate::repository::Repository;
use crate::{files, policy, process};

/// The user's own `BASH_ENV`, while that variable names our tripwire.
pub const USERS_BASH_ENV: &str = "UNDERSTUDY_BASH_ENV";
/// The folder that we put first on a CLI's `PATH`.
pub const ADDED_PATH: &str = "UNDERSTUDY_ADDED_PATH";

/// A CLI's environment, less what makes it use the wrapper.
pub fn as_the_user_has_it(mut env: Env) -> Env {
    match env.get(USERS_BASH_ENV).map(ToOwned::to_owned) {
        Some(users) if users.is_empty() => env.remove("BASH_ENV"),
        Some(users) => env.set("BASH_ENV", users),
        None => {}
    }
    if let Some((added, path)) = env.get(ADDED_PATH).zip(env.get("PATH")) {
        let rest = std::env::split_paths(path).filter(|folder| folder != Path::new(added));
        env.set("PATH", std::env::join_paths(rest).unwrap_or_default());
    }
    [USERS_BASH_ENV, ADDED_PATH].into_iter().for_each(|name| env.remove(name));
    env
}

pub fn inside(
    command: &str,
    outside: &Env,
    setup: &TurnSetup,
    limits: &SandboxLimits,
    proxy: Option<SocketAddr>,
) -> Env {
    let mut env = policy::without_credentials(outside, &setup.config);
    // A CLI's whole configuration, with any keys that its user wrote there.
    env.remove("OPENCODE_CONFIG_CONTENT");
    env.set(INSIDE_VARIABLE, setup.rules.level().to_string());
    env.set("TMPDIR", &limits.temporary);
    env.set("TMPPREFIX", limits.temporary.join("zsh"));
    // `git status` would otherwise try to refresh the index.
    env.set("GIT_OPTIONAL_LOCKS", "0");
    give_own_lfs_storage(&mut env, setup, limits);
    give_npmrc_copy(&mut env, limits);
    name_pnpm_store(&mut env, limits);
    if let Some(proxy) = proxy {
        use_proxy(&mut env, proxy);
        // Node's `fetch` ignores a proxy without this. With it, every node process takes twice as long to start.
        if !setup.config.settings.allow_hosts.is_empty() || may_run_corepack(command, &env) {
            env.set("NODE_USE_ENV_PROXY", "1");
        }
    }
    env
}

/// To compare a large file, git-lfs stores it first. Where `.git` is read-only, it gets a store of its own.
fn give_own_lfs_storage(env: &mut Env, setup: &TurnSetup, limits: &SandboxLimits) {
    let Some(repository) = Repository::around(&setup.origin) else { return };
    let can_write_git = setup.own_git.is_some() && setup.rules.level() > Permission::ReadOnly;
    if can_write_git || !repository.common_dir.join("lfs").is_dir() {
        return;
    }
    let count: usize = env.text("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    env.set(format!("GIT_CONFIG_KEY_{count}"), "lfs.storage");
    env.set(format!("GIT_CONFIG_VALUE_{count}"), limits.temporary.join("lfs"));
    env.set("GIT_CONFIG_COUNT", (count + 1).to_string());
}

/// An `.npmrc` that holds a token is hidden, so npm gets a copy that has only the other settings.
fn give_npmrc_copy(env: &mut Env, limits: &SandboxLimits) {
    let users = env.absolute("~/.npmrc");
    let copy = limits.temporary.join("npmrc");
    let is_hidden = policy::real_path(&users)
        .is_some_and(|real| limits.with(&[AreaAccess::Hidden]).any(|path| path == real));
    let is_replaced =
        ["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"].iter().any(|name| env.text(name).is_some());
    if is_hidden
        && !is_replaced
        && places::npmrc_without_tokens(&users)
            .is_some_and(|text| files::replace(&copy, text.as_bytes()).is_ok())
    {
        env.set("NPM_CONFIG_USERCONFIG", copy);
    }
}

/// pnpm picks its store by trying to write beside its global programs. Refused there, it would pick another
/// store than the one that the project is linked to, and then want to install everything again.
fn name_pnpm_store(env: &mut Env, limits: &SandboxLimits) {
    const NAMES: [&str; 2] = ["pnpm_config_store_dir", "npm_config_store_dir"];
    let is_pnpms =
        |folder: &&Path| ["pnpm-lock.yaml", "pnpm-workspace.yaml"].iter().any(|it| folder.join(it).exists());
    let Some(project) = env.cwd().ancestors().chain(limits.workspace.ancestors()).find(is_pnpms) else {
        return;
    };
    if NAMES.iter().all(|name| env.text(name).is_none()) {
        let store = linked_pnpm_store(project).unwrap_or_else(|| places::expand("$pnpm/store", env));
        NAMES.iter().for_each(|name| env.set(name, &store));
    }
}

/// pnpm records the store with its version's folder at the end, which it adds to a setting by itself.
fn linked_pnpm_store(project: &Path) -> Option<PathBuf> {
    let state = std::fs::read_to_string(project.join("node_modules/.modules.yaml")).ok()?;
    let is_padding = |c: char| matches!(c, ' ' | '"' | '\'' | ',');
    let entries = state.lines().filter_map(|line| line.split_once(':'));
    let mut stores = entries.filter(|(name, _)| name.trim_matches(is_padding) == "storeDir");
    stores.find_map(|(_, value)| Path::new(value.trim_matches(is_padding)).parent().map(Path::to_owned))
}

/// Of Node's package tools, corepack alone leaves the proxy to `fetch`.
fn may_run_corepack(command: &str, env: &Env) -> bool {
    let is_corepacks = |name: &&str| {
        let real = process::find_all(name, env).next().and_then(|found| found.canonicalize().ok());
        real.is_some_and(|real| real.iter().any(|part| part == "corepack"))
    };
    command.contains("corepack") || ["pnpm", "yarn"].iter().any(is_corepacks)
}

fn use_proxy(env: &mut Env, proxy: SocketAddr) {
    env.retain(|name| !name.to_ascii_lowercase().ends_with("_proxy"));
    for name in
        ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"]
    {
        env.set(name, format!("http://{proxy}"));
    }
    for name in ["no_proxy", "NO_PROXY"] {
        env.set(name, "localhost,127.0.0.1,::1,0.0.0.0");
    }
    // The JVM ignores those variables.
    let (host, port) = (proxy.ip(), proxy.port());
    let java = format!(
        "{} -Dhttp.proxyHost={host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} -Dhttps.proxyPort={port}",
        env.text("JAVA_TOOL_OPTIONS").unwrap_or_default()
    );
    env.set("JAVA_TOOL_OPTIONS", java.trim());
}
