//! The methods that run at an address of an nmethod: its own, and those inlined into it.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::runtime::jvm::layout::Layout;
use rootward_ebpf::runtime::jvm::note::Place;

use super::compressed::Stream;
use super::pushed::pops_more_than_frame;
use super::structs::Structs;
use crate::limits::runtimes::MAX_INLINED_METHODS;
use crate::unwind::LiveJvm;

/// We need a scope's first four numbers.
const SCOPE_HEAD_BYTES: usize = 20;
/// So far is the code followed from an instruction that has no description.
const MAX_JUMPS: usize = 4;
const MAX_DECODED_BYTES: u64 = 512;

/// HotSpot's `PcDesc`. It describes the code before `end`.
struct Description {
    end: u64,
    /// An offset among the scopes, or 0.
    scope: u64,
}

struct Scope {
    /// The scope into which it is inlined, or 0.
    caller: u64,
    method_index: u64,
    bci: u32,
    /// Only such a one tells where the local variables are.
    is_safepoint: bool,
}

pub struct Scopes {
    /// The innermost first, each a `Method` and a position in its bytecode.
    pub methods: Vec<(u64, Option<u32>)>,
    /// Whether a Java method can return to the next address.
    pub is_call: bool,
    /// The size that the nmethod states for its frame, if that does not hold at this address.
    pub wrong_size: Option<u32>,
}

/// A place that an nmethod's header leads to: the sum of some of its fields.
struct Part(Vec<Term>);

enum Term {
    Header,
    Field { offset: u64, bytes: usize },
}

pub struct ScopeReader {
    /// In the header of the code heap's block.
    is_used: u64,
    method: u64,
    code: Part,
    stubs: Part,
    descriptions: Part,
    descriptions_end: Part,
    scopes: Part,
    metadata: Part,
    description_bytes: u64,
    pc_offset: u64,
    scope_offset: u64,
    excludes_zero: bool,
}

impl Part {
    fn address(&self, nmethod: u64, vm: &mut LiveJvm) -> Option<u64> {
        self.0.iter().try_fold(0u64, |sum, term| match *term {
            Term::Header => Some(sum.wrapping_add(nmethod)),
            Term::Field { offset, bytes } => {
                Some(sum.wrapping_add(vm.number(nmethod, offset, bytes)?))
            }
        })
    }
}

impl ScopeReader {
    pub fn new(structs: &Structs, version: u64) -> Option<Self> {
        let field = |name: &str, bytes| Some(Term::Field { offset: structs.get(name)?, bytes });
        let address = |name| Some(Part(vec![field(name, 8)?]));
        let in_blob = |name| Some(Part(vec![Term::Header, field(name, 4)?]));
        // JDK 23 moved what never changes out of the code cache, and JDK 25 the metadata too.
        let immutable =
            |name| Some(Part(vec![field("nmethod::_immutable_data", 8)?, field(name, 4)?]));
        let (pcs, data) = ("nmethod::_scopes_pcs_offset", "nmethod::_scopes_data_offset");
        let metadata = match version {
            ..23 => in_blob("nmethod::_metadata_offset")?,
            23 | 24 => Part(vec![
                Term::Header,
                field("CodeBlob::_data_offset", 4)?,
                field("nmethod::_metadata_offset", 2)?,
            ]),
            _ => Part(vec![
                field("CodeBlob::_mutable_data", 8)?,
                field("CodeBlob::_relocation_size", 4)?,
            ]),
        };
        Some(Self {
            is_used: structs.get("HeapBlock::Header::_used")?,
            method: structs.get("nmethod::_method CompiledMethod::_method")?,
            code: address("CodeBlob::_code_begin").or_else(|| in_blob("CodeBlob::_code_offset"))?,
            stubs: in_blob("nmethod::_stub_offset")?,
            descriptions: immutable(pcs).or_else(|| in_blob(pcs))?,
            descriptions_end: immutable(data)
                .or_else(|| in_blob("nmethod::_dependencies_offset"))?,
            scopes: (immutable(data).or_else(|| in_blob(data)))
                .or_else(|| address("CompiledMethod::_scopes_data_begin"))?,
            metadata,
            description_bytes: structs.get("PcDesc").filter(|&bytes| bytes > 0)?,
            pc_offset: structs.get("PcDesc::_pc_offset")?,
            scope_offset: structs.get("PcDesc::_scope_decode_offset")?,
            excludes_zero: version >= 20,
        })
    }

