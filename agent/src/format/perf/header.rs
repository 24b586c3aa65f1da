//! What a `perf.data` says of the recording as a whole. A file has that around its records, and a
//! pipe in records of their own.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use super::event::{Event, has};
use super::fields::Fields;
use crate::limits::profiles::{MAX_PERF_HEADER_BYTES, MAX_PERF_IDS};

pub const MAGIC: &[u8] = b"PERFILE2";
pub const OTHER_BYTE_ORDER: &[u8] = b"2ELIFREP";
pub const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;

mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const OS_RELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const EVENT_DESC: u64 = 12;
    pub const DIR_FORMAT: u64 = 24;
    pub const CLOCK_DATA: u64 = 29;
    pub const READ: [u64; 6] = [BUILD_ID, OS_RELEASE, ARCH, EVENT_DESC, DIR_FORMAT, CLOCK_DATA];
}

#[derive(Default)]
pub struct Header {
    pub events: Vec<Event>,
    /// By path, with the kernel as `[kernel.kallsyms]`. An old perf pads an id with zeros.
    pub build_ids: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    pub kernel_release: String,
    /// What turns a record's time into a date, if perf was given a clock with `-k`.
    pub date_offset: Option<i64>,
    by_id: HashMap<u64, usize>,
}

impl Header {
    /// Also gives the extent of the records. That of a recording that was killed is empty.
    pub(super) fn of_file(file: &File) -> Result<(Self, Range<u64>)> {
        const CUT: &str = "its header is cut short or damaged";
        let read = |offset: u64, size: u64| {
            let mut bytes =
                vec![0; Some(size).filter(|&size| size <= MAX_PERF_HEADER_BYTES)? as usize];
            file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
        };
        let section = |mut place: Fields| read(place.u64()?, place.u64()?);
        let start = read(0, FILE_HEADER_BYTES).context(CUT)?;
        let words: [u64; 13] = bytemuck::pod_read_unaligned(&start);
        let [_, _, entry_bytes, events_at, events_bytes, data_at, data_bytes, _, _, features, ..] =
            words;
        ensure!(entry_bytes > 16, CUT);
        let mut header = Self::default();
        for entry in read(events_at, events_bytes).context(CUT)?.chunks_exact(entry_bytes as usize)
        {
            let (attributes, ids) = entry.split_at(entry.len() - 16);
            header.add_event(attributes, Fields(&section(Fields(ids)).context(CUT)?))?;
        }
        ensure!(!header.events.is_empty(), "it has no events");

        let data = data_at..data_at.checked_add(data_bytes).context(CUT)?;
        let present = (0..64).filter(|bit| features >> bit & 1 == 1 && !data.is_empty());
        for (position, feature) in (0..).zip(present).filter(|it| feature::READ.contains(&it.1)) {
            let place = read(data.end.saturating_add(16 * position), 16);
            if let Some(bytes) = place.and_then(|place| section(Fields(&place))) {
                header.add_feature(feature, Fields(&bytes))?;
            }
        }
        Ok((header, data))
    }

    pub(super) fn add_event(&mut self, attributes: &[u8], ids: Fields) -> Result<()> {
        // Each counts, so that many events cannot all name one long list.
        let count = self.events.len() + self.by_id.len() + ids.0.len() / 8;
        ensure!(count < MAX_PERF_IDS, "it has more than the limit of {MAX_PERF_IDS} counters");
        for id in ids.iter() {
            ensure!(self.by_id.insert(id, self.events.len()).is_none(), "its events are damaged");
        }
        self.events.push(Event::parse(attributes).context("its events are damaged")?);
        Ok(())
    }

    /// A damaged one is left out.
    pub(super) fn add_feature(&mut self, feature: u64, mut fields: Fields) -> Result<()> {
        match feature {
            feature::BUILD_ID => while self.add_build_id(&mut fields).is_some() {},
            feature::OS_RELEASE => self.kernel_release = fields.string().unwrap_or_default(),
            feature::EVENT_DESC => drop(self.name_events(fields)),
            feature::CLOCK_DATA => {
                let [_, date, time] = std::array::from_fn(|_| fields.u64());
                self.date_offset =
                    date.zip(time).map(|(date, time)| date.wrapping_sub(time) as i64);
            }
            feature::ARCH => {
                let machine = fields.string().unwrap_or_default();
                ensure!(
                    ["", "x86_64"].contains(&&*machine),
                    "it was recorded on {machine:?}, not x86-64; give the text of `perf script`"
                );
            }
            _ => ensure!(
                feature != feature::DIR_FORMAT,
                "it is a part of a folder from `perf record --threads`; give the text of `perf script`"
            ),
        }
        Ok(())
    }

    /// Takes one record off `records`.
    pub(super) fn add_build_id(&mut self, records: &mut Fields) -> Option<()> {
        const HAS_SIZE: u16 = 1 << 15;
        let (_, misc, size) = (records.u32()?, records.u16()?, records.u16()?);
        let mut record = Fields(records.bytes(size.checked_sub(8)?.into())?);
        let (_pid, id) = (record.u32()?, record.bytes(24)?);
        let id = id[..if misc & HAS_SIZE == 0 { 20 } else { id[20].min(20).into() }].to_vec();
        let known = self.build_ids.entry(record.text().to_vec()).or_default();
        // Two are enough to know that the path does not tell.
        if known.len() < 2 && !known.contains(&id) {
            known.push(id);
        }
        Some(())
    }

    fn name_events(&mut self, mut fields: Fields) -> Option<()> {
        let (count, attribute_bytes) = (fields.u32()?, fields.u32()?);
        for event in self.events.iter_mut().take(count as usize) {
            fields.bytes(attribute_bytes.into())?;
            let ids = fields.u32()?;
            event.name = fields.string()?;
            fields.words(ids.into())?;
        }
        Some(())
    }

    pub(super) fn event_with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The position of the event that wrote a record. `body` follows the record's header.
    pub(super) fn event_of(&self, body: &[u8], is_sample: bool) -> Option<usize> {
        let first = self.events.first()?;
        if self.events.len() == 1 || !is_sample && !first.has_trailer {
            return Some(0);
        }
        let last = (body.len() / 8).checked_sub(1)?;
        let position = match (first.has(has::IDENTIFIER), is_sample) {
            (true, true) => 0,
            (true, false) => last,
            (false, _) if !first.has(has::ID) => return Some(0),
            (false, true) => first.count(has::IP | has::TID | has::TIME | has::ADDR),
            (false, false) => last.checked_sub(first.count(has::STREAM_ID | has::CPU))?,
        };
        // What perf made up from /proc has no id.
        self.event_with_id(Fields(body.get(8 * position..)?).u64()?).or((!is_sample).then_some(0))
    }

    pub(super) fn time_of(&self, body: &[u8], is_sample: bool) -> Option<u64> {
        let event = &self.events[self.event_of(body, is_sample)?];
        let later = has::TIME | has::ID | has::STREAM_ID | has::CPU | has::IDENTIFIER;
        let position = match is_sample {
            _ if !event.has(has::TIME) => return None,
            true => event.count(has::IDENTIFIER | has::IP | has::TID),
            false => {
                (body.len() / 8).checked_sub(event.count(later)).filter(|_| event.has_trailer)?
            }
        };
        Fields(body.get(8 * position..)?).u64()
    }
}
