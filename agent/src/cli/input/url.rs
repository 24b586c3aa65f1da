//! A profile that a server gives, as Go's `/debug/pprof` does.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::blocking::{Client, Response};
use url::{Host, Url};

use crate::text::printable;
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond the `seconds` that are asked for. Go takes 30 for a CPU profile without them.
const SILENCE_SECONDS: u32 = 90;

/// None for a path.
pub fn parse(input: &Path) -> Option<Result<Url>> {
    let text = input.to_str()?.trim();
    let scheme = text.split_once("://")?.0.to_ascii_lowercase();
    ["http", "https"].contains(&&*scheme).then(|| Ok(Url::parse(text)?))
}

/// As in `localhost:6060/debug/pprof/heap`.
pub fn lacks_scheme(input: &Path) -> bool {
    let first = input.iter().next().and_then(|part| part.to_str()?.rsplit_once(':'));
    first.is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

pub fn shown(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

pub fn fetch(url: Url) -> Result<Response> {
    let seconds = url.query_pairs().find(|(key, _)| key == "seconds");
    let seconds: u32 = seconds.and_then(|(_, value)| value.parse().ok()).unwrap_or(0);
    let is_local = match url.host().context("it names no host")? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    let is_https = url.scheme() == "https";
    let client = Client::builder()
        .tls_backend_preconfigured(tls::trusting_the_host()?)
        .https_only(is_https)
        .user_agent(concat!("rootward/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(Duration::from_secs(u64::from(seconds) + u64::from(SILENCE_SECONDS)));
    let client = if is_local { client.no_proxy() } else { client }.build()?;
    let response = client
        .get(url)
        .send()
        .map_err(|error| anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause()))?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    let _ = response.take(200).read_to_end(&mut body);
    match String::from_utf8_lossy(&body).lines().next().filter(|line| !line.starts_with('<')) {
        Some(line) => bail!("the server answered {status}: {}", printable(line)),
        None => bail!("the server answered {status}"),
    }
}
