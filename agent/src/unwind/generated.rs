//! What has been read of generated code, from the processes that run it.

use std::time::Instant;

use foldhash::HashMap;
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::guess::Fingerprint;

use super::Memory;
use crate::arch::scan::{self, Finding};
use crate::arch::{Call, CodeSource, register};
use crate::budget::{TimeBudget, thread_time};
use crate::clock::MILLISECOND;
use crate::limits::binaries::{MAX_UNWIND_OVERTIME, UNWIND_OVERTIME_SHARE};
use crate::process::{JitDumpIndex, Process};
use crate::unwind_info::{Recovery, Row, row_in_eh_frame};

const MAX_REMEMBERED: usize = 28 << 10;
/// Code is read again after this long. Reading it for every frame would cost too much.
const TRUSTED_NANOS: u64 = 100 * MILLISECOND;

/// An instruction pointer in one process, at the time of a sample.
pub struct Site<'a> {
    process: &'a Process,
    ip: u64,
    is_exact: bool,
    time: u64,
}

impl<'a> Site<'a> {
    pub fn new(process: &'a Process, ip: u64, is_exact: bool, time: u64) -> Self {
        Self { process, ip, is_exact, time }
    }

    fn key(&self) -> (u64, u64, bool) {
        (self.process.generation, self.ip, self.is_exact)
    }
}

struct Known {
    /// With zeros past the end of the code.
    fingerprint: Fingerprint,
    call: Option<Call>,
    read_at: u64,
    is_scanned: bool,
    row: Option<Box<Row>>,
}

pub struct GeneratedCode {
    known: HashMap<(u64, u64, bool), Known>,
    dumps: JitDumpIndex,
    /// For all processes together.
    time: TimeBudget,
}

impl GeneratedCode {
    pub fn new() -> Self {
        let time = TimeBudget::refilling(MAX_UNWIND_OVERTIME, UNWIND_OVERTIME_SHARE);
        Self { known: HashMap::default(), dumps: JitDumpIndex::default(), time }
    }

    /// What was known stays if the code is the same, or its process has gone.
    pub fn read(&mut self, site: &Site, live: &mut dyn Memory) {
        let before = self.known.get_mut(&site.key());
        if before.as_ref().is_some_and(|known| known.read_at == site.time) {
            return;
        }
        let (mut code, mut fingerprint) = (LiveCode(live), Fingerprint::default());
        let is_read = !code.read(site.ip, bytemuck::bytes_of_mut(&mut fingerprint)).is_empty();
        match before {
            Some(known) if !is_read || known.fingerprint == fingerprint => {
                known.read_at = site.time
            }
            _ if is_read => {
                if self.known.len() >= MAX_REMEMBERED {
                    self.known.clear();
                }
                let call = (!site.is_exact).then(|| code.call_before(site.ip)).flatten();
                let known =
                    Known { fingerprint, call, read_at: site.time, is_scanned: false, row: None };
                self.known.insert(site.key(), known);
            }
            _ => {}
        }
    }

    fn recent(&mut self, site: &Site, live: &mut dyn Memory) -> Option<&mut Known> {
        if self.known.get(&site.key()).is_none_or(|it| it.read_at + TRUSTED_NANOS < site.time) {
            self.read(site, live);
        }
        self.known.get_mut(&site.key())
    }

    /// None if the code cannot be read.
    pub fn call_before(&mut self, site: &Site, live: &mut dyn Memory) -> Option<Option<Call>> {
        self.recent(site, live).map(|known| known.call)
    }

    pub fn fingerprint(&self, site: &Site) -> Option<Fingerprint> {
        self.known.get(&site.key()).map(|known| known.fingerprint)
    }

    /// The compiler's own word, or else what the code suggests.
    pub fn row(&mut self, site: &Site, live: &mut dyn Memory) -> Option<Row> {
        let known = self.recent(site, live)?;
        if known.is_scanned || !site.is_exact && known.call.is_none() {
            return known.row.as_deref().cloned();
        }
        let (now, start) = (Instant::now(), thread_time());
        if self.time.is_exhausted(now) {
            return None;
        }
        let address = site.ip.wrapping_sub(u64::from(!site.is_exact));
        let record = site.process.jit_dump().and_then(|it| self.dumps.unwind_record(it, address));
        let stated = record.and_then(|(eh_frame, offset)| row_in_eh_frame(&eh_frame, offset));
        let mut scanned = || scan::to_return(&mut LiveCode(live), site.ip, site.is_exact);
        let row = stated.or_else(|| match scanned()? {
            Finding::KeepsFramePointer if is_jvm(site.process) => Some(hotspots_interpreter()),
            finding => Some(finding.into()),
        });
        self.time.charge(thread_time() - start, now);
        let known = self.known.get_mut(&site.key())?;
        (known.is_scanned, known.row) = (true, row.clone().map(Box::new));
        row
    }

    pub fn remember(&mut self, site: &Site, row: Row) {
        self.known.entry(site.key()).and_modify(|known| known.row = Some(Box::new(row)));
    }
}

pub fn is_jvm(process: &Process) -> bool {
    process.mappings.iter().any(|mapping| mapping.module.path.ends_with("libjvm.so"))
}

/// It widens its caller's frame, and keeps the old end below its own `rbp`.
pub fn hotspots_interpreter() -> Row {
    Row::by_frame_pointer().with(register::SP, Recovery::AtCfa(-24))
}

struct LiveCode<'a>(&'a mut dyn Memory);

impl CodeSource for LiveCode<'_> {
    fn read<'b>(&mut self, address: u64, buffer: &'b mut [u8]) -> &'b [u8] {
        let mut filled = 0;
        while filled < buffer.len() {
            let next = address.wrapping_add(filled as u64);
            let Ok(page) = self.0.page(next - next % PAGE_BYTES) else { break };
            let bytes = &page[(next % PAGE_BYTES) as usize..];
            let count = bytes.len().min(buffer.len() - filled);
            buffer[filled..][..count].copy_from_slice(&bytes[..count]);
            filled += count;
        }
        &buffer[..filled]
    }
}
