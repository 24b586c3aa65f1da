//! Time off the CPU. The scheduler's hooks only note times; whether a stack is worth walking is
//! decided when the thread runs again, since its user stack has not changed meanwhile.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::helpers::generated::{bpf_get_prandom_u32, bpf_get_task_stack, bpf_seq_write};
use rootward_ebpf::arch::SavedRegisters;
use rootward_ebpf::record::{Amounts, Header, Kind, MAX_KERNEL_FRAMES, OffCpu, Wakeup, counter};
use rootward_ebpf::settings::scope;

use crate::lost;
use crate::maps::{self, ONLY_IF_NEW, SNAPSHOT, THREADS, fresh, setting};
use crate::runtime::Hook;
use crate::sample::{self, Context, KernelFrames, Scratch, now};
use crate::task::{self, Task};

const TASK_RUNNING: u32 = 0;
const TASK_DEAD: u32 = 0x80;
/// Shorter waits get no waker: a stack for each would slow down a busy lock.
const MIN_NANOS_FOR_WAKER: u64 = 1_000_000;

#[derive(Default)]
#[repr(C)]
pub struct Thread {
    /// Zero while the thread runs.
    out_at: u64,
    woken_at: u64,
    /// When the scheduler last chose it. From there on the kernel counts the time as the thread's.
    in_at: u64,
    /// Nanoseconds of short times off the CPU since the last one that was reported.
    unreported: u64,
    /// When the agent last saw it off the CPU, or 0. The agent then waits to hear of its return.
    listed_at: u64,
    /// Where the last call to wake it lay on the waker's kernel stack. The verifier takes that for a
    /// number only once it has been through a map.
    waker_sp: u64,
    state: u32,
    has_waker: u32,
}

#[repr(C)]
pub struct Snapshot {
    header: Header,
    kernel_frames: [u64; MAX_KERNEL_FRAMES],
    registers: SavedRegisters,
}

#[inline(always)]
fn find(task: u64) -> Option<&'static mut Thread> {
    // SAFETY: the scheduler orders the hooks of one thread, and the map's memory is never freed.
    THREADS.get_ptr_mut(task).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
fn find_or_add(task: u64) -> Option<&'static mut Thread> {
    find(task).or_else(|| {
        // A random start makes the sampling fair to threads that never wait for long in all.
        // SAFETY: the helper has no arguments.
        let start = unsafe { bpf_get_prandom_u32() }.checked_rem(setting!(long_off_cpu))?;
        let thread = Thread { unreported: start.into(), ..Thread::default() };
        let _ = THREADS.insert(task, thread, ONLY_IF_NEW);
        find(task).or_else(|| {
            maps::count(counter::TOO_MANY_THREADS);
            None
        })
    })
}

impl Thread {
    #[inline(always)]
    fn leave(&mut self, state: u32, now: u64) {
        self.out_at = now;
        self.woken_at = if state == TASK_RUNNING { self.out_at } else { 0 };
        self.state = state;
        self.listed_at = 0;
        self.has_waker = 0;
    }

    /// How many nanoseconds a time of `length` stands for: 0 for just itself, none if it is
    /// left out.
    #[inline(always)]
    fn weigh(&mut self, length: u64) -> Option<u64> {
        let long = setting!(long_off_cpu).into();
        if length >= long || self.listed_at != 0 {
            return Some(0);
        }
        self.unreported += length;
        self.unreported = self.unreported.checked_sub(long)?;
        Some(long)
    }

    /// Whether [`Self::weigh`] will keep a time that is at least this long.
    #[inline(always)]
    fn will_report(&self, length: u64) -> bool {
        self.listed_at != 0 || self.unreported + length >= setting!(long_off_cpu).into()
    }

    #[inline(always)]
    fn report(&self, task: Task, stands_for: u64, header: &mut Header) {
        let file_mode = task.file_mode(header.syscall_argument);
        let Self { out_at, woken_at, state, .. } = *self;
        let (in_io_wait, has_waker) = (task.in_io_wait(), self.has_waker as u8);
        *header.payload_mut() =
            OffCpu { out_at, woken_at, stands_for, file_mode, in_io_wait, has_waker, state };
    }

