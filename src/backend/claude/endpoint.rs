//! Running claude against another service that speaks Anthropic's protocol.
//!
//! claude looks for a key and an address in many places, and the list grows. So it gets a configuration
//! folder of ours, which has neither, and only what we know to be harmless is carried over.

use std::io;
use std::path::PathBuf;

use crate::backend::{Backend, Launch};
use crate::config::{Config, Env};
use crate::files;

pub const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const KEY_VARIABLES: [&str; 2] = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"];
/// What the user has written for the model, in claude's own folder.
const INSTRUCTIONS: [&str; 7] =
    ["CLAUDE.md", "rules", "skills", "agents", "commands", "output-styles", "plugins"];

/// A service that has a built-in backend.
pub struct Vendor {
    pub url: &'static str,
    pub key_variable: &'static str,
}

pub struct Endpoint {
    /// Its address and its key, and any other variable of claude's that the backend's table sets.
    variables: Vec<(String, String)>,
}

impl Endpoint {
    /// `None` for a backend that uses claude's own login. `[backends.claude]` does so even with an address
    /// in its `env` if it has no key there, which is how people name their gateway to Anthropic.
    pub fn of(vendor: Option<&Vendor>, backend: &Backend, config: &Config) -> Option<Self> {
        let own = &backend.settings;
        let has_key_in_env = KEY_VARIABLES.iter().any(|name| own.env.contains_key(*name));
        let in_env = own.env.get(BASE_URL).filter(|_| backend.name != "claude" || has_key_in_env);
        let url = in_env.or(own.base_url.as_ref()).map(String::as_str).or(vendor.map(|vendor| vendor.url))?;
        let mut variables = routing(backend);
        variables.push((BASE_URL.to_owned(), url.to_owned()));
        if !has_key_in_env {
            let name = vendor.map_or(KEY_VARIABLES[0], |vendor| vendor.key_variable);
            variables.extend(backend.shared_key(config).map(|key| (name.to_owned(), key)));
        }
        Some(Self { variables })
    }

    pub fn has_key(&self) -> bool {
        self.variables.iter().any(|(name, _)| KEY_VARIABLES.contains(&name.as_str()))
    }

    /// `users` is the user's own `.claude` folder.
    pub fn redirect(&self, env: &mut Env, launch: &Launch, users: &std::path::Path) -> io::Result<()> {
        env.retain(|name| !is_routing(name));
        self.variables.iter().for_each(|(name, value)| env.set(name, value));
        let folder = private_folder(launch);
        files::private_dir(&folder)?;
        for name in INSTRUCTIONS {
            // It is there from an earlier start, or this system has no links and the agent does without.
            let _ = files::symlink(users.join(name), folder.join(name));
        }
        env.set("CLAUDE_CONFIG_DIR", folder);
        Ok(())
    }
}

/// Holds the conversations of this backend too.
pub fn private_folder(launch: &Launch) -> PathBuf {
    let users = launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude");
    launch.config.home.join("claude").join(files::name_for(&users.join(&launch.backend.name)))
}

/// Whether a variable decides where claude sends its requests, or with which key.
pub fn is_routing(name: &str) -> bool {
    let starts = [
        "ANTHROPIC_",
        "CLAUDE_CODE_OAUTH_",
        "CLAUDE_CODE_USE_",
        "CLAUDE_CODE_API_KEY",
        "CLAUDE_CODE_CLIENT_",
    ];
    starts.iter().any(|start| name.starts_with(start)) || name == "CLAUDE_CONFIG_DIR"
}

/// Such variables in the backend's own table.
pub fn routing(backend: &Backend) -> Vec<(String, String)> {
    let own =
        backend.settings.env.iter().filter(|(name, _)| is_routing(name) && *name != "CLAUDE_CONFIG_DIR");
    own.map(|(name, value)| (name.clone(), value.clone())).collect()
}
