//! The bytes of a log: a header and then records, of 32 bytes each.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

const RECORD_BYTES: usize = 32;
const BUFFER_BYTES: usize = 256 << 10;
const NEWEST_VERSION: u8 = 3;
const FIRST_VERSION_WITH_PID: u8 = 3;

const USE_BASIC_MODE: &str = "record with XRAY_OPTIONS=\"patch_premain=true xray_mode=xray-basic\"";

#[derive(Clone, Copy)]
pub struct Record {
    pub is_entry: bool,
    pub function: u32,
    pub ticks: u64,
    /// The pid and the tid.
    pub thread: (u32, u32),
}

pub struct Log {
    /// Zero if the runtime could not tell.
    pub ticks_per_second: u64,
    /// Ticks from the first record to the last.
    pub span: u64,
    /// Part of a record at the end, and the zeroes that a crash can leave in a file.
    pub stray_bytes: u64,
}

enum Mode {
    Basic { version: u8 },
    Other(&'static str),
}

fn mode(start: &[u8]) -> Option<Mode> {
    match *start {
        [version @ 1..=7, 0, 0, 0, ..] => Some(Mode::Basic { version }),
        [1..=7, 0, 1, 0, ..] => {
            Some(Mode::Other("from XRay's flight data recorder mode (xray-fdr)"))
        }
        _ if start.starts_with(b"forpyarx") => {
            Some(Mode::Other("from XRay's profiling mode (xray-profiling)"))
        }
        _ if start.starts_with(b"---\nheader:") => Some(Mode::Other("XRay's YAML form")),
        _ => None,
    }
}

/// Whether these first bytes are XRay's, in any of its modes. No pprof file starts so.
pub fn is_log(start: &[u8]) -> bool {
    mode(start).is_some()
}

pub fn read(mut input: impl Read, mut take: impl FnMut(Record) -> Result<()>) -> Result<Log> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    input.by_ref().take(RECORD_BYTES as u64).read_to_end(&mut buffer)?;
    ensure!(!buffer.is_empty(), "it is empty");
    let version = match mode(&buffer).context("it is not an XRay log")? {
        Mode::Basic { version } => version,
        Mode::Other(what) => bail!("it is {what}, and only basic mode is read; {USE_BASIC_MODE}"),
    };
    ensure!(
        version <= NEWEST_VERSION,
        "it is version {version} of XRay's log, and only 1 to 3 are read"
    );
    let header = buffer.first_chunk().context("the XRay log is cut short in its header")?;
    let ticks_per_second = u64::from_le_bytes(field(header, 8));

    let (mut first, mut last, mut stray_bytes, mut offset) = (u64::MAX, 0, 0, 0);
    loop {
        buffer.clear();
        input.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut buffer)?;
        let (records, rest) = buffer.as_chunks::<RECORD_BYTES>();
        for bytes in records {
            offset += RECORD_BYTES;
            let word = |at| u32::from_le_bytes(field(bytes, at));
            let is_entry = match (u16::from_le_bytes(field(bytes, 0)), bytes[3]) {
                (0, _) if word(4) == 0 && *bytes == [0; RECORD_BYTES] => {
                    stray_bytes += RECORD_BYTES as u64;
                    continue;
                }
                // An entry, without or with arguments.
                (0, 0 | 3) => true,
                // A return or a tail call.
                (0, 1 | 2) => false,
                // The argument of the entry before it.
                (1, _) => continue,
                _ => bail!(
                    "the XRay log is damaged: the record at byte {offset} is of no known kind"
                ),
            };
            let ticks = u64::from_le_bytes(field(bytes, 8));
            (first, last) = (first.min(ticks), last.max(ticks));
            let pid = if version >= FIRST_VERSION_WITH_PID { word(20) } else { 0 };
            take(Record { is_entry, function: word(4), ticks, thread: (pid, word(16)) })?;
        }
        if buffer.len() < BUFFER_BYTES {
            stray_bytes += rest.len() as u64;
            return Ok(Log { ticks_per_second, span: last.saturating_sub(first), stray_bytes });
        }
    }
}

fn field<const N: usize>(record: &[u8; RECORD_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|index| record[at + index])
}
