//! Where requests go, and the one key that may go with them.

use std::net::IpAddr;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, InvalidHeaderValue};
use url::{Host, Url};

use crate::config::Api;

const AZURE_DOMAINS: [&str; 4] = [".azure.com", ".azure.us", ".azure.cn", ".azure-api.net"];
const AZURE_VERSION: &str = "api-version";
const AZURE_DEPLOYMENTS: &str = "/openai/deployments/";

pub struct EndpointAddress {
    /// Up to the name of the API.
    base: Url,
    /// Those that carry the key.
    headers: HeaderMap,
}

impl EndpointAddress {
    /// `None` unless `base` is an http or https address.
    pub fn parse(base: &str) -> Option<Self> {
        let mut base = Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let path = base.path().trim_end_matches('/');
        let folder = path.trim_end_matches("/chat/completions").trim_end_matches("/responses").to_owned();
        base.set_path(&folder);
        Some(Self { base, headers: HeaderMap::new() })
    }

    pub fn with_key(mut self, key: &str) -> Result<Self, InvalidHeaderValue> {
        self.add_header(AUTHORIZATION, &format!("Bearer {key}"))?;
        // Azure's older routes take a key only in a header of their own, and a sign-in token only as a bearer's.
        let is_sign_in_token = key.starts_with("eyJ");
        if self.is_azure() && !is_sign_in_token {
            self.add_header(HeaderName::from_static("api-key"), key)?;
        }
        Ok(self)
    }

    pub(super) fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    pub(super) fn url_for(&self, api: Api) -> Url {
        let folder = self.base.path().trim_end_matches('/');
        let mut url = self.base.clone();
        match (api, folder.split_once(AZURE_DEPLOYMENTS)) {
            (Api::Chat, _) => url.set_path(&format!("{folder}/chat/completions")),
            (Api::Responses, None) => url.set_path(&format!("{folder}/responses")),
            // Azure has no Responses API below a deployment, and that route has no dated versions.
            (Api::Responses, Some((resource, _))) => {
                url.set_path(&format!("{resource}/openai/v1/responses"));
                url.set_query(None);
                for (name, value) in self.base.query_pairs().filter(|(name, _)| name != AZURE_VERSION) {
                    url.query_pairs_mut().append_pair(&name, &value);
                }
            }
        }
        url
    }

    /// The Azure deployment that the address names. The Responses API wants it as the model.
    pub(super) fn deployment(&self) -> Option<&str> {
        self.base.path().split_once(AZURE_DEPLOYMENTS).map(|(_, name)| name)
    }

    /// Without its password and query, either of which may be a key.
    pub(super) fn shown(&self, api: Api) -> String {
        format!("{}{}", self.base.origin().ascii_serialization(), self.url_for(api).path())
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.base.scheme() == "https"
    }

    pub(super) fn is_loopback(&self) -> bool {
        let is_here = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
        self.base.host().is_some_and(|host| match host {
            Host::Domain(name) => name.rsplit('.').next() == Some("localhost"),
            Host::Ipv4(address) => is_here(address.into()),
            Host::Ipv6(address) => is_here(address.into()),
        })
    }

    /// Behind a company's own domain, the form of the address still tells.
    fn is_azure(&self) -> bool {
        let domain = self.base.domain().unwrap_or_default();
        AZURE_DOMAINS.iter().any(|ending| domain.ends_with(ending))
            || self.deployment().is_some()
            || self.base.query_pairs().any(|(name, _)| name == AZURE_VERSION)
    }

    fn add_header(&mut self, name: HeaderName, text: &str) -> Result<(), InvalidHeaderValue> {
        let mut value = HeaderValue::from_str(text)?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_azure_gets_the_key_in_its_own_header_and_never_a_sign_in_token() {
        for (base, key, has_header) in [
            ("https://shop.openai.azure.com/openai/v1", "k", true),
            ("https://llm.example.com/openai/deployments/big", "k", true),
            ("https://llm.example.com/v1?api-version=2025-01-01", "k", true),
            ("https://shop.openai.azure.com/openai/v1", "eyJ0eXAi.x.y", false),
            ("https://azure.com.example.com/v1", "k", false),
        ] {
            let headers = EndpointAddress::parse(base).unwrap().with_key(key).unwrap().headers();
            assert_eq!(headers.contains_key("api-key"), has_header, "{base}");
            assert!(headers.contains_key(AUTHORIZATION));
        }
    }
}
