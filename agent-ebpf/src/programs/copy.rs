//! Handing the rest of a stack to the agent, within a budget.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{
    bpf_loop, bpf_probe_read_kernel, bpf_probe_read_user, bpf_ringbuf_reserve, bpf_ringbuf_submit,
};
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::arch::{RED_ZONE_BYTES, register};
use rootward_ebpf::record::{MAX_COPIED_PAGES, PageCopy};
use rootward_ebpf::tables::{OTHER_STACK_SLOTS, OtherStack};

use crate::maps::{self, OTHER_STACKS, RECORDS, fresh, setting};
use crate::sample::{MAX_HEAD_BYTES, Scratch, ring_fill};
use crate::task::Task;
use crate::walker::{GO_ON, STOP};

/// A top further away than this belongs to another stack: we are on a fiber or a goroutine.
const MAX_STACK_BYTES: u64 = 64 << 20;
const PAGES_OF_UNKNOWN_STACK: u64 = 8;
/// Copied whatever the budget says, so that the agent always learns of the next frames.
const MIN_PAGES: u64 = 2;
/// From this size on, a copy costs more than waking the agent to make it the last of its kind.
const URGENT_PAGES: u64 = 16;
/// So many copies in a row, and each doubling of that, tell of hot code that has no rules yet.
const URGENT_STREAK: u64 = 4;
/// 128 MiB a second on each CPU.
const NANOS_PER_PAGE: u64 = 30_500;
const BURST_PAGES: u64 = 8 * MAX_COPIED_PAGES;

const PAGE_COPY_BYTES: u64 = size_of::<PageCopy>() as u64;
const MAX_RECORD_BYTES: u64 = MAX_HEAD_BYTES + MAX_COPIED_PAGES * PAGE_COPY_BYTES;

/// Each class of size is half as large again as the one before.
const fn reserved_bytes(class: u32) -> u64 {
    let bytes = (3 * PAGE_BYTES * 3u64.pow(class) / 2u64.pow(class)).next_multiple_of(8);
    if bytes < MAX_RECORD_BYTES { bytes } else { MAX_RECORD_BYTES }
}

/// A token bucket, kept as the time until which its tokens are spent.
#[repr(C)]
pub struct CopyBudget {
    spent_until: u64,
    record_bytes: u64,
    /// The samples in a row that have needed a copy.
    pub streak: u64,
    /// Kept here so that the verifier knows nothing of it. Linux 6.1 would follow branches that its
    /// bounds rule out.
    written_bytes: u64,
}

impl CopyBudget {
    #[inline(always)]
    fn take(&mut self, wanted: u64, now: u64) -> u64 {
        let spent_until = self.spent_until.max(now.saturating_sub(BURST_PAGES * NANOS_PER_PAGE));
        let affordable = now.saturating_sub(spent_until) / NANOS_PER_PAGE;
        // Copies leave an eighth of the ring to samples without one, and each takes at most a third
        // of what else is free.
        let for_copies = setting!(ring_bytes) - setting!(ring_bytes) / 8;
        let room = u64::from(for_copies.saturating_sub(ring_fill())) / 3 / PAGE_BYTES;
        let pages = wanted.min(affordable.max(MIN_PAGES)).min(room).min(MAX_COPIED_PAGES);
        self.spent_until = now.min(spent_until + pages * NANOS_PER_PAGE);
        pages
    }
}

/// Gives 0 if the ring has no room for a copy. It is exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_with_copy(slot: u32) -> u32 {
    let Some(scratch) = Scratch::at(slot) else { return 0 };
    scratch.plan_copy(Task::current());
    (fresh(&scratch.header.sections.pages) != 0 && scratch.send_planned_copy()).into()
}

impl Scratch {
    #[inline(never)]
    fn plan_copy(&mut self, task: Task) {
        let sp = self.header.stack.registers[register::SP];
        let start = sp.wrapping_sub(RED_ZONE_BYTES) & !(PAGE_BYTES - 1);
        let wanted = match task.bytes_to_stack_top(sp) {
            above @ ..MAX_STACK_BYTES => (sp.wrapping_sub(start) + above) / PAGE_BYTES + 1,
            _ => PAGES_OF_UNKNOWN_STACK,
        };
        let entry = maps::value(&OTHER_STACKS, self.header.tid % OTHER_STACK_SLOTS);
        let other = OtherStack::in_entry(entry.map_or(0, |entry| fresh(entry)), self.header.tid);
        let wanted = wanted + other.pages;
        let pages = self.budget.take(wanted, self.header.time);
        self.header.stack.other_start = other.start;
        self.header.stack.other_pages = other.pages.min(pages.saturating_sub(MIN_PAGES));
        // A stack that began elsewhere is cut at the end of this one, however small the copy.
        let is_alternate = task.is_on_alternate_stack(sp);
        self.is_urgent |= u64::from(pages < wanted || pages >= URGENT_PAGES || is_alternate);
        let streak = self.budget.streak.wrapping_add(1);
        self.is_urgent |= u64::from(streak >= URGENT_STREAK && streak & self.budget.streak == 0);
        self.budget.streak = streak;
        self.header.stack.copy_start = start;
        self.header.sections.pages = pages as u16;
        self.budget.record_bytes = self.head_bytes() + pages * PAGE_COPY_BYTES;
    }

