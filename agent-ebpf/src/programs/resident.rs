//! Resident memory. `rss_stat` fires when a process's count of anonymous pages changes, but does not
//! say where. The page fault or the system call that the thread is in does.

use core::ffi::c_void;
use core::ptr;

use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::arch::{USER_ADDRESS_LIMIT, saved, syscall};
use rootward_ebpf::probe::{BYTES_PER_TOUCH, Exit, Release, Touch};
use rootward_ebpf::record::Kind;

use crate::maps::setting;
use crate::probe::{self, CpuState, Note};
use crate::runtime::Hook;
use crate::sample::KernelFrames;
use crate::task::{Task, read};

const WRITE_FAULT: u64 = 2;
const MM_ANONPAGES: u32 = 1;
const MIGRATE_MOVABLE: u32 = 1;
const NO_ORDER: u8 = u8::MAX;

const PROT_WRITE: u64 = 2;
const MAP_SHARED: u64 = 1;
const MAP_FIXED: u64 = 0x10;
const MAP_LOCKED_OR_POPULATE: u64 = 0x2000 | 0x8000;
const MAP_HUGETLB: u64 = 0x4_0000;
const MADV_DONTNEED: u32 = 4;
const MADV_POPULATE_WRITE: u32 = 23;
const MADV_DONTNEED_LOCKED: u32 = 24;

#[inline(always)]
fn address_space(task: Task) -> u64 {
    read(task.address(), setting!(offsets.task_mm))
}

#[inline(always)]
fn resident_pages(task: Task) -> u32 {
    let pages: i64 = read(address_space(task), setting!(probes.offsets.mm_anonymous_pages));
    pages.clamp(0, u32::MAX.into()) as u32
}

#[inline(always)]
fn counts_by_thread() -> bool {
    setting!(probes.offsets.task_anonymous_pages) != 0
}

#[inline(always)]
fn own_pages(task: Task) -> i32 {
    read(task.address(), setting!(probes.offsets.task_anonymous_pages))
}

#[inline(always)]
fn whole_pages(bytes: u64) -> u64 {
    bytes.wrapping_add(PAGE_BYTES - 1) & !(PAGE_BYTES - 1)
}

#[inline(always)]
fn note_fault(task: Task, address: u64, syscall: i16) {
    if let Some(note) = Note::find_or_add() {
        (note.fault, note.fault_syscall, note.order) = (address, syscall, NO_ORDER);
        if counts_by_thread() {
            note.pages_before = own_pages(task);
        }
    }
}

/// A read maps the zero page, which is nobody's memory.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/page_fault_user")]
extern "C" fn on_user_fault(arguments: &[u64; 3]) -> u32 {
    let task = Task::current();
    if task.is_current_in_scope() {
        note_fault(task, if arguments[2] & WRITE_FAULT != 0 { arguments[0] } else { 0 }, -1);
    }
    0
}

/// As when `read` fills a new buffer. Our own reads of a stack fault too, in the midst of other faults.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/page_fault_kernel")]
extern "C" fn on_kernel_fault(arguments: &[u64; 3]) -> u32 {
    let (task, address) = (Task::current(), arguments[0]);
    if arguments[2] & WRITE_FAULT != 0 && address < USER_ADDRESS_LIMIT && task.is_current_in_scope()
    {
        note_fault(task, address, task.user_register(saved::SYSCALL) as i16);
    }
    0
}

