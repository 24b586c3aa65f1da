//! What is known of one binary that holds a runtime.

use std::ops::Range;

use bytemuck::Pod;

use rootward_ebpf::runtime::tables::{LayoutWords, Signature};

use crate::arch::CodeSource;
use crate::binary::lookup::{Symbols, pointer_at};
use crate::binary::{Binary, ElfAddress};
use crate::limits::runtimes::MAX_LOOP_BYTES;
use crate::unwind_info::FunctionBounds;

#[derive(Debug)]
pub struct Build {
    pub layout: LayoutWords,
    pub signature: Signature,
    pub roles: Roles,
    /// A thread that waits on a futex at these addresses waits for the runtime's global lock.
    pub global_lock: Range<u64>,
}

/// A runtime that we cannot read, by its version.
#[derive(Debug, PartialEq, Eq)]
pub struct Unsupported(pub String);

pub fn layout_words<T: Pod>(layout: &T) -> LayoutWords {
    let mut words: LayoutWords = bytemuck::Zeroable::zeroed();
    bytemuck::bytes_of_mut(&mut words)[..size_of::<T>()]
        .copy_from_slice(bytemuck::bytes_of(layout));
    words
}

pub fn layout_in<T: Pod>(words: &LayoutWords) -> &T {
    bytemuck::from_bytes(&bytemuck::bytes_of(words)[..size_of::<T>()])
}

/// For a runtime that exports no pointer of its own: the first of the binary's constructors.
pub fn signature(binary: &Binary) -> Option<Signature> {
    let address = binary.section_addresses(".init_array")?.start;
    Some(Signature { address, points_to: pointer_at(binary, address)? })
}

/// What a native frame is to the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It runs the runtime's frames.
    Loop,
    /// It only passes a call on.
    Dispatch,
    /// It starts the loop again, for the frames that the call around it runs.
    Reentry,
    /// It moves the thread to another chain, which meanwhile may not be the thread's.
    Switch,
    /// It is worth seeing even between two of the runtime's frames, as the garbage collector is.
    Work,
    /// It waits for the global lock.
    GlobalLock,
    /// Anything else in the runtime's binary.
    Other,
    /// It is in another binary.
    Foreign,
}

/// How an interpreter enters the code that its compiler has made.
#[derive(Clone, Copy, Debug)]
pub enum Generated {
    /// It has a native frame of its own, and runs frames of the call around it.
    Called,
    /// The loop jumps there, and so its frame stays as it is at this address in the loop.
    InLoop(u64),
}

/// The roles of a binary's functions.
#[derive(Debug)]
pub struct Roles {
    code: Range<u64>,
    /// Sorted.
    named: Vec<(Range<u64>, Role)>,
    /// Whether the binary holds nothing but the runtime, and not also a program that embeds it.
    pub is_dedicated: bool,
    /// Only if the runtime has a compiler.
    pub generated: Option<Generated>,
}

impl Roles {
    pub fn new(code: Range<u64>, mut named: Vec<(Range<u64>, Role)>, is_dedicated: bool) -> Self {
        named.sort_unstable_by_key(|(addresses, _)| (addresses.start, addresses.end));
        named.dedup();
        Self { code, named, is_dedicated, generated: None }
    }

    /// `file_names` start the names of the files that hold only the runtime.
    pub fn of(
        binary: &Binary,
        symbols: &Symbols,
        file_names: &[&str],
        role: fn(&str) -> Role,
    ) -> Self {
        let named = symbols.functions().map(|symbol| (symbol.addresses, role(symbol.name)));
        let mut named: Vec<_> = named.filter(|(_, role)| *role != Role::Other).collect();
        if !binary.has_section(".symtab") {
            let loops = named.iter().filter(|(_, role)| *role == Role::Loop).take(4);
            let parts: Vec<_> = loops.filter_map(|(hot, _)| cold_part(binary, hot)).collect();
            named.extend(parts.into_iter().map(|part| (part, Role::Loop)));
        }
        let start = binary.code().map(|segment| segment.address).min().unwrap_or(0);
        let end = binary.code().map(|segment| segment.address + segment.size).max().unwrap_or(0);
        let file = binary.path().file_name().unwrap_or_default().to_string_lossy();
        Self::new(start..end, named, file_names.iter().any(|name| file.starts_with(name)))
    }

    /// With functions that have no symbol.
    pub fn with(mut self, more: impl IntoIterator<Item = (Range<u64>, Role)>) -> Self {
        self.named.extend(more);
        Self { generated: self.generated, ..Self::new(self.code, self.named, self.is_dedicated) }
    }

    pub fn at(&self, address: u64) -> Role {
        if !self.code.contains(&address) {
            return Role::Foreign;
        }
        let before = &self.named[..self.named.partition_point(|(it, _)| it.start <= address)];
        before.last().filter(|(it, _)| address < it.end).map_or(Role::Other, |&(_, role)| role)
    }
}

/// The compiler moves a function's seldom-used code elsewhere, where in a stripped binary it has no
/// name. Most of the conditional jumps that leave the function lead there.
fn cold_part(mut binary: &Binary, hot: &Range<u64>) -> Option<Range<u64>> {
    let jumps = binary.instructions(hot, MAX_LOOP_BYTES).into_iter();
    let targets = jumps.filter(|it| it.is_jcc_near()).map(|jump| jump.near_branch_target());
    let mut targets: Vec<u64> = targets.filter(|target| !hot.contains(target)).collect();
    targets.sort_unstable();
    FunctionBounds::of(binary).around(ElfAddress(*targets.get(targets.len() / 2)?))
}