    /// None if other code has taken the nmethod's place.
    pub fn read(
        &self,
        layout: &Layout,
        (nmethod, compile_id): (u64, u32),
        (address, place): (u64, Place),
        vm: &mut LiveJvm,
    ) -> Option<Scopes> {
        (vm.number(nmethod, layout.compile_id.into(), 4)? == u64::from(compile_id)).then_some(())?;
        // A free block keeps its header while other code takes its end.
        let block = nmethod.wrapping_sub(layout.heap_block_bytes.into());
        (vm.number(block, self.is_used, 1)? != 0).then_some(())?;
        let own = vm.word(nmethod, self.method)?;
        if place == Place::Edge {
            // The method calls a stub at its own end to get to the interpreter, which is no recursion.
            let is_in_stub = address >= self.stubs.address(nmethod, vm)?;
            let methods = Vec::from_iter((!is_in_stub).then_some((own, Some(0))));
            return Some(Scopes { methods, is_call: false, wrong_size: None });
        }
        let code = self.code.address(nmethod, vm)?;
        let offset = address.wrapping_sub(code);
        let Some(mut next) = self.next_description(nmethod, offset, vm)? else {
            // A native method's wrapper has none.
            return Some(Scopes { methods: vec![(own, None)], is_call: true, wrong_size: None });
        };
        let (is_call, mut from) = (next.end == offset.wrapping_add(1), offset);
        let wrong_size = match (place, is_call) {
            (Place::Call, true) => None,
            (Place::Call, false) => wrong_size(layout, nmethod, address.wrapping_add(1), vm)?,
            _ => wrong_size(layout, nmethod, address, vm)?,
        };
        let (scopes, metadata) =
            (self.scopes.address(nmethod, vm)?, self.metadata.address(nmethod, vm)?);
        // What follows a jump in memory, such as the end of a loop, has nothing to do with it.
        for _ in 0..if place == Place::Body { MAX_JUMPS } else { 0 } {
            let is_exact = next.scope != 0 && !self.scope(scopes, next.scope, vm)?.is_safepoint;
            let bytes = next.end.wrapping_sub(from).min(MAX_DECODED_BYTES);
            let run = vm.bytes(code.wrapping_add(from), bytes as usize).filter(|_| !is_exact);
            let Some(target) = run.and_then(|run| likely_jump(&run, from)) else { break };
            (from, next) = (target, self.next_description(nmethod, target, vm)??);
        }
        let (mut methods, mut offset) = (Vec::new(), next.scope);
        while offset != 0 && methods.len() < MAX_INLINED_METHODS {
            let scope = self.scope(scopes, offset, vm)?;
            methods.push((vm.word(metadata, 8 * scope.method_index)?, Some(scope.bci)));
            offset = scope.caller;
        }
        if methods.is_empty() {
            methods.push((own, None));
        }
        let is_sound = methods.last().is_some_and(|&(outermost, _)| outermost == own);
        is_sound.then_some(Scopes { methods, is_call, wrong_size })
    }

    fn scope(&self, scopes: u64, offset: u64, vm: &mut LiveJvm) -> Option<Scope> {
        let bytes = vm.bytes(scopes.wrapping_add(offset), SCOPE_HEAD_BYTES)?;
        let mut stream = Stream { bytes: &bytes, excludes_zero: self.excludes_zero };
        Some(Scope {
            caller: stream.unsigned()?.into(),
            method_index: stream.unsigned()?.checked_sub(1)?.into(),
            // It counts from -1, which is the method's entry.
            bci: stream.unsigned()?.saturating_sub(1),
            is_safepoint: stream.unsigned()? != 0,
        })
    }

