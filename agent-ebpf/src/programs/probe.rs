//! What the hooks of memory and of counted events share: a thread's notes, sampling by weight, and
//! sending from code that can be preempted.

use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, PerCpuArray};
use aya_ebpf::helpers::generated::{
    bpf_get_current_pid_tgid, bpf_get_prandom_u32, bpf_ringbuf_reserve, bpf_ringbuf_submit,
};
use aya_ebpf::macros::btf_map;
use bytemuck::Pod;
use rootward_ebpf::probe::{MAX_COUNTERS, NOTE_SLOTS, SCRATCH_PER_CPU};
use rootward_ebpf::record::{Amounts, Header, Kind};

use crate::count::Rate;
use crate::lost;
use crate::maps::{self, RECORDS, fresh, setting};
use crate::runtime::Hook;
use crate::sample::{KernelFrames, MIN_NANOS_BETWEEN_WAKES, Scratch, cpu, now, ring_fill};
use crate::task::Task;

#[btf_map]
static NOTES: Array<Note, 1> = Array::new();
#[btf_map]
static PROBE_STATE: PerCpuArray<CpuState, 1> = PerCpuArray::new();

/// What one hook leaves for a later one of the same thread. It fills a cache line.
#[derive(Default)]
#[repr(C)]
pub struct Note {
    tid: u32,
    /// The thread's own count of anonymous pages as the fault began.
    pub pages_before: i32,
    /// The address that a write has faulted on, or 0.
    pub fault: u64,
    /// The system call that the fault was in, or -1.
    pub fault_syscall: i16,
    /// That of the smallest allocation of pages in the fault.
    pub order: u8,
    /// Whether this system call has changed the count of anonymous pages.
    pub has_changed: u8,
    /// That count at its first change.
    pub resident_pages: u32,
    /// The stack pointer with which the allocator was entered, or 0.
    pub entry_sp: u64,
    pub size: u64,
    /// Where `posix_memalign` puts its result, or 0.
    pub result_at: u64,
    /// The block that a USDT point last reported, and through which attachment.
    pub block: u64,
    pub attachment: u64,
}

impl Note {
    /// The current thread's, if it has one.
    #[inline(always)]
    pub fn find() -> Option<&'static mut Self> {
        let tid = host_tid();
        maps::value(&NOTES, tid % NOTE_SLOTS).filter(|note| note.tid == tid)
    }

    #[inline(always)]
    pub fn find_or_add() -> Option<&'static mut Self> {
        let tid = host_tid();
        let note = maps::value(&NOTES, tid % NOTE_SLOTS)?;
        if note.tid != tid {
            *note = Self { tid, ..Self::default() };
        }
        Some(note)
    }
}

#[inline(always)]
fn host_tid() -> u32 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_get_current_pid_tgid() as u32 }
}

#[repr(C)]
pub struct CpuState {
    scratch_users: [u64; SCRATCH_PER_CPU as usize],
    last_wake: u64,
    pub touched: Credit,
    pub allocated: Credit,
    pub rates: [Rate; MAX_COUNTERS],
}

impl CpuState {
    #[inline(always)]
    pub fn get() -> Option<&'static mut Self> {
        // SAFETY: the value belongs to this CPU. A race only moves a sample to another event.
        PROBE_STATE.get_ptr_mut(0).map(|state| unsafe { &mut *state })
    }

    /// Which of this CPU's scratch spaces is ours until [`Self::give_back`].
    #[inline(always)]
    fn take_scratch(&mut self) -> Option<usize> {
        (0..SCRATCH_PER_CPU as usize).find(|&level| {
            self.add_user(level, 1);
            let is_ours = fresh(&self.scratch_users[level]) == 1;
            if !is_ours {
                self.give_back(level);
            }
            is_ours
        })
    }

    #[inline(always)]
    fn give_back(&mut self, level: usize) {
        self.add_user(level, u64::MAX);
    }

    #[inline(always)]
    fn add_user(&mut self, level: usize, change: u64) {
        if let Some(users) = self.scratch_users.get_mut(level) {
            // SAFETY: the reference is valid and aligned. This target has no `AtomicU64::fetch_add`.
            unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(users, change) };
        }
    }
}

/// Bytes that have passed since the last sample.
#[repr(C)]
pub struct Credit(u64);

impl Credit {
    /// What these bytes stand for, or 0 if they are not sampled. Totals come out nearly exact, as
    /// with a fixed interval, but the jitter keeps a periodic program from falling into step.
    #[inline(always)]
    pub fn draw(&mut self, bytes: u64, interval: u64) -> u64 {
        if bytes >= interval / 2 {
            return bytes;
        }
        let before = if self.0 == 0 { random() % interval } else { self.0 };
        let after = before + ((bytes * random() + (1 << 30)) >> 31);
        self.0 = (after % interval).max(1);
        if after >= interval { interval } else { 0 }
    }
}

/// 32 bits.
#[inline(always)]
pub fn random() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_get_prandom_u32() }.into()
}

/// Sends the current thread's stack. `amounts` is what to count if it is lost.
#[inline(always)]
pub fn send_sample<T: Pod>(
    kind: Kind,
    payload: T,
    amounts: Amounts,
    hook: Hook,
    kernel: KernelFrames,
) {
    let Some(state) = CpuState::get() else { return };
    let Some(level) = state.take_scratch() else { return lost::count_unowned(kind, &amounts) };
    let index = setting!(probes.first_scratch) + cpu() * SCRATCH_PER_CPU + level as u32;
    if let Some(scratch) = Scratch::at(index) {
        let task = Task::current();
        scratch.describe(kind, task, now());
        *scratch.header.payload_mut() = payload;
        if !scratch.send_with_stack(task, hook, kernel) {
            lost::count(&scratch.header, 1, &amounts);
        }
    }
    state.give_back(level);
}

/// Sends a record that has no stack.
#[inline(always)]
pub fn send_bare<T: Pod>(kind: Kind, payload: T) {
    let mut words = [0; 4];
    // SAFETY: every payload fits, as `Header::payload_mut` checks for the others.
    unsafe { ptr::write(words.as_mut_ptr().cast(), payload) };
    const { assert!(size_of::<T>() <= size_of::<[u64; 4]>()) };
    send_words(kind, &words);
}

#[inline(never)]
fn send_words(kind: Kind, payload: &[u64; 4]) {
    // SAFETY: the map is a ring buffer.
    let record = unsafe { bpf_ringbuf_reserve(maps::raw(&RECORDS), size_of::<Header>() as u64, 0) };
    if record.is_null() {
        return lost::count_unowned(kind, &Amounts::default());
    }
    for word in 0..size_of::<Header>() / 8 {
        // SAFETY: the word lies within the record. Volatile, or this would be a `memset` by bytes.
        unsafe { record.cast::<u64>().add(word).write_volatile(0) };
    }
    // SAFETY: zeroes are a valid header.
    let (header, task) = (unsafe { &mut *record.cast::<Header>() }, Task::current());
    (header.kind, header.time, header.image) = (kind, now(), task.image());
    (header.pid, header.tid) = (task.pid(), task.tid());
    *header.payload_mut() = *payload;
    let mut flags = BPF_RB_NO_WAKEUP;
    if ring_fill() > setting!(ring_bytes) / 4
        && let Some(state) = CpuState::get()
        && header.time.wrapping_sub(state.last_wake) >= MIN_NANOS_BETWEEN_WAKES
    {
        (state.last_wake, flags) = (header.time, BPF_RB_FORCE_WAKEUP);
    }
    // SAFETY: the record was reserved above.
    unsafe { bpf_ringbuf_submit(record, flags.into()) };
}
