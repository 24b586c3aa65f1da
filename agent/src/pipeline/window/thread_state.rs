//! Where a thread was last seen, for `rootward stacks`.

use rootward_ebpf::record::Header;

use crate::arch::syscall::{self, Syscall};
use crate::pipeline::labels::thread_name;
use crate::profile::StackId;
use crate::sampler::{Payload, Record};

pub struct ThreadState {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub state: &'static str,
    pub syscall: Option<Syscall>,
    pub syscall_argument: u64,
    pub stack: StackId,
}

impl ThreadState {
    pub(in crate::pipeline) fn new(record: &Record, stack: StackId) -> Self {
        let state = match record.payload {
            Payload::OffCpu(off_cpu) if off_cpu.woken_at == 0 => match off_cpu.state {
                state if state & 0x4 != 0 => "stopped",
                state if state & 0x8 != 0 => "traced",
                state if state & 0x2 != 0 => "uninterruptible",
                _ => "sleeping",
            },
            _ => "running",
        };
        let Header { pid, tid, syscall_argument, thread_name: name, .. } = *record.header;
        let (name, syscall) = (thread_name(&name).into_owned(), syscall::of(record.header));
        Self { pid, tid, name, state, syscall, syscall_argument, stack }
    }
}
