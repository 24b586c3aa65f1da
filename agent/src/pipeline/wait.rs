//! Why a thread is blocked, as the labels `wait` and `syscall` tell it.

use rootward_ebpf::record::{Header, OffCpu};

use crate::arch::syscall::{self, Syscall, WaitsFor};
use crate::profile::contract::wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub kind: &'static str,
    pub syscall: Option<Syscall>,
}

impl Wait {
    pub fn of(header: &Header, off_cpu: &OffCpu) -> Self {
        const UNINTERRUPTIBLE: u32 = 2;
        let syscall = syscall::of(header);
        let kind = match syscall.map(syscall::waits_for) {
            Some(WaitsFor::Lock) => wait::LOCK,
            Some(WaitsFor::Timer) => wait::SLEEP,
            Some(WaitsFor::Events) => wait::POLL,
            _ if off_cpu.in_io_wait != 0 => wait::DISK,
            Some(WaitsFor::Network) => wait::NET,
            Some(WaitsFor::Disk) => wait::DISK,
            Some(WaitsFor::Descriptor) => match u32::from(off_cpu.file_mode) & libc::S_IFMT {
                libc::S_IFSOCK => wait::NET,
                libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR => wait::DISK,
                _ => wait::OTHER,
            },
            // Outside a system call, only a page fault sleeps like this.
            None if off_cpu.state & UNINTERRUPTIBLE != 0 => wait::DISK,
            _ => wait::OTHER,
        };
        Self { kind, syscall }
    }
}

#[cfg(test)]
mod tests {
    use rootward_ebpf::record::Ending;

    use super::*;

    #[test]
    fn a_32_bit_call_is_not_named_from_the_64_bit_table() {
        let wait = |ending| {
            let mut header: Header = bytemuck::Zeroable::zeroed();
            (header.syscall, header.stack.ending) = (162, ending);
            Wait::of(&header, &OffCpu::default())
        };
        assert_eq!(wait(Ending::Root), Wait { kind: "disk", syscall: Some(Syscall::sync) });
        assert_eq!(wait(Ending::Compat32Bit), Wait { kind: "other", syscall: None });
    }
}
