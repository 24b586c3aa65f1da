//! What a time off the CPU was spent on, and how much of it falls in a window.

use rootward_ebpf::record::{Header, ending};
use syscalls::Sysno;

use super::tally::Weights;

/// Why a thread is blocked, as the labels `wait` and `syscall` tell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    pub kind: &'static str,
    pub syscall: Option<Sysno>,
}

pub fn syscall_of(header: &Header) -> Option<Sysno> {
    // A 32-bit process has other numbers for its calls.
    Sysno::new(header.syscall.try_into().ok()?).filter(|_| header.ending != ending::COMPAT_32_BIT)
}

impl Wait {
    pub fn of(header: &Header) -> Self {
        use Sysno::*;
        const UNINTERRUPTIBLE: u32 = 2;
        let (syscall, absence) = (syscall_of(header), &header.absence);
        let kind = match syscall {
            Some(futex | futex_waitv | futex_wait | flock | fcntl | semop | semtimedop) => "lock",
            Some(nanosleep | clock_nanosleep | pause | rt_sigsuspend | rt_sigtimedwait) => "sleep",
            Some(poll | ppoll | select | pselect6 | epoll_wait | epoll_pwait | epoll_pwait2) => {
                "poll"
            }
            Some(io_uring_enter | io_getevents | io_pgetevents) => "poll",
            _ if absence.in_io_wait != 0 => "disk",
            Some(accept | accept4 | connect | recvfrom | recvmsg | recvmmsg) => "net",
            Some(sendto | sendmsg | sendmmsg) => "net",
            Some(fsync | fdatasync | sync | syncfs | sync_file_range | msync | fallocate) => "disk",
            Some(
                read | readv | pread64 | preadv | preadv2 | write | writev | pwrite64 | pwritev
                | pwritev2 | sendfile | splice | copy_file_range | getdents64,
            ) => match u32::from(absence.file_mode) & libc::S_IFMT {
                libc::S_IFSOCK => "net",
                libc::S_IFREG | libc::S_IFBLK | libc::S_IFDIR => "disk",
                _ => "other",
            },
            // Outside a system call, only a page fault sleeps like this.
            None if absence.state & UNINTERRUPTIBLE != 0 => "disk",
            _ => "other",
        };
        Self { kind, syscall }
    }
}

/// The part from `since` on of an absence that ends, or is cut off, at `end`.
pub fn weigh(header: &Header, since: u64, end: u64) -> Weights {
    let absence = &header.absence;
    let out_at = absence.out_at.min(end);
    let woken_at = if absence.woken_at == 0 { end } else { absence.woken_at.clamp(out_at, end) };
    let scale = match absence.stands_for {
        0 => 1.0,
        stands_for => stands_for as f64 / (end - out_at).max(1) as f64,
    };
    let overlap = |from: u64, to: u64| to.saturating_sub(from.max(since)) as f64 * scale;
    Weights {
        records: 1,
        samples: 0,
        blocked_nanos: overlap(out_at, woken_at),
        // A wait counts once, in the window in which it begins.
        waits: if woken_at > out_at && out_at >= since { scale } else { 0.0 },
        delay_nanos: overlap(woken_at, end),
    }
}

#[cfg(test)]
mod tests {
    use rootward_ebpf::record::Absence;

    use super::*;

    fn split(absence: Absence, since: u64, end: u64) -> [f64; 3] {
        let weights = weigh(&Header { absence, ..Header::default() }, since, end);
        [weights.blocked_nanos, weights.waits, weights.delay_nanos]
    }

    #[test]
    fn each_window_gets_its_own_part() {
        let absence = Absence { out_at: 100, woken_at: 350, ..Absence::default() };
        assert_eq!(split(Absence { woken_at: 0, ..absence }, 0, 200), [100.0, 1.0, 0.0]);
        assert_eq!(split(absence, 200, 400), [150.0, 0.0, 50.0]);
        assert_eq!(split(absence, 400, 420), [0.0, 0.0, 20.0]);
    }

    #[test]
    fn a_32_bit_call_is_not_named_from_the_64_bit_table() {
        let wait = |ending| Wait::of(&Header { syscall: 162, ending, ..Header::default() });
        assert_eq!(wait(ending::ROOT), Wait { kind: "disk", syscall: Some(Sysno::sync) });
        assert_eq!(wait(ending::COMPAT_32_BIT), Wait { kind: "other", syscall: None });
    }

    #[test]
    fn a_sampled_absence_stands_for_many() {
        let absence =
            Absence { out_at: 100, woken_at: 106, stands_for: 1000, ..Absence::default() };
        assert_eq!(split(absence, 0, 110), [600.0, 100.0, 400.0]);
    }
}
