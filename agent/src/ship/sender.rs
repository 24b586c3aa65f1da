//! The task that empties one destination's spool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, error::TryRecvError};

use super::client::Client;
use super::delivery::Delivery;
use super::metrics::Dropped;
use super::protocol::{Failure, FailureClass};
use super::schedule::SendSchedule;
use super::spool::Spool;
use super::spool_file::{Progress, SpooledWindow};

/// A window is given up after this many server errors, each with another window's success before it.
const MAX_SERVER_ERRORS: u32 = 5;

pub enum Message {
    Window(u64),
    /// Without a client the destination is no longer configured, and its spool just ages.
    Settings {
        client: Option<Arc<Client>>,
        interval: Duration,
    },
}

pub struct Sender {
    spool: Arc<Spool>,
    client: Option<Arc<Client>>,
    schedule: SendSchedule,
    /// For each window that met a server error: how many, and the windows sent by the last.
    server_errors: HashMap<u64, (u32, u64)>,
    /// A lasting failure is logged once.
    last_failure: Option<FailureClass>,
}

impl Sender {
    pub fn new(spool: Arc<Spool>) -> Self {
        let schedule = SendSchedule::new(Instant::now(), Duration::ZERO, fastrand::Rng::new());
        Self {
            spool,
            client: None,
            schedule,
            server_errors: HashMap::default(),
            last_failure: None,
        }
    }

    /// Runs until `inbox` closes, and then sends the new windows at once.
    pub async fn run(mut self, mut inbox: UnboundedReceiver<Message>) {
        loop {
            match inbox.try_recv() {
                Ok(message) => self.handle(message),
                Err(TryRecvError::Disconnected) => break,
                Err(TryRecvError::Empty) => {
                    let replay = self.spool.replay_candidates(self.schedule.interval());
                    let next = self.schedule.next(replay, Instant::now());
                    let next = next.filter(|_| self.client.is_some());
                    let (window, due) = next.unwrap_or((0, Instant::now()));
                    tokio::select! {
                        message = inbox.recv() => message.into_iter().for_each(|message| self.handle(message)),
                        () = tokio::time::sleep_until(due.into()), if next.is_some() => {
                            self.deliver(window).await;
                        }
                    }
                }
            }
        }
        while let Some(window) = self.schedule.next_without_delay() {
            self.deliver(window).await;
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Window(window) => self.schedule.add_live(window, Instant::now()),
            Message::Settings { client, interval } => {
                (self.client, self.last_failure) = (client, None);
                self.schedule.restart(Instant::now(), interval);
            }
        }
    }

    async fn deliver(&mut self, window: u64) {
        self.schedule.begin(window, Instant::now());
        let Some(client) = self.client.clone() else { return };
        let outcome = match self.spool.read(window) {
            Ok(Some(contents)) => self.send(&client, window, contents).await,
            Ok(None) => return,
            Err(cause) => Err(FailureClass::Unavailable.because(format!("{cause:#}"))),
        };
        let destination = &client.destination;
        let Err(Failure { class, message, retry_after }) = outcome else {
            self.schedule.succeed();
            if self.last_failure.take().is_some() {
                tracing::info!("{destination} answers again");
            }
            return;
        };
        self.schedule.fail(Instant::now(), retry_after);
        if class == FailureClass::ServerError
            && self.count_server_error(window) >= MAX_SERVER_ERRORS
        {
            self.spool.discard(window, Dropped::Rejected, &format!(": {message}"));
        } else if self.last_failure.replace(class) != Some(class) {
            tracing::warn!("cannot push to {destination}, so windows wait in the spool: {message}");
        }
    }

    /// Sends those of a window's requests that have no answer yet.
    async fn send(
        &self,
        client: &Arc<Client>,
        window: u64,
        contents: SpooledWindow,
    ) -> Result<(), Failure> {
        let SpooledWindow { window: profile, pushed_labels, progress } = contents;
        let requests = client.destination.kind.requests(profile, &pushed_labels);
        let mut delivery = Delivery::new(requests, progress);
        delivery.is_probing = self.last_failure.is_some();
        let note = |result, progress: Progress| {
            self.spool.metrics.count_request(result);
            if !progress.is_complete() && matches!(result, Ok(_) | Err(FailureClass::Rejected)) {
                self.spool.note_progress(window, progress);
            }
        };
        delivery.send(client, self.schedule.timeout(), note).await?;
        if delivery.progress.is_rejected {
            let detail = delivery.rejection.map(|reason| format!(": {reason}"));
            self.spool.discard(window, Dropped::Rejected, &detail.unwrap_or_default());
        } else {
            self.spool.note_sent(window);
        }
        Ok(())
    }

    /// An error counts against a window only if the collector has taken another since the last, so
    /// an outage costs none.
    fn count_server_error(&mut self, window: u64) -> u32 {
        let (oldest, sent) = (self.spool.oldest(), self.spool.metrics.sent.get());
        self.server_errors.retain(|&failed, _| Some(failed) >= oldest);
        let (errors, sent_before) = self.server_errors.entry(window).or_insert((1, sent));
        *errors += u32::from(std::mem::replace(sent_before, sent) != sent);
        *errors
    }
}
