//! Where to push, as the operator describes it. Nothing here prints a secret.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::protocol::Kind;
use crate::limits::shipping::DESTINATIONS;

/// A `[[push]]` table, or a `--push` flag with its companions.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    pub kind: Kind,
    pub url: Address,
    #[serde(default)]
    pub name: Name,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub tenant: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, url) = text
            .split_once('=')
            .ok_or("expected KIND=URL, such as pyroscope=http://localhost:4040")?;
        Ok(Self {
            kind: kind.to_owned().try_into()?,
            url: url.to_owned().try_into()?,
            name: Name::default(),
            ca_file: None,
            cert_file: None,
            key_file: None,
            token_file: None,
            user: None,
            password_file: None,
            tenant: None,
            headers: BTreeMap::new(),
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Address(url) = &self.url;
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        write!(out, "{} ({origin}{path})", self.name.0)
    }
}

/// Calls each destination that has no name after its kind: `parca`, `parca-2` and so on. The URL
/// plays no part, so that a spool is still found once a wrong one is mended.
pub fn name_destinations(destinations: &mut [Destination]) -> Result<()> {
    ensure!(destinations.len() <= DESTINATIONS, "at most {DESTINATIONS} destinations are allowed");
    for index in 0..destinations.len() {
        let (earlier, [this, ..]) = destinations.split_at_mut(index) else { break };
        if this.name.0.is_empty() {
            this.name.0 = match earlier.iter().filter(|other| other.kind == this.kind).count() {
                0 => this.kind.name().to_owned(),
                count => format!("{}-{}", this.kind.name(), count + 1),
            };
        }
        let is_new = earlier.iter().all(|other| other.name.0 != this.name.0);
        ensure!(is_new, "two destinations are called {}: give each its own `name`", this.name.0);
    }
    Ok(())
}

/// Names a destination's spool folder and its metrics.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_valid = is_plain && (1..=64).contains(&name.len());
        is_valid.then_some(Self(name)).ok_or("expected up to 64 letters, digits, `-` and `_`")
    }
}

/// A collector's base URL.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub Url);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let start = text.trim().to_ascii_lowercase();
        if !start.starts_with("http://") && !start.starts_with("https://") {
            return Err("the URL must start with http:// or https://".into());
        }
        text.parse().map(Self).map_err(|cause| format!("the URL is not valid: {cause}"))
    }
}

impl Address {
    /// The URL of `route`, whether or not the operator has already put it at the end.
    pub fn of_route(&self, route: &str) -> Url {
        let mut url = self.0.clone();
        let prefix = self.0.path().trim_end_matches('/');
        url.set_path(&format!("{}{route}", prefix.strip_suffix(route).unwrap_or(prefix)));
        url
    }

    /// The parts that may be secret, as they are sent and as a server reads them.
    pub fn secrets(&self) -> Vec<String> {
        let url = &self.0;
        // A user without a password is a token.
        let login = url.password().unwrap_or(url.username());
        let decoded = percent_encoding::percent_decode_str(login).decode_utf8_lossy();
        let whole = [url.query().unwrap_or_default().into(), login.into(), decoded];
        let values = url.query_pairs().map(|(_, value)| value);
        whole.into_iter().chain(values).map(Into::into).collect()
    }
}

/// An extra header of every request.
pub struct Header(pub HeaderName, pub HeaderValue);

impl Header {
    pub fn new(name: &str, value: &str) -> Result<Self> {
        let (name, value) =
            (HeaderName::from_str(name.trim()), HeaderValue::from_str(value.trim()));
        let Ok(name) = name else { anyhow::bail!("a header's name is not valid") };
        let Ok(mut value) = value else { anyhow::bail!("header {name} must be one line of text") };
        value.set_sensitive(true);
        Ok(Self(name, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(flags: &[&str]) -> Vec<Destination> {
        let mut all: Vec<Destination> = flags.iter().map(|flag| flag.parse().unwrap()).collect();
        name_destinations(&mut all).unwrap();
        all
    }

    #[test]
    fn a_destination_is_shown_without_its_password_or_query() {
        let all = named(&["Parca=HTTPS://me:secret@one/", "parca=http://two:7070/a/?key=secret"]);
        let shown: Vec<_> = all.iter().map(ToString::to_string).collect();
        assert_eq!(shown, ["parca (https://one)", "parca-2 (http://two:7070/a)"]);
    }

    #[test]
    fn each_secret_of_a_url_is_known_in_both_spellings() {
        let secrets = |url: &str| Address::try_from(url.to_owned()).unwrap().secrets().join(" ");
        assert_eq!(secrets("http://me:a%2Fb@h?k=c%2Fd&l=e"), "k=c%2Fd&l=e a%2Fb a/b c/d e");
        assert!(secrets("http://token@h").contains("token"));
    }

    #[test]
    fn the_route_follows_the_prefix_once() {
        for base in ["http://h/p", "http://h/p/", "http://h/p/v1/x", " http://h/p/v1/x/ "] {
            let address = Address::try_from(base.to_owned()).unwrap();
            assert_eq!(address.of_route("/v1/x").as_str(), "http://h/p/v1/x");
        }
    }

    #[test]
    fn a_refusal_does_not_repeat_what_was_typed() {
        for flag in
            ["http://a:secret@h", "http://h?secret=1", "parca=secret:1", "parca=http://:secret"]
        {
            let refusal = flag.parse::<Destination>().err().unwrap();
            assert!(!refusal.contains("secret"), "{refusal}");
        }
    }
}
