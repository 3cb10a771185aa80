//! Asking claude what it is signed in with.

use std::time::Duration;

use serde::Deserialize;

use crate::backend::{Launch, Login, probe};
use crate::domain::Billing;
use crate::domain::text::json_in;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuthStatus {
    logged_in: bool,
    #[serde(default)]
    auth_method: Method,
    api_key_source: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Method {
    ThirdParty,
    OauthToken,
    #[serde(rename = "claude.ai")]
    Subscription,
    #[default]
    #[serde(other)]
    Other,
}

pub async fn ask(launch: &Launch, patience: Duration) -> Option<Login> {
    let mut program = launch.program().ok()?;
    program.option("--settings", launch.backend.settings_path.as_deref());
    // A version without this command would take it for a prompt, but refuses the flag.
    let (_, stdout) = probe::ask(launch, program, &["auth", "status", "--json"], patience).await.ok()?;
    let status = AuthStatus::deserialize(json_in(&stdout).pop()?).ok()?;
    let has = |variable| launch.env().text(variable).is_some();
    let billing = match status.auth_method {
        _ if !status.logged_in => return Some(Login::Missing),
        // It says this as soon as a cloud is switched on, with credentials or without.
        Method::ThirdParty => return Some(Login::Unseen(Some(Billing::Cloud))),
        // A key outranks a subscription that is also there.
        _ if status.api_key_source.is_some() => Some(Billing::ApiKey),
        Method::OauthToken if has("ANTHROPIC_AUTH_TOKEN") => Some(Billing::ApiKey),
        Method::OauthToken if has("CLAUDE_CODE_OAUTH_TOKEN") => Some(Billing::Subscription),
        Method::Subscription => Some(Billing::Subscription),
        Method::OauthToken | Method::Other => None,
    };
    Some(Login::Present(billing))
}
