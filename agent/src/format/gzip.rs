//! The gzip around a profile.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use flate2::{Compress, Compression, Crc, FlushCompress};

const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Real profiles inflate to between 3 and 20 times their size.
const PLAUSIBLE_RATIO: u64 = 32;

pub fn deflate(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(plain.len() / 4), Compression::new(3));
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("a vector takes every write")
}

/// For a command whose user waits. What is small becomes what [`deflate`] gives. What is large is
/// deflated on several cores at the quickest level, and takes up to a third more room.
pub fn write_quickly(plain: &[u8], out: &mut dyn Write) -> io::Result<()> {
    const LARGE_BYTES: usize = 16 << 20;
    const PIECE_BYTES: usize = 4 << 20;
    match plain.len() {
        ..LARGE_BYTES => out.write_all(&deflate(plain)),
        _ => write_in_pieces(plain, PIECE_BYTES, out),
    }
}

/// The pieces make one member, since many readers stop after the first.
fn write_in_pieces(plain: &[u8], piece_bytes: usize, out: &mut dyn Write) -> io::Result<()> {
    const MAX_THREADS: usize = 8;
    /// Deflate, with no flags and no time, from an unknown system.
    const HEADER: [u8; 10] = [MAGIC[0], MAGIC[1], 8, 0, 0, 0, 0, 0, 0, 255];
    const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut crc = Crc::new();
    out.write_all(&HEADER)?;
    thread::scope(|scope| {
        let start =
            |piece| (piece, thread::Builder::new().spawn_scoped(scope, move || open_blocks(piece)));
        let mut pieces = plain.chunks(piece_bytes).map(start);
        let mut running: VecDeque<_> = pieces.by_ref().take(threads).collect();
        while let Some((piece, thread)) = running.pop_front() {
            let blocks = match thread {
                Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
                Err(_) => open_blocks(piece),
            };
            running.extend(pieces.next());
            crc.update(piece);
            out.write_all(&blocks?)?;
        }
        io::Result::Ok(())
    })?;
    let (sum, size) = (crc.sum().to_le_bytes(), (plain.len() as u32).to_le_bytes());
    out.write_all(&[&EMPTY_LAST_BLOCK[..], &sum, &size].concat())
}

/// Blocks that end on a byte, and of which none is marked as the last.
fn open_blocks(piece: &[u8]) -> io::Result<Vec<u8>> {
    let (mut stream, mut blocks) = (Compress::new(Compression::fast(), false), Vec::new());
    // The flush is complete once it leaves room.
    while blocks.len() == blocks.capacity() {
        blocks.reserve(piece.len());
        stream.compress_vec(
            &piece[stream.total_in() as usize..],
            &mut blocks,
            FlushCompress::Sync,
        )?;
    }
    Ok(blocks)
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
fn pieces_make_one_member() {
    let mut random = fastrand::Rng::with_seed(1);
    let plain: Vec<_> = (0..400_000).map(|at| random.u8(..=(at / 1000).min(255) as u8)).collect();
    // The last bytes do not compress, so that their blocks outgrow them.
    for piece_bytes in [1000, 70_001, 100_000, plain.len()] {
        let (mut gzipped, mut inflated) = (Vec::new(), Vec::new());
        write_in_pieces(&plain, piece_bytes, &mut gzipped).unwrap();
        let mut member = flate2::bufread::GzDecoder::new(&gzipped[..]);
        member.read_to_end(&mut inflated).unwrap();
        assert!(inflated == plain && member.into_inner().is_empty(), "{piece_bytes}");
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
