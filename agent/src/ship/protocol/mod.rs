//! What each kind of collector is sent, and what its answers mean.

mod grpc;
mod otlp;
mod parca;
mod pyroscope;

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};

use super::labels;
use super::series::{self, Request};
use crate::limits::shipping::STACK_LOCATIONS;
use crate::profile::{Event, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Kind {
    Pyroscope,
    Parca,
    OtlpGrpc,
    OtlpHttp,
}

impl TryFrom<String> for Kind {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        [Self::Pyroscope, Self::Parca, Self::OtlpGrpc, Self::OtlpHttp]
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
            .ok_or("the kind must be pyroscope, parca, otlp-grpc or otlp-http, before the URL")
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pyroscope => "pyroscope",
            Self::Parca => "parca",
            Self::OtlpGrpc => "otlp-grpc",
            Self::OtlpHttp => "otlp-http",
        }
    }

    pub fn route(self) -> &'static str {
        match self {
            Self::Pyroscope => pyroscope::ROUTE,
            Self::Parca => parca::ROUTE,
            Self::OtlpGrpc => otlp::GRPC_ROUTE,
            Self::OtlpHttp => otlp::HTTP_ROUTE,
        }
    }

    pub fn is_grpc(self) -> bool {
        matches!(self, Self::Parca | Self::OtlpGrpc)
    }

    pub fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Pyroscope => pyroscope::HEADERS,
            Self::Parca => parca::HEADERS,
            Self::OtlpGrpc => otlp::GRPC_HEADERS,
            Self::OtlpHttp => otlp::HTTP_HEADERS,
        }
    }

    /// The requests that carry a window with the labels called `pushed`. A window always gives the
    /// same ones in the same order, so that sending can resume in the middle.
    pub fn requests(self, mut window: Profile, pushed: &[String]) -> Vec<Request> {
        labels::keep_only(&mut window, pushed);
        // What goes in as OTLP may well end in Pyroscope.
        if self != Self::Parca {
            series::shorten_stacks(&mut window, STACK_LOCATIONS);
        }
        let requests = Event::all().flat_map(|event| {
            let part = series::extract(&window, event);
            match self {
                Self::Pyroscope => pyroscope::requests(event, &part),
                Self::Parca => parca::requests(event, &part),
                Self::OtlpGrpc => otlp::grpc_requests(part),
                Self::OtlpHttp => otlp::http_requests(part),
            }
        });
        requests.collect()
    }

    pub fn judge(self, answer: &Answer) -> Result<(), Failure> {
        match self {
            Self::Pyroscope => pyroscope::judge(answer),
            Self::Parca => grpc::judge(answer).map(drop),
            Self::OtlpGrpc => otlp::judge_message(grpc::judge(answer)?),
            Self::OtlpHttp => otlp::judge_http(answer),
        }
    }
}

pub struct Answer {
    pub status: StatusCode,
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Why a request was not taken.
#[derive(Debug)]
pub struct Failure {
    pub verdict: Verdict,
    pub message: String,
    /// The least pause that the collector asked for.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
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

impl Verdict {
    pub fn because(self, message: String) -> Failure {
        Failure { verdict: self, message, retry_after: None }
    }
}

impl Answer {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn is_page(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/html"))
    }

    /// What HTTP says, for all kinds. `other_5xx` is the one thing on which they differ.
    fn judge_status(&self, other_5xx: Verdict, explanation: Option<String>) -> Result<(), Failure> {
        use Verdict::*;
        let (verdict, advice) = match self.status.as_u16() {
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
        Err(Failure { verdict, message, retry_after: self.retry_after() })
    }

    fn retry_after(&self) -> Option<Duration> {
        let value = self.header(header::RETRY_AFTER.as_str())?;
        let date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().map(Duration::from_secs).or_else(date)
    }
}

/// A series label, which Pyroscope and Parca encode alike.
#[derive(prost::Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// A pprof file, which they encode alike too.
#[derive(prost::Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    raw_profile: Vec<u8>,
}

fn label_pairs(labels: &[(String, String)]) -> Vec<LabelPair> {
    labels.iter().cloned().map(|(name, value)| LabelPair { name, value }).collect()
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn answer(status: u16, headers: &[(&'static str, &str)]) -> Answer {
        let header =
            |&(name, value): &(&'static str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let headers = headers.iter().map(header).collect();
        Answer { status: status.try_into().unwrap(), headers, body: Vec::new() }
    }

    fn verdict(kind: Kind, answer: Answer) -> Option<Verdict> {
        kind.judge(&answer).err().map(|failure| failure.verdict)
    }

    #[test]
    fn every_kind_keeps_its_data_when_the_configuration_may_be_at_fault() {
        for kind in [Kind::Pyroscope, Kind::Parca, Kind::OtlpGrpc, Kind::OtlpHttp] {
            for status in [301, 401, 403, 404, 407] {
                assert_eq!(verdict(kind, answer(status, &[])), Some(Misconfigured));
            }
            let page = answer(200, &[("content-type", "text/html; charset=utf-8")]);
            assert_eq!(verdict(kind, page), Some(Misconfigured));
            assert_eq!(verdict(kind, answer(503, &[])), Some(Unavailable));
        }
        assert_eq!(verdict(Kind::Pyroscope, answer(500, &[])), Some(ServerError));
        assert_eq!(verdict(Kind::OtlpHttp, answer(500, &[])), Some(Rejected));
    }

    #[test]
    fn grpc_succeeds_only_with_a_status_of_zero() {
        let with = |code| verdict(Kind::OtlpGrpc, answer(200, &[("grpc-status", code)]));
        let expected =
            [None, Some(Rejected), Some(Rejected), Some(Unavailable), Some(Misconfigured)];
        assert_eq!(["0", "3", "8", "14", "16"].map(with), expected);
        assert_eq!(verdict(Kind::Parca, answer(200, &[])), Some(Misconfigured));
    }

    #[test]
    fn pyroscopes_rate_limit_and_outage_cost_no_window_over_otlp() {
        let text = "failed to make a GRPC request: push series with index 0 failed";
        let with = |code| answer(200, &[("grpc-status", code), ("grpc-message", text)]);
        let verdicts = ["8", "2", "3"].map(|code| verdict(Kind::OtlpGrpc, with(code)));
        assert_eq!(verdicts, [Throttled, ServerError, Rejected].map(Some));
        let outage = Answer { body: text.into(), ..answer(500, &[]) };
        assert_eq!(verdict(Kind::OtlpHttp, outage), Some(ServerError));
    }

    #[test]
    fn a_pause_is_read_as_seconds_as_a_date_and_from_grpc_details() {
        let pause =
            |kind: Kind, answer| kind.judge(&answer).unwrap_err().retry_after.unwrap().as_secs();
        assert_eq!(pause(Kind::OtlpHttp, answer(429, &[("retry-after", "7")])), 7);
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(
            (3500..=3600).contains(&pause(Kind::Pyroscope, answer(503, &[("retry-after", &date)])))
        );
        // google.rpc.Status { details: [RetryInfo { retry_delay: 5 s }] }
        let details = "GjAKKHR5cGUuZ29vZ2xlYXBpcy5jb20vZ29vZ2xlLnJwYy5SZXRyeUluZm8SBAoCCAU";
        let exhausted = answer(200, &[("grpc-status", "8"), ("grpc-status-details-bin", details)]);
        assert_eq!(pause(Kind::OtlpGrpc, exhausted), 5);
    }
}
