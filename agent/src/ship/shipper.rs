//! All of the agent's destinations, each with a spool and a sender of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::client::Client;
use super::destination::Name;
use super::metrics::PushMetrics;
use super::sender::{Message, Sender};
use super::spool::{Spool, SpoolLimits, Staged};
use super::spool_file::SpoolFile;
use crate::profile::Profile;

/// How long a stopping agent goes on sending.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Shipper {
    folder: PathBuf,
    runtime: Handle,
    metrics: PushMetrics,
    /// Nothing expires before the limits are known.
    limits: Option<SpoolLimits>,
    queues: BTreeMap<String, Queue>,
}

/// A window that is in the spools, where no sender finds it yet.
#[derive(Default)]
pub struct StagedWindow(Vec<(String, Staged)>);

struct Queue {
    spool: Arc<Spool>,
    /// None if the destination is no longer configured.
    client: Option<Arc<Client>>,
    sender: UnboundedSender<Message>,
    task: JoinHandle<()>,
}

impl Shipper {
    /// Opens every spool in `folder`, so that one whose destination is gone still expires.
    pub fn new(folder: PathBuf, runtime: Handle, metrics: PushMetrics) -> Self {
        let found = fs::read_dir(&folder).into_iter().flatten().flatten();
        let found = found.filter(|entry| entry.path().is_dir());
        let names =
            found.filter_map(|entry| Name::try_from(entry.file_name().into_string().ok()?).ok());
        let (limits, queues) = Default::default();
        let mut shipper = Self { folder, runtime, metrics, limits, queues };
        names.for_each(|name| shipper.open_queue(&name.0));
        shipper
    }

    fn open_queue(&mut self, name: &str) {
        self.queues.entry(name.to_owned()).or_insert_with(|| {
            let spool = Arc::new(Spool::open(name, self.folder.join(name), self.metrics.of(name)));
            let (sender, inbox) = unbounded_channel();
            let task = self.runtime.spawn(Sender::new(spool.clone()).run(inbox));
            Queue { spool, client: None, sender, task }
        });
    }

    /// From now on windows are spooled for these destinations. Sending starts with [`Self::configure`].
    pub fn open_spools(&mut self, clients: &[Arc<Client>]) {
        clients.iter().for_each(|client| self.open_queue(&client.destination.name.0));
        for (name, queue) in &mut self.queues {
            queue.client =
                clients.iter().find(|client| client.destination.name.0 == *name).cloned();
        }
    }

    pub fn configure(&mut self, clients: &[Arc<Client>], limits: SpoolLimits, interval: Duration) {
        self.open_spools(clients);
        self.limits = Some(limits);
        self.prune();
        for queue in self.queues.values() {
            queue.notify(Message::Settings { client: queue.client.clone(), interval });
        }
    }

    /// The window with this `time_nanos`, if it is the newest of some spool.
    pub fn spooled_window(&self, start: i64) -> Option<Profile> {
        self.queues.values().find_map(|queue| queue.spool.newest_if_starts_at(start))
    }

    /// Writes a window for every destination. If it is `retried`, with that start, spools that have it are left alone.
    pub fn stage(&self, file: &SpoolFile, retried: Option<i64>) -> StagedWindow {
        let has_it =
            |spool: &Spool| retried.and_then(|start| spool.newest_if_starts_at(start)).is_some();
        let lacking =
            self.queues.iter().filter(|(_, queue)| queue.client.is_some() && !has_it(&queue.spool));
        StagedWindow(lacking.map(|(name, queue)| (name.clone(), queue.spool.stage(file))).collect())
    }

    /// Lets the senders have the window. Where the disk did not take it, it waits in memory.
    pub fn release(&self, window: StagedWindow) -> Result<()> {
        let mut outcome = Ok(());
        for (name, staged) in window.0 {
            let queue = &self.queues[&name];
            let (number, written) = queue.spool.release(staged);
            queue.notify(Message::Window(number));
            outcome = outcome.and(written);
        }
        outcome
    }

    pub fn prune(&self) {
        let Some(limits) = self.limits else { return };
        self.queues.values().for_each(|queue| queue.spool.prune(limits));
    }

    /// How many windows the worst off destination would miss if this process ended now.
    pub fn unspooled(&self) -> u64 {
        self.queues.values().map(|queue| queue.spool.unspooled()).max().unwrap_or(0)
    }

    /// Gives the senders a moment for the last windows, and then answers as [`Self::unspooled`].
    pub fn stop(self) -> u64 {
        let (spools, tasks): (Vec<_>, Vec<_>) =
            self.queues.into_values().map(|queue| (queue.spool, queue.task)).unzip();
        self.runtime.block_on(async {
            let deadline = tokio::time::Instant::now() + SHUTDOWN_TIMEOUT;
            for task in tasks {
                // What is not sent by then stays in the spool.
                let _ = tokio::time::timeout_at(deadline, task).await;
            }
        });
        spools.iter().map(|spool| spool.unspooled()).max().unwrap_or(0)
    }
}

impl Queue {
    fn notify(&self, message: Message) {
        if self.sender.send(message).is_err() {
            tracing::error!(
                "a sender has crashed, so its windows wait in the spool until a restart"
            );
        }
    }
}
