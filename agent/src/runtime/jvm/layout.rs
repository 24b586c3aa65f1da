//! Describing a running JVM to the walkers.

use bytemuck::Zeroable;
use memchr::memmem;
use rootward_ebpf::runtime::jvm::layout::{CodeHeap, Layout, MAX_HEAPS, MethodEntry, Span};

use super::library::Library;
use super::structs::Structs;
use crate::limits::runtimes::{MAX_JVM_CODELET_BYTES, MAX_JVM_CODELETS};
use crate::unwind::LiveJvm;

/// `pop %rax; lea -8(%rsp,%rcx,8), %r14`
const POPS_RETURN_ADDRESS: &[u8] = b"\x58\x4c\x8d\x74\xcc\xf8";
/// `push %rax; push %rbp; mov %rsp, %rbp`
const STARTS_FRAME: &[u8] = b"\x50\x55\x48\x8b\xec";

/// The part that is the same for the JVM's whole life. None if a field is not published.
pub fn of_structures(structs: &Structs, version: u64) -> Option<Layout> {
    let get = |names: &str| u16::try_from(structs.get(names)?).ok();
    let handlers = |old: &str, address: &str, new: &str| {
        get(&format!("nmethod::{old} CompiledMethod::{address} nmethod::{new}"))
    };
    Some(Layout {
        heap_block_bytes: get("HeapBlock")?,
        nmethod_bytes: get("nmethod")?,
        blob_name: get("CodeBlob::_name")?,
        blob_size: get("CodeBlob::_size")?,
        blob_header_size: get("CodeBlob::_header_size")?,
        blob_frame_size: get("CodeBlob::_frame_size")?,
        compile_id: get("nmethod::_compile_id")?,
        deopt_handlers: [
            handlers("_deoptimize_offset", "_deopt_handler_begin", "_deopt_handler_offset")?,
            handlers(
                "_deoptimize_mh_offset",
                "_deopt_mh_handler_begin",
                "_deopt_mh_handler_offset",
            )?,
        ],
        handlers_are_offsets: get("CompiledMethod::_deopt_handler_begin").is_none().into(),
        orig_pc_offset: get("nmethod::_orig_pc_offset")?,
        // JDK 9 added a slot for the class's mirror.
        saved_bcp: if version == 8 { 56 } else { 64 },
        const_method: get("Method::_constMethod")?,
        const_method_bytes: get("ConstMethod")?,
        constants: get("ConstMethod::_constants")?,
        code_size: get("ConstMethod::_code_size")?,
        name_index: get("ConstMethod::_name_index")?,
        pool_holder: get("ConstantPool::_pool_holder")?,
        class_name: get("Klass::_name")?,
        symbol_hash: get("Symbol::_identity_hash")
            .or_else(|| get("Symbol::_hash_and_refcount")?.checked_add(2))?,
        ..Layout::zeroed()
    })
}

/// Adds where the code is. None until the JVM has generated its interpreter.
pub fn with_code(
    mut layout: Layout,
    structs: &Structs,
    library: &Library,
    vm: &mut LiveJvm,
) -> Option<Layout> {
    add_interpreter(&mut layout, structs, library, vm)?;
    for (place, heap) in layout.heaps.iter_mut().zip(heaps(structs, vm)?) {
        let mut space =
            |of, field| vm.word(heap.wrapping_add(structs.get(of)?), structs.get(field)?);
        let start = space("CodeHeap::_memory", "VirtualSpace::_low_boundary")?;
        let bytes =
            space("CodeHeap::_memory", "VirtualSpace::_high_boundary")?.checked_sub(start)?;
        let segment_map = space("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?;
        *place = CodeHeap { reserved: Span { start, bytes }, segment_map };
        let shift = vm.number(heap, structs.get("CodeHeap::_log2_segment_size")?, 2)?;
        layout.log2_segment_bytes = shift as u16;
    }
    layout.call_stub_return = structs.static_word("StubRoutines::_call_stub_return_address", vm)?;
    layout.return_barrier = library.variable(library.exports.return_barrier, vm).unwrap_or(0);
    layout.holds(layout.call_stub_return).then_some(layout)
}

fn heaps(structs: &Structs, vm: &mut LiveJvm) -> Option<Vec<u64>> {
    if structs.get("CodeCache::_heap").is_some() {
        return Some(vec![structs.static_word("CodeCache::_heap", vm)?]);
    }
    let list = structs.static_word("CodeCache::_heaps", vm)?;
    let length = structs.get("GrowableArrayBase::_len GenericGrowableArray::_len")?;
    let (count, items) =
        (vm.number(list, length, 4)?, vm.word(list, structs.get("GrowableArray<int>::_data")?)?);
    (0..count.min(MAX_HEAPS as u64)).map(|index| vm.word(items, 8 * index)).collect()
}

/// The interpreter is a row of codelets, each with a header that gives its size and its purpose.
fn add_interpreter(
    layout: &mut Layout,
    structs: &Structs,
    library: &Library,
    vm: &mut LiveJvm,
) -> Option<()> {
    let queue = structs.static_word("AbstractInterpreter::_code", vm)?;
    let start = vm.word(queue, structs.get("StubQueue::_stub_buffer")?)?;
    let bytes = vm.number(queue, structs.get("StubQueue::_queue_end")?, 4)?;
    let (mut offset, mut entries, mut last_ones) = (0, Vec::new(), [false; 2]);
    for _ in 0..MAX_JVM_CODELETS {
        if offset >= bytes {
            break;
        }
        let codelet = start.wrapping_add(offset);
        let size = vm.number(codelet, structs.get("InterpreterCodelet::_size")?, 4)?;
        let purpose = vm.word(codelet, structs.get("InterpreterCodelet::_description")?)?;
        match library.text(purpose).as_deref().unwrap_or_default() {
            "return entry points" => layout.return_entries = Span { start: codelet, bytes: size },
            "invoke return entry points" => {
                let entries = &mut layout.return_entries;
                entries.bytes = codelet.wrapping_add(size).wrapping_sub(entries.start);
            }
            "deoptimization entry points" => last_ones[0] = true,
            "_shouldnotreachhere" => last_ones[1] = true,
            purpose if purpose.starts_with("method entry point") => {
                let code = vm.bytes(codelet, size.min(MAX_JVM_CODELET_BYTES) as usize)?;
                entries.extend(method_entry(offset as u32, &code));
            }
            _ => {}
        }
        offset += size;
    }
    layout.interpreter = Span { start, bytes };
    layout.method_entries.iter_mut().zip(entries).for_each(|(place, entry)| *place = entry);
    (last_ones == [true; 2]).then_some(())
}

/// None for an intrinsic's, which builds no frame.
fn method_entry(start: u32, code: &[u8]) -> Option<MethodEntry> {
    let find = |pattern| start.checked_add(memmem::find(code, pattern)? as u32);
    let (popped, pushes) = (find(POPS_RETURN_ADDRESS)?.checked_add(1)?, find(STARTS_FRAME)?);
    Some(MethodEntry { start, popped, pushes })
}
