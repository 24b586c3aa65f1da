//! The task that empties one destination's spool.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, error::TryRecvError};

use super::Client;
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

    /// Sends those of a window's requests that have no answer yet. A rejection does not stop the rest.
    async fn send(&self, client: &Client, window: u64, contents: Contents) -> Result<(), Failure> {
        let Contents { window: profile, pushed_labels, mut progress } = contents;
        let requests = client.destination.kind.requests(profile, &pushed_labels);
        if progress.requests as usize != requests.len() {
            progress = Progress { requests: requests.len() as u32, ..Progress::default() };
        }
        let (tally, mut rejection) = (&self.spool.tally, String::new());
        for body in requests.into_iter().skip(progress.answered as usize) {
            let bytes = body.len() as u64;
            if let Err(failure) = client.send(body, self.pace.patience()).await {
                tally.failed(failure.verdict).inc();
                if failure.verdict != Verdict::Rejected {
                    return Err(failure);
                }
                (progress.rejected, rejection) = (progress.rejected + 1, failure.message);
            } else {
                tally.accepted.inc();
                tally.bytes.inc_by(bytes);
                tally
                    .last_success
                    .set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
            }
            progress.answered += 1;
            if progress.answered < progress.requests {
                self.spool.note_progress(window, progress);
            }
        }
        if progress.rejected == 0 {
            self.spool.note_sent(window);
        } else {
            let Progress { rejected, requests, .. } = progress;
            let detail = format!(": {rejected} of its {requests} requests: {rejection}");
            self.spool.give_up(window, Dropped::Rejected, &detail);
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
