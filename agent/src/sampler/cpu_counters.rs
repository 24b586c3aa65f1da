//! One of perf's counters on every CPU, which runs a program.

use std::os::fd::OwnedFd;

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as perf;

use super::perf_link::PerfLink;
use super::preflight::UnsupportedHost;

pub struct CpuCounter {
    name: String,
    attributes: perf::perf_event_attr,
    program: OwnedFd,
    cookie: u64,
    links: Vec<PerfLink>,
}

impl CpuCounter {
    /// A hardware counter overflows about `frequency` times a second. The kernel's own counters run
    /// the program for each event.
    pub fn start(
        name: &str,
        (config, frequency): (u32, Option<u32>),
        program: OwnedFd,
        cookie: u64,
    ) -> Result<Self> {
        let type_ = frequency.map_or(perf::PERF_TYPE_SOFTWARE, |_| perf::PERF_TYPE_HARDWARE);
        let mut attributes =
            perf::perf_event_attr { type_, config: config.into(), ..Default::default() };
        attributes.__bindgen_anon_1.sample_period = frequency.unwrap_or(1).into();
        attributes.set_freq(frequency.is_some().into());
        let mut counter =
            Self { name: name.into(), attributes, program, cookie, links: Vec::new() };
        counter.open()?;
        Ok(counter)
    }

    /// Starts anew on the CPUs that are online.
    pub fn open(&mut self) -> Result<()> {
        self.links.clear();
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            match PerfLink::open(self.attributes, (-1, cpu as i32), &self.program, self.cookie) {
                Ok(link) => self.links.push(link),
                Err(error) => match error.raw_os_error() {
                    Some(libc::ENODEV) if !self.links.is_empty() => {}
                    Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => Err(UnsupportedHost {
                        cause: format!(
                            "this machine has no counter of {} that can sample",
                            self.name
                        ),
                        remedy: "Virtual machines often lack hardware counters; `--events cpu` needs none",
                    })?,
                    _ => Err(anyhow!(error).context(format!("cannot count {}", self.name)))?,
                },
            }
        }
        Ok(())
    }
}
