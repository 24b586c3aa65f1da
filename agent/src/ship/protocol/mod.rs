//! What each kind of collector is sent, and what its answers mean.

mod grpc;
mod messages;
mod otlp;
mod parca;
mod pyroscope;
mod response;

pub use self::response::{Failure, FailureClass, Response};
use super::labels;
use super::series::{self, Request};
use crate::limits::shipping::STACK_LOCATIONS;
use crate::profile::Profile;
use crate::profile::label;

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
        if matches!(self, Self::Pyroscope | Self::Parca) {
            window.times.clear();
        }
        // Parca makes a series of every label.
        let pushed =
            pushed.iter().filter(|name| self != Self::Parca || !label::is_pushed_link(name));
        let pushed = &Vec::from_iter(pushed.cloned());
        labels::keep_only(&mut window, pushed, matches!(self, Self::OtlpGrpc | Self::OtlpHttp));
        // What goes in as OTLP may well end in Pyroscope.
        if self != Self::Parca {
            series::shorten_stacks(&mut window, STACK_LOCATIONS);
        }
        let requests = series::parts(&window).flat_map(|(name, part)| match self {
            Self::Pyroscope => pyroscope::requests(&name, &part),
            Self::Parca => parca::requests(&name, &part),
            Self::OtlpGrpc => otlp::grpc_requests(part),
            Self::OtlpHttp => otlp::http_requests(part),
        });
        requests.collect()
    }

    pub fn check(self, response: &Response) -> Result<(), Failure> {
        match self {
            Self::Pyroscope => pyroscope::check(response),
            Self::Parca => grpc::check(response, FailureClass::ServerError).map(drop),
            Self::OtlpGrpc => otlp::check_message(grpc::check(response, FailureClass::Rejected)?),
            Self::OtlpHttp => otlp::check_http(response),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::FailureClass::*;
    use super::*;

    fn response(status: u16, headers: &[(&'static str, &str)]) -> Response {
        let header =
            |&(name, value): &(&'static str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let headers = headers.iter().map(header).collect();
        Response { status: status.try_into().unwrap(), headers, body: Vec::new() }
    }

    fn class(kind: Kind, response: Response) -> Option<FailureClass> {
        kind.check(&response).err().map(|failure| failure.class)
    }

    #[test]
    fn every_kind_keeps_its_data_when_the_configuration_may_be_at_fault() {
        for kind in [Kind::Pyroscope, Kind::Parca, Kind::OtlpGrpc, Kind::OtlpHttp] {
            for status in [301, 401, 403, 404, 407] {
                assert_eq!(class(kind, response(status, &[])), Some(Misconfigured));
            }
            let page = response(200, &[("content-type", "text/html; charset=utf-8")]);
            assert_eq!(class(kind, page), Some(Misconfigured));
            assert_eq!(class(kind, response(503, &[])), Some(Unavailable));
        }
        assert_eq!(class(Kind::Pyroscope, response(500, &[])), Some(ServerError));
        assert_eq!(class(Kind::OtlpHttp, response(500, &[])), Some(Rejected));
    }

    #[test]
    fn grpc_succeeds_only_with_a_status_of_zero() {
        let with = |code| class(Kind::OtlpGrpc, response(200, &[("grpc-status", code)]));
        let expected =
            [None, Some(Rejected), Some(Rejected), Some(Unavailable), Some(Misconfigured)];
        assert_eq!(["0", "3", "8", "14", "16"].map(with), expected);
        assert_eq!(class(Kind::Parca, response(200, &[])), Some(Misconfigured));
    }

    #[test]
    fn a_failure_inside_parca_costs_no_window() {
        let with = |code| class(Kind::Parca, response(200, &[("grpc-status", code)]));
        assert_eq!(["2", "13", "3"].map(with), [ServerError, ServerError, Rejected].map(Some));
    }

    #[test]
    fn pyroscopes_rate_limit_and_outage_cost_no_window_over_otlp() {
        let text = "failed to make a GRPC request: push series with index 0 failed";
        let with = |code| response(200, &[("grpc-status", code), ("grpc-message", text)]);
        let classes = ["8", "2", "3"].map(|code| class(Kind::OtlpGrpc, with(code)));
        assert_eq!(classes, [Throttled, ServerError, Rejected].map(Some));
        let outage = Response { body: text.into(), ..response(500, &[]) };
        assert_eq!(class(Kind::OtlpHttp, outage), Some(ServerError));
    }

    #[test]
    fn a_pause_is_read_as_seconds_as_a_date_and_from_grpc_details() {
        let pause = |kind: Kind, response| {
            kind.check(&response).unwrap_err().retry_after.unwrap().as_secs()
        };
        assert_eq!(pause(Kind::OtlpHttp, response(429, &[("retry-after", "7")])), 7);
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(
            (3500..=3600)
                .contains(&pause(Kind::Pyroscope, response(503, &[("retry-after", &date)])))
        );
        // google.rpc.Status { details: [RetryInfo { retry_delay: 5 s }] }
        let details = "GjAKKHR5cGUuZ29vZ2xlYXBpcy5jb20vZ29vZ2xlLnJwYy5SZXRyeUluZm8SBAoCCAU";
        let exhausted =
            response(200, &[("grpc-status", "8"), ("grpc-status-details-bin", details)]);
        assert_eq!(pause(Kind::OtlpGrpc, exhausted), 5);
    }
}
