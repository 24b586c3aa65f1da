//! Who may read what over HTTP.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use procfs::net::TcpState;
use subtle::ConstantTimeEq;

use crate::limits::service::TOKEN_BYTES;
use crate::service::config::{Http, Listen};
use crate::text_file;

/// Has no `Debug`, so that the token cannot reach a log.
#[derive(Clone)]
pub enum Access {
    Token(String),
    /// Metrics for every local user; profiles, which show other users' programs, for root and us.
    Loopback,
    Anyone,
}

impl Access {
    pub fn new(http: &Http) -> Result<Self> {
        let Listen::On(address) = http.listen else { return Ok(Self::Loopback) };
        if let Some(path) = &http.token_file {
            return read_token(path).map(Self::Token);
        }
        if http.allow_anonymous {
            return Ok(Self::Anyone);
        }
        ensure!(
            address.ip().to_canonical().is_loopback(),
            "listening on {address} would show this host's profiles to the network: \
             set http.token_file (--token-file), or http.allow_anonymous (--allow-anonymous)"
        );
        Ok(Self::Loopback)
    }

    /// Whether the request carries the token, if one is needed.
    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let Self::Token(token) = self else { return true };
        offered_token(headers).is_some_and(|offered| offered.ct_eq(token.as_bytes()).into())
    }
}

fn read_token(path: &Path) -> Result<String> {
    let token = text_file::read_secret(path, TOKEN_BYTES)?;
    let sendable = token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(sendable, "the token file {} must hold one word of printable ASCII", path.display());
    Ok(token)
}

/// A bearer token, or a basic password: `go tool pprof` can send only the latter.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) =
        headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let credentials = BASE64_STANDARD.decode(value.trim()).ok()?;
            credentials.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Ends {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

impl Ends {
    /// Whether the client's socket belongs to a user who could read the state folder anyway.
    pub fn client_is_trusted(self) -> bool {
        let same = |a: SocketAddr, b: SocketAddr| {
            a.port() == b.port() && a.ip().to_canonical() == b.ip().to_canonical()
        };
        let mut sockets = [procfs::net::tcp, procfs::net::tcp6]
            .into_iter()
            .flat_map(|table| table().unwrap_or_default());
        sockets.any(|socket| {
            same(socket.local_address, self.client)
                && same(socket.remote_address, self.server)
                // The kernel lists a closing socket as root's, whoever opened it.
                && socket.state == TcpState::Established
                && [0, rustix::process::geteuid().as_raw()].contains(&socket.uid)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_is_taken_as_bearer_or_as_password() {
        let access = Access::Token("se:cret".into());
        let admits = |value: &str| {
            access.admits(&HeaderMap::from_iter([(
                http::header::AUTHORIZATION,
                value.parse().unwrap(),
            )]))
        };
        let basic = |credentials: &str| format!("Basic {}", BASE64_STANDARD.encode(credentials));
        for good in
            ["Bearer se:cret", "bearer  se:cret", &basic("anyone:se:cret"), &basic(":se:cret")]
        {
            assert!(admits(good), "{good}");
        }
        for bad in
            ["Bearer se:cre", "Bearer se:crets", "Bearer ", "se:cret", "Basic !", &basic("se:cret")]
        {
            assert!(!admits(bad), "{bad}");
        }
        assert!(!access.admits(&HeaderMap::new()));
    }

    #[test]
    fn only_loopback_goes_without_a_token_or_an_opt_out() {
        let http = |listen: &str| Http { listen: listen.parse().unwrap(), ..Http::default() };
        for listen in ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "localhost:1", "off"] {
            assert!(matches!(Access::new(&http(listen)), Ok(Access::Loopback)), "{listen}");
        }
        for listen in ["0.0.0.0:1", "[::]:1", ":1", "192.0.2.1:1"] {
            assert!(Access::new(&http(listen)).is_err(), "{listen}");
            assert!(matches!(
                Access::new(&Http { allow_anonymous: true, ..http(listen) }),
                Ok(Access::Anyone)
            ));
        }
    }

    #[test]
    fn a_token_file_may_have_a_byte_order_mark_and_line_ends_but_must_hold_a_token() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |content: &str| {
            std::fs::write(&file, content).unwrap();
            read_token(file.path()).ok()
        };
        assert_eq!(read("\u{feff}abc\r\n\r\n").as_deref(), Some("abc"));
        assert_eq!([read(" \n"), read("abc\ndef")], [None, None]);
    }
}
