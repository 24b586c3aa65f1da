//! Events that are only counted: perf's counters, tracepoints, uprobes and USDT points.

use core::ffi::c_void;

use aya_ebpf::bindings::bpf_perf_event_data;
use rootward_ebpf::arch::saved;
use rootward_ebpf::probe::{ANY_SYSCALL, Count, MAX_COUNTERS};
use rootward_ebpf::record::{Kind, counter};

use crate::heap::cookie;
use crate::maps::{self, fresh, setting};
use crate::probe::{self, CpuState, random};
use crate::runtime::Hook;
use crate::sample::{KernelFrames, now};
use crate::task::Task;

const EPOCH_NANOS: u64 = 100_000_000;

/// Samples every event while they are few, and then one at random from ever longer runs of them.
#[repr(C)]
pub struct Rate {
    epoch_start: u64,
    seen: u64,
    run_length: u64,
    left: u64,
    chosen: u64,
}

impl Rate {
    /// How many events this one stands for.
    #[inline(always)]
    fn draw(&mut self, now: u64) -> u64 {
        if now.wrapping_sub(self.epoch_start) > EPOCH_NANOS {
            (self.epoch_start, self.seen, self.left) = (now, 0, 0);
        }
        let mut left = self.left;
        if left == 0 {
            left = 1 + self.seen.checked_div(setting!(probes.count_burst).into()).unwrap_or(0);
            (self.run_length, self.chosen) = (left, 1 + random().checked_rem(left).unwrap_or(0));
        }
        (self.seen, self.left) = (self.seen + 1, left - 1);
        if left == self.chosen { self.run_length } else { 0 }
    }
}

/// Inlined: older verifiers count 32 bytes of the stack's 512 for each call, and none are to spare.
#[inline(always)]
fn count(slot: u64, events: u64, hook: Hook) {
    let slot = fresh(&slot) as usize % MAX_COUNTERS;
    if Task::current().is_current_kept()
        && let Some(state) = CpuState::get()
        && let amount @ 1.. = state.rates[slot].draw(now()).wrapping_mul(events)
    {
        let amounts = core::array::from_fn(|at| if at == slot { amount } else { 0 });
        probe::send_sample(
            Kind::Count,
            Count { slot: slot as u64, amount },
            amounts,
            hook,
            KernelFrames::Taken,
        );
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_counter(context: *mut bpf_perf_event_data) -> u32 {
    // SAFETY: the verifier checks the load against the context's type.
    let period = unsafe { (*context).sample_period };
    count(cookie(context.cast()), period, Hook::perf_event(context.cast()));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn on_uprobe(context: *mut c_void) -> u32 {
    maps::count(counter::UPROBE_HITS);
    count(cookie(context), 1, Hook::kprobe(context));
    0
}

/// The agent times this on itself, to learn what a uprobe costs.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn on_trial_uprobe(_: *mut c_void) -> u32 {
    0
}

/// One for each slot: before Linux 6.10, a raw tracepoint has no cookie.
macro_rules! tracepoints {
    ($($name:ident $slot:literal)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "raw_tp/counted")]
        extern "C" fn $name(context: *mut c_void) -> u32 {
            let wanted = fresh(&maps::SETTINGS.probes.syscalls[$slot]);
            if wanted == ANY_SYSCALL || Task::current().user_register(saved::SYSCALL) == wanted.into() {
                count($slot, 1, Hook::raw_tracepoint(context));
            }
            0
        }
    )*};
}

tracepoints!(on_tracepoint_0 0 on_tracepoint_1 1 on_tracepoint_2 2 on_tracepoint_3 3);
