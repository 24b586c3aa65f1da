//! Time on the CPU.

use aya_ebpf::helpers::generated::bpf_get_current_pid_tgid;
use rootward_ebpf::arch::SavedRegisters;
use rootward_ebpf::record::{CpuSample, Ending, Kind, counter};
use rootward_ebpf::settings::scope;

use crate::maps::{self, ACCOUNTS, TICKS, setting};
use crate::runtime::Hook;
use crate::sample::{Context, KernelFrames, Scratch, now};
use crate::task::Task;
use crate::{lost, task};

/// Skipped ticks are made up for within this time, or not at all.
const MAX_SKIPPED_NANOS: u64 = 100_000_000;
/// Throttling ends at the scheduler's next tick. A longer gap is a hypervisor's pause, which the
/// thread's own clock does not always leave out.
const MAX_GAP_NANOS: u64 = 10_000_000;
/// A gap is spread over about so many samples. On a single stack it would pass for a regression.
const SAMPLES_TO_CATCH_UP: u64 = 16;
/// Threads that share a slot only lose what they are owed.
pub const ACCOUNT_SLOTS: u32 = 4096;

/// One CPU's ticks. The timer skips some when it is throttled or interrupts are off, and the threads
/// that ran are owed those. It also skips some while a hypervisor holds the CPU back, which is
/// nobody's time. Only a thread's own clock tells the two apart.
#[repr(C)]
pub struct Ticks {
    /// When the last one was due.
    due_at: u64,
    skipped_nanos: u64,
}

/// How much of a thread's CPU time its samples stand for.
#[repr(C)]
pub struct Account {
    tid: u64,
    /// On the thread's own clock, like the next.
    last_seen: u64,
    sampled_until: u64,
}

impl Ticks {
    #[inline(always)]
    fn advance(&mut self, now: u64, is_idle: bool) {
        let period = u64::from(setting!(period));
        let elapsed = now.wrapping_sub(self.due_at).checked_div(period).unwrap_or(0) * period;
        self.due_at = if elapsed == 0 { now } else { self.due_at + elapsed };
        let gap = elapsed.saturating_sub(period);
        let skipped = if is_idle || gap > period + MAX_GAP_NANOS { 0 } else { gap };
        self.skipped_nanos = (self.skipped_nanos + skipped).min(period + MAX_SKIPPED_NANOS);
    }

    /// The periods that a sample of this thread stands for.
    #[inline(always)]
    fn charge(&mut self, task: Task, tid: u32) -> u64 {
        let (period, runtime) = (u64::from(setting!(period)), task.runtime());
        let Some(account) = maps::value(&ACCOUNTS, tid % ACCOUNT_SLOTS) else { return 1 };
        if account.tid != tid.into() || runtime < account.last_seen {
            *account = Account { tid: tid.into(), last_seen: runtime, sampled_until: runtime };
            return 1;
        }
        let behind = runtime.saturating_sub(account.sampled_until + period);
        let owed = behind.min(self.skipped_nanos).checked_div(period).unwrap_or(0);
        let owed = owed.div_ceil(SAMPLES_TO_CATCH_UP);
        self.skipped_nanos -= owed * period;
        account.last_seen = runtime;
        account.sampled_until += (1 + owed) * period;
        1 + owed
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_timer(interrupted: &SavedRegisters) -> u32 {
    let (task, time) = (Task::current(), now());
    // SAFETY: the helper has no arguments.
    let is_idle = unsafe { bpf_get_current_pid_tgid() } == 0;
    let Some(ticks) = TICKS.get_ptr_mut(0) else { return 0 };
    // SAFETY: the value belongs to this CPU, and the timer never interrupts itself.
    let ticks = unsafe { &mut *ticks };
    ticks.advance(time, is_idle);
    let is_wanted = match is_idle {
        true => sees_whole_host() && !task.has_on_kernel_stack(interrupted.sp),
        false => task.is_current_in_scope(),
    };
    if is_wanted && task.is_current_dropped() {
        maps::count(counter::DROPPED_SAMPLES);
    } else if is_wanted && let Some(scratch) = Scratch::of(Context::Timer) {
        scratch.describe(Kind::Cpu, task, time);
        let periods = ticks.charge(task, scratch.header.tid);
        *scratch.header.payload_mut() = CpuSample { periods };
        if is_idle {
            scratch.header.stack.ending = Ending::Interrupt;
        }
        let hook = Hook::perf_event(core::ptr::from_ref(interrupted).cast_mut().cast());
        if !scratch.send_with_stack(task, hook, KernelFrames::Taken) {
            lost::count(&scratch.header, periods, &[periods, 0, 0, 0]);
        }
    }
    0
}

#[inline(always)]
fn sees_whole_host() -> bool {
    setting!(scope) == scope::HOST && task::is_in_first_pid_namespace()
}
