//! Where debug files are looked for.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use url::Url;

use crate::binary::BuildId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Searched by build id, before the host's own folder.
    pub debug_dirs: Vec<PathBuf>,
    pub(super) servers: Vec<Server>,
    pub(super) download_dir: PathBuf,
    pub(super) timeout: Duration,
    /// For one download. A service, which never waits, takes its timeout for this.
    pub(super) download_timeout: Option<Duration>,
    /// A service waits for no download, and spaces out its readings of large DWARF.
    pub(super) is_service: bool,
}

impl Options {
    /// Uses the debuginfod servers of `DEBUGINFOD_URLS`, and waits for them for up to `timeout`.
    pub fn new(debug_dirs: Vec<PathBuf>, timeout: Duration) -> Self {
        let servers = parse_list(&env::var("DEBUGINFOD_URLS").unwrap_or_default());
        let given =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        // `home_dir` would ask the name service, whose modules crash a static binary.
        let cache = given.or_else(|| Some(PathBuf::from(env::var_os("HOME")?).join(".cache")));
        let download_dir = cache.unwrap_or("/var/cache".into()).join("rootward/debuginfod");
        Self {
            debug_dirs,
            servers,
            download_dir,
            timeout,
            download_timeout: None,
            is_service: false,
        }
    }

    /// `servers` replace those of the environment.
    pub fn for_service(self, state_dir: &Path, servers: Option<Vec<Server>>) -> Self {
        let (servers, download_dir) =
            (servers.unwrap_or(self.servers), state_dir.join("debuginfod"));
        let download_timeout = Some(self.timeout).filter(|time| !time.is_zero());
        Self {
            servers,
            download_dir,
            download_timeout,
            timeout: Duration::ZERO,
            is_service: true,
            ..self
        }
    }

    /// Those that were asked for, and that of the downloads.
    pub fn folders(&self) -> Vec<PathBuf> {
        let downloads = self.servers.first().map(|_| &self.download_dir);
        self.debug_dirs.iter().chain(downloads).cloned().collect()
    }
}

/// Other programs read this variable too, so a word that is no URL of ours is not an error.
fn parse_list(urls: &str) -> Vec<Server> {
    let is_policy = |word: &str| word.starts_with("ima:");
    let words = urls.split_whitespace().filter(|word| !is_policy(word));
    // elfutils' client takes a bare host for HTTP.
    let parse = |word: &str| match word.contains("://") {
        true => Server::try_from(word.to_owned()),
        false => Server::try_from(format!("http://{word}")),
    };
    words.filter_map(|word| parse(word).ok()).collect()
}

/// A debuginfod server. It is shown without its path and password.
#[derive(Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Server(Url);

impl Server {
    pub(super) fn url_of(&self, id: &BuildId) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/buildid/{id}/debuginfo", self.0.path().trim_end_matches('/')));
        url
    }

    pub(super) fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }
}

impl TryFrom<String> for Server {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.map(Self).ok_or("expected a URL that starts with http:// or https://")
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.origin().ascii_serialization())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_is_read_as_login_scripts_fill_it() {
        let servers = parse_list(
            " ima:enforcing HTTPS://me:secret@a.example/x/ \r\nb.example:8002 file:///c ",
        );
        let id = BuildId::parse("ABCD").unwrap();
        let urls: Vec<_> = servers.iter().map(|server| server.url_of(&id).to_string()).collect();
        assert_eq!(
            urls,
            [
                "https://me:secret@a.example/x/buildid/abcd/debuginfo",
                "http://b.example:8002/buildid/abcd/debuginfo"
            ]
        );
        assert_eq!(servers[0].to_string(), "https://a.example");
    }
}
