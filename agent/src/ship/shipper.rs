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
use super::spool::{Spool, SpoolLimits};
use super::spool_file::SpoolFile;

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

struct Queue {
    spool: Arc<Spool>,
    is_configured: bool,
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
            Queue { spool, is_configured: false, sender, task }
        });
    }

    pub fn configure(&mut self, clients: &[Arc<Client>], limits: SpoolLimits, interval: Duration) {
        self.limits = Some(limits);
        clients.iter().for_each(|client| self.open_queue(&client.destination.name.0));
        for (name, queue) in &mut self.queues {
            let client = clients.iter().find(|client| client.destination.name.0 == *name).cloned();
            queue.is_configured = client.is_some();
            queue.spool.prune(limits);
            queue.notify(Message::Settings { client, interval });
        }
    }

    /// Returns once the window is on disk for every destination. After an error it waits in memory.
    pub fn submit(&self, spool_file: &SpoolFile) -> Result<()> {
        let mut outcome = Ok(());
        for queue in self.queues.values().filter(|queue| queue.is_configured) {
            let (number, written) = queue.spool.add(spool_file);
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
