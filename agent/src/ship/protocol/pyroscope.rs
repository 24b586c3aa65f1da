//! Pyroscope's `Push` call, in the Connect protocol.

use prost::Message;

use super::messages::{LabelPair, RawSample, label_pairs};
use super::response::{Failure, FailureClass, Response};
use crate::format::gzip;
use crate::profile::Profile;
use crate::ship::series::{self, Request};

pub const ROUTE: &str = "/push.v1.PusherService/Push";
pub const HEADERS: &[(&str, &str)] =
    &[("content-type", "application/proto"), ("connect-protocol-version", "1")];

/// How its OTLP routes begin to explain a rate limit or an outage. They report both with codes that
/// OTLP counts as final.
pub const STORE_FAILED: &str = "failed to make a GRPC request";

/// One profile to a request: of several, Pyroscope may store some and still fail the call. It makes
/// series of the samples' labels itself, so one profile can hold a whole service.
pub fn requests(name: &str, part: &Profile) -> Vec<Request> {
    let mut requests = Vec::new();
    for mut service in series::by_service(part) {
        let services = series::services(&service);
        let mut labels = series::take_shared_labels(&mut service);
        labels.push(("__name__".into(), name.into()));
        labels.push(("__delta__".into(), "false".into()));
        let message = |piece: &[u8]| {
            let samples = vec![RawSample { raw_profile: gzip::deflate(piece) }];
            let series = vec![Series { labels: label_pairs(&labels), samples }];
            PushRequest { series }.encode_to_vec()
        };
        let pieces = series::encode_in_pieces(service, Request::pprof);
        requests.extend(
            pieces
                .into_iter()
                .map(|piece| Request { services: services.clone(), ..piece.wrap(message) }),
        );
    }
    requests
}

pub fn check(response: &Response) -> Result<(), Failure> {
    let error: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
    response.check_status(FailureClass::ServerError, error["message"].as_str().map(str::to_owned))
}

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}
