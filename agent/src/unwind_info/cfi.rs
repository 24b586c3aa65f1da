//! DWARF call frame information, from `.eh_frame` or `.debug_frame`.

use std::ops::Range;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr,
    FrameDescriptionEntry, Pointer, Reader, RegisterRule, UnwindContext, UnwindExpression,
    UnwindOffset, UnwindSection, UnwindTableRow,
};
use rootward_ebpf::tables::last_where;

use super::{Cfa, Expression, Recovery, Row, UnwindPlan};
use crate::arch::register;
use crate::arch::signatures::SIGNAL_FRAME_CFA;
use crate::binary::{Binary, Bytes, ElfAddress, Section};
use crate::budget::MemoryBudget;
use crate::limits::binaries::{
    MAX_CIE_BYTES, MAX_EXPRESSION_BYTES, MAX_FDE_BYTES, MAX_UNINDEXED_FUNCTIONS,
};

pub struct Cfi {
    entries: Section,
    is_eh_frame: bool,
    search: Search,
    bases: BaseAddresses,
}

/// The first address of each function with the offset of its entry, sorted.
enum Search {
    /// `.eh_frame_hdr`, whose table holds pairs of 32-bit distances from the header.
    Header {
        header: Section,
        count: u32,
    },
    Built(Vec<(u64, usize)>),
}

const HEADER_TABLE_OFFSET: usize = 12;
const MAX_SCANNED_BYTES: usize = 64 * MAX_UNINDEXED_FUNCTIONS;
/// The buffers of a section that is being inflated.
const INFLATER_BYTES: usize = 256 << 10;

impl Cfi {
    /// What must stay in memory is taken from `held`.
    pub fn eh_frame(binary: &Binary, held: &MemoryBudget) -> Option<Self> {
        Self::with_header(binary)
            .or_else(|| Self::scanned(binary.section(".eh_frame")?, true, binary, held))
    }

    /// `code` is the binary that is described, which need not be the one that has the section.
    pub fn debug_frame(holder: &Binary, code: &Binary, held: &MemoryBudget) -> Option<Self> {
        let budget = Arc::new(MemoryBudget::new(MAX_SCANNED_BYTES));
        Self::scanned(holder.section_within(".debug_frame", &budget)?, false, code, held)
    }

