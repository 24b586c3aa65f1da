//! A sample's trace and span, as its labels have them.

use std::borrow::Cow;

use rootward_ebpf::span::{SpanIds, SpanSource, format};

/// Each is text, padded with zeroes, and may be empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    trace: [u8; 40],
    span: [u8; 24],
}

impl Span {
    /// None unless `ids` were read from `source`, and name something.
    pub(super) fn new(ids: &SpanIds, source: &SpanSource) -> Option<Self> {
        let is_binary = source.format == format::THREAD_CONTEXT;
        (ids.serial == source.serial && ids.trace_bytes | ids.span_bytes != 0).then_some(())?;
        Some(Self {
            trace: padded(&ids.trace, ids.trace_bytes, is_binary)?,
            span: padded(&ids.span, ids.span_bytes, is_binary)?,
        })
    }

    pub fn trace_id(&self) -> Cow<'_, str> {
        text(&self.trace)
    }

    pub fn span_id(&self) -> Cow<'_, str> {
        text(&self.span)
    }
}

fn padded<const N: usize>(words: &[u64], length: u16, is_binary: bool) -> Option<[u8; N]> {
    let (bytes, mut padded) = (bytemuck::cast_slice(words).get(..length.into())?, [0; N]);
    match is_binary {
        true => hex::encode_to_slice(bytes, padded.get_mut(..2 * bytes.len())?).ok()?,
        false => padded.get_mut(..bytes.len())?.copy_from_slice(bytes),
    }
    Some(padded)
}

fn text(padded: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&padded[..memchr::memchr(0, padded).unwrap_or(padded.len())])
}