    /// The inner None is for an nmethod that has none at all.
    fn next_description(
        &self,
        nmethod: u64,
        offset: u64,
        vm: &mut LiveJvm,
    ) -> Option<Option<Description>> {
        let first = self.descriptions.address(nmethod, vm)?;
        let bytes = self.descriptions_end.address(nmethod, vm)?.wrapping_sub(first);
        let (mut low, mut high, mut found) =
            (0, u64::from(bytes as u32) / self.description_bytes, None);
        let is_empty = high == 0;
        while low < high {
            let middle = low.midpoint(high);
            let description = first.wrapping_add(middle * self.description_bytes);
            let end = vm.number(description, self.pc_offset, 4)?;
            if i64::from(end as i32) > offset as i64 {
                let scope = vm.number(description, self.scope_offset, 4)?;
                (high, found) = (middle, Some(Description { end, scope }));
            } else {
                low = middle + 1;
            }
        }
        Some(found.or((!is_empty).then_some(Description { end: 0, scope: 0 })))
    }
}

/// As [`Scopes::wrong_size`], before the instruction at `next`.
fn wrong_size(layout: &Layout, nmethod: u64, next: u64, vm: &mut LiveJvm) -> Option<Option<u32>> {
    let stated = (vm.number(nmethod, layout.blob_frame_size.into(), 4)? as u32).wrapping_mul(8);
    let counts = [MAX_DECODED_BYTES, MAX_DECODED_BYTES.min(PAGE_BYTES - next % PAGE_BYTES)];
    let code = counts.into_iter().find_map(|count| vm.bytes(next, count as usize))?;
    Some(pops_more_than_frame(&code, stated).then_some(stated))
}

/// Where `code`, which lies at `start`, most likely goes on, if that is not at its end.
fn likely_jump(code: &[u8], start: u64) -> Option<u64> {
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => return Some(target),
            FlowControl::ConditionalBranch if target <= start => return Some(target),
            FlowControl::Next | FlowControl::ConditionalBranch => {}
            _ => break,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::super::fuzz::Repeated;
    use super::*;

    #[test]
    fn neither_a_methods_stub_nor_a_free_block_is_the_method() {
        const METHOD: u64 = 0x7000;
        let unused = "CodeBlob::_code_offset nmethod::_scopes_pcs_offset nmethod::_scopes_data_offset \
            nmethod::_dependencies_offset nmethod::_metadata_offset PcDesc PcDesc::_pc_offset \
            PcDesc::_scope_decode_offset";
        let used = [
            ("HeapBlock::Header::_used", 8),
            ("nmethod::_method", 16),
            ("nmethod::_stub_offset", 24),
        ];
        let fields = unused.split(' ').map(|name| (name, 32)).chain(used);
        let structs = Structs(fields.map(|(name, offset)| (name.into(), offset)).collect());
        let read = |is_used: u64, address| {
            let mut memory = Repeated::new(bytemuck::bytes_of(&[7, is_used, METHOD, 200]));
            let (reader, vm) = (ScopeReader::new(&structs, 17)?, &mut LiveJvm(&mut memory));
            Some(reader.read(&Layout::zeroed(), (0, 7), (address, Place::Edge), vm)?.methods)
        };
        assert_eq!(read(1, 199), Some(vec![(METHOD, Some(0))]));
        assert_eq!(read(1, 200), Some(Vec::new()));
        assert_eq!(read(0, 199), None);
    }

    #[test]
    fn a_loop_is_taken_and_a_branch_ahead_is_not() {
        let (nop, ret, ahead, back, jump) =
            (&[0x90][..], &[0xc3], &[0x75, 9], &[0x75, 0xf0], &[0xeb, 9]);
        assert_eq!(likely_jump(&[nop, ahead, back].concat(), 100), Some(89));
        assert_eq!(likely_jump(&[nop, jump, back].concat(), 100), Some(112));
        assert_eq!(likely_jump(&[nop, ret, back].concat(), 100), None);
        assert_eq!(likely_jump(&[nop, ahead].concat(), 100), None);
    }
}