    fn with_header(binary: &Binary) -> Option<Self> {
        /// A version, then the encodings of pointer, count and table that every linker uses.
        const USUAL_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let header = binary.eh_frame_hdr()?;
        header.bytes().read_u8_array::<[u8; 4]>().ok().filter(|start| *start == USUAL_START)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address.0);
        let parsed = EhFrameHdr::from(header.bytes()).parse(&bases, 8).ok()?;
        let Pointer::Direct(address) = parsed.eh_frame_ptr() else { return None };
        let count = header.bytes().from(8).ok()?.read_u32().ok().filter(|&count| count != 0)?;
        Some(Self {
            entries: binary.section_at(ElfAddress(address))?,
            is_eh_frame: true,
            search: Search::Header { header, count },
            bases: bases.set_eh_frame(address),
        })
    }

    fn scanned(
        mut entries: Section,
        is_eh_frame: bool,
        code: &Binary,
        held: &MemoryBudget,
    ) -> Option<Self> {
        if entries.len() > MAX_SCANNED_BYTES {
            return None;
        }

        if entries.is_compressed() {
            held.take(entries.len() + INFLATER_BYTES)?;
        }
        let bases = BaseAddresses::default().set_eh_frame(entries.address.0);
        let cies = Cies::new(&entries);
        let mut starts = match is_eh_frame {
            true => list_functions(&EhFrame::from(entries.bytes()), &bases, cies),
            false => list_functions(&DebugFrame::from(entries.bytes()), &bases, cies),
        };
        // The entries of functions that the linker dropped point at or near zero.
        starts.retain(|&(start, _)| start != 0 && code.is_code(start));
        starts.sort_unstable();
        starts.shrink_to_fit();
        held.take(size_of_val(&*starts))?;
        entries.release();
        Some(Self { entries, is_eh_frame, search: Search::Built(starts), bases })
    }

    pub fn releasable_bytes(&self) -> usize {
        match &self.search {
            Search::Header { header, .. } => {
                header.releasable_bytes() + self.entries.releasable_bytes()
            }
            Search::Built(_) => self.entries.releasable_bytes(),
        }
    }

    pub fn release(&mut self) {
        self.entries.release();
        if let Search::Header { header, .. } = &mut self.search {
            header.release();
        }
    }

    fn entry(&self, position: u32) -> Option<(u64, usize)> {
        match &self.search {
            Search::Built(starts) => starts.get(position as usize).copied(),
            Search::Header { count, .. } if position >= *count => None,
            Search::Header { header, .. } => {
                let mut pair =
                    header.bytes().from(HEADER_TABLE_OFFSET + position as usize * 8).ok()?;
                let mut next =
                    || Some(header.address.0.wrapping_add_signed(pair.read_i32().ok()?.into()));
                Some((next()?, next()?.wrapping_sub(self.entries.address.0) as usize))
            }
        }
    }

    /// The entries of the functions that may overlap `addresses`, each with where it starts.
    fn entries_in(&self, addresses: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
        let count = match &self.search {
            Search::Header { count, .. } => *count,
            Search::Built(starts) => starts.len() as u32,
        };
        let starts_below = |at| self.entry(at).is_some_and(|(start, _)| start <= addresses.start);
        let mut previous = None;
        (last_where::<32>(0, count, starts_below)..count)
            .map_while(|position| self.entry(position))
            .take((addresses.end - addresses.start) as usize + 1)
            .take_while(move |&(start, _)| start < addresses.end)
            .filter(move |&(start, _)| {
                let is_later = previous < Some(start);
                previous = previous.max(Some(start));
                is_later
            })
    }

    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        fn span<'a, S: UnwindSection<Bytes<'a>>>(
            cfi: &'a Cfi,
            section: S,
            at: usize,
        ) -> Option<Range<u64>> {
            let cie = |section: &S, bases: &_, at| Cies::new(&cfi.entries).get(section, bases, at);
            let fde = section.fde_from_offset(&cfi.bases, at.into(), cie).ok()?;
            Some(fde.initial_address()..fde.end_address())
        }
        let (_, offset) = self.entries_in(address..address.checked_add(1)?).next()?;
        let function = match self.is_eh_frame {
            true => span(self, EhFrame::from(self.entries.bytes()), offset),
            false => span(self, DebugFrame::from(self.entries.bytes()), offset),
        };
        function.filter(|function| function.contains(&address))
    }

    /// Calls `visit` for each described part of `addresses`, in order.
    pub fn describe(&self, addresses: Range<u64>, visit: &mut dyn FnMut(Range<u64>, UnwindPlan)) {
        match self.is_eh_frame {
            true => self.describe_from(EhFrame::from(self.entries.bytes()), addresses, visit),
            false => self.describe_from(DebugFrame::from(self.entries.bytes()), addresses, visit),
        }
    }

    fn describe_from<'a, S: UnwindSection<Bytes<'a>>>(
        &'a self,
        section: S,
        addresses: Range<u64>,
        visit: &mut dyn FnMut(Range<u64>, UnwindPlan),
    ) {
        let mut context = UnwindContext::new();
        let mut cies = Cies::new(&self.entries);
        let mut bytes_left = 4 * MAX_FDE_BYTES;
        let mut entries = self.entries_in(addresses.clone()).peekable();
        while let Some((start, offset)) = entries.next() {
            // Where entries overlap, an address belongs to the one that a search for it finds.
            let start = start.max(addresses.start);
            let end = entries.peek().map_or(addresses.end, |&(next, _)| next);
            let cie = |section: &S, bases: &_, at| cies.get(section, bases, at);
            let Ok(fde) = section.fde_from_offset(&self.bases, offset.into(), cie) else {
                continue;
            };
            let size = fde.entry_len().saturating_add(fde.cie().entry_len());
            if size > MAX_FDE_BYTES.min(bytes_left) {
                continue;
            }
            bytes_left -= size;
            let Ok(mut table) = fde.rows(&section, &self.bases, &mut context) else { continue };
            let end = end.min(fde.end_address());
            while let Ok(Some(row)) = table.next_row() {
                let span = row.start_address().max(start)..row.end_address().min(end);
                if !span.is_empty() {
                    visit(span, convert(&section, &fde, row).unwrap_or(UnwindPlan::Unknown));
                }
                if row.end_address() >= end {
                    break;
                }
            }
        }
    }
}

/// Nearly all entries share their CIE with the one before.
struct Cies<'a> {
    entries: Bytes<'a>,
    last: Option<CommonInformationEntry<Bytes<'a>>>,
}

impl<'a> Cies<'a> {
    fn new(entries: &'a Section) -> Self {
        Self { entries: entries.bytes(), last: None }
    }

