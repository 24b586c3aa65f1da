//! Rootward's kernel programs. `docs/architecture.md` tells how they fit together.

#![no_std]
#![no_main]

mod absence;
mod copy;
mod maps;
mod sample;
mod task;
mod walker;

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_ktime_get_ns, bpf_snprintf};
use rootward_ebpf::settings::SymbolText;

use crate::maps::{PID_NAMESPACE, SYMBOL_TEXT};
use crate::sample::{Context, Scratch};
use crate::task::Task;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_timer(context: *mut c_void) -> u32 {
    let task = Task::current();
    if task.is_current_in_scope()
        && let Some(scratch) = Scratch::of(Context::Timer)
    {
        // SAFETY: the helper has no arguments.
        scratch.describe(task, unsafe { bpf_ktime_get_ns() });
        scratch.send_with_stack(task, context);
    }
    0
}

/// Passes the parent's mark on. That also clears the mark of a pid that is used again.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_process_fork")]
extern "C" fn on_fork(arguments: &[u64; 2]) -> u32 {
    if let Some(mark) = maps::mark(task::pid_of_untyped(arguments[1])) {
        *mark = u8::from(Task::current().is_current_in_scope());
    }
    0
}

/// Run once by the agent itself, to note its pid namespace.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/introduce")]
extern "C" fn introduce(_: *mut c_void) -> u32 {
    if let Some(namespace) = maps::value(&PID_NAMESPACE, 0) {
        *namespace = Task::current().pid_namespace();
    }
    0
}

/// Run by the agent for each kernel address. Reading all of `/proc/kallsyms` takes far longer, and
/// goes out of date.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/name_address")]
extern "C" fn name_address(arguments: &[u64; 1]) -> u32 {
    static FORMAT: [u8; 4] = *b"%ps\0";
    if let Some(text) = maps::value(&SYMBOL_TEXT, 0) {
        let (mut address, size) = (arguments[0], size_of::<SymbolText>() as u32);
        // SAFETY: the format takes one argument, and each size is that of its buffer.
        unsafe {
            bpf_snprintf(text.as_mut_ptr().cast(), size, FORMAT.as_ptr().cast(), &mut address, 8)
        };
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
