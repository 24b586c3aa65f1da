//! The gzip around a profile.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Real profiles inflate to between 3 and 20 times their size.
const PLAUSIBLE_RATIO: u64 = 32;

pub fn deflate(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(plain.len() / 4), Compression::new(3));
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("a vector takes every write")
}

/// Puts a subfield of RFC 1952 into the header of what [`deflate`] gave, if it fits.
pub fn with_field(gzipped: &[u8], id: [u8; 2], content: &[u8]) -> Vec<u8> {
    const FIXED_HEADER_BYTES: usize = 10;
    const FLAGS: usize = 3;
    const HAS_EXTRA: u8 = 4;
    let Ok(length) = u16::try_from(content.len() + 4) else { return gzipped.into() };
    let (header, rest) = gzipped.split_at(FIXED_HEADER_BYTES);
    let mut bytes =
        [header, &length.to_le_bytes(), &id, &(length - 4).to_le_bytes(), content, rest].concat();
    bytes[FLAGS] |= HAS_EXTRA;
    bytes
}

/// Reads no more of the file than its header.
pub fn read_field(path: &Path, id: [u8; 2]) -> Option<Vec<u8>> {
    let decoder = MultiGzDecoder::new(BufReader::new(File::open(path).ok()?));
    Some(decoder.header()?.extra()?.strip_prefix(&id)?.get(2..)?.into())
}

pub fn inflate_if_gzipped(bytes: &[u8], limit: u64) -> Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(&MAGIC) {
        return Ok(Cow::Borrowed(bytes));
    }
    let plausible = (bytes.len() as u64 * PLAUSIBLE_RATIO).min(limit);
    let claimed = bytes.last_chunk().map_or(0, |&size| u64::from(u32::from_le_bytes(size)));
    let mut plain = Vec::with_capacity(claimed.min(plausible) as usize);
    let mut stream = MultiGzDecoder::new(bytes);
    stream.by_ref().take(plausible).read_to_end(&mut plain).map_err(explain)?;
    if plain.len() as u64 == plausible {
        // Measure it before keeping any more of it, so that a bomb costs no memory.
        let mut whole = MultiGzDecoder::new(bytes).take(limit + 1);
        let size = io::copy(&mut whole, &mut io::sink()).map_err(explain)?;
        ensure!(size <= limit, "it inflates past the limit of {} for a profile", ByteSize(limit));
        plain.reserve_exact((size - plausible) as usize);
        stream.read_to_end(&mut plain).map_err(explain)?;
    }
    Ok(Cow::Owned(plain))
}

/// For what is too large to hold: inflates as it is read, if it is gzipped.
pub fn stream(mut input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzipped = start == MAGIC;
    let whole = io::Cursor::new(start).chain(input);
    Ok(if is_gzipped {
        Box::new(MultiGzDecoder::new(BufReader::new(whole)))
    } else {
        Box::new(whole)
    })
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => anyhow!("the gzip stream is cut short"),
        _ => anyhow!("the gzip stream is damaged ({error})"),
    }
}

#[test]
fn a_bomb_costs_memory_only_by_its_own_size() {
    let bomb = deflate(&vec![0; 4 << 20]);
    let inflate = |limit| inflate_if_gzipped(&bomb, limit).map(|plain| plain.len());
    assert_eq!(inflate(4 << 20).unwrap(), 4 << 20);
    let (refusal, allocated) = super::allocations::count(|| inflate((4 << 20) - 1).unwrap_err());
    assert!(refusal.to_string().contains("past the limit"), "{refusal}");
    assert!(allocated.bytes < 1 << 20, "{allocated:?}");
}
