//! One perf event on each CPU. It is the timer that runs our program, and its buffer brings the
//! reports of processes and mappings.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::{bindings as perf, ioctls};
use rootward_ebpf::PAGE_BYTES;

use super::preflight::UnsupportedHost;
use super::shared::Shared;
use super::side_band;
use crate::clock::{MILLISECOND, now};
use crate::process::Change;

const HEAD: usize = std::mem::offset_of!(perf::perf_event_mmap_page, data_head) / 8;
const TAIL: usize = std::mem::offset_of!(perf::perf_event_mmap_page, data_tail) / 8;
/// That of a mapping with the longest path.
const LONGEST_REPORT_BYTES: u64 = libc::PATH_MAX as u64 + 128;
/// Between perf's clock and ours, from one check to the next.
const MAX_CLOCK_SKEW_NANOS: u64 = 15 * MILLISECOND;

pub fn online_cpus() -> u32 {
    aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32)
}

pub struct PerfEvents {
    by_cpu: BTreeMap<u32, CpuEvent>,
    /// The program, and the nanoseconds between its runs.
    timer: Option<(OwnedFd, u64)>,
    scratch: Vec<u64>,
}

struct CpuEvent {
    event: OwnedFd,
    buffer: Shared,
    /// As of `checked_at`.
    running_nanos: u64,
    checked_at: u64,
}

impl PerfEvents {
    pub fn start(timer: Option<(OwnedFd, u64)>) -> Result<Self> {
        let mut events = Self { by_cpu: BTreeMap::new(), timer, scratch: Vec::new() };
        events.follow_hotplug(&[])?;
        Ok(events)
    }

    /// Opens an event on each online CPU that has none, and returns whether there was one.
    pub fn follow_hotplug(&mut self, last_ticks: &[u64]) -> Result<bool> {
        // An event stops for good when its CPU goes offline, however briefly. Asking it interrupts
        // that CPU, so a recent tick will do.
        let recently =
            self.timer.as_ref().map_or(u64::MAX, |(_, period)| now().saturating_sub(2 * period));
        self.by_cpu.retain(|&cpu, event| {
            last_ticks.get(cpu as usize) > Some(&recently) || event.is_still_running()
        });
        let online = aya::util::online_cpus()
            .map_err(|(path, error)| anyhow!(error).context(format!("cannot read {path}")))?;
        let pages = (512 / online.len().max(1)).next_power_of_two().clamp(16, 64);
        let before = self.by_cpu.len();
        for cpu in online {
            if self.by_cpu.contains_key(&cpu) {
                continue;
            }
            match CpuEvent::start(cpu, self.timer.as_ref(), pages) {
                Ok(event) => drop(self.by_cpu.insert(cpu, event)),
                Err(gone) if gone.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    Err(UnsupportedHost {
                        cause: format!("perf_event_open was refused: {error}"),
                        remedy: "Allow it in the container's seccomp profile; where \
                             kernel.perf_event_paranoid is above 2, it also needs CAP_SYS_ADMIN",
                    })?
                }
                Err(error) => Err(error).context(format!("cannot start the timer of CPU {cpu}"))?,
            }
        }
        Ok(self.by_cpu.len() > before)
    }

    pub fn stop_timers(&mut self) {
        for cpu in self.by_cpu.values() {
            // SAFETY: the descriptor is a perf event.
            unsafe { ioctls::DISABLE(cpu.event.as_raw_fd(), 0) };
        }
    }

    /// Each becomes readable when a report comes.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.by_cpu.values().map(|cpu| cpu.event.as_fd())
    }

    /// The reports are in order for each CPU, but not between CPUs.
    pub fn drain(&mut self, mut visit: impl FnMut(u64, Change)) {
        for cpu in self.by_cpu.values() {
            read_reports(&cpu.buffer, &mut self.scratch, &mut visit);
        }
    }
}