/// Tells a huge page from a small one. A fault may also read a file ahead into larger ones.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/mm_page_alloc")]
extern "C" fn on_page_alloc(arguments: &[u64; 4]) -> u32 {
    if arguments[3] as u32 == MIGRATE_MOVABLE
        && arguments[0] != 0
        && let Some(note) = Note::find()
    {
        note.order = note.order.min(arguments[1] as u8);
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/rss_stat")]
extern "C" fn on_resident_change(arguments: &[u64; 2]) -> u32 {
    let task = Task::current();
    if arguments[1] as u32 != MM_ANONPAGES
        || !task.is_current_in_scope()
        || arguments[0] != address_space(task)
    {
        return 0;
    }
    let Some(note) = Note::find_or_add() else { return 0 };
    let number = task.user_register(saved::SYSCALL);
    if changes_memory(number) && !task.is_32_bit() {
        if note.has_changed == 0 {
            (note.has_changed, note.resident_pages) = (1, resident_pages(task));
            report_release(task, number, note.resident_pages);
        }
    } else if note.fault != 0 && note.fault_syscall == number as i16 {
        let order = if note.order == NO_ORDER { 0 } else { note.order };
        if counts_by_thread() && order == 0 {
            // The thread has only handed in its count, and starts it anew.
            note.pages_before = 0;
        } else {
            let bytes = PAGE_BYTES << (order % 32);
            report_touch(
                hook_of(arguments),
                task,
                core::mem::take(&mut note.fault) & !(bytes - 1),
                bytes,
                bytes,
            );
        }
    }
    0
}

/// Only where threads count their own pages: after each minor fault.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_fault_handled(context: *mut c_void) -> u32 {
    let task = Task::current();
    if let Some(note) = Note::find()
        && let address @ 1.. = core::mem::take(&mut note.fault)
        && own_pages(task) > note.pages_before
    {
        report_touch(
            Hook::perf_event(context),
            task,
            address & !(PAGE_BYTES - 1),
            PAGE_BYTES,
            PAGE_BYTES,
        );
    }
    0
}

#[inline(always)]
fn changes_memory(number: u64) -> bool {
    use syscall::{BRK, MADVISE, MLOCK, MLOCK2, MMAP, MREMAP, MUNMAP};
    matches!(number, MMAP | MUNMAP | BRK | MREMAP | MADVISE | MLOCK | MLOCK2)
}

/// The call still holds the address space's lock, so this comes before any new use of the range.
#[inline(always)]
fn report_release(task: Task, number: u64, resident_pages: u32) {
    let argument = |position: usize| task.user_register(saved::SYSCALL_ARGUMENTS[position]);
    let (start, bytes) = (argument(0), whole_pages(argument(1)));
    let all = Release { start, bytes, resident_pages, ..Release::default() };
    let release = match number {
        syscall::MUNMAP => all,
        syscall::MMAP if argument(3) & MAP_FIXED != 0 => all,
        syscall::MADVISE if matches!(argument(2) as u32, MADV_DONTNEED | MADV_DONTNEED_LOCKED) => {
            all
        }
        syscall::BRK => Release { start: whole_pages(start), bytes: 0, is_break: 1, ..all },
        syscall::MREMAP => {
            let kept = whole_pages(argument(2));
            Release { start: start.wrapping_add(kept), bytes: bytes.saturating_sub(kept), ..all }
        }
        _ => return,
    };
    probe::send_bare(Kind::Release, release);
}

/// For what only a call's result tells: where memory was moved to, or filled in without a fault.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sys_exit")]
extern "C" fn on_syscall_exit(arguments: &[u64; 2]) -> u32 {
    let (number, result) = (read(arguments[0], saved::SYSCALL as u32 * 8), arguments[1]);
    if !changes_memory(number) {
        return 0;
    }
    let task = Task::current();
    let Some(note) = task.is_current_in_scope().then(Note::find_or_add).flatten() else { return 0 };
    let has_changed = core::mem::take(&mut note.has_changed) != 0;
    if result >= USER_ADDRESS_LIMIT || task.is_32_bit() {
        return 0;
    }
    let argument = |position: usize| task.user_register(saved::SYSCALL_ARGUMENTS[position]);
    let (mut start, bytes) = (argument(0), whole_pages(argument(1)));
    let resident_pages = resident_pages(task);
    let grown = u64::from(resident_pages.saturating_sub(note.resident_pages)) * PAGE_BYTES;
    let filled = match number {
        syscall::MMAP if is_filled(argument(2), argument(3), has_changed) => {
            start = result;
            bytes
        }
        syscall::MLOCK | syscall::MLOCK2 if has_changed => grown.min(bytes),
        syscall::MADVISE if has_changed && argument(2) as u32 == MADV_POPULATE_WRITE => {
            grown.min(bytes)
        }
        _ => 0,
    };
    let level = Release { resident_pages, ..Release::default() };
    if filled != 0 {
        report_touch(hook_of(arguments), task, start & !(PAGE_BYTES - 1), bytes, filled);
    } else if number == syscall::MREMAP && result != start {
        let bytes = bytes.min(whole_pages(argument(2)));
        probe::send_bare(Kind::Release, Release { start, bytes, moved_to: result, ..level });
    } else if has_changed && resident_pages != note.resident_pages {
        probe::send_bare(Kind::Release, level);
    }
    0
}

/// After `mlockall`, a new mapping is filled without a flag that says so.
#[inline(always)]
fn is_filled(protection: u64, flags: u64, has_changed: bool) -> bool {
    protection & PROT_WRITE != 0
        && flags & (MAP_SHARED | MAP_HUGETLB) == 0
        && (flags & MAP_LOCKED_OR_POPULATE != 0 || has_changed && flags & MAP_FIXED == 0)
}

#[inline(always)]
fn hook_of(arguments: &[u64; 2]) -> Hook {
    Hook::raw_tracepoint(ptr::from_ref(arguments).cast_mut().cast())
}

/// `new_bytes` of the range have become resident.
#[inline(always)]
fn report_touch(hook: Hook, task: Task, start: u64, bytes: u64, new_bytes: u64) {
    let Some(state) = CpuState::get() else { return };
    let stands_for @ 1.. = state.touched.draw(new_bytes, BYTES_PER_TOUCH) else { return };
    let space = address_space(task);
    let heap = read(space, setting!(probes.offsets.mm_start_brk))
        ..whole_pages(read(space, setting!(probes.offsets.mm_brk)));
    let (resident_pages, is_in_heap) = (resident_pages(task), heap.contains(&start).into());
    let touch = Touch { start, bytes, stands_for, resident_pages, is_in_heap };
    probe::send_sample(Kind::Touch, touch, [stands_for, 0, 0, 0], hook, KernelFrames::LeftOut);
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_process_exit")]
extern "C" fn on_exit(_: *mut c_void) -> u32 {
    let task = Task::current();
    let shared = read(task.address(), setting!(probes.offsets.task_signal));
    if read::<u32>(shared, setting!(probes.offsets.signal_live)) == 0 && task.is_current_in_scope()
    {
        let is_victim = read::<u64>(shared, setting!(probes.offsets.signal_oom_mm)) != 0;
        let resident_pages = if address_space(task) == 0 { 0 } else { resident_pages(task) };
        probe::send_bare(Kind::Exit, Exit { resident_pages, is_out_of_memory: is_victim.into() });
    }
    0
}
