//! Parca's `WriteRaw` call, over gRPC.

use prost::Message;

use super::grpc;
use super::messages::{LabelPair, RawSample, label_pairs};
use crate::format::gzip;
use crate::limits::shipping::REQUEST_BYTES;
use crate::profile::Profile;
use crate::ship::series::{self, Request};

pub const ROUTE: &str = "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw";
pub const HEADERS: &[(&str, &str)] = &[("content-type", "application/grpc"), ("te", "trailers")];

/// A series for each set of labels, since Parca discards those of samples. It stores all of a
/// request or nothing, so many can share one.
pub fn requests(name: &str, part: &Profile) -> Vec<Request> {
    let mut requests: Vec<Vec<u8>> = Vec::new();
    for mut alike in series::group(part, |labels| labels) {
        let mut labels = series::take_shared_labels(&mut alike);
        labels.push(("__name__".into(), name.into()));
        for piece in series::encode_in_pieces(alike, Request::pprof) {
            let series = vec![Series {
                labels: Some(LabelSet { labels: label_pairs(&labels) }),
                samples: vec![RawSample { raw_profile: gzip::deflate(&piece.body) }],
            }];
            // Protobuf messages that follow one another decode as one.
            let message = WriteRawRequest { series }.encode_to_vec();
            match requests.last_mut() {
                Some(open) if open.len() + message.len() <= REQUEST_BYTES => open.extend(message),
                _ => requests.push(message),
            }
        }
    }
    requests.iter().map(|message| Request::plain(grpc::frame(message, false))).collect()
}

#[derive(Message)]
struct WriteRawRequest {
    #[prost(message, repeated, tag = "2")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, optional, tag = "1")]
    labels: Option<LabelSet>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
}
