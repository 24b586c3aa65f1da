//! What Linux's `perf` writes: `perf.data`, as a stream of entries in order of time, and the text of
//! `perf script`, as a profile.

mod entry;
mod event;
mod fields;
mod header;
mod order;
mod reader;
pub mod script;
#[cfg(test)]
pub mod tests;
mod unzstd;

pub use entry::{Entry, Map, Sample, UserState};
pub use event::{main_event, sample_type, tell_apart};
pub use header::Header;
pub use reader::Reader;

pub fn is_data(start: &[u8]) -> bool {
    [header::MAGIC, header::OTHER_BYTE_ORDER].iter().any(|magic| start.starts_with(magic))
}
