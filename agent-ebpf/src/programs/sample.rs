//! Building one record and sending it.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{
    bpf_get_current_cgroup_id, bpf_get_smp_processor_id, bpf_get_stack, bpf_ktime_get_ns,
    bpf_ringbuf_output, bpf_ringbuf_query,
};
use rootward_ebpf::arch::{SavedRegisters, register};
use rootward_ebpf::record::{Ending, Header, IpSource, Kind, MAX_KERNEL_FRAMES, MAX_WALKED_FRAMES};

use crate::copy::{CopyBudget, send_with_copy};
use crate::maps::{self, RECORDS, SCRATCH, fresh, setting};
use crate::runtime::Hook;
use crate::task::Task;
use crate::walker::Walk;

/// The timer can interrupt the scheduler's hook, so each has its own scratch space.
pub enum Context {
    Timer,
    Scheduler,
}

#[derive(Clone, Copy)]
pub enum KernelFrames {
    Taken,
    LeftOut,
}

#[repr(C)]
pub struct Scratch {
    pub header: Header,
    /// The kernel's frames, and right after them the user's.
    pub frames: [u64; MAX_KERNEL_FRAMES + MAX_WALKED_FRAMES],
    pub entry_registers: SavedRegisters,
    pub walk: Walk,
    pub budget: CopyBudget,
    /// Set when later samples will suffer until the agent has seen this one.
    pub is_urgent: u64,
    pub last_wake: u64,
    /// Set while a JVM's frames wait for the agent to name them.
    pub has_new_notes: u64,
    /// Set by a program that has walked the stack for the hook.
    pub is_walked: u64,
    /// Its own place in the map.
    pub slot: u32,
}

pub const MAX_HEAD_BYTES: u64 = core::mem::offset_of!(Scratch, entry_registers) as u64;
pub const MIN_NANOS_BETWEEN_WAKES: u64 = 500_000;

impl Scratch {
    #[inline(always)]
    pub fn of(context: Context) -> Option<&'static mut Self> {
        Self::at(context as u32 * setting!(cpus) + cpu())
    }

    #[inline(always)]
    pub fn at(slot: u32) -> Option<&'static mut Self> {
        let scratch = maps::value(&SCRATCH, slot)?;
        scratch.slot = slot;
        Some(scratch)
    }

    /// Fills in who the current thread is and where it entered the kernel. Not inlined: the
    /// verifier refuses the call of a runtime's walker from a hook with over 224 bytes of stack.
    #[inline(never)]
    pub fn describe(&mut self, kind: Kind, task: Task, time: u64) {
        task.copy_user_registers(&mut self.entry_registers);
        describe(&mut self.header, kind, task, &self.entry_registers, time);
        // SAFETY: the helper has no arguments.
        self.header.cgroup_id = unsafe { bpf_get_current_cgroup_id() };
        self.is_urgent = 0;
    }

    /// False if the ring has no room.
    #[inline(always)]
    #[must_use]
    pub fn send_with_stack(&mut self, task: Task, hook: Hook, kernel: KernelFrames) -> bool {
        self.read_span(task, hook);
        self.send_runtime_frames(task, hook);
        let size = (MAX_KERNEL_FRAMES * 8) as u32;
        let bytes = match kernel {
            KernelFrames::LeftOut => 0,
            // SAFETY: the context is the program's own, and the buffer is larger than `size`.
            KernelFrames::Taken => unsafe {
                bpf_get_stack(hook.context, self.frames.as_mut_ptr().cast(), size, 0)
            },
        };
        self.header.sections.kernel_frames = (bytes.max(0) / 8) as u16;
        if setting!(walks) != 0 && fresh(&self.header.stack.ending) == Ending::HandedOver {
            self.walk(task, hook);
        }
        if fresh(&self.header.stack.ending) == Ending::HandedOver && send_with_copy(self.slot) != 0
        {
            return true;
        }
        (self.header.sections.pages, self.budget.streak) = (0, 0);
        let flags = self.wake_flag();
        let bytes = self.head_bytes().min(MAX_HEAD_BYTES);
        // SAFETY: the header and the frames lie together, and take at most `MAX_HEAD_BYTES`.
        unsafe { bpf_ringbuf_output(maps::raw(&RECORDS), self.head(), bytes, flags) == 0 }
    }

    #[inline(always)]
    pub fn head(&mut self) -> *mut c_void {
        ptr::from_mut(self).cast()
    }

    #[inline(always)]
    pub fn head_bytes(&self) -> u64 {
        let frames = u64::from(fresh(&self.header.sections.kernel_frames))
            + u64::from(fresh(&self.header.sections.user_frames));
        size_of::<Header>() as u64 + frames * 8
    }

    /// The agent reads on a timer, unless it is needed now or the ring is filling up.
    #[inline(always)]
    pub fn wake_flag(&mut self) -> u64 {
        let is_needed = fresh(&self.is_urgent) != 0 || ring_fill() > setting!(ring_bytes) / 4;
        if !is_needed || self.header.time.wrapping_sub(self.last_wake) < MIN_NANOS_BETWEEN_WAKES {
            return BPF_RB_NO_WAKEUP.into();
        }
        self.last_wake = self.header.time;
        BPF_RB_FORCE_WAKEUP.into()
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn ring_fill() -> u32 {
    // SAFETY: the map is a ring buffer.
    unsafe { bpf_ringbuf_query(maps::raw(&RECORDS), BPF_RB_AVAIL_DATA.into()) as u32 }
}

#[inline(always)]
pub fn describe(header: &mut Header, kind: Kind, task: Task, entry: &SavedRegisters, time: u64) {
    header.kind = kind;
    header.cpu = cpu();
    header.time = time;
    header.pid = task.pid();
    header.tid = task.tid();
    header.image = task.image();
    task.copy_name(&mut header.thread_name);
    header.thread_pointer = task.thread_pointer();
    header.syscall = entry.syscall;
    header.syscall_argument = entry.first_argument();
    header.span.serial = 0;
    header.stack.leaf_sp = entry.sp;
    header.stack.registers = entry.by_dwarf_number();
    header.stack.known_registers = register::ALL;
    header.stack.ip_source = IpSource::Interrupted;
    header.sections.user_frames = 0;
    header.sections.pages = 0;
    // The kernel's workers inside a process, such as io_uring's, have no user stack either.
    header.stack.ending = if task.is_kernel_thread() || entry.sp == 0 {
        Ending::KernelThread
    } else if task.is_exiting() {
        Ending::Exiting
    } else if task.is_in_exec() {
        Ending::InExec
    } else if entry.is_32_bit() {
        Ending::Compat32Bit
    } else {
        Ending::HandedOver
    };
}
