//! Where a backend's requests go, and the one key that may go with them.

use std::net::IpAddr;

use reqwest::header::HeaderValue;
use url::{Host, Url};

use super::PROFILE;
use crate::backend::Backend;
use crate::config::{Api, Config};
use crate::domain::{Failure, Reason};

pub struct Endpoint {
    /// Up to the name of the API.
    pub url: Url,
    pub authorization: Option<HeaderValue>,
}

/// Whether the `OPENAI_*` variables describe this backend. They belong together, so a backend with
/// an address of its own takes none of them.
pub fn uses_variables(backend: &Backend) -> bool {
    backend.name == "openai" && backend.settings.base_url.is_none()
}

impl Endpoint {
    pub fn of(backend: &Backend, config: &Config) -> Result<Self, Failure> {
        let (settings, name, file) = (&backend.settings, &backend.name, config.path.display());
        let variable =
            |name: &str| settings.env.get(name).map(|value| value.trim()).or(config.env.text(name));
        let (base, source, usual_key) = if uses_variables(backend) {
            let unset = || Failure::new(Reason::NotInstalled, "openai has no endpoint").and(PROFILE.install);
            let base = variable("OPENAI_BASE_URL").ok_or_else(unset)?;
            // The environment's key is for the environment's endpoint.
            let is_foreign =
                settings.env.contains_key("OPENAI_BASE_URL") && !settings.env.contains_key("OPENAI_API_KEY");
            (base, "OPENAI_BASE_URL".to_owned(), variable("OPENAI_API_KEY").filter(|_| !is_foreign))
        } else {
            let base = settings.base_url.as_deref().unwrap_or_default();
            (base, format!("base_url under [backends.{name}] in {file}"), None)
        };
        // The text is not quoted, as it may hold a password.
        let url = base_url(base).ok_or_else(|| {
            Failure::invalid(
                format!("Bad configuration: {source} must be an http or https address."),
                "Give one such as http://localhost:11434/v1.",
            )
        })?;
        let key = match &settings.api_key_env {
            Some(named) => Some(variable(named).ok_or_else(|| {
                let cause = format!("The variable that api_key_env names under [backends.{name}] is not set");
                Failure::new(Reason::SignedOut, cause).and("Set it where the host starts this server.")
            })?),
            None => usual_key,
        };
        let header = key.map(|key| HeaderValue::from_str(&format!("Bearer {key}"))).transpose();
        let mut authorization = header.map_err(|_| {
            Failure::invalid(format!("The key for {name} holds a control character."), "Copy it again.")
        })?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(Self { url, authorization })
    }

    pub fn url_for(&self, api: Api) -> Url {
        let name = match api {
            Api::Chat => "chat/completions",
            Api::Responses => "responses",
        };
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{name}", self.url.path().trim_end_matches('/')));
        url
    }

    /// Without its password and query, either of which may be a key.
    pub fn shown(&self, api: Api) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url_for(api).path())
    }

    pub fn is_loopback(&self) -> bool {
        let is_here = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
        self.url.host().is_some_and(|host| match host {
            Host::Domain(name) => name.rsplit('.').next() == Some("localhost"),
            Host::Ipv4(address) => is_here(address.into()),
            Host::Ipv6(address) => is_here(address.into()),
        })
    }
}

fn base_url(base: &str) -> Option<Url> {
    let mut url = Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let folder = url
        .path()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions")
        .trim_end_matches("/responses")
        .to_owned();
    url.set_path(&folder);
    Some(url)
}