fn read_reports(buffer: &Shared, scratch: &mut Vec<u64>, mut visit: impl FnMut(u64, Change)) {
    let (control, data) = buffer.words().split_at(PAGE_BYTES as usize / 8);
    let (head, first) = (control[HEAD].load(Acquire), control[TAIL].load(Relaxed));
    let word = |position: u64| data[position as usize / 8 % data.len()].load(Relaxed);
    let mut tail = first;
    while tail < head {
        let end = tail + (word(tail) >> 48).max(8);
        scratch.clear();
        scratch.extend((tail..end).step_by(8).map(word));
        if let Some((time, change)) = side_band::decode(scratch) {
            visit(time, change);
        }
        tail = end;
    }
    control[TAIL].store(tail, Release);
    // The kernel tells of a loss only with its next report on that CPU, which may never come.
    if control[HEAD].load(Acquire) - first + LONGEST_REPORT_BYTES > size_of_val(data) as u64 {
        visit(now(), Change::Lost);
    }
}

impl CpuEvent {
    fn start(cpu: u32, timer: Option<&(OwnedFd, u64)>, pages: usize) -> io::Result<Self> {
        let mut attributes = perf::perf_event_attr::default();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.type_ = perf::PERF_TYPE_SOFTWARE;
        attributes.config = perf::PERF_COUNT_SW_DUMMY.into();
        if let Some(&(_, period)) = timer {
            attributes.config = perf::PERF_COUNT_SW_CPU_CLOCK.into();
            attributes.__bindgen_anon_1.sample_period = period;
        }
        attributes.sample_type = perf::PERF_SAMPLE_TIME.into();
        attributes.read_format = perf::PERF_FORMAT_TOTAL_TIME_RUNNING.into();
        attributes.clockid = libc::CLOCK_MONOTONIC;
        // At once: a mapped file must be opened while its process lives.
        attributes.__bindgen_anon_2.wakeup_watermark = 1;
        for set in [
            perf::perf_event_attr::set_disabled,
            perf::perf_event_attr::set_mmap,
            perf::perf_event_attr::set_mmap2,
            perf::perf_event_attr::set_comm,
            perf::perf_event_attr::set_comm_exec,
            perf::perf_event_attr::set_task,
            perf::perf_event_attr::set_sample_id_all,
            perf::perf_event_attr::set_use_clockid,
            perf::perf_event_attr::set_watermark,
        ] {
            set(&mut attributes, 1);
        }
        let checked =
            |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes state their own size, and the new descriptor is ours alone.
        let event = unsafe {
            let fd = perf_event_open_sys::perf_event_open(&mut attributes, -1, cpu as _, -1, flags);
            OwnedFd::from_raw_fd(checked(fd)?)
        };
        let buffer = Shared::map(&event, (pages + 1) * PAGE_BYTES as usize)?;
        // SAFETY: the descriptors are a perf event and a program.
        unsafe {
            if let Some((program, _)) = timer {
                checked(ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32))?;
            }
            checked(ioctls::ENABLE(event.as_raw_fd(), 0))?;
        }
        Ok(Self { event, buffer, running_nanos: 0, checked_at: now() })
    }

    fn is_still_running(&mut self) -> bool {
        let (running, time) = (self.read_running_nanos(), now());
        let gained = running.saturating_sub(std::mem::replace(&mut self.running_nanos, running));
        let elapsed = time - std::mem::replace(&mut self.checked_at, time);
        // Only one that has fallen behind is asked twice.
        gained > elapsed.saturating_sub(MAX_CLOCK_SKEW_NANOS) || self.read_running_nanos() > running
    }

    fn read_running_nanos(&self) -> u64 {
        let mut values = [0u64; 2];
        rustix::io::read(&self.event, bytemuck::bytes_of_mut(&mut values)).map_or(0, |_| values[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_buffer_is_a_loss_before_the_kernel_says_so() {
        const SIZE: u64 = 16 * PAGE_BYTES;
        let buffer = Shared::anonymous((PAGE_BYTES + SIZE) as usize);
        let losses_after = |bytes| {
            buffer.words()[HEAD].fetch_add(bytes, Relaxed);
            let mut losses = 0;
            read_reports(&buffer, &mut Vec::new(), |_, change| {
                losses += u32::from(matches!(change, Change::Lost));
            });
            losses
        };
        assert_eq!([SIZE / 2, SIZE / 2, SIZE - 64, 0].map(losses_after), [0, 0, 1, 0]);
    }
}
