//! Bytes to and from the profile model.

#[cfg(test)]
pub mod allocations;
pub mod firefox;
pub mod folded;
pub mod gzip;
pub mod otlp;
pub mod perf;
pub mod pprof;
pub mod speedscope;
mod tracks;
pub mod xray;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

use crate::limits::profiles::MAX_PROFILE_BYTES;
use crate::profile::Profile;

/// What people mistake for a profile that we read, by its first bytes.
const OTHER_FORMATS: &[(&[u8], &str)] = &[
    (b"FLR\0", "a JFR recording; async-profiler's `jfrconv -o pprof` turns it into pprof"),
    (
        b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0",
        "a CPU profile of gperftools; `go tool pprof -proto PROGRAM FILE` turns it into pprof",
    ),
    (b"heap_v2/", "a heap profile of jemalloc; `jeprof --collapsed PROGRAM FILE` folds it"),
    (b"# callgrind format", CALLGRIND),
    (b"version: 1\ncreator: ", CALLGRIND),
    (b"events: ", CALLGRIND),
    (b"\x7fELF", "a program; profile it with `rootward record -- PROGRAM`"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (b"\xfd7zXZ\0", "compressed with xz; unpack it first"),
    (b"PK\x03\x04", "a zip archive; unpack it first"),
    (
        b"heap profile: ",
        "a heap profile as text, of gperftools or Go; `go tool pprof -proto PROGRAM FILE` turns it into pprof",
    ),
    (b"goroutine profile: ", "a Go profile as text; fetch it without `debug=1`"),
    (b"<?xml", "XML or SVG"),
    (b"<!DOCTYPE", "a web page"),
    (b"<!doctype", "a web page"),
    (b"<html", "a web page"),
    (b"{\"", "JSON"),
];

const CALLGRIND: &str = "a callgrind file, which holds calls but no stacks; `callgrind_annotate` \
    and KCachegrind read it, and `gprof2dot -f callgrind` turns it into a graph";

/// Reads pprof or folded text, gzipped or not.
pub fn read_file(path: &Path) -> Result<Profile> {
    let open = || {
        let file = File::open(path)?;
        read(&file, file.metadata()?.len())
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

/// A pipe has no `size` until it ends, and gives 0.
pub fn read(input: impl Read, size: u64) -> Result<Profile> {
    check_size(size)?;
    let mut bytes = Vec::with_capacity(size as usize);
    check_size(input.take(MAX_PROFILE_BYTES + 1).read_to_end(&mut bytes)? as u64)?;
    decode(&bytes)
}

/// Decodes pprof or folded text, gzipped or not.
pub fn decode(bytes: &[u8]) -> Result<Profile> {
    let bytes = gzip::inflate_if_gzipped(bytes, MAX_PROFILE_BYTES)?;
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|(magic, _)| bytes.starts_with(magic)) {
        bail!("not a pprof or folded profile: it is {what}");
    }
    ensure!(
        !xray::is_log(&bytes),
        "it is an XRay log; `rootward convert LOG --binary PROGRAM` reads those"
    );
    if !is_text(&bytes) {
        return pprof::decode_plain(&bytes);
    }
    // perf's text gets here only in UTF-16, which cannot be read as a stream.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.as_bytes();
    if perf::script::is_script(text) { perf::script::read(text) } else { folded::read(text) }
}

/// pprof opens with field numbers and lengths, some of which are bytes below a tab.
fn is_text(bytes: &[u8]) -> bool {
    encoding_rs::Encoding::for_bom(bytes).is_some()
        || !bytes.is_empty() && bytes.iter().take(4096).all(|&byte| byte >= b'\t')
}

fn check_size(bytes: u64) -> Result<()> {
    let limit = ByteSize(MAX_PROFILE_BYTES);
    ensure!(bytes <= MAX_PROFILE_BYTES, "it is larger than the limit of {limit} for a profile");
    Ok(())
}
