//! pprof's `profile.proto`, straight between bytes and the model with no message objects between.

mod decode;
mod encode;
mod field;
mod ids;
mod outline;
mod reader;
#[cfg(test)]
pub mod reference;
#[cfg(test)]
mod tests;
mod times;
mod writer;

use anyhow::Result;

pub(super) use decode::decode_plain;
pub use encode::{encode, encoded_len};

use super::gzip;
use crate::limits::profiles::MAX_PROFILE_BYTES;
use crate::profile::Profile;

/// The bytes of a `.pb.gz` file.
pub fn encode_gzipped(profile: &Profile) -> Vec<u8> {
    gzip::deflate(&encode(profile))
}

/// Takes gzipped or plain bytes. Every id in the result is valid.
pub fn decode(bytes: &[u8]) -> Result<Profile> {
    decode_plain(&gzip::inflate_if_gzipped(bytes, MAX_PROFILE_BYTES)?)
}
