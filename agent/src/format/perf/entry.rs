//! The kernel's records in a `perf.data`, parsed.

use perf_event_open_sys::bindings as perf;
use smallvec::{SmallVec, smallvec};

use super::event::{Event, has};
use super::fields::Fields;
use super::header::Header;

/// In a call chain, what the following addresses belong to.
const IN_KERNEL: u64 = -128i64 as u64;
const IN_USER: u64 = -512i64 as u64;
const FIRST_CONTEXT: u64 = -4095i64 as u64;

#[expect(clippy::large_enum_variant, reason = "nearly all are samples")]
pub enum Entry<'a> {
    Sample(Sample<'a>),
    Name {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        is_exec: bool,
    },
    /// For a thread too. One that was there before perf has none of its parent's mappings.
    Fork {
        pid: u32,
        tid: u32,
        parent: u32,
        parent_tid: u32,
        was_there: bool,
    },
    Map(Map<'a>),
    Lost {
        event: usize,
        count: u64,
    },
    Other,
}

/// An executable mapping.
pub struct Map<'a> {
    /// None for the kernel's.
    pub pid: Option<u32>,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// Zero if it is not known.
    pub inode: u64,
    pub build_id: Option<&'a [u8]>,
    pub path: &'a [u8],
}

pub struct Sample<'a> {
    /// A position in [`Header::events`].
    pub event: usize,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub period: u64,
    /// If the event reads counters with each sample: each one's event, its id, and its running total.
    pub counters: SmallVec<[(usize, u64, u64); 2]>,
    /// Leaf first, and then return addresses.
    pub kernel_frames: SmallVec<[u64; 16]>,
    pub user_frames: SmallVec<[u64; 16]>,
    pub user: Option<UserState<'a>>,
}

pub struct UserState<'a> {
    pub is_32_bit: bool,
    /// By perf's numbers.
    pub registers: [Option<u64>; 24],
    /// From the stack pointer up.
    pub stack: &'a [u8],
}

impl<'a> Entry<'a> {
    /// None if it is malformed.
    pub(super) fn parse(record: &'a [u8], header: &Header) -> Option<Self> {
        let mut fields = Fields(record);
        let (kind, misc, _) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
        let mode = misc & perf::PERF_RECORD_MISC_CPUMODE_MASK;
        Some(match kind {
            perf::PERF_RECORD_SAMPLE => Self::Sample(Sample::parse(fields, mode, header)?),
            perf::PERF_RECORD_COMM => {
                let is_exec = misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0;
                Self::Name { pid: fields.u32()?, tid: fields.u32()?, name: fields.text(), is_exec }
            }
            perf::PERF_RECORD_FORK => Self::Fork {
                pid: fields.u32()?,
                parent: fields.u32()?,
                tid: fields.u32()?,
                parent_tid: fields.u32()?,
                was_there: misc & perf::PERF_RECORD_MISC_FORK_EXEC != 0,
            },
            perf::PERF_RECORD_MMAP | perf::PERF_RECORD_MMAP2
                if misc & perf::PERF_RECORD_MISC_MMAP_DATA == 0
                    && [perf::PERF_RECORD_MISC_KERNEL, perf::PERF_RECORD_MISC_USER]
                        .contains(&mode) =>
            {
                let (pid, _tid) = (fields.u32()?, fields.u32()?);
                let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
                let (mut inode, mut build_id) = (0, None);
                if kind == perf::PERF_RECORD_MMAP2 {
                    let identity = fields.bytes(32)?;
                    match misc & perf::PERF_RECORD_MISC_MMAP_BUILD_ID {
                        0 => inode = Fields(&identity[8..]).u64()?,
                        _ => build_id = identity[4..24].get(..identity[0].into()),
                    }
                }
                let pid = (mode == perf::PERF_RECORD_MISC_USER).then_some(pid);
                let (end, path) = (start.saturating_add(length), fields.text());
                Self::Map(Map { pid, start, end, offset, inode, build_id, path })
            }
            perf::PERF_RECORD_LOST => Self::Lost {
                event: header.event_with_id(fields.u64()?).unwrap_or(0),
                count: fields.u64()?,
            },
            _ => Self::Other,
        })
    }
}

