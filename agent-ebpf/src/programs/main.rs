//! Rootward's kernel programs. `docs/architecture.md` tells how they fit together.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "nothing else gives an atomic addition on this target")]

mod copy;
mod count;
mod heap;
mod jvm;
mod lost;
mod maps;
mod off_cpu;
mod probe;
mod resident;
mod runtime;
mod sample;
mod task;
mod timer;
mod walker;

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_snprintf;
use rootward_ebpf::settings::SymbolText;

use crate::maps::{PID_NAMESPACE, SYMBOL_TEXT};
use crate::task::Task;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// A child is a target if its parent is. That also clears the flag of a pid that is used again.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_process_fork")]
extern "C" fn on_fork(arguments: &[u64; 2]) -> u32 {
    if let Some(is_target) = maps::target_flag(task::pid_of_untyped(arguments[1])) {
        *is_target = u8::from(Task::current().is_current_in_scope());
    }
    0
}

/// Run once by the agent itself, to note its pid namespace.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/note_pid_namespace")]
extern "C" fn note_pid_namespace(_: *mut c_void) -> u32 {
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
