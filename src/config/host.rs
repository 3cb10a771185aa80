use serde::Deserialize;
use url::Url;

use crate::domain::text::one_line;

/// An entry of `allow_hosts`: `example.com`, `*.example.com`, either with a port, or a URL.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern {
    /// In lower case. One that starts with a dot covers every name below it.
    name: String,
    /// `None` covers every port.
    port: Option<u16>,
}

impl HostPattern {
    /// The host and port that a URL leads to.
    pub fn of(url: &Url) -> Option<Self> {
        Some(Self { name: url.host_str()?.to_ascii_lowercase(), port: url.port() })
    }

    pub fn covers(&self, host: &str, port: u16) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let fits = if self.name.starts_with('.') { host.ends_with(&self.name) } else { host == self.name };
        fits && self.port.is_none_or(|own| own == port)
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(entry: String) -> Result<Self, String> {
        let text = entry.trim();
        let below = text.strip_prefix("*.").or(text.strip_prefix('.'));
        let rest = below.unwrap_or(text);
        // This scheme has no default port, so a port that is written is always kept.
        let url = if rest.contains("://") { rest.to_owned() } else { format!("host://{rest}") };
        let pattern = Url::parse(&url).ok().as_ref().and_then(Self::of);
        match pattern.filter(|pattern| !pattern.name.contains(['*', ',', '%'])) {
            Some(Self { name, port }) if below.is_some() => Ok(Self { name: format!(".{name}"), port }),
            Some(pattern) => Ok(pattern),
            None => Err(format!(
                "'{}' is not a host. Write example.com, *.example.com or example.com:8443, \
                 or set network = true for every host",
                one_line(text, 80)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_its_host_and_no_lookalike() {
        for (entry, host, port, expected) in [
            ("example.com", "EXAMPLE.com.", 8443, true),
            ("example.com", "api.example.com", 443, false),
            ("example.com", "example.com.evil.test", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "badexample.com", 443, false),
            ("example.com:443", "example.com", 22, false),
            (" https://Example.com/simple/ ", "example.com", 443, true),
            ("[2001:db8::1]:80", "[2001:db8::1]", 80, true),
        ] {
            let pattern = HostPattern::try_from(entry.to_owned()).unwrap();
            assert_eq!(pattern.covers(host, port), expected, "{entry} {host}");
        }
        for entry in ["", "*", "a.*.com", "a.com, b.com", "a.com:port"] {
            assert!(HostPattern::try_from(entry.to_owned()).is_err(), "{entry}");
        }
    }
}
