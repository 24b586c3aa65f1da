//! Reading the kernel's `task_struct`.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{
    bpf_current_task_under_cgroup, bpf_get_current_cgroup_id, bpf_get_current_pid_tgid,
    bpf_get_current_task_btf, bpf_probe_read_kernel, bpf_task_pt_regs,
};
use rootward_ebpf::arch::{SavedRegisters, USER_32_BIT_CODE_SEGMENT, saved};
use rootward_ebpf::record::Image;
use rootward_ebpf::runtime::tables::ExecutableKey;
use rootward_ebpf::settings::{PidNamespace, scope};

use crate::maps::{self, CGROUP, DROPPED, PID_NAMESPACE, setting};

const PF_KTHREAD: u32 = 0x0020_0000;

/// A pointer whose type the verifier knows, so that its fields can be loaded without a helper.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Task(pub *mut u8);

/// Zero if the address is bad.
#[inline(always)]
pub fn read<T>(base: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let address = base.wrapping_add(offset.into());
    // SAFETY: the helper checks the source and always fills the value. `T` is only ever an integer.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

/// The number that a `struct pid` has in the agent's namespace, or 0 if it is outside.
#[inline(always)]
fn number(pid: u64) -> u32 {
    let Some(ours) = maps::value(&PID_NAMESPACE, 0) else { return 0 };
    let upid = upid(pid, ours.level);
    let is_inside = u64::from(read::<u32>(pid, setting!(offsets.pid_level))) >= ours.level
        && read::<u64>(upid, setting!(offsets.upid_ns)) == ours.address;
    if is_inside { read(upid, 0) } else { 0 }
}

#[inline(always)]
fn upid(pid: u64, level: u64) -> u64 {
    let numbers = pid.wrapping_add(setting!(offsets.pid_numbers).into());
    numbers.wrapping_add(level.wrapping_mul(setting!(offsets.upid_size).into()))
}

/// For a task that a raw tracepoint passes as a bare number.
#[inline(always)]
pub fn pid_of_untyped(task: u64) -> u32 {
    let leader = read(task, setting!(offsets.task_group_leader));
    number(read(leader, setting!(offsets.task_thread_pid)))
}

/// Likewise. Zero for one of the kernel's threads.
#[inline(always)]
pub fn user_tid_of_untyped(task: u64) -> u32 {
    let is_kernel_thread = read::<u32>(task, setting!(offsets.task_flags)) & PF_KTHREAD != 0;
    if is_kernel_thread { 0 } else { number(read(task, setting!(offsets.task_thread_pid))) }
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no arguments.
        Self(unsafe { bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    fn field<T>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the load against the kernel's own type.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    fn leader(self) -> Self {
        self.field(setting!(offsets.task_group_leader))
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.leader().tid()
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        number(read(self.address(), setting!(offsets.task_thread_pid)))
    }

    #[inline(always)]
    pub fn pid_namespace(self) -> PidNamespace {
        let pid = read(self.address(), setting!(offsets.task_thread_pid));
        let level = read::<u32>(pid, setting!(offsets.pid_level)).into();
        PidNamespace { address: read(upid(pid, level), setting!(offsets.upid_ns)), level }
    }

    /// Only for the current task. This runs for every thread of the host, so it is kept short.
    #[inline(always)]
    pub fn is_current_in_scope(self) -> bool {
        if setting!(scope) == scope::CGROUP && !is_current_in_cgroups() {
            return false;
        }
        let pid = self.current_pid();
        if setting!(scope) == scope::TARGET_PIDS { is_target(pid) } else { pid != 0 }
    }

    #[inline(always)]
    fn current_pid(self) -> u32 {
        match is_in_first_pid_namespace() {
            // SAFETY: the helper has no arguments.
            true => (unsafe { bpf_get_current_pid_tgid() } >> 32) as _,
            false => self.pid(),
        }
    }

    /// Whether the agent has found that a rule drops the current task's process.
    #[inline(always)]
    pub fn is_current_dropped(self) -> bool {
        setting!(scope) != scope::TARGET_PIDS && find_dropped() != 0
    }

    #[inline(always)]
    pub fn is_current_kept(self) -> bool {
        self.is_current_in_scope() && !self.is_current_dropped()
    }

    #[inline(always)]
    pub fn image(self) -> Image {
        Image {
            start_time: self.leader().field(setting!(offsets.task_start_time)),
            exec_count: self.field(setting!(offsets.task_self_exec_id)),
        }
    }

    #[inline(always)]
    pub fn copy_name(self, name: &mut [u8; 16]) {
        let comm = self.address().wrapping_add(setting!(offsets.task_comm).into());
        // SAFETY: the helper checks the source, and the size is the buffer's.
        unsafe { bpf_probe_read_kernel(name.as_mut_ptr().cast(), 16, comm as _) };
    }

    #[inline(always)]
    pub fn copy_user_registers(self, registers: &mut SavedRegisters) {
        let size = size_of::<SavedRegisters>() as u32;
        // SAFETY: the helper checks the source, and the size is the buffer's.
        unsafe {
            let source = bpf_task_pt_regs(self.0.cast());
            bpf_probe_read_kernel(core::ptr::from_mut(registers).cast(), size, source as _);
        }
    }

    #[inline(always)]
    pub fn is_in_syscall(self) -> bool {
        self.user_register(saved::SYSCALL) as i64 >= 0
    }

    /// `position` is one of [`saved`].
    #[inline(always)]
    pub fn user_register(self, position: usize) -> u64 {
        // SAFETY: the task's type is known to the verifier.
        read(unsafe { bpf_task_pt_regs(self.0.cast()) } as u64, position as u32 * 8)
    }

    #[inline(always)]
    pub fn is_32_bit(self) -> bool {
        self.user_register(saved::CS) as u16 == USER_32_BIT_CODE_SEGMENT
    }

    /// Interrupt handlers run on a stack of their CPU's, and not on the task's.
    #[inline(always)]
    pub fn has_on_kernel_stack(self, sp: u64) -> bool {
        // SAFETY: the task's type is known to the verifier.
        let top = unsafe { bpf_task_pt_regs(self.0.cast()) } as u64;
        (read(self.address(), setting!(offsets.task_stack))..=top).contains(&sp)
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.field::<u32>(setting!(offsets.task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        const PF_EXITING: u32 = 0x4;
        self.field::<u32>(setting!(offsets.task_flags)) & PF_EXITING != 0
    }

    #[inline(always)]
    fn bit(self, position: u32) -> u8 {
        read::<u8>(self.address(), position / 8) >> (position % 8) & 1
    }

    #[inline(always)]
    pub fn is_in_exec(self) -> bool {
        self.bit(setting!(offsets.task_in_execve_bit)) != 0
    }

    #[inline(always)]
    pub fn in_io_wait(self) -> u8 {
        self.bit(setting!(offsets.task_in_iowait_bit))
    }

    /// Nanoseconds on a CPU, as of the scheduler's last look.
    #[inline(always)]
    pub fn runtime(self) -> u64 {
        self.field(setting!(offsets.task_runtime))
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        self.field(setting!(offsets.task_state))
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        read::<u8>(self.address(), setting!(offsets.task_on_cpu)) != 0
    }

    #[inline(always)]
    fn alternate_stack(self) -> (u64, u64) {
        (
            self.field(setting!(offsets.task_sas_ss_sp)),
            self.field(setting!(offsets.task_sas_ss_size)),
        )
    }

    #[inline(always)]
    pub fn is_on_alternate_stack(self, sp: u64) -> bool {
        let (start, size) = self.alternate_stack();
        sp.wrapping_sub(start) < size
    }

    /// How many bytes of stack lie above `sp`, going by the nearest known top: that of the main
    /// thread's stack, of the alternate stack, or the thread's control block, which libc puts there.
    #[inline(always)]
    pub fn bytes_to_stack_top(self, sp: u64) -> u64 {
        let main = self.stack_start();
        let thread = read(self.address(), setting!(offsets.task_fsbase));
        if self.is_on_alternate_stack(sp) {
            let (start, size) = self.alternate_stack();
            return start.wrapping_add(size).wrapping_sub(sp);
        }
        u64::wrapping_sub(main, sp).min(u64::wrapping_sub(thread, sp))
    }

    /// The top of the main thread's stack.
    #[inline(always)]
    pub fn stack_start(self) -> u64 {
        read(read(self.address(), setting!(offsets.task_mm)), setting!(offsets.mm_start_stack))
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        self.field(setting!(offsets.task_fsbase))
    }

    /// Where the executable's code begins.
    #[inline(always)]
    pub fn code_start(self) -> u64 {
        read(read(self.address(), setting!(offsets.task_mm)), setting!(offsets.mm_start_code))
    }

    #[inline(always)]
    pub fn executable(self) -> ExecutableKey {
        let file =
            read(read(self.address(), setting!(offsets.task_mm)), setting!(offsets.mm_exe_file));
        let inode = read(file, setting!(offsets.file_inode));
        ExecutableKey::new(
            read(inode, setting!(offsets.inode_number)),
            read(inode, setting!(offsets.inode_size)),
        )
    }

    /// Zero unless `descriptor` is open.
    #[inline(always)]
    pub fn file_mode(self, descriptor: u64) -> u16 {
        let files = read(self.address(), setting!(offsets.task_files));
        let table = read(files, setting!(offsets.files_fdt));
        if descriptor >= read::<u32>(table, setting!(offsets.fdtable_max_fds)).into() {
            return 0;
        }
        let file = read(read(table, setting!(offsets.fdtable_fd)), descriptor as u32 * 8);
        read(read(file, setting!(offsets.file_inode)), setting!(offsets.inode_mode))
    }
}

/// Exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_dropped() -> u32 {
    let task = Task::current();
    let Some(dropped) = DROPPED.get_ptr(task.current_pid()) else { return 0 };
    // SAFETY: the helper has no arguments, and the map's memory is never freed.
    unsafe { *dropped == task.image().in_cgroup(bpf_get_current_cgroup_id()) }.into()
}

#[inline(always)]
pub fn is_target(pid: u32) -> bool {
    maps::target_flag(pid).is_some_and(|flag| *flag != 0)
}

/// Whether the agent is.
#[inline(always)]
pub fn is_in_first_pid_namespace() -> bool {
    maps::value(&PID_NAMESPACE, 0).is_some_and(|namespace| namespace.level == 0)
}

#[inline(always)]
fn is_current_in_cgroups() -> bool {
    for index in 0..rootward_ebpf::settings::MAX_CGROUPS as u32 {
        // SAFETY: the map is one of cgroups. The first empty entry gives an error.
        match unsafe { bpf_current_task_under_cgroup(maps::raw(&CGROUP), index) } {
            0 => {}
            answer => return answer == 1,
        }
    }
    false
}
