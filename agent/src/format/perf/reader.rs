//! A `perf.data`, from a file or a pipe, as entries in order of time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::entry::Entry;
use super::fields::Fields;
use super::header::{Header, MAGIC, PIPE_HEADER_BYTES};
use super::order::Order;
use super::unzstd::{Damaged, Unzstd};

/// Records of perf's own. The kernel's have lower numbers.
mod kind {
    pub const ATTRIBUTES: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUX_TRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_AND_PADDED: u32 = 83;
    /// There is room for those to come.
    pub const LAST: u32 = 255;
}

pub struct Reader {
    pub header: Header,
    /// Why the records ended early.
    pub damage: Option<&'static str>,
    /// Records that could not be parsed, and were left out.
    pub malformed: u64,
    input: BufReader<Box<dyn Read>>,
    /// Bytes that the header promises.
    due: u64,
    order: Order,
    unzstd: Unzstd,
}

const CUT: &str = "cut short";
const DAMAGED: &str = "damaged";

impl Reader {
    pub fn of_file(mut file: File) -> Result<Self> {
        file.rewind()?;
        if is_of_pipe(&mut file)?.1 {
            return Ok(Self::new(Header::default(), file, 0));
        }
        let (header, data) = Header::of_file(&file)?;
        file.seek(SeekFrom::Start(data.start)).context("its header is damaged")?;
        let due = data.end - data.start;
        let mut reader = Self::new(header, file.take(if due == 0 { u64::MAX } else { due }), due);
        reader.damage = (due == 0).then_some("unfinished");
        Ok(reader)
    }

    /// One that was written as a file has its build ids at its end, so it is copied to one first.
    pub fn of_stream(mut input: impl Read + 'static) -> Result<Self> {
        let (start, is_of_pipe) = is_of_pipe(&mut input)?;
        if is_of_pipe {
            return Ok(Self::new(Header::default(), input, 0));
        }
        let copy = || {
            let mut file = tempfile::tempfile()?;
            match io::copy(&mut start.chain(input), &mut file) {
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
                _ => Ok(file),
            }
        };
        Self::of_file(copy().context("cannot copy it to a temporary file")?)
    }

    fn new(header: Header, input: impl Read + 'static, due: u64) -> Self {
        let input = BufReader::with_capacity(256 << 10, Box::new(input) as Box<dyn Read>);
        let (order, unzstd) = Default::default();
        Self { header, damage: None, malformed: 0, input, due, order, unzstd }
    }

    /// Gives all that comes before any damage.
    pub fn each(&mut self, mut visit: impl FnMut(&Header, Entry) -> Result<()>) -> Result<()> {
        while let Some(record) = self.read_record()? {
            if self.take(record)?.is_none() || !self.unpack(&mut visit)? {
                self.damage = Some(DAMAGED);
                break;
            }
        }
        self.unzstd.end();
        self.unpack(&mut visit)?;
        self.order.end();
        self.deliver(&mut visit)
    }

    /// Says whether the compressed records are sound.
    fn unpack(&mut self, visit: &mut impl FnMut(&Header, Entry) -> Result<()>) -> Result<bool> {
        loop {
            self.deliver(visit)?;
            match self.unzstd.pop() {
                Ok(Some(record)) => self.queue(record),
                Ok(None) => return Ok(true),
                Err(Damaged) => return Ok(false),
            }
        }
    }

    fn deliver(&mut self, visit: &mut impl FnMut(&Header, Entry) -> Result<()>) -> Result<()> {
        while let Some(record) = self.order.pop() {
            match Entry::parse(&record, &self.header) {
                Some(entry) => visit(&self.header, entry)?,
                None => self.malformed += 1,
            }
        }
        Ok(())
    }

    fn read_record(&mut self) -> Result<Option<Vec<u8>>> {
        let mut read = || {
            if self.due == 0 && self.input.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let mut record = vec![0; 8];
            self.input.read_exact(&mut record)?;
            let size = u64::from(u16::from_le_bytes([record[6], record[7]]));
            let rest = size.checked_sub(8).ok_or(io::ErrorKind::InvalidData)?;
            record.reserve_exact(rest as usize);
            if self.input.by_ref().take(rest).read_to_end(&mut record)? < rest as usize {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.due = self.due.saturating_sub(size);
            io::Result::Ok(Some(record))
        };
        read().or_else(|error| {
            self.damage = Some(match error.kind() {
                io::ErrorKind::UnexpectedEof => CUT,
                io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => DAMAGED,
                _ => return Err(error.into()),
            });
            Ok(None)
        })
    }

    fn queue(&mut self, record: Vec<u8>) {
        let is_sample = Fields(&record).u32() == Some(PERF_RECORD_SAMPLE);
        self.order.push(self.header.time_of(&record[8..], is_sample), record);
    }

    /// None if what follows cannot be records any more.
    fn take(&mut self, record: Vec<u8>) -> Result<Option<()>> {
        const NAME: u64 = 2;
        let (kind, mut body) = (Fields(&record).u32().unwrap_or(0), Fields(&record[8..]));
        match kind {
            0 => return Ok(None),
            1..kind::ATTRIBUTES => self.queue(record),
            kind::ATTRIBUTES => {
                let size = body.0.get(4..).and_then(|rest| Fields(rest).u32());
                let attributes = size.and_then(|size| body.bytes(size.into()));
                self.header.add_event(attributes.unwrap_or_default(), body)?;
            }
            kind::FEATURE => self.header.add_feature(body.u64().unwrap_or(0), body)?,
            kind::BUILD_ID => drop(self.header.add_build_id(&mut Fields(&record))),
            kind::EVENT_UPDATE if body.u64() == Some(NAME) => {
                if let Some(event) = body.u64().and_then(|id| self.header.event_with_id(id)) {
                    self.header.events[event].name = String::from_utf8_lossy(body.text()).into();
                }
            }
            // The decoder holds records back, so the rounds tell nothing of those.
            kind::FINISHED_ROUND if !self.unzstd.is_used() => self.order.end_round(),
            kind::COMPRESSED => self.unzstd.push(body.0),
            kind::COMPRESSED_AND_PADDED => {
                return Ok(body
                    .u64()
                    .and_then(|size| body.bytes(size))
                    .map(|it| self.unzstd.push(it)));
            }
            // Their data follow them.
            kind::TRACING_DATA => return self.skip(body.u32().map(u64::from)),
            kind::AUX_TRACE => return self.skip(body.u64()),
            _ => return Ok((kind <= kind::LAST).then_some(())),
        }
        Ok(Some(()))
    }

    fn skip(&mut self, bytes: Option<u64>) -> Result<Option<()>> {
        let skipped = io::copy(&mut self.input.by_ref().take(bytes.unwrap_or(0)), &mut io::sink())?;
        self.due = self.due.saturating_sub(skipped);
        Ok((bytes == Some(skipped)).then_some(()))
    }
}

/// With the bytes that it read.
fn is_of_pipe(input: &mut impl Read) -> Result<(io::Cursor<[u8; 16]>, bool)> {
    let mut start = [0; PIPE_HEADER_BYTES as usize];
    input.read_exact(&mut start).context("its header is cut short")?;
    ensure!(
        start.starts_with(MAGIC),
        "it was recorded on a big-endian machine; give the text of `perf script`"
    );
    Ok((io::Cursor::new(start), start[8..] == PIPE_HEADER_BYTES.to_le_bytes()))
}
