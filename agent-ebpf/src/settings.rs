//! What the agent tells the programs before it loads them. The verifier sees these as constants,
//! and so skips the code that they turn off.

use bytemuck::{Pod, Zeroable};

use crate::probe::ProbeSettings;
use crate::tables::TableSizes;

pub mod scope {
    pub const TARGET_PIDS: u32 = 0;
    pub const CGROUP: u32 = 1;
    pub const HOST: u32 = 2;
}

/// How many cgroups can be sampled at once.
pub const MAX_CGROUPS: usize = 16;

/// The map of target pids has one byte for each pid, in values of this size.
pub const PIDS_PER_VALUE: u32 = 4096;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub scope: u32,
    pub has_bpf_loop: u32,
    /// Whether the kernel walks stacks, which takes `bpf_loop`. Otherwise it copies every one.
    pub walks: u32,
    /// Whether the frames of runtimes are read, which takes `bpf_loop`.
    pub reads_runtimes: u32,
    /// Nanoseconds between the timer's ticks.
    pub period: u32,
    pub max_depth: u32,
    /// One in so many stacks is walked past `max_depth`, as a check on repair. 0 for none.
    pub check_one_in: u32,
    pub cpus: u32,
    pub ring_bytes: u32,
    /// Times off the CPU below this many nanoseconds are sampled.
    pub long_off_cpu: u32,
    /// Whether a time off the CPU that is all run-queue delay is wanted.
    pub wants_delays: u32,
    /// For the keys of guessed rules.
    pub seed: u32,
    pub sizes: TableSizes,
    pub offsets: Offsets,
    pub probes: ProbeSettings,
}

/// Positions in the kernel's structures, from its BTF. In bytes, unless named as a bit.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_runtime: u32,
    pub task_stack: u32,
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
    pub mm_start_code: u32,
    pub mm_exe_file: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub files_fdt: u32,
    pub fdtable_max_fds: u32,
    pub fdtable_fd: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
    pub inode_number: u32,
    pub inode_size: u32,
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
