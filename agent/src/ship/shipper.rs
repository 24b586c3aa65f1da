//! All of the agent's destinations, each with a spool and a courier of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::courier::{Courier, News};
use super::destination::Name;
use super::spool::Spool;
use super::{Client, Parcel, PushMetrics, SpoolLimits};

/// How long a stopping agent goes on sending.
const FAREWELL: Duration = Duration::from_secs(3);

pub struct Shipper {
    folder: PathBuf,
    runtime: Handle,
    metrics: PushMetrics,
    limits: SpoolLimits,
    lanes: BTreeMap<String, Lane>,
}

struct Lane {
    spool: Arc<Spool>,
    is_configured: bool,
    courier: UnboundedSender<News>,
    task: JoinHandle<()>,
}

impl Shipper {
    /// Opens every spool in `folder`, so that one whose destination is gone still expires.
    pub fn new(folder: PathBuf, runtime: Handle, metrics: PushMetrics) -> Self {
        let found = fs::read_dir(&folder).into_iter().flatten().flatten();
        let found = found.filter(|entry| entry.path().is_dir());
        let names =
            found.filter_map(|entry| Name::try_from(entry.file_name().into_string().ok()?).ok());
        let (limits, lanes) = Default::default();
        let mut shipper = Self { folder, runtime, metrics, limits, lanes };
        names.for_each(|name| shipper.open_lane(&name.0));
        shipper
    }

    fn open_lane(&mut self, name: &str) {
        self.lanes.entry(name.to_owned()).or_insert_with(|| {
            let spool = Arc::new(Spool::open(name, self.folder.join(name), self.metrics.of(name)));
            let (courier, inbox) = unbounded_channel();
            let task = self.runtime.spawn(Courier::new(spool.clone()).run(inbox));
            Lane { spool, is_configured: false, courier, task }
        });
    }

    pub fn configure(&mut self, clients: &[Arc<Client>], limits: SpoolLimits, interval: Duration) {
        self.limits = limits;
        clients.iter().for_each(|client| self.open_lane(&client.destination.name.0));
        for (name, lane) in &mut self.lanes {
            let client = clients.iter().find(|client| client.destination.name.0 == *name).cloned();
            lane.is_configured = client.is_some();
            lane.spool.prune(limits);
            lane.tell(News::Settings { client, interval });
        }
    }

    /// Returns once the window is on disk for every destination. After an error it waits in memory.
    pub fn submit(&self, parcel: &Parcel) -> Result<()> {
        let mut outcome = Ok(());
        for lane in self.lanes.values().filter(|lane| lane.is_configured) {
            let (number, written) = lane.spool.add(parcel);
            lane.tell(News::Window(number));
            outcome = outcome.and(written);
        }
        outcome
    }

    pub fn prune(&self) {
        self.lanes.values().for_each(|lane| lane.spool.prune(self.limits));
    }

    /// How many windows the worst off destination would miss if this process ended now.
    pub fn unspooled(&self) -> u64 {
        self.lanes.values().map(|lane| lane.spool.unspooled()).max().unwrap_or(0)
    }

    /// Gives the couriers a moment for the last windows, and then answers as [`Self::unspooled`].
    pub fn stop(self) -> u64 {
        let (spools, tasks): (Vec<_>, Vec<_>) =
            self.lanes.into_values().map(|lane| (lane.spool, lane.task)).unzip();
        self.runtime.block_on(async {
            let deadline = tokio::time::Instant::now() + FAREWELL;
            for task in tasks {
                // What is not sent by then stays in the spool.
                let _ = tokio::time::timeout_at(deadline, task).await;
            }
        });
        spools.iter().map(|spool| spool.unspooled()).max().unwrap_or(0)
    }
}

impl Lane {
    fn tell(&self, news: News) {
        if self.courier.send(news).is_err() {
            tracing::error!(
                "a courier has crashed, so its windows wait in the spool until a restart"
            );
        }
    }
}