    /// What the agent has yet to hear of a time off the CPU that ends `now`.
    #[inline(always)]
    fn amounts(&self, stands_for: u64, now: u64) -> Amounts {
        let start = self.out_at.max(self.listed_at).min(now);
        let woken_at = if self.woken_at == 0 { now } else { self.woken_at.max(start).min(now) };
        let (blocked, length) = (woken_at - start, (now - start).max(1));
        let is_new_wait = u64::from(blocked != 0 && self.listed_at == 0);
        if stands_for == 0 {
            return [blocked, is_new_wait, now - woken_at, 0];
        }
        let blocked = stands_for.wrapping_mul(blocked) / length;
        [blocked, is_new_wait * stands_for / length, stands_for.wrapping_sub(blocked), 0]
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_switch")]
extern "C" fn on_switch(arguments: &[u64; 3]) -> u32 {
    let (is_preempted, leaving) = (arguments[0] as u8 != 0, arguments[1]);
    let in_at = find(arguments[2]).map(|arriving| {
        arriving.in_at = now();
        arriving.in_at
    });
    let task = Task::current();
    let state = if is_preempted { TASK_RUNNING } else { task.state() };
    if state & TASK_DEAD != 0 {
        let _ = THREADS.remove(leaving);
    } else if task.is_current_kept()
        && (state != TASK_RUNNING || setting!(wants_delays) != 0)
        && let Some(thread) = find_or_add(leaving)
    {
        thread.leave(state, in_at.unwrap_or_else(now));
    }
    0
}

/// Unlike `sched_wakeup`, this always runs on the waker's CPU.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_waking")]
extern "C" fn on_waking(arguments: &[u64; 1]) -> u32 {
    send_waker(arguments);
    0
}

#[inline(always)]
fn send_waker(arguments: &[u64; 1]) -> Option<()> {
    let thread = find(arguments[0]).filter(|it| it.out_at != 0 && it.woken_at == 0)?;
    let (task, out_at, now) = (Task::current(), thread.out_at, now());
    let length = now.saturating_sub(out_at);
    if length < MIN_NANOS_FOR_WAKER || !thread.will_report(length) {
        return None;
    }
    // A thread that is interrupted only lends its CPU. In the kernel the interrupt then has a stack
    // of its own, and in user code the thread is in no system call.
    let context = ptr::from_ref(arguments).cast_mut().cast::<c_void>();
    thread.waker_sp = context as u64;
    let is_itself = task.has_on_kernel_stack(fresh(&thread.waker_sp)) && !task.is_kernel_thread();
    if !is_itself || !task.is_current_kept() {
        return None;
    }
    let tid = task::user_tid_of_untyped(arguments[0]);
    let scratch = Scratch::of(Context::Scheduler).filter(|_| tid != 0 && task.is_in_syscall())?;
    thread.has_waker = 1;
    // The samples themselves matter more.
    if sample::ring_fill() < setting!(ring_bytes) / 2 {
        scratch.describe(Kind::Wakeup, task, now);
        *scratch.header.payload_mut() = Wakeup { out_at, tid, padding: 0 };
        let _ = scratch.send_with_stack(task, Hook::raw_tracepoint(context), KernelFrames::Taken);
    }
    Some(())
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_wakeup")]
extern "C" fn on_wakeup(arguments: &[u64; 1]) -> u32 {
    if let Some(thread) = find(arguments[0])
        && thread.woken_at == 0
    {
        thread.woken_at = now();
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_wakeup_new")]
extern "C" fn on_new_thread(arguments: &[u64; 1]) -> u32 {
    if Task::current().is_current_in_scope()
        && let Some(thread) = find_or_add(arguments[0])
    {
        thread.leave(TASK_RUNNING, now());
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/sched_exit_tp")]
extern "C" fn on_resume(context: *mut c_void) -> u32 {
    resume(Hook::raw_tracepoint(context));
    0
}

/// For kernels without the tracepoint.
#[unsafe(no_mangle)]
#[unsafe(link_section = "kprobe")]
extern "C" fn on_resume_kprobe(context: *mut c_void) -> u32 {
    resume(Hook::kprobe(context));
    0
}

#[inline(always)]
fn resume(hook: Hook) {
    let task = Task::current();
    let Some(thread) = find(task.address()).filter(|thread| thread.out_at != 0) else { return };
    let now = thread.in_at.max(thread.out_at);
    if let Some(stands_for) = thread.weigh(now - thread.out_at)
        && task.is_current_kept()
        && let Some(scratch) = Scratch::of(Context::Scheduler)
    {
        scratch.describe(Kind::OffCpu, task, now);
        thread.report(task, stands_for, &mut scratch.header);
        if !scratch.send_with_stack(task, hook, KernelFrames::Taken) && !task.is_kernel_thread() {
            lost::count(&scratch.header, 1, &thread.amounts(stands_for, now));
        }
    }
    thread.out_at = 0;
}

/// The kernel's `bpf_iter__task`.
#[repr(C)]
struct Iteration {
    /// Points to a structure that begins with the file being read.
    meta: *const *mut c_void,
    task: Task,
}

/// Run by the agent: writes a header and the kernel frames of each thread that is off the CPU now,
/// and starts the clock for those that left it before we came. The agent checks a cgroup's bounds.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn list_off_cpu(iteration: &Iteration) -> u32 {
    let task = iteration.task;
    if task.0.is_null() || task.is_on_cpu() || task.state() & TASK_DEAD != 0 {
        return 0;
    }
    if setting!(scope) != scope::HOST && !task::is_target(task.pid()) {
        return 0;
    }
    let (Some(thread), Some(snapshot)) = (find_or_add(task.address()), maps::value(&SNAPSHOT, 0))
    else {
        return 0;
    };
    if thread.out_at == 0 {
        thread.leave(task.state(), now());
        if task.is_on_cpu() {
            thread.out_at = 0;
            return 0;
        }
    }
    let time = now();
    thread.listed_at = time;
    let Snapshot { header, kernel_frames, registers } = snapshot;
    task.copy_user_registers(registers);
    sample::describe(header, Kind::OffCpu, task, registers, time);
    thread.report(task, 0, header);
    let capacity = size_of_val(kernel_frames) as u32;
    // SAFETY: the sizes are those of the buffers, and the frames follow the header.
    unsafe {
        let bytes =
            bpf_get_task_stack(task.0.cast(), kernel_frames.as_mut_ptr().cast(), capacity, 0);
        let bytes = bytes.clamp(0, capacity.into()) as u32;
        header.sections.kernel_frames = (bytes / 8) as u16;
        // The thread may have resumed on another CPU meanwhile, and then all of this is torn.
        let out_at = header.payload_mut::<OffCpu>().out_at;
        if out_at == 0 || fresh(&thread.out_at) != out_at {
            return 0;
        }
        let record = ptr::from_ref(snapshot).cast();
        bpf_seq_write((*iteration.meta).cast(), record, size_of::<Header>() as u32 + bytes);
    }
    0
}
