//! Uprobes, through perf's device for them, which needs no tracefs.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings as perf;

use super::perf_link::PerfLink;
use super::preflight::UnsupportedHost;
use crate::binary::FileOffset;
use crate::budget::thread_time;

const DEVICE_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

/// The program that a uprobe runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handler {
    SampledAlloc,
    SampledFree,
    AllocatorCall,
    AllocatorReturn,
    Count,
    Trial,
}

#[derive(Clone, Copy, Debug)]
pub struct Uprobe {
    pub handler: Handler,
    pub offset: FileOffset,
    /// A counter in the file that the kernel raises while the probe is attached.
    pub semaphore: Option<FileOffset>,
    pub cookie: u64,
}

/// The handlers that are loaded.
#[derive(Clone, Default)]
pub struct Uprobes(pub(super) Arc<Vec<(Handler, OwnedFd)>>);

impl Uprobes {
    /// For the process `pid`, or for all that map the file. None if that process has gone.
    pub fn attach(&self, path: &str, probe: &Uprobe, pid: Option<u32>) -> Result<Option<PerfLink>> {
        let device = std::fs::read_to_string(DEVICE_TYPE).map_err(|_| UnsupportedHost {
            cause: format!("the kernel has no uprobes: {DEVICE_TYPE} is missing"),
            remedy: "Use a kernel built with CONFIG_UPROBE_EVENTS=y",
        })?;
        let program = self.0.iter().find(|(handler, _)| *handler == probe.handler);
        let (_, program) = program.context("the uprobe's program is not loaded")?;
        let (path, mut attributes) = (CString::new(path)?, perf::perf_event_attr::default());
        let semaphore = u32::try_from(probe.semaphore.unwrap_or_default().0)?;
        attributes.type_ = device.trim().parse()?;
        attributes.config =
            u64::from(semaphore) << 32 | u64::from(probe.handler == Handler::AllocatorReturn);
        attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
        attributes.__bindgen_anon_4.probe_offset = probe.offset.0;
        let place = pid.map_or((-1, any_online_cpu()), |pid| (pid as i32, -1));
        match PerfLink::open(attributes, place, program, probe.cookie) {
            Ok(link) => Ok(Some(link)),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(UnsupportedHost {
                    cause: format!("the kernel refused a uprobe: {error}"),
                    remedy: "On most kernels they need CAP_SYS_ADMIN",
                })?
            }
            Err(error) => Err(anyhow!(error).context("cannot attach a uprobe")),
        }
    }

    /// The CPU time that one hit takes, measured on a function of our own. Removing its probe is slow,
    /// and is left to the caller.
    pub fn cost_of_a_hit(&self) -> Result<(Duration, Option<PerfLink>)> {
        const CALLS: u32 = 200;
        let address = probed as extern "C" fn() as usize as u64;
        let mappings = procfs::process::Process::myself()?.maps()?;
        let own = mappings.iter().find(|it| (it.address.0..it.address.1).contains(&address));
        let own = own.context("cannot find our own code")?;
        let offset = FileOffset(address - own.address.0 + own.offset);
        let probe = Uprobe { handler: Handler::Trial, offset, semaphore: None, cookie: 0 };
        let link = self.attach("/proc/self/exe", &probe, Some(std::process::id()))?;
        probed();
        let start = thread_time();
        (0..CALLS).for_each(|_| probed());
        Ok(((thread_time() - start) / CALLS, link))
    }
}

/// The kernel cannot emulate its first instruction, and must step through it, which costs the most.
#[unsafe(naked)]
extern "C" fn probed() {
    std::arch::naked_asm!("test rdi, rdi", "ret");
}

/// An event for all processes must name a CPU, but its program runs on all of them.
fn any_online_cpu() -> i32 {
    aya::util::online_cpus().ok().and_then(|cpus| cpus.first().copied()).unwrap_or(0) as i32
}
