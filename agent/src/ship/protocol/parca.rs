//! Parca's `WriteRaw` call, over gRPC.

use indexmap::IndexMap;
use prost::Message;

use super::grpc;
use super::messages::{LabelPair, RawSample, label_pairs};
use crate::format::gzip;
use crate::limits::shipping::REQUEST_BYTES;
use crate::profile::Profile;
use crate::ship::refusals::Service;
use crate::ship::series::{self, Request};

pub const ROUTE: &str = "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw";
pub const HEADERS: &[(&str, &str)] = &[("content-type", "application/grpc"), ("te", "trailers")];

/// A series for each set of labels, since Parca discards those of samples. It stores all of a
/// request or nothing, so many can share one.
pub fn requests(name: &str, part: &Profile) -> Vec<Request> {
    let mut requests: Vec<Messages> = Vec::new();
    let mut room = 0;
    for mut alike in series::group(part, |labels| labels) {
        let services = series::services(&alike);
        let mut labels = series::take_shared_labels(&mut alike);
        labels.push(("__name__".into(), name.into()));
        for piece in series::encode_in_pieces(alike, Request::pprof) {
            let series = vec![Series {
                labels: Some(LabelSet { labels: label_pairs(&labels) }),
                samples: vec![RawSample { raw_profile: gzip::deflate(&piece.body) }],
            }];
            let message = WriteRawRequest { series }.encode_to_vec();
            if message.len() > room {
                requests.push(Messages::new());
                room = REQUEST_BYTES;
            }
            room = room.saturating_sub(message.len());
            let open = requests.last_mut().expect("the first message has made one");
            open.entry(services.clone()).or_default().extend(message);
        }
    }
    requests.into_iter().map(request).collect()
}

/// By service. Protobuf messages that follow one another decode as one.
type Messages = IndexMap<Vec<Service>, Vec<u8>>;

fn request(messages: Messages) -> Request {
    let whole = Vec::from_iter(messages.values().flatten().copied());
    let mut shared = Request::plain(grpc::frame(&whole, false));
    shared.services = messages.keys().flatten().cloned().collect();
    if messages.len() > 1 {
        let by_service = || messages.into_iter().map(|one| request([one].into())).collect();
        shared.by_service = Some(Box::new(by_service));
    }
    shared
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
