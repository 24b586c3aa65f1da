//! System calls by number, and what each may wait for.

use rootward_ebpf::record::{Ending, Header};
pub use syscalls::Sysno as Syscall;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitsFor {
    Lock,
    Timer,
    Events,
    Network,
    Disk,
    /// Whatever the descriptor in its first argument is.
    Descriptor,
    Other,
}

/// The one that a record's thread is in.
pub fn of(header: &Header) -> Option<Syscall> {
    // A 32-bit process has other numbers for its calls.
    let has_our_numbers = header.stack.ending != Ending::Compat32Bit;
    Syscall::new(header.syscall.try_into().ok()?).filter(|_| has_our_numbers)
}

pub fn waits_for(call: Syscall) -> WaitsFor {
    use Syscall::*;
    match call {
        futex | futex_waitv | futex_wait | flock | fcntl | semop | semtimedop => WaitsFor::Lock,
        nanosleep | clock_nanosleep | pause | rt_sigsuspend | rt_sigtimedwait => WaitsFor::Timer,
        poll | ppoll | select | pselect6 | epoll_wait | epoll_pwait | epoll_pwait2
        | io_uring_enter | io_getevents | io_pgetevents => WaitsFor::Events,
        accept | accept4 | connect | recvfrom | recvmsg | recvmmsg | sendto | sendmsg
        | sendmmsg => WaitsFor::Network,
        fsync | fdatasync | sync | syncfs | sync_file_range | msync | fallocate => WaitsFor::Disk,
        read | readv | pread64 | preadv | preadv2 | write | writev | pwrite64 | pwritev
        | pwritev2 | sendfile | splice | copy_file_range | getdents64 => WaitsFor::Descriptor,
        _ => WaitsFor::Other,
    }
}

pub fn is_futex(call: Syscall) -> bool {
    matches!(call, Syscall::futex | Syscall::futex_waitv | Syscall::futex_wait)
}

pub fn only_waits_for_work(call: Syscall) -> bool {
    use Syscall::*;
    matches!(call, accept | accept4 | pause | rt_sigsuspend | rt_sigtimedwait)
}

/// Whether a thread with nothing to do could be in it.
pub fn may_wait_for_work(call: Syscall) -> bool {
    use Syscall::*;
    is_futex(call)
        || matches!(waits_for(call), WaitsFor::Timer | WaitsFor::Events)
        || matches!(call, read | readv | recvfrom | recvmsg | recvmmsg | msgrcv | mq_timedreceive)
        || matches!(call, wait4 | waitid | ioctl | restart_syscall)
}
