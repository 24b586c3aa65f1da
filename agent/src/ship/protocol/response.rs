//! A collector's response, and the classes of failure that it can mean.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};

pub struct Response {
    pub status: StatusCode,
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Why a request was not taken.
#[derive(Debug)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    /// The least pause that the collector asked for.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureClass {
    /// No answer, or one that says to come back.
    Unavailable,
    Throttled,
    /// The data is kept, since the operator may yet mend the address or the credentials.
    Misconfigured,
    /// The fault may lie with the collector or with this very request.
    ServerError,
    /// This request will never be taken.
    Rejected,
}

impl FailureClass {
    pub fn because(self, message: String) -> Failure {
        Failure { class: self, message, retry_after: None }
    }
}

impl Response {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn is_page(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/html"))
    }

    /// What HTTP says, for all kinds. `other_5xx` is the one thing on which they differ.
    pub(super) fn check_status(
        &self,
        other_5xx: FailureClass,
        explanation: Option<String>,
    ) -> Result<(), Failure> {
        use FailureClass::*;
        let (class, advice) = match self.status.as_u16() {
            // Servers with a user interface answer any path with it.
            200..300 if self.is_page() => {
                (Misconfigured, " with a web page: check the URL and the kind")
            }
            200..300 => return Ok(()),
            300..400 => (Misconfigured, ": redirects are not followed, so give the final URL"),
            401 | 403 => (Misconfigured, ": check the credentials and the tenant"),
            407 => (Misconfigured, ": check the proxy's credentials"),
            404 | 405 | 415 | 421 | 426 | 501 | 505 => {
                (Misconfigured, ": check the URL and the kind")
            }
            429 => (Throttled, ""),
            408 | 409 | 502..=504 => (Unavailable, ""),
            500.. => (other_5xx, ""),
            // A collector explains itself in its own protocol. This is a proxy that misses TLS or
            // a client certificate.
            400 if self.is_page() || self.body.starts_with(b"Client sent an HTTP request") => {
                (Misconfigured, ": check the URL's scheme and the client certificate")
            }
            _ => (Rejected, ""),
        };
        let plain = || String::from_utf8(self.body.clone()).ok().filter(|_| !self.is_page());
        let explanation = explanation.or_else(plain).filter(|text| !text.trim().is_empty());
        let explanation = explanation.map(|text| format!(" ({})", text.trim())).unwrap_or_default();
        let message = format!("HTTP {}{advice}{explanation}", self.status);
        Err(Failure { class, message, retry_after: self.retry_after() })
    }

    fn retry_after(&self) -> Option<Duration> {
        let value = self.header(header::RETRY_AFTER.as_str())?;
        let date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().map(Duration::from_secs).or_else(date)
    }
}
