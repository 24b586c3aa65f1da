//! OTLP's export call, over gRPC and over HTTP.

use foldhash::HashSet;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use prost::Message;

use super::response::{Failure, FailureClass, Response};
use super::{grpc, pyroscope};
use crate::format::{gzip, otlp, pprof};
use crate::profile::Profile;
use crate::profile::contract::sample_type::{CPU, SAMPLES};
use crate::ship::series::{self, Request};

pub const GRPC_ROUTE: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
pub const GRPC_HEADERS: &[(&str, &str)] =
    &[("content-type", "application/grpc"), ("te", "trailers"), ("grpc-encoding", "gzip")];

pub const HTTP_ROUTE: &str = "/v1development/profiles";
pub const HTTP_HEADERS: &[(&str, &str)] =
    &[("content-type", "application/x-protobuf"), ("content-encoding", "gzip")];

/// The most that a mapping takes in pprof.
const MAPPING_BYTES: usize = 48;

pub fn http_requests(part: Profile) -> Vec<Request> {
    requests(part, gzip::deflate)
}

pub fn grpc_requests(part: Profile) -> Vec<Request> {
    requests(part, |message| grpc::frame(&gzip::deflate(message), true))
}

fn requests(mut part: Profile, wrap: fn(&[u8]) -> Vec<u8>) -> Vec<Request> {
    // Receivers multiply the count by the period, so sending the time too would count it twice.
    if let (Some(count), Some(_)) = (part.column(SAMPLES.0), part.column(CPU.0)) {
        part.values = part.column_rows(count).map(|(_, value)| value).collect();
        part.sample_types = vec![part.sample_types[count]];
        let times = std::mem::take(&mut part.times).take(count);
        times.into_iter().for_each(|times| part.times.set(0, times));
    }
    let part = part.select(0..part.samples.len());
    let encode = |piece: &Profile| {
        let mut request = Request { services: series::services(piece), ..encode(piece) };
        if request.services.len() > 1 {
            let piece = piece.clone();
            let alone = move |service| requests(service, wrap);
            let by_service = move || series::by_service(&piece).flat_map(alone).collect();
            request.by_service = Some(Box::new(by_service));
        }
        request
    };
    series::encode_in_pieces(part, encode).into_iter().map(|piece| piece.wrap(wrap)).collect()
}

/// Pyroscope's limits apply once it has made a pprof file of each resource and sample type. Each
/// has tables of its own, and every sample has its own copy of the mappings in its stack.
fn encode(piece: &Profile) -> Request {
    let mut mappings = 0;
    for sample in &piece.samples {
        let stack = piece.stacks[sample.stack].iter();
        mappings += HashSet::from_iter(stack.map(|&id| piece.locations[id].mapping)).len();
    }
    let resources = series::group(piece, |labels| otlp::resource_labels(piece, labels));
    let tables: usize = resources.map(|resource| pprof::encoded_len(&resource)).sum();
    let converted = piece.sample_types.len() * (tables + mappings * MAPPING_BYTES);
    let plain = Request::plain(otlp::encode(piece));
    Request { weight: plain.weight.max(converted), ..plain }
}

pub fn check_http(response: &Response) -> Result<(), Failure> {
    let status = grpc::Status::decode(&*response.body).ok();
    // The specification forbids sending again after a 500.
    let is_from_store = response.body.starts_with(pyroscope::STORE_FAILED.as_bytes());
    let other_5xx = if is_from_store { FailureClass::ServerError } else { FailureClass::Rejected };
    response.check_status(other_5xx, status.map(|status| status.message))?;
    check_message(response.body.clone())
}

pub fn check_message(message: Vec<u8>) -> Result<(), Failure> {
    let reply = ExportProfilesServiceResponse::decode(&*message).unwrap_or_default();
    match reply.partial_success.filter(|partial| partial.rejected_profiles > 0) {
        None => Ok(()),
        Some(partial) => Err(FailureClass::Rejected.because(format!(
            "{} profiles were rejected ({})",
            partial.rejected_profiles, partial.error_message
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::contract::sample_type::{OFF_CPU, WAITS};
    use crate::profile::{Location, Mapping, Sample};

    #[test]
    fn stacks_through_many_libraries_are_split_though_they_would_fit_as_otlp() {
        let mut part = Profile::default();
        part.sample_types = [WAITS, OFF_CPU].map(|kind| part.value_type(kind.0, kind.1)).into();
        let frames = Vec::from_iter((0..10).map(|start| {
            let mapping = Some(part.mappings.push(Mapping { start, ..Mapping::default() }));
            part.locations.push(Location { mapping, address: start, ..Location::default() })
        }));
        let stack = part.stacks.intern(&frames);
        (0..5000).for_each(|_| part.push_sample(Sample { stack, ..Sample::default() }, &[1, 1]));
        assert!(otlp::encode(&part).len() < 100_000);
        // Two types of 5,000 samples have 100,000 copies of a mapping.
        assert!((4..=8).contains(&http_requests(part).len()));
    }
}
