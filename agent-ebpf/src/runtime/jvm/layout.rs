//! Where things are in one running JVM.

use bytemuck::{Pod, Zeroable};

/// For stubs, for profiled methods and for other methods.
pub const MAX_HEAPS: usize = 3;
pub const MAX_METHOD_ENTRIES: usize = 8;

/// All zero for a process that is no JVM. Fields of 16 bits are offsets in HotSpot's structures,
/// unless they say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub interpreter: Span,
    /// The part of it to which Java methods return.
    pub return_entries: Span,
    pub heaps: [CodeHeap; MAX_HEAPS],
    /// Where a method that native code has called returns to.
    pub call_stub_return: u64,
    /// Where a virtual thread's frame returns to if its caller is still on the heap, or 0.
    pub return_barrier: u64,
    pub method_entries: [MethodEntry; MAX_METHOD_ENTRIES],
    pub log2_segment_bytes: u16,
    pub heap_block_bytes: u16,
    pub nmethod_bytes: u16,
    pub blob_name: u16,
    pub blob_size: u16,
    pub blob_header_size: u16,
    pub blob_frame_size: u16,
    pub compile_id: u16,
    pub deopt_handlers: [u16; 2],
    /// 1 if those fields count from the nmethod's start, and 0 if they are addresses.
    pub handlers_are_offsets: u16,
    pub orig_pc_offset: u16,
    /// How far below `rbp` an interpreted frame keeps its place in the bytecode.
    pub saved_bcp: u16,
    pub const_method: u16,
    pub const_method_bytes: u16,
    pub constants: u16,
    pub code_size: u16,
    pub name_index: u16,
    pub pool_holder: u16,
    pub class_name: u16,
    pub symbol_hash: u16,
    pub padding: [u16; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub bytes: u64,
}

impl Span {
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CodeHeap {
    pub reserved: Span,
    /// A byte for each segment: how many to go back towards the start of its block.
    pub segment_map: u64,
}

/// Code that builds an interpreted frame, by offsets in the interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MethodEntry {
    pub start: u32,
    /// From here on, the return address is in `rax`.
    pub popped: u32,
    /// Here it is pushed again, and then `rbp`.
    pub pushes: u32,
}

impl Layout {
    #[inline(always)]
    pub fn holds(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.reserved.contains(address))
    }
}
