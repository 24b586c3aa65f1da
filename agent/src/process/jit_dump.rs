//! The `jit-PID.dump` in which a JIT compiler logs its code, with times and unwind records. The
//! compiler announces it by mapping it as executable.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use crate::binary::reopen_regular;
use crate::clock;
use crate::limits::binaries::{MAX_FDE_BYTES, MAX_JIT_UNWIND_RECORDS, MAX_NAME_BYTES};

const MAGIC: u32 = 0x4a69_5444;
const HAS_OTHER_CLOCK: u64 = 1;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const UNWINDING_INFO: u32 = 4;
const PREFIX_BYTES: u64 = 16;

#[derive(Debug)]
pub struct JitDump {
    /// Not yet open, since it is still empty when it is mapped.
    located: OwnedFd,
    /// No record of the process can be older.
    started_at: u64,
}

/// Code that was put at some addresses.
pub struct JitCode {
    /// None if the compiler's clock is not ours.
    pub time: Option<u64>,
    pub addresses: Range<u64>,
    /// Code that has moved keeps its index, and comes without its name.
    pub index: u64,
    pub name: Option<Vec<u8>>,
    /// Where its `.eh_frame` lies in the file.
    eh_frame: Option<Range<u64>>,
}

pub struct JitRecords {
    file: BufReader<File>,
    /// Of the next record, which the file is at too.
    position: u64,
    len: u64,
    times: Range<u64>,
}

impl JitDump {
    pub(super) fn is_name(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("jit-") && name.trim_end_matches(" (deleted)").ends_with(".dump")
    }

    pub fn new(located: OwnedFd, started_at: u64) -> Self {
        Self { located, started_at }
    }

    /// From the record at `position` on, or from the first.
    pub fn records(&self, position: Option<u64>) -> io::Result<JitRecords> {
        let mut file = reopen_regular(&self.located)?;
        let [magic, sizes, _, _, flags] = read_words(&mut file)?;
        if magic as u32 != MAGIC {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let position = file.seek(SeekFrom::Start(position.unwrap_or(sizes & 0xffff_ffff)))?;
        let times = if flags & HAS_OTHER_CLOCK == 0 { self.started_at..clock::now() } else { 0..0 };
        Ok(JitRecords { len: file.metadata()?.len(), file: BufReader::new(file), position, times })
    }
}

fn read_words<const N: usize>(source: &mut impl Read) -> io::Result<[u64; N]> {
    let mut words = [0; N];
    source.read_exact(bytemuck::cast_slice_mut(&mut words)).map(|()| words)
}

impl JitRecords {
    /// None at the end, or at a record that is damaged or half written. `steps` counts records down.
    pub fn next_code(&mut self, steps: &mut usize) -> Option<JitCode> {
        let (mut position, mut eh_frame) = (self.position, None);
        loop {
            *steps = steps.checked_sub(1)?;
            let [head, time] = read_words(&mut self.file).ok()?;
            let start = position + PREFIX_BYTES;
            position =
                Some(position + (head >> 32)).filter(|end| (start..=self.len).contains(end))?;
            let mut body = self.file.by_ref().take(position - start);
            let found = match head as u32 {
                CODE_LOAD => {
                    let [_, _, address, size, index] = read_words(&mut body).ok()?;
                    let mut name = Vec::new();
                    body.by_ref().take(MAX_NAME_BYTES as u64).read_until(0, &mut name).ok()?;
                    name.pop_if(|last| *last == 0);
                    Some((address, size, index, Some(name)))
                }
                CODE_MOVE => {
                    let [_, _, _, address, size, index] = read_words(&mut body).ok()?;
                    Some((address, size, index, None))
                }
                UNWINDING_INFO => {
                    let [size, search_table, _] = read_words(&mut body).ok()?;
                    let size = size.saturating_sub(search_table).min(body.limit());
                    eh_frame = Some(start + 24..start + 24 + size).filter(|_| size > 0);
                    None
                }
                _ => None,
            };
            let unread = body.limit() as i64;
            self.file.seek_relative(unread).ok()?;
            if let Some((address, size, index, name)) = found {
                self.position = position;
                let (time, addresses) = (
                    self.times.contains(&time).then_some(time),
                    address..address.saturating_add(size),
                );
                return Some(JitCode { time, addresses, index, name, eh_frame });
            }
        }
    }
}

/// Where the unwind records of a few dumps lie, by the address of their code.
#[derive(Default)]
pub struct JitDumpIndex(Vec<Indexed>);

struct Indexed {
    dump: Weak<JitDump>,
    read_until: Option<u64>,
    /// With the end of the code, and its time.
    by_address: BTreeMap<u64, (u64, Option<u64>, Range<u64>)>,
}

impl JitDumpIndex {
    /// The `.eh_frame` of the latest code at `address`, and how far into that code `address` is.
    pub fn unwind_record(
        &mut self,
        dump: &Arc<JitDump>,
        until: u64,
        address: u64,
    ) -> Option<(Vec<u8>, u64)> {
        /// Samples wait meanwhile. The rest is read for the next sample.
        const RECORDS_AT_ONCE: usize = 8192;
        self.0.retain(|indexed| indexed.dump.strong_count() > 0);
        let held: usize = self.0.iter().map(|indexed| indexed.by_address.len()).sum();
        let known = self.0.iter().position(|it| it.dump.as_ptr() == Arc::as_ptr(dump));
        let position = known.unwrap_or_else(|| {
            let dump = Arc::downgrade(dump);
            self.0.push(Indexed { dump, read_until: None, by_address: BTreeMap::new() });
            self.0.len() - 1
        });
        let Indexed { read_until, by_address, .. } = &mut self.0[position];
        let (mut records, mut steps) = (dump.records(*read_until).ok()?, RECORDS_AT_ONCE);
        while let Some(JitCode { addresses, eh_frame, time, .. }) = records.next_code(&mut steps) {
            while let Some((&start, &(end, ..))) = by_address.range(..addresses.end).next_back()
                && end > addresses.start
            {
                by_address.remove(&start);
            }
            let eh_frame = eh_frame.filter(|_| held < MAX_JIT_UNWIND_RECORDS);
            by_address.extend(eh_frame.map(|it| (addresses.start, (addresses.end, time, it))));
        }
        *read_until = Some(records.position);
        let (start, (end, time, part)) = by_address.range(..=address).next_back()?;
        let size = usize::try_from(part.end - part.start).ok().filter(|&it| it <= MAX_FDE_BYTES)?;
        let mut bytes = vec![0; size];
        records.file.get_ref().read_exact_at(&mut bytes, part.start).ok()?;
        // What has not been read yet may have replaced it.
        (address < *end && steps > 0 && *time <= Some(until)).then_some((bytes, address - start))
    }
}