    fn get<S: UnwindSection<Bytes<'a>>>(
        &mut self,
        section: &S,
        bases: &BaseAddresses,
        offset: S::Offset,
    ) -> gimli::Result<CommonInformationEntry<Bytes<'a>>> {
        let at = UnwindOffset::into(offset);
        match &self.last {
            Some(cie) if cie.offset() == at => Ok(cie.clone()),
            // Every entry could make us parse a long one again.
            _ if self.entries.from(at)?.read_initial_length()?.0 > MAX_CIE_BYTES => {
                Err(gimli::Error::UnsupportedOffset)
            }
            _ => Ok(self.last.insert(section.cie_from_offset(bases, offset)?).clone()),
        }
    }
}

fn list_functions<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    mut cies: Cies<'a>,
) -> Vec<(u64, usize)> {
    let mut entries = section.entries(bases);
    let entries = std::iter::from_fn(|| entries.next().ok()?).take(MAX_UNINDEXED_FUNCTIONS);
    let starts = entries.filter_map(|entry| {
        let CieOrFde::Fde(partial) = entry else { return None };
        let fde = partial.parse(|section, bases, at| cies.get(section, bases, at)).ok()?;
        (fde.len() != 0).then(|| (fde.initial_address(), fde.offset()))
    });
    starts.collect()
}

/// For an `.eh_frame` that describes one function, wherever that lies: the row `offset` bytes into it.
pub fn row_in_eh_frame(bytes: &[u8], offset: u64) -> Option<Row> {
    let section = EhFrame::new(bytes, gimli::LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(1 << 40).set_text(0);
    let mut entries = section.entries(&bases);
    let fde = std::iter::from_fn(|| entries.next().ok()?).find_map(|entry| match entry {
        CieOrFde::Fde(partial) => Some(partial.parse(EhFrame::cie_from_offset)),
        CieOrFde::Cie(_) => None,
    });
    let (fde, mut context) = (fde?.ok()?, UnwindContext::new());
    let address = fde.initial_address().checked_add(offset)?;
    let row = fde.unwind_info_for_address(&section, &bases, &mut context, address).ok()?;
    if let UnwindPlan::Row(row) = convert(&section, &fde, row)? { Some(row) } else { None }
}

fn convert<R: Reader<Offset = usize>>(
    section: &impl UnwindSection<R>,
    fde: &FrameDescriptionEntry<R>,
    row: &UnwindTableRow<usize>,
) -> Option<UnwindPlan> {
    let number = |register: gimli::Register| {
        (usize::from(register.0) < register::COUNT).then_some(register.0 as u8)
    };
    let copy = |expression: &UnwindExpression<usize>| {
        let bytes = expression.get(section).ok().filter(|it| it.0.len() <= MAX_EXPRESSION_BYTES)?.0;
        let mut bytes = bytes.to_slice().ok()?.into_owned();
        // Wasmtime's fibers name a register where they mean its value, which libgcc accepts.
        if let Some(&first @ 0x50..=0x60) = bytes.first() {
            bytes.splice(..1, [first - gimli::DW_OP_reg0.0 + gimli::DW_OP_breg0.0, 0]);
        }
        Some(Expression(Arc::new(bytes)))
    };
    let mut registers = smallvec::SmallVec::new();
    for (register, rule) in row.registers() {
        let Some(register) = number(*register) else { continue };
        let recovery = match rule {
            RegisterRule::SameValue => continue,
            RegisterRule::Undefined if usize::from(register) == register::IP => {
                return Some(UnwindPlan::Root);
            }
            &RegisterRule::Offset(offset) => Recovery::AtCfa(offset),
            &RegisterRule::ValOffset(offset) => Recovery::IsCfa(offset),
            &RegisterRule::Register(other) => {
                number(other).map_or(Recovery::Undefined, Recovery::InRegister)
            }
            RegisterRule::Expression(expression) => Recovery::AtExpression(copy(expression)?),
            RegisterRule::ValExpression(expression) => Recovery::IsExpression(copy(expression)?),
            _ => Recovery::Undefined,
        };
        registers.push((register, recovery));
    }
    let cfa = match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => {
            Cfa::Register { number: number(register)?, offset }
        }
        CfaRule::Expression(expression) => Cfa::Expression(copy(expression)?),
    };
    let row = Row { cfa, registers };
    row.recovery(register::IP)?;
    Some(match &row.cfa {
        _ if !fde.is_signal_trampoline() => UnwindPlan::Row(row),
        Cfa::Expression(Expression(bytes)) if **bytes == SIGNAL_FRAME_CFA => UnwindPlan::Signal,
        _ => UnwindPlan::Interruption(row),
    })
}
