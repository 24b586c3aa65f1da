//! The fuzzer's way into all that is read of a JVM. The input is its memory, over and over, so that
//! every pointer leads somewhere.

use std::sync::{Arc, LazyLock};

use bytemuck::Zeroable;
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::record::IpSource;
use rootward_ebpf::runtime::jvm::layout::{CodeHeap, Span};
use rootward_ebpf::runtime::jvm::note::{Place, Subject};
use rootward_ebpf::runtime::jvm::{MethodIdentity, Step, Walker};
use rootward_ebpf::walk::{Cursor, KNOWS_BP, Stack};

use super::budget::ReadBudget;
use super::layout;
use super::library::{Exports, Library};
use super::names::{Names, Walked};
use super::structs::Structs;
use super::unloading::Unloading;
use crate::binary::Binary;
use crate::unwind::{LiveJvm, Memory, Truncation};

/// Each gets a byte of the input as its offset or size.
const PUBLISHED: &str = "AbstractInterpreter::_code CodeBlob::_code_offset CodeBlob::_data_offset \
    CodeBlob::_frame_size CodeBlob::_header_size CodeBlob::_mutable_data CodeBlob::_name \
    CodeBlob::_relocation_size CodeBlob::_size CodeCache::_heaps CodeHeap::_log2_segment_size \
    CodeHeap::_memory CodeHeap::_segmap CollectedHeap::_total_collections ConstMethod \
    ConstMethod::_code_size ConstMethod::_constMethod_size ConstMethod::_constants ConstMethod::_flags \
    ConstMethod::_name_index ConstantPool ConstantPool::_pool_holder \
    ConstantPool::_source_file_name_index ConstantPool::_tags GrowableArray<int>::_data \
    GrowableArrayBase::_len HeapBlock HeapBlock::Header::_used InterpreterCodelet::_description \
    InterpreterCodelet::_size Klass::_name Method::_constMethod PcDesc PcDesc::_pc_offset \
    PcDesc::_scope_decode_offset PerfDataEntry::data_offset PerfDataEntry::entry_length \
    PerfDataEntry::name_offset PerfDataPrologue::entry_offset PerfDataPrologue::num_entries \
    PerfMemory::_start StubQueue::_queue_end StubQueue::_stub_buffer \
    StubRoutines::_call_stub_return_address Symbol::_body Symbol::_hash_and_refcount Symbol::_length \
    Universe::_collectedHeap VirtualSpace::_high_boundary VirtualSpace::_low_boundary nmethod \
    nmethod::_compile_id nmethod::_deopt_handler_offset nmethod::_deopt_mh_handler_offset \
    nmethod::_dependencies_offset nmethod::_metadata_offset nmethod::_method nmethod::_orig_pc_offset \
    nmethod::_scopes_data_offset nmethod::_scopes_pcs_offset nmethod::_stub_offset";
const MAX_STEPS: usize = 16;

#[derive(Clone)]
pub(super) struct Repeated(Box<[u8; PAGE_BYTES as usize]>);

impl Repeated {
    pub fn new(bytes: &[u8]) -> Self {
        Self(Box::new(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))))
    }
}

impl Memory for Repeated {
    fn page(&mut self, _: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        Ok(&self.0)
    }
}

impl Stack for Repeated {
    fn word(&mut self, address: u64) -> Option<u64> {
        Memory::word(self, address).ok()
    }
}

/// Says whether any frame got a name.
pub fn fuzz(input: &[u8]) -> bool {
    let mut page = Repeated::new(input);
    ReadBudget::default().spend(&mut page.clone(), |vm| read(&mut page, vm)) == Some(true)
}

fn read(page: &mut Repeated, vm: &mut LiveJvm) -> Option<bool> {
    static BINARY: LazyLock<Arc<Binary>> =
        LazyLock::new(|| Binary::vdso().expect("we have one").into());
    let bytes = *page.0;
    let (offsets, rest) = bytes.split_at(64);
    let (words, exports) = rest.split_at(64);
    let [version, ip, sp, bp, bx, start, length, segment_map] =
        bytemuck::pod_read_unaligned::<[u64; 8]>(words);
    let exports = bytemuck::pod_read_unaligned(&exports[..size_of::<Exports>()]);
    let library = Arc::new(Library { binary: BINARY.clone(), bias: 0, exports });
    Structs::read(&library, vm);
    let published = PUBLISHED.split(' ').zip(offsets).map(|(name, &it)| (name.into(), it.into()));
    let (structs, version) = (Structs(published.collect()), 8 + version % 18);
    let mut layout = layout::of_structures(&structs, version)?;
    layout::with_code(layout, &structs, &library, vm);
    layout.interpreter = Span { start, bytes: length };
    layout.heaps[0] = CodeHeap { reserved: Span { start, bytes: 1 << 32 }, segment_map };
    let mut names = Names::new(&structs, version, library, layout, Unloading::new(&structs, vm)?)?;

    let (mut method, mut walker) = (MethodIdentity::zeroed(), Walker::zeroed());
    method.read(&layout, bx, vm);
    let interpreted = Subject::Interpreted { method: bx, stamp: method.stamp as u32, bci: Some(1) };
    let compile_id = vm.number(ip, layout.compile_id.into(), 4)? as u32;
    let compiled = Subject::Compiled { compile_id, offset: 0, place: Place::Body };
    let mut subjects = vec![(interpreted, ip), (compiled, ip)];
    let mut cursor = Cursor { ip, sp, bp, bx, known: KNOWS_BP, ip_source: IpSource::Interrupted };
    for _ in 0..MAX_STEPS {
        let step = walker.step(&layout, &mut cursor, page, vm);
        subjects.push((walker.note.subject(), walker.address));
        if step != Step::Left {
            break;
        }
    }
    let mut frames = Vec::new();
    for (subject, address) in subjects {
        let walked = Walked { subject, address, size: None, calls_java: false };
        let _ = names.add_frames(walked, vm, &mut frames);
    }
    let is_text = |text: &str| !text.contains(char::is_control);
    assert!(frames.iter().all(|it| is_text(&it.function.name) && is_text(&it.function.file)));
    Some(!frames.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// It serves as a pointer, as a constant's index, and as the tag of a text.
    const WORD: u64 = 0x1_0001_0178;

    fn sound_input() -> [u64; 512] {
        std::array::from_fn(|at| if at < 8 { u64::from_le_bytes([120; 8]) } else { WORD })
    }

    #[test]
    fn sound_input_gets_a_name_and_noise_none() {
        assert!(fuzz(bytemuck::cast_slice(&sound_input())) && !fuzz(b"noise"));
    }

    proptest! {
        #![proptest_config(crate::seeded(32))]

        #[test]
        fn damage_makes_nothing_panic(
            changes in prop::collection::vec(
                (0..64usize, prop_oneof![0..4096u64, Just(u64::MAX), any::<u64>()]),
                1..8,
            ),
        ) {
            let mut input = sound_input();
            changes.into_iter().for_each(|(at, word)| input[at] = word);
            fuzz(bytemuck::cast_slice(&input));
        }
    }
}
