//! The maps. The agent sets the sizes that are 1 here.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::{Array, CgroupArray, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::helpers::generated::bpf_map_lookup_elem;
use aya_ebpf::macros::btf_map;
use rootward_ebpf::guess::GUESS_SLOTS;
use rootward_ebpf::record::{Kind, Lost, LostKey, counter};
use rootward_ebpf::rule::LongRule;
use rootward_ebpf::runtime::jvm;
use rootward_ebpf::settings::{PIDS_PER_VALUE, PidNamespace, Settings, SymbolText};
use rootward_ebpf::tables::{self, OTHER_STACK_SLOTS, ProcessSlot, Range, WAYS};

use crate::off_cpu::{Snapshot, Thread};
use crate::sample::Scratch;
use crate::timer::{ACCOUNT_SLOTS, Account, Ticks};

const SHARED: usize = BPF_F_MMAPABLE as usize;
/// A flag for `insert`.
pub const ONLY_IF_NEW: u64 = 1;

#[unsafe(no_mangle)]
// SAFETY: the settings are plain numbers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a setting. Read plainly, it would be compiled to the zero above.
macro_rules! setting {
    ($($field:ident).+) => {
        $crate::maps::fresh(&$crate::maps::SETTINGS.$($field).+)
    };
}
pub(crate) use setting;

#[btf_map]
pub static RECORDS: RingBuf<(), 4096> = RingBuf::new();
/// A per-CPU map cannot hold a value this large.
#[btf_map]
pub static SCRATCH: Array<Scratch, 1> = Array::new();
#[btf_map]
pub static COUNTERS: PerCpuArray<u64, { counter::COUNT as usize }> = PerCpuArray::new();
#[btf_map]
pub static TICKS: PerCpuArray<Ticks, 1> = PerCpuArray::new();
#[btf_map]
pub static ACCOUNTS: Array<Account, { ACCOUNT_SLOTS as usize }> = Array::new();
#[btf_map]
pub static LOST_BY_THREAD: HashMap<LostKey, Lost, 1024> = HashMap::new();
/// For the threads that the map above has no room for.
#[btf_map]
pub static LOST_BY_KIND: PerCpuArray<Lost, { Kind::ALL.len() }> = PerCpuArray::new();
#[btf_map]
pub static TARGET_PIDS: Array<[u8; PIDS_PER_VALUE as usize], 1, SHARED> = Array::new();
#[btf_map]
pub static CGROUP: CgroupArray<{ rootward_ebpf::settings::MAX_CGROUPS }> = CgroupArray::new();
/// By pid, those that the agent's rules drop.
#[btf_map]
pub static DROPPED: HashMap<u32, u64, 1> = HashMap::new();
#[btf_map]
pub static PID_NAMESPACE: Array<PidNamespace, 1> = Array::new();
#[btf_map]
pub static SYMBOL_TEXT: Array<SymbolText, 1, SHARED> = Array::new();
#[btf_map]
pub static PROCESSES: Array<ProcessSlot, 1, SHARED> = Array::new();
#[btf_map]
pub static RANGES: Array<Range, 1, SHARED> = Array::new();
/// A process's slot names one, and guards it with its sequence number. The first stays empty.
#[btf_map]
pub static JVMS: Array<jvm::layout::Layout, 1, SHARED> = Array::new();
#[btf_map]
pub static BLOCKS: Array<[u64; 2], 1, SHARED> = Array::new();
#[btf_map]
pub static ROWS: Array<u64, 1, SHARED> = Array::new();
#[btf_map]
pub static LONG_RULES: Array<LongRule, { tables::LONG_RULES as usize }, SHARED> = Array::new();
#[btf_map]
pub static GUESSES: Array<[u64; WAYS as usize], { GUESS_SLOTS as usize }, SHARED> = Array::new();
#[btf_map]
pub static OTHER_STACKS: Array<u64, { OTHER_STACK_SLOTS as usize }, SHARED> = Array::new();
#[btf_map]
pub static SNAPSHOT: Array<Snapshot, 1> = Array::new();
/// By the address of the thread's `task_struct`.
#[btf_map]
pub static THREADS: HashMap<u64, Thread, 1> = HashMap::new();

/// Loads a value anew, and hides it from the optimizer, which would otherwise drop or move the
/// checks that the verifier needs to see.
#[inline(always)]
pub fn fresh<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { ptr::read_volatile(place) }
}

/// The map as helpers take it.
#[inline(always)]
pub fn raw<M>(map: &'static M) -> *mut c_void {
    ptr::from_ref(map).cast_mut().cast()
}

#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the value lies in the kernel, and not in `map`")]
pub fn value<T, const N: usize, const FLAGS: usize>(
    map: &'static Array<T, N, FLAGS>,
    index: u32,
) -> Option<&'static mut T> {
    // SAFETY: the helper gives null or a value, which lives as long as the program.
    unsafe { bpf_map_lookup_elem(raw(map), ptr::from_ref(&index).cast()).cast::<T>().as_mut() }
}

#[inline(always)]
pub fn target_flag(pid: u32) -> Option<&'static mut u8> {
    let flags = value(&TARGET_PIDS, pid / PIDS_PER_VALUE).filter(|_| pid != 0)?;
    flags.get_mut((pid % PIDS_PER_VALUE) as usize)
}

#[inline(always)]
pub fn count(counter: u32) {
    if let Some(count) = COUNTERS.get_ptr_mut(counter) {
        // SAFETY: the value belongs to this CPU, and interrupts are off or rare enough to ignore
        // between the load and the store.
        unsafe { *count += 1 };
    }
}
