//! What the agent tells the programs before it loads them. The verifier sees these as constants,
//! and so skips the code that they turn off.

use bytemuck::{Pod, Zeroable};

pub mod scope {
    pub const MARKED_PROCESSES: u32 = 0;
    pub const CGROUP: u32 = 1;
    pub const HOST: u32 = 2;
}

/// The map of marks has one byte for each pid, in values of this size.
pub const MARKS_PER_VALUE: u32 = 4096;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub scope: u32,
    /// 0 where the kernel has no `bpf_loop`.
    pub walks: u32,
    pub max_depth: u32,
    /// One in so many stacks is walked past `max_depth`, as a check on repair. 0 for none.
    pub check_one_in: u32,
    pub cpus: u32,
    pub ring_bytes: u32,
    /// Absences below this many nanoseconds are sampled.
    pub long_absence: u32,
    /// Whether an absence that is all run-queue delay is wanted.
    pub wants_delays: u32,
    pub offsets: Offsets,
}

/// Positions in the kernel's structures, from its BTF. In bytes, unless named as a bit.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_mm: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_start_time: u32,
    pub task_self_exec_id: u32,
    pub task_comm: u32,
    pub task_files: u32,
    pub task_fsbase: u32,
    pub task_sas_ss_sp: u32,
    pub task_sas_ss_size: u32,
    pub task_in_execve_bit: u32,
    pub task_in_iowait_bit: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub files_fdt: u32,
    pub fdtable_max_fds: u32,
    pub fdtable_fd: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
}

/// The agent's pid namespace, in which all pids are given.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PidNamespace {
    pub address: u64,
    pub level: u64,
}

/// Where the kernel writes the name of one of its functions.
pub type SymbolText = [u8; 256];