impl<'a> Sample<'a> {
    fn parse(mut fields: Fields<'a>, mode: u32, header: &Header) -> Option<Self> {
        let position = header.event_of(fields.0, true)?;
        let event = &header.events[position];
        let mut word = |field| fields.u64_if(event.has(field));
        let (_, ip, ids, time) =
            (word(has::IDENTIFIER)?, word(has::IP)?, word(has::TID)?, word(has::TIME)?);
        fields.words(event.count(has::ADDR | has::ID | has::STREAM_ID | has::CPU) as u64)?;
        let mut sample = Self {
            event: position,
            pid: ids as u32,
            tid: (ids >> 32) as u32,
            time,
            period: if event.has(has::PERIOD) { fields.u64()? } else { event.period },
            counters: smallvec![],
            kernel_frames: smallvec![],
            user_frames: smallvec![],
            user: None,
        };
        if event.has(has::READ) {
            sample.read_counters(&mut fields, event.read_format, header)?;
        }
        let depth = fields.u64_if(event.has(has::CALLCHAIN))?;
        let leaf = match mode {
            perf::PERF_RECORD_MISC_KERNEL => [IN_KERNEL, ip],
            perf::PERF_RECORD_MISC_USER => [IN_USER, ip],
            _ => [FIRST_CONTEXT; 2],
        };
        sample.add_frames(fields.words(depth)?.iter());
        if sample.kernel_frames.is_empty() && sample.user_frames.is_empty() {
            sample.add_frames(leaf.into_iter());
        }
        if event.has_stack_copies() {
            skip_raw_data_and_branches(&mut fields, event)?;
            sample.user = UserState::parse(fields, event.registers)?;
        }
        Some(sample)
    }

    fn read_counters(&mut self, fields: &mut Fields, format: u64, header: &Header) -> Option<()> {
        let [enabled, running, has_id, is_group, has_lost] =
            [0, 1, 2, 3, 4].map(|bit| format >> bit & 1 == 1);
        let times = u64::from(enabled) + u64::from(running);
        let count = if is_group { fields.u64()? } else { 1 };
        fields.words(if is_group { times } else { 0 })?;
        for _ in 0..count {
            let total = fields.u64()?;
            fields.words(if is_group { 0 } else { times })?;
            let (id, _) = (fields.u64_if(has_id)?, fields.u64_if(has_lost)?);
            self.counters.extend(header.event_with_id(id).map(|event| (event, id, total)));
        }
        Some(())
    }

    fn add_frames(&mut self, chain: impl Iterator<Item = u64>) {
        let mut context = FIRST_CONTEXT;
        for word in chain {
            match (word, context) {
                (FIRST_CONTEXT.., _) => context = word,
                (_, IN_KERNEL) => self.kernel_frames.push(word),
                (_, IN_USER) => self.user_frames.push(word),
                _ => {}
            }
        }
    }
}

fn skip_raw_data_and_branches(fields: &mut Fields, event: &Event) -> Option<()> {
    if event.has(has::RAW) {
        let size = fields.u32()?;
        fields.bytes(size.into())?;
    }
    if event.has(has::BRANCH_STACK) {
        let [has_index, has_counters] = [17, 19].map(|bit| event.branch_format >> bit & 1);
        let count = fields.u64()?;
        fields.words(count.checked_mul(3 + has_counters)?.checked_add(has_index)?)?;
    }
    Some(())
}

impl<'a> UserState<'a> {
    /// A thread of the kernel's own has none.
    fn parse(mut fields: Fields<'a>, mask: u64) -> Option<Option<Self>> {
        let abi = fields.u64()?;
        if abi == 0 {
            return Some(None);
        }
        let mut values = fields.words(mask.count_ones().into())?;
        let registers =
            std::array::from_fn(|number| (mask >> number & 1 == 1).then(|| values.u64()).flatten());
        let room = fields.u64()?;
        let (stack, filled) = (fields.bytes(room)?, fields.u64_if(room != 0)?);
        Some(Some(Self { is_32_bit: abi == 1, registers, stack: Fields(stack).bytes(filled)? }))
    }
}
