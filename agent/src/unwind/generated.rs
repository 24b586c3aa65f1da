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
const TRUSTED_NANOS: u64 = 20 * MILLISECOND;

/// An instruction pointer in one process, at the time of a sample.
pub struct CodeAddress<'a> {
    process: &'a Process,
    ip: u64,
    is_exact: bool,
    time: u64,
}

impl<'a> CodeAddress<'a> {
    pub fn new(process: &'a Process, ip: u64, is_exact: bool, time: u64) -> Self {
        Self { process, ip, is_exact, time }
    }

    fn key(&self) -> (u64, u64, bool) {
        (self.process.generation, self.ip, self.is_exact)
    }
}

#[derive(Default)]
struct Known {
    /// With zeros past the end of the code.
    fingerprint: Fingerprint,
    /// The last bytes of its way out, and how far they lie from it, unless the others hold them.
    exit: Option<(i64, Fingerprint)>,
    call: Option<Call>,
    read_at: u64,
    is_scanned: bool,
    row: Option<Box<Row>>,
}

impl Known {
    fn scan(&mut self, at: &CodeAddress, mut code: LiveCode) -> Option<Row> {
        const LENGTH: i64 = size_of::<Fingerprint>() as i64;
        if std::mem::replace(&mut self.is_scanned, true) {
            return None;
        }
        let finding = scan::to_return(&mut code, at.ip, at.is_exact)?;
        match finding {
            Finding::KeepsFramePointer if is_jvm(at.process) => return Some(hotspots_interpreter()),
            Finding::KeepsFramePointer => {}
            Finding::Returns(layout) => {
                let distance = Some(layout.exit.wrapping_sub(at.ip) as i64)
                    .filter(|it| !(0..=LENGTH).contains(it));
                let start = layout.exit.wrapping_sub(LENGTH as u64);
                self.exit = distance
                    .and_then(|it| Some((it.wrapping_sub(LENGTH), code.fingerprint(start)?)));
            }
        }
        Some(finding.into())
    }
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

    /// None while generated code has taken too much of our time.
    fn timed<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (now, start) = (Instant::now(), thread_time());
        if self.time.is_exhausted(now) {
            return None;
        }
        let result = work(self);
        self.time.charge(thread_time() - start, now);
        result
    }

    /// What was known stays if the code is the same, or its process has gone.
    pub fn read(&mut self, at: &CodeAddress, live: &mut dyn Memory) {
        if self.known.get(&at.key()).is_some_and(|known| known.read_at == at.time) {
            return;
        }
        let mut code = LiveCode(live);
        self.timed(|Self { known, .. }| {
            let fingerprint = code.fingerprint(at.ip);
            let mut is_same = |known: &Known| {
                let is_at = |(distance, exit)| {
                    code.fingerprint(at.ip.wrapping_add_signed(distance)) == Some(exit)
                };
                fingerprint
                    .is_none_or(|now| now == known.fingerprint && known.exit.is_none_or(is_at))
            };
            if let Some(known) = known.get_mut(&at.key()).filter(|known| is_same(known)) {
                known.read_at = at.time;
                return None;
            }
            if known.len() >= MAX_REMEMBERED {
                known.clear();
            }
            let (fingerprint, call) =
                (fingerprint?, (!at.is_exact).then(|| code.call_before(at.ip)).flatten());
            known
                .insert(at.key(), Known { fingerprint, call, read_at: at.time, ..Known::default() })
        });
    }

    /// As [`scan::reaches`].
    pub fn reaches(&mut self, start: u64, goal: u64, live: &mut dyn Memory) -> bool {
        self.timed(|_| Some(scan::reaches(&mut LiveCode(live), start, goal))) == Some(true)
    }

    pub fn read_if_old(&mut self, at: &CodeAddress, live: &mut dyn Memory) {
        if self.known.get(&at.key()).is_none_or(|it| it.read_at + TRUSTED_NANOS < at.time) {
            self.read(at, live);
        }
    }

    fn recent(&mut self, at: &CodeAddress, live: &mut dyn Memory) -> Option<&mut Known> {
        self.read_if_old(at, live);
        self.known.get_mut(&at.key())
    }

    /// None if the code cannot be read.
    pub fn call_before(&mut self, at: &CodeAddress, live: &mut dyn Memory) -> Option<Option<Call>> {
        self.recent(at, live).map(|known| known.call)
    }

    pub fn fingerprints(
        &self,
        at: &CodeAddress,
    ) -> (Option<Fingerprint>, Option<(i64, Fingerprint)>) {
        self.known
            .get(&at.key())
            .map_or((None, None), |known| (Some(known.fingerprint), known.exit))
    }

    /// The compiler's own word, or else what the code suggests.
    pub fn row(&mut self, at: &CodeAddress, live: &mut dyn Memory) -> Option<Row> {
        let known = self.recent(at, live)?;
        // A dump may yet grow, or be read further.
        let is_settled = known.is_scanned && at.process.jit_dumps().is_empty();
        if known.row.is_some() || is_settled || !at.is_exact && known.call.is_none() {
            return known.row.as_deref().cloned();
        }
        self.timed(|Self { known, dumps, .. }| {
            let (known, address) =
                (known.get_mut(&at.key())?, at.ip.wrapping_sub(u64::from(!at.is_exact)));
            let mut newest_first = at.process.jit_dumps().iter().rev();
            let record =
                newest_first.find_map(|(dump, until)| dumps.unwind_record(dump, *until, address));
            let stated = record.and_then(|(eh_frame, offset)| row_in_eh_frame(&eh_frame, offset));
            known.row = stated.or_else(|| known.scan(at, LiveCode(live))).map(Box::new);
            known.row.as_deref().cloned()
        })
    }

    pub fn remember(&mut self, at: &CodeAddress, row: Row) {
        self.known.entry(at.key()).and_modify(|known| known.row = Some(Box::new(row)));
    }
}

pub fn is_jvm(process: &Process) -> bool {
    process.mappings.iter().any(|mapping| mapping.module.path.ends_with("libjvm.so"))
}

/// The eight bytes from `address` on, as they are now.
pub fn code_word(address: u64, live: &mut dyn Memory) -> Option<u64> {
    LiveCode(live).read(address, &mut [0; 8]).try_into().ok().map(u64::from_le_bytes)
}

/// It widens its caller's frame, and keeps the old end below its own `rbp`.
pub fn hotspots_interpreter() -> Row {
    Row::by_frame_pointer().with(register::SP, Recovery::AtCfa(-24))
}

struct LiveCode<'a>(&'a mut dyn Memory);

impl LiveCode<'_> {
    fn fingerprint(&mut self, address: u64) -> Option<Fingerprint> {
        let mut words = Fingerprint::default();
        let is_read = !self.read(address, bytemuck::bytes_of_mut(&mut words)).is_empty();
        is_read.then_some(words)
    }
}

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
