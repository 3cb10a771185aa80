//! What gemini's files say.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::backend::fingerprint::{read, read_json};
use crate::backend::reading::or_default;
use crate::backend::{Launch, Login, trusted_folders};
use crate::domain::Billing;

/// A value of the wrong type counts as absent, and does not void the others.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GeminiSettings {
    #[serde(deserialize_with = "or_default")]
    pub tools: Tools,
    /// The older place of `tools.exclude`.
    #[serde(deserialize_with = "or_default")]
    pub exclude_tools: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    security: Security,
    /// By event. Some of its entries are switches.
    #[serde(deserialize_with = "or_default")]
    hooks: BTreeMap<String, Value>,
    #[serde(deserialize_with = "or_default")]
    context: Context,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Context {
    file_name: Option<FileNames>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum FileNames {
    One(String),
    Several(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tools {
    #[serde(deserialize_with = "or_default")]
    pub allowed: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub exclude: Vec<String>,
    /// A switch, the name of a program, or an object.
    sandbox: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Security {
    auth: Auth,
    folder_trust: FolderTrust,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Auth {
    selected_type: Option<AuthType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum AuthType {
    OauthPersonal,
    #[serde(alias = "compute-default-credentials")]
    VertexAi,
    GeminiApiKey,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
struct FolderTrust {
    enabled: Option<bool>,
}

impl GeminiSettings {
    /// `folder` is a `.gemini`.
    pub fn of(folder: &Path) -> Self {
        Self::deserialize(read_json(&folder.join("settings.json"))).unwrap_or_default()
    }
}

pub fn user_folder(launch: &Launch) -> PathBuf {
    launch.settings_folder("GEMINI_CLI_HOME", "").join(".gemini")
}

/// What the instruction files are called, by the first of these folders whose settings say so.
pub fn instruction_names(folders: &[&Path]) -> Vec<String> {
    match folders.iter().find_map(|folder| GeminiSettings::of(folder).context.file_name) {
        Some(FileNames::One(name)) => vec![name],
        Some(FileNames::Several(names)) => names,
        None => vec!["GEMINI.md".to_owned()],
    }
}

pub fn is_trusted(launch: &Launch) -> bool {
    let user = user_folder(launch);
    GeminiSettings::of(&user).security.folder_trust.enabled == Some(false)
        || trusted_folders::covers(&user.join("trustedFolders.json"), &launch.cwd)
}

pub fn has_users_hooks(launch: &Launch) -> bool {
    let hooks = GeminiSettings::of(&user_folder(launch)).hooks;
    hooks.values().filter_map(Value::as_array).flatten().any(Value::is_object)
}

pub fn wants_own_sandbox(launch: &Launch) -> bool {
    let is_on = |folder: PathBuf| {
        let sandbox = GeminiSettings::of(&folder).tools.sandbox;
        sandbox == true || sandbox.is_string() || sandbox["enabled"] == true
    };
    match launch.env().text("GEMINI_SANDBOX") {
        Some(switch) => !["0", "false"].contains(&switch),
        None => [user_folder(launch), launch.cwd.join(".gemini")].into_iter().any(is_on),
    }
}

/// gemini has no command for this. It may also keep a login or a key in the system's keychain.
pub fn login(launch: &Launch) -> Login {
    let user = user_folder(launch);
    let env = launch.env();
    let dotenvs = [user.join(".env"), user.with_file_name(".env")];
    let has_key = env.text("GEMINI_API_KEY").is_some()
        || dotenvs.iter().filter_map(|file| read(file)).any(|text| text.contains("GEMINI_API_KEY="));
    let has_login = user.join("oauth_creds.json").exists();
    let has_other_way = has_login
        || dotenvs.iter().any(|file| file.exists())
        || env.vars().any(|(name, _)| name.to_string_lossy().starts_with("GOOGLE_"));
    match GeminiSettings::of(&user).security.auth.selected_type {
        Some(AuthType::OauthPersonal) if has_login => Login::Present(Some(Billing::Subscription)),
        Some(AuthType::OauthPersonal) => Login::Unseen(Some(Billing::Subscription)),
        Some(AuthType::VertexAi) => Login::Unseen(Some(Billing::Cloud)),
        _ if has_key => Login::Present(Some(Billing::ApiKey)),
        Some(AuthType::GeminiApiKey) => Login::Unseen(Some(Billing::ApiKey)),
        None if !has_other_way => Login::Missing,
        None | Some(AuthType::Other) => Login::Unseen(None),
    }
}