    /// A reservation's size must be a constant. A loop over the sizes would cost the verifier several
    /// times as much as a call for each.
    #[inline(always)]
    fn send_planned_copy(&mut self) -> bool {
        macro_rules! send_in_least {
            ($($class:literal)* ; $last:literal) => {{
                const { assert!(reserved_bytes($last) == MAX_RECORD_BYTES) };
                $(if fresh(&self.budget.record_bytes) <= const { reserved_bytes($class) } {
                    return self.send_in_class::<$class>();
                })*
                self.send_in_class::<$last>()
            }};
        }
        send_in_least!(0 1 2 3 4 5 6 7 8 9 10 11; 12)
    }

    /// Not inlined, lest the calls be merged into one.
    #[inline(never)]
    fn send_in_class<const CLASS: u32>(&mut self) -> bool {
        self.send_copy_in(const { reserved_bytes(CLASS) })
    }

    #[inline(never)]
    fn send_copy_in(&mut self, size: u64) -> bool {
        // SAFETY: the map is a ring buffer.
        let record = unsafe { bpf_ringbuf_reserve(maps::raw(&RECORDS), size, 0) };
        if record.is_null() {
            return false;
        }
        // One comparison: with two in a row, Linux 6.1 follows a branch that cannot be taken.
        let head_bytes = self.head_bytes().min(fresh(&size.min(MAX_HEAD_BYTES)));
        // SAFETY: the length fits both the record and the scratch space.
        unsafe { bpf_probe_read_kernel(record, head_bytes as u32, self.head()) };
        self.budget.written_bytes = head_bytes;
        let mut copy = Copying { record, last_offset: size - PAGE_COPY_BYTES, scratch: self };
        // The verifier takes far less time over `bpf_loop`, where there is one.
        if setting!(has_bpf_loop) != 0 {
            let (pages, copy) = (MAX_COPIED_PAGES as u32, (&raw mut copy).cast());
            // SAFETY: `copy_page` takes a pointer to a `Copying`.
            unsafe { bpf_loop(pages, copy_page as *mut c_void, copy, 0) };
        } else {
            for page in 0..size / PAGE_COPY_BYTES {
                if copy_page(page as u32, &mut copy) == STOP {
                    break;
                }
            }
        }
        // SAFETY: the record was reserved above.
        unsafe { bpf_ringbuf_submit(record, self.wake_flag()) };
        true
    }
}

struct Copying<'a> {
    record: *mut c_void,
    /// The last place in the record where a page fits.
    last_offset: u64,
    scratch: &'a mut Scratch,
}

#[inline(always)]
extern "C" fn copy_page(page: u32, copy: &mut Copying) -> u64 {
    let Scratch { header, budget, .. } = &mut *copy.scratch;
    let offset = fresh(&budget.written_bytes);
    budget.written_bytes = offset.wrapping_add(PAGE_COPY_BYTES);
    if page >= fresh(&header.sections.pages).into() || offset > copy.last_offset {
        return STOP;
    }
    let own_pages = u64::from(header.sections.pages).wrapping_sub(header.stack.other_pages);
    // Without a branch, which would double the verifier's work where it follows every round.
    let is_other = fresh(&(own_pages.wrapping_sub(u64::from(page) + 1) >> 63));
    let own_end = header.stack.copy_start.wrapping_add(own_pages * PAGE_BYTES);
    let jump = header.stack.other_start.wrapping_sub(own_end).wrapping_mul(is_other);
    let source =
        header.stack.copy_start.wrapping_add(u64::from(page) * PAGE_BYTES).wrapping_add(jump);
    // SAFETY: the page lies within the record, as just checked; the helper checks the source.
    unsafe {
        let place = copy.record.byte_add(offset as usize).cast::<PageCopy>();
        let bytes = (&raw mut (*place).bytes).cast();
        (*place).error = bpf_probe_read_user(bytes, PAGE_BYTES as u32, source as _);
    }
    GO_ON
}
