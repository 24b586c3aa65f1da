//! OTLP's export call, over gRPC and over HTTP.

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use prost::Message;

use super::{Answer, Failure, Verdict, grpc};
use crate::format::{gzip, otlp};
use crate::profile::Profile;
use crate::profile::contract::sample_type::{CPU, SAMPLES};
use crate::ship::series;

pub const GRPC_ROUTE: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
pub const GRPC_HEADERS: &[(&str, &str)] =
    &[("content-type", "application/grpc"), ("te", "trailers"), ("grpc-encoding", "gzip")];

pub const HTTP_ROUTE: &str = "/v1development/profiles";
pub const HTTP_HEADERS: &[(&str, &str)] =
    &[("content-type", "application/x-protobuf"), ("content-encoding", "gzip")];

pub fn http_requests(mut part: Profile) -> Vec<Vec<u8>> {
    // Receivers multiply the count by the period, so sending the time too would count it twice.
    if let (Some(count), Some(_)) = (part.column(SAMPLES.0), part.column(CPU.0)) {
        part.values = part.column_rows(count).map(|(_, value)| value).collect();
        part.sample_types = vec![part.sample_types[count]];
    }
    let part = part.select(0..part.samples.len());
    series::encode_in_pieces(part, otlp::encode).iter().map(|piece| gzip::deflate(piece)).collect()
}

pub fn grpc_requests(part: Profile) -> Vec<Vec<u8>> {
    http_requests(part).iter().map(|message| grpc::frame(message, true)).collect()
}

pub fn judge_http(answer: &Answer) -> Result<(), Failure> {
    let status = grpc::Status::decode(&*answer.body).ok();
    // The specification forbids sending again after a 500.
    answer.judge_status(Verdict::Rejected, status.map(|status| status.message))?;
    judge_message(answer.body.clone())
}

pub fn judge_message(message: Vec<u8>) -> Result<(), Failure> {
    let reply = ExportProfilesServiceResponse::decode(&*message).unwrap_or_default();
    match reply.partial_success.filter(|partial| partial.rejected_profiles > 0) {
        None => Ok(()),
        Some(partial) => Err(Verdict::Rejected.because(format!(
            "{} profiles were rejected ({})",
            partial.rejected_profiles, partial.error_message
        ))),
    }
}
