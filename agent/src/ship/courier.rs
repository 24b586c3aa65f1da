//! The task that empties one destination's spool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, error::TryRecvError};

use super::Client;
use super::delivery::Delivery;
use super::metrics::Dropped;
use super::pace::Pace;
use super::parcel::{Contents, Progress};
use super::protocol::{Failure, Verdict};
use super::spool::Spool;

/// A window is given up after this many server errors, each with another window's success before it.
const STRIKES: u32 = 5;

pub enum News {
    Window(u64),
    /// Without a client the destination is no longer configured, and its spool just ages.
    Settings {
        client: Option<Arc<Client>>,
        interval: Duration,
    },
}

pub struct Courier {
    spool: Arc<Spool>,
    client: Option<Arc<Client>>,
    pace: Pace,
    /// For each window that met a server error: its strikes, and the windows sent by its last.
    suspects: HashMap<u64, (u32, u64)>,
    /// A lasting failure is logged once.
    trouble: Option<Verdict>,
}

impl Courier {
    pub fn new(spool: Arc<Spool>) -> Self {
        let pace = Pace::new(Instant::now(), Duration::ZERO, fastrand::Rng::new());
        Self { spool, client: None, pace, suspects: HashMap::default(), trouble: None }
    }

    /// Runs until `inbox` closes, and then sends the new windows at once.
    pub async fn run(mut self, mut inbox: UnboundedReceiver<News>) {
        loop {
            match inbox.try_recv() {
                Ok(news) => self.take_in(news),
                Err(TryRecvError::Disconnected) => break,
                Err(TryRecvError::Empty) => {
                    let next = self.pace.next(self.spool.oldest(), Instant::now());
                    let next = next.filter(|_| self.client.is_some());
                    let (window, due) = next.unwrap_or((0, Instant::now()));
                    tokio::select! {
                        news = inbox.recv() => news.into_iter().for_each(|news| self.take_in(news)),
                        () = tokio::time::sleep_until(due.into()), if next.is_some() => {
                            self.deliver(window).await;
                        }
                    }
                }
            }
        }
        while let Some(window) = self.pace.next_without_delay() {
            self.deliver(window).await;
        }
    }

    fn take_in(&mut self, news: News) {
        match news {
            News::Window(window) => self.pace.add_live(window, Instant::now()),
            News::Settings { client, interval } => {
                (self.client, self.trouble) = (client, None);
                self.pace.restart(Instant::now(), interval);
            }
        }
    }

    async fn deliver(&mut self, window: u64) {
        self.pace.begin(window, Instant::now());
        let Some(client) = self.client.clone() else { return };
        let outcome = match self.spool.read(window) {
            Ok(Some(contents)) => self.send(&client, window, contents).await,
            Ok(None) => return,
            Err(cause) => Err(Verdict::Unavailable.because(format!("{cause:#}"))),
        };
        let destination = &client.destination;
        let Err(Failure { verdict, message, retry_after }) = outcome else {
            self.pace.succeed();
            if self.trouble.take().is_some() {
                tracing::info!("{destination} answers again");
            }
            return;
        };
        self.pace.fail(Instant::now(), retry_after);
        if verdict == Verdict::ServerError && self.strike(window) >= STRIKES {
            self.spool.give_up(window, Dropped::Rejected, &format!(": {message}"));
        } else if self.trouble.replace(verdict) != Some(verdict) {
            tracing::warn!("cannot push to {destination}, so windows wait in the spool: {message}");
        }
    }

    /// Sends those of a window's requests that have no answer yet.
    async fn send(
        &self,
        client: &Arc<Client>,
        window: u64,
        contents: Contents,
    ) -> Result<(), Failure> {
        let Contents { window: profile, pushed_labels, progress } = contents;
        let requests = client.destination.kind.requests(profile, &pushed_labels);
        let mut delivery = Delivery::new(requests, progress);
        delivery.is_wary = self.trouble.is_some();
        let note = |ending, progress: Progress| {
            self.spool.tally.count_request(ending);
            if !progress.is_complete() && matches!(ending, Ok(_) | Err(Verdict::Rejected)) {
                self.spool.note_progress(window, progress);
            }
        };
        delivery.send(client, self.pace.patience(), note).await?;
        if delivery.progress.is_rejected {
            let detail = delivery.rejection.map(|reason| format!(": {reason}"));
            self.spool.give_up(window, Dropped::Rejected, &detail.unwrap_or_default());
        } else {
            self.spool.note_sent(window);
        }
        Ok(())
    }

    /// An error counts against a window only if the collector has taken another since the last, so
    /// an outage costs none.
    fn strike(&mut self, window: u64) -> u32 {
        let (oldest, sent) = (self.spool.oldest(), self.spool.tally.sent.get());
        self.suspects.retain(|&suspect, _| Some(suspect) >= oldest);
        let (strikes, sent_before) = self.suspects.entry(window).or_insert((1, sent));
        *strikes += u32::from(std::mem::replace(sent_before, sent) != sent);
        *strikes
    }
}
