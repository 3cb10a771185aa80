//! The hosts that the proxy serves: the usual package registries, the user's own, and `allow_hosts`.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use super::places::expand;
use crate::config::{Config, Env, HostPattern};

const USUAL: &[&str] = &[
    "registry.npmjs.org",
    "registry.npmjs.com",
    "registry.yarnpkg.com",
    "repo.yarnpkg.com",
    "nodejs.org",
    "jsr.io",
    "npm.jsr.io",
    "pypi.org",
    "pypi.python.org",
    "files.pythonhosted.org",
    "conda.anaconda.org",
    "repo.anaconda.com",
    "crates.io",
    "index.crates.io",
    "static.crates.io",
    "proxy.golang.org",
    "sum.golang.org",
    "repo.maven.apache.org",
    "repo1.maven.org",
    "maven.google.com",
    "plugins.gradle.org",
    "plugins-artifacts.gradle.org",
    "services.gradle.org",
    "rubygems.org",
    "index.rubygems.org",
    "api.nuget.org",
    "repo.packagist.org",
    "packagist.org",
    "repo.hex.pm",
    "builds.hex.pm",
    "pub.dev",
];

/// A variable, or a line of a settings file, names a registry if it has one of these.
const SIGNS: [&str; 6] = ["registr", "index", "url", "mirror", "goproxy", "links"];
const TOOL_PREFIXES: [&str; 11] = [
    "npm_config_",
    "pnpm_",
    "yarn_",
    "bun_",
    "corepack_",
    "pip_",
    "uv_",
    "poetry_",
    "pdm_",
    "cargo_",
    "goproxy",
];

/// Only the user's own files. One in the workspace could be written by the agent, to open any host.
const SETTINGS: &[&str] = &[
    "~/.npmrc",
    "~/.yarnrc",
    "~/.yarnrc.yml",
    "~/.bunfig.toml",
    "$config/pnpm/rc",
    "$config/pip/pip.conf",
    "~/.pip/pip.conf",
    "~/Library/Application Support/pip/pip.conf",
    "/etc/pip.conf",
    "$config/uv/uv.toml",
    "/etc/uv/uv.toml",
    "$config/pypoetry/config.toml",
    "$cargo/config.toml",
    "$cargo/config",
    "$config/go/env",
    "~/.m2/settings.xml",
    "~/.bundle/config",
];
const SETTINGS_VARIABLES: [&str; 4] =
    ["NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE", "UV_CONFIG_FILE"];

#[derive(Default)]
pub struct Hosts(Vec<HostPattern>);

impl Hosts {
    pub fn of(config: &Config) -> Self {
        Self(config.settings.allow_hosts.iter().cloned().chain(configured(&config.env)).collect())
    }

    pub fn covers(&self, host: &str, port: u16) -> bool {
        (matches!(port, 80 | 443) && USUAL.iter().any(|usual| usual.eq_ignore_ascii_case(host)))
            || self.0.iter().any(|pattern| pattern.covers(host, port))
    }
}

fn configured(env: &Env) -> Vec<HostPattern> {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u)https?://[!#-&(-+\--;=?-{}~]+"#).expect("the pattern is fixed"));
    let names_registry = |text: &str| SIGNS.iter().any(|sign| text.to_ascii_lowercase().contains(sign));
    let variables = env.vars().filter_map(|(name, value)| {
        let name = name.to_str()?.to_ascii_lowercase();
        let is_tools = TOOL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        (is_tools && names_registry(&name)).then(|| value.to_string_lossy().into_owned())
    });
    let named = SETTINGS_VARIABLES.iter().filter_map(|variable| env.path(variable));
    let files = SETTINGS.iter().map(|place| expand(place, env)).chain(named);
    let texts: Vec<_> =
        files.flat_map(std::fs::read).map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned()).collect();
    let lines = texts
        .iter()
        .flat_map(|text| text.lines())
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']));
    // pip's lists go on over lines that hold only an address.
    let lines = lines.filter(|line| names_registry(line) || line.starts_with("http")).map(str::to_owned);
    let settings: Vec<String> = variables.chain(lines).filter(|text| text.contains("://")).collect();
    let urls =
        settings.iter().flat_map(|text| URL.find_iter(text)).flat_map(|found| Url::parse(found.as_str()));
    urls.filter_map(|url| HostPattern::of(&url)).collect()
}
