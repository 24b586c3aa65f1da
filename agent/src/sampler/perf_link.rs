//! A program on a perf event. aya can give a uprobe no semaphore, and a counter no cookie.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings as perf;

/// The program is detached when this is dropped.
pub struct PerfLink {
    _link: OwnedFd,
    _event: OwnedFd,
}

/// The part of `bpf_attr` that `BPF_LINK_CREATE` reads.
#[repr(C)]
struct LinkAttributes {
    program: i32,
    target: i32,
    attach_type: u32,
    flags: u32,
    cookie: u64,
}

fn owned(descriptor: i64) -> io::Result<OwnedFd> {
    // SAFETY: the kernel has just made it for us.
    let own = || unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
    (descriptor >= 0).then(own).ok_or_else(io::Error::last_os_error)
}

impl PerfLink {
    /// Of `pid` and `cpu`, one is -1 for any.
    pub(super) fn open(
        mut attributes: perf::perf_event_attr,
        (pid, cpu): (i32, i32),
        program: &OwnedFd,
        cookie: u64,
    ) -> io::Result<Self> {
        const BPF_LINK_CREATE: i32 = 28;
        const BPF_PERF_EVENT: u32 = 41;
        attributes.size = size_of_val(&attributes) as u32;
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes state their own size.
        let event =
            unsafe { perf_event_open_sys::perf_event_open(&mut attributes, pid, cpu, -1, flags) };
        let event = owned(event.into())?;
        let (program, target) = (program.as_raw_fd(), event.as_raw_fd());
        let link =
            LinkAttributes { program, target, attach_type: BPF_PERF_EVENT, flags: 0, cookie };
        // SAFETY: the size is that of the attributes.
        let link =
            unsafe { libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &link, size_of_val(&link)) };
        Ok(Self { _link: owned(link)?, _event: event })
    }
}
