//! Blocks of the heap: from the USDT points `otel_memory`, or from uprobes on an allocator.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_probe_read_user};
use rootward_ebpf::arch::saved;
use rootward_ebpf::probe::{Argument, BYTES_PER_PROBED_BLOCK, Block, signature};
use rootward_ebpf::record::{Kind, counter};

use crate::maps;
use crate::probe::{self, CpuState, Note};
use crate::runtime::Hook;
use crate::sample::KernelFrames;
use crate::task::Task;

/// An allocator that calls itself, as `realloc` calls `malloc`, does so within this much stack.
const NESTED_WITHIN_BYTES: u64 = 16 << 10;

#[inline(always)]
pub fn cookie(context: *mut c_void) -> u64 {
    // SAFETY: the context is the program's own.
    unsafe { bpf_get_attach_cookie(context) }
}

/// Zero if it is not resident.
#[inline(always)]
fn user_word(address: u64) -> u64 {
    let mut word = 0;
    // SAFETY: the helper checks the source, and the size is the buffer's.
    unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, address as _) };
    word
}

#[inline(never)]
fn argument(cookie: u64, position: u32) -> u64 {
    let Argument { mode, register, value } = Argument::unpack(cookie, position);
    let register = Task::current().user_register(register as usize);
    match mode {
        Argument::REGISTER => register,
        Argument::HALF_REGISTER => u64::from(register as u32),
        Argument::MEMORY => user_word(register.wrapping_add_signed(value)),
        _ => value as u64,
    }
}

#[inline(always)]
fn report(context: *mut c_void, block: Block) {
    let objects = block.stands_for / block.size.max(1);
    probe::send_sample(
        Kind::Alloc,
        block,
        [objects, block.stands_for, 0, 0],
        Hook::kprobe(context),
        KernelFrames::LeftOut,
    );
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn on_sampled_alloc(context: *mut c_void) -> u32 {
    let cookie = cookie(context);
    let note = Task::current().is_current_in_scope().then(Note::find_or_add).flatten();
    let Some(note) = note else { return 0 };
    let (address, attachment) = (argument(cookie, 0), Argument::attachment(cookie));
    let is_preloaded = u32::from(attachment == Argument::PRELOADED);
    // On overlayfs, what are several files to us can be one to the kernel.
    if note.block != address || note.attachment == attachment || is_preloaded != 0 {
        if is_preloaded == 0 {
            (note.block, note.attachment) = (address, attachment);
        }
        let (size, stands_for) = (argument(cookie, 1), argument(cookie, 2));
        report(context, Block { address, size, stands_for, is_probed: 0, is_preloaded });
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn on_sampled_free(context: *mut c_void) -> u32 {
    if Task::current().is_current_in_scope() {
        let address = argument(cookie(context), 0);
        probe::send_bare(Kind::Free, Block { address, ..Block::default() });
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn on_allocator_call(context: *mut c_void) -> u32 {
    maps::count(counter::UPROBE_HITS);
    let (task, signature) = (Task::current(), cookie(context));
    let Some(note) = task.is_current_in_scope().then(Note::find_or_add).flatten() else { return 0 };
    let argument = |position: usize| task.user_register(saved::SYSCALL_ARGUMENTS[position]);
    let (first, sp) = (argument(0), task.user_register(saved::SP));
    if matches!(signature, signature::FREE | signature::REALLOC) && first != 0 {
        probe::send_bare(Kind::Free, Block { address: first, is_probed: 1, ..Block::default() });
    }
    if signature == signature::FREE || note.entry_sp.wrapping_sub(sp) < NESTED_WITHIN_BYTES {
        return 0;
    }
    note.entry_sp = sp;
    (note.size, note.result_at) = match signature {
        signature::CALLOC => (first.wrapping_mul(argument(1)), 0),
        signature::REALLOC | signature::MEMALIGN => (argument(1), 0),
        signature::POSIX_MEMALIGN => (argument(2), first),
        _ => (first, 0),
    };
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "uretprobe")]
extern "C" fn on_allocator_return(context: *mut c_void) -> u32 {
    maps::count(counter::UPROBE_HITS);
    let task = Task::current();
    let (Some(note), Some(state)) = (Note::find(), CpuState::get()) else { return 0 };
    let entry_sp = task.user_register(saved::SP).wrapping_sub(8);
    if entry_sp < note.entry_sp || core::mem::take(&mut note.entry_sp) != entry_sp {
        return 0;
    }
    let address = match (task.user_register(saved::AX), note.result_at) {
        (result, 0) => result,
        (error, place) if error as u32 == 0 => user_word(place),
        _ => 0,
    };
    if address != 0
        && let stands_for @ 1.. = state.allocated.draw(note.size, BYTES_PER_PROBED_BLOCK)
    {
        report(
            context,
            Block { address, size: note.size, stands_for, is_probed: 1, is_preloaded: 0 },
        );
    }
    0
}
