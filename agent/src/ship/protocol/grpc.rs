//! One unary gRPC call over HTTP/2. It goes through the same client as the other kinds, so that
//! TLS, proxies and credentials work alike for all.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use prost::Message;

use super::pyroscope;
use super::response::{Failure, FailureClass, Response};

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

pub fn frame(message: &[u8], is_gzipped: bool) -> Vec<u8> {
    [&[is_gzipped.into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// Gives the reply's message. The table is OTLP's, but for `internal`, the class of the codes with
/// which a server says that it has failed itself.
pub fn check(response: &Response, internal: FailureClass) -> Result<Vec<u8>, Failure> {
    let Some(code) = response.header("grpc-status") else {
        response.check_status(FailureClass::ServerError, None)?;
        let message = "the answer is not gRPC: check the URL and the kind";
        return Err(FailureClass::Misconfigured.because(message.into()));
    };
    let retry_after = retry_delay(response);
    let explanation = response.header("grpc-message").unwrap_or_default();
    let explanation = percent_encoding::percent_decode_str(explanation).decode_utf8_lossy();
    let is_from_store = explanation.starts_with(pyroscope::STORE_FAILED);
    let (class, advice) = match code.parse() {
        Ok(0) => return Ok(message(&response.body)),
        Ok(7 | 16) => (FailureClass::Misconfigured, ": check the credentials and the tenant"),
        Ok(12) => {
            (FailureClass::Misconfigured, ": check the URL, the kind, and that it takes profiles")
        }
        Ok(1 | 4 | 10 | 11 | 14 | 15) => (FailureClass::Unavailable, ""),
        Ok(8) if retry_after.is_some() || is_from_store => (FailureClass::Throttled, ""),
        Ok(2 | 13) if is_from_store => (FailureClass::ServerError, ""),
        Ok(2 | 13) => (internal, ""),
        _ => (FailureClass::Rejected, ""),
    };
    let message = format!("gRPC status {code}{advice} ({explanation})");
    Err(Failure { class, message, retry_after })
}

/// A server compresses its reply if we compressed the request.
fn message(body: &[u8]) -> Vec<u8> {
    let message = body.get(PREFIX_BYTES..).unwrap_or_default();
    let limit = crate::limits::shipping::RESPONSE_BYTES as u64;
    crate::format::gzip::inflate_if_gzipped(message, limit).unwrap_or_default().into_owned()
}

fn retry_delay(response: &Response) -> Option<Duration> {
    let encoded = response.header("grpc-status-details-bin")?.trim_end_matches('=');
    Status::decode(&*BASE64_STANDARD_NO_PAD.decode(encoded).ok()?).ok()?.retry_delay()
}

/// `google.rpc.Status`.
#[derive(Message)]
pub struct Status {
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

impl Status {
    fn retry_delay(&self) -> Option<Duration> {
        let info =
            self.details.iter().find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
        let delay = RetryInfo::decode(&*info.value).ok()?.retry_delay.unwrap_or_default();
        let nanos = Duration::from_nanos(delay.nanos.try_into().ok()?);
        Some(Duration::from_secs(delay.seconds.try_into().ok()?) + nanos)
    }
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}
