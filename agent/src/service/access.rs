//! Who may read what over HTTP.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use subtle::ConstantTimeEq;

use crate::limits::service::TOKEN_BYTES;
use crate::{atomic_file, text_file};

/// Has no `Debug`, so that the token cannot reach a log.
#[derive(Clone)]
pub enum Access {
    Token(String),
    /// Metrics for every local user; profiles, which show other users' programs, for root and us.
    Loopback,
    Anyone,
}

impl Access {
    pub fn new(
        address: SocketAddr,
        token_file: Option<&Path>,
        allow_anonymous: bool,
    ) -> Result<Self> {
        if let Some(path) = token_file {
            return read_token(path).map(Self::Token);
        }
        if allow_anonymous {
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
        carries_token(headers, token)
    }
}

pub fn carries_token(headers: &HeaderMap, token: &str) -> bool {
    offered_token(headers).is_some_and(|offered| offered.ct_eq(token.as_bytes()).into())
}

/// The token by which a program shows that it can read the state folder. It lasts across restarts.
pub fn local_token(path: &Path) -> Result<String> {
    read_token(path).or_else(|_| {
        let token = random_token()?;
        atomic_file::write(path, format!("{token}\n").as_bytes()).map(|()| token)
    })
}

pub fn random_token() -> Result<String> {
    let mut random = [0; 24];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    Ok(hex::encode(random))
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
        let access = |address: &str, anyone| Access::new(address.parse().unwrap(), None, anyone);
        for address in ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1"] {
            assert!(matches!(access(address, false), Ok(Access::Loopback)), "{address}");
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(access(address, false).is_err(), "{address}");
            assert!(matches!(access(address, true), Ok(Access::Anyone)));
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
