//! The agent's Prometheus metrics. Dashboards rely on the names, so none of them may change.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::pipeline::SampleStats;
use crate::profile::contract::stack;
use crate::ship::add_metric as add;

type Counters<const LABELS: usize> = Family<[(&'static str, &'static str); LABELS], Counter>;
type Level = Gauge<u64, AtomicU64>;

/// Why a window is not in the history.
#[derive(Clone, Copy)]
pub enum Loss {
    /// The previous agent died before it had stored the window.
    Killed,
    Disk,
    /// Symbolizing it panicked.
    Bug,
}

impl Loss {
    fn reason(self) -> &'static str {
        match self {
            Self::Killed => "killed",
            Self::Disk => "disk",
            Self::Bug => "bug",
        }
    }
}

pub struct Metrics {
    /// Also held while a window is counted, so that every scrape finds the stats in balance.
    registry: Mutex<Registry>,
    samples_taken: Counter,
    samples: Counters<2>,
    samples_finished_in_kernel: Counter,
    incidents: Counters<1>,
    windows: Counter,
    windows_lost: Counters<1>,
    processes: Level,
    binaries: Level,
    rule_blocks: Level,
    map_bytes: Level,
    pub history_windows: Level,
    pub history_bytes: Level,
    reloads: Counters<1>,
    last_reload_successful: Level,
}

impl Metrics {
    /// Adds our metrics to those already in `registry`.
    pub fn new(mut registry: Registry) -> Self {
        registry.register_collector(Box::new(OwnProcess { started: SystemTime::now() }));
        let ours = registry.sub_registry_with_prefix("rootward");
        ours.register(
            "build",
            "The agent's version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        let metrics = Self {
            samples_taken: add(
                ours,
                "samples_taken",
                "Samples taken, in the windows closed so far",
            ),
            samples: add(ours, "samples", "What became of the samples taken"),
            samples_finished_in_kernel: add(
                ours,
                "samples_finished_in_kernel",
                "Samples that needed no copy of their stack",
            ),
            incidents: add(ours, "incidents", "Problems other than lost samples"),
            windows: add(ours, "windows", "Windows closed and symbolized"),
            windows_lost: add(ours, "windows_lost", "Windows that are not in the history"),
            processes: add(ours, "processes", "Processes that the sampler follows"),
            binaries: add(ours, "binaries", "Binaries that the sampler holds"),
            rule_blocks: add(ours, "rule_blocks", "Blocks of unwind rules that the kernel holds"),
            map_bytes: add(
                ours,
                "bpf_map_bytes",
                "Kernel memory of BPF maps that does not count as resident",
            ),
            history_windows: add(ours, "history_windows", "Windows in the history"),
            history_bytes: add(ours, "history_bytes", "Disk space that the history takes"),
            reloads: add(ours, "config_reloads", "Reloads of the configuration"),
            last_reload_successful: add(
                ours,
                "config_last_reload_successful",
                "0 if the last reload was refused",
            ),
            registry: Mutex::new(registry),
        };
        // An alert on `increase()` misses the first event of a series that did not exist before it.
        metrics.count_samples(&SampleStats::default());
        for loss in [Loss::Killed, Loss::Disk, Loss::Bug] {
            metrics.count_lost_windows(loss, 0);
        }
        for result in ["applied", "refused"] {
            metrics.reloads.get_or_create(&[("result", result)]).inc_by(0);
        }
        metrics.last_reload_successful.set(1);
        metrics
    }

    /// `stats` are those of a window, or of a part of one.
    pub fn count_window(&self, stats: &SampleStats, ends_window: bool) {
        let _no_scrape = self.registry();
        self.windows.inc_by(ends_window.into());
        self.count_samples(stats);
        for (&kind, &count) in &stats.incidents {
            self.incidents.get_or_create(&[("kind", kind)]).inc_by(count);
        }
        self.processes.set(stats.usage.processes);
        self.binaries.set(stats.usage.binaries);
        self.rule_blocks.set(stats.usage.rule_blocks);
        self.map_bytes.set(stats.usage.unmapped_map_bytes);
    }

    fn count_samples(&self, stats: &SampleStats) {
        self.samples_taken.inc_by(stats.taken);
        self.samples_finished_in_kernel.inc_by(stats.finished_in_kernel);
        let plain = [
            (stack::WHOLE, "", stats.whole),
            (stack::REPAIRED, "", stats.repaired),
            ("filtered", "", stats.filtered),
        ];
        let truncated =
            stats.truncated.iter().map(|(&reason, &count)| (stack::TRUNCATED, reason, count));
        let lost = stats.lost.iter().map(|(&reason, &count)| ("lost", reason, count));
        for (outcome, reason, count) in plain.into_iter().chain(truncated).chain(lost) {
            self.samples.get_or_create(&[("outcome", outcome), ("reason", reason)]).inc_by(count);
        }
    }

    pub fn count_lost_windows(&self, loss: Loss, windows: u64) {
        self.windows_lost.get_or_create(&[("reason", loss.reason())]).inc_by(windows);
    }

    pub fn count_reload(&self, applied: bool) {
        self.last_reload_successful.set(applied.into());
        self.reloads
            .get_or_create(&[("result", if applied { "applied" } else { "refused" })])
            .inc();
    }

    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry()).map(|()| text)
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The agent's own cost, read at each scrape, under the names that every Prometheus client uses.
#[derive(Debug)]
struct OwnProcess {
    started: SystemTime,
}

impl Collector for OwnProcess {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut emit = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        let cpu_seconds = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        emit("process_cpu_seconds", "User and system CPU time.", &ConstCounter::new(cpu_seconds))?;
        let started = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        emit(
            "process_start_time_seconds",
            "When the agent started.",
            &ConstGauge::new(started.as_secs()),
        )?;
        // Out of descriptors, the other metrics are all the more wanted.
        let Ok(myself) = procfs::process::Process::myself() else { return Ok(()) };
        if let Ok(memory) = myself.statm() {
            let bytes = memory.resident * procfs::page_size();
            emit("process_resident_memory_bytes", "Resident memory.", &ConstGauge::new(bytes))?;
        }
        if let Ok(descriptors) = myself.fd_count() {
            emit(
                "process_open_fds",
                "Open file descriptors.",
                &ConstGauge::new(descriptors as u64),
            )?;
        }
        Ok(())
    }
}
