//! The task that empties one destination's spool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::mpsc::{UnboundedReceiver, error::TryRecvError};

use super::client::Client;
use super::delivery::{Attempt, Delivery};
use super::metrics::Dropped;
use super::protocol::{Failure, FailureClass};
use super::refusals::{Refusals, Service};
use super::schedule::SendSchedule;
use super::spool::Spool;
use super::spool_file::{Answer, SpooledWindow};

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
    refusals: Refusals,
    /// For each window that was tried, the services whose requests are left.
    unsent: HashMap<u64, Vec<Service>>,
    /// The attempts in which the collector answered any request.
    successes: u64,
    /// For each window that met a server error: how many, and `successes` after the last.
    server_errors: HashMap<u64, (u32, u64)>,
    /// A lasting failure is logged once.
    last_failure: Option<FailureClass>,
    has_logged_refusal: bool,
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
            has_logged_refusal: false,
            refusals: Refusals::default(),
            unsent: HashMap::default(),
            successes: 0,
        }
    }

    /// Runs until `inbox` closes, and then sends the new windows at once.
    pub async fn run(mut self, mut inbox: UnboundedReceiver<Message>) {
        loop {
            match inbox.try_recv() {
                Ok(message) => self.handle(message),
                Err(TryRecvError::Disconnected) => break,
                Err(TryRecvError::Empty) => {
                    let now = Instant::now();
                    let is_due = |window| {
                        !self
                            .unsent
                            .get(&window)
                            .is_some_and(|it| self.refusals.are_paused(it, now))
                    };
                    let replay = self.spool.replay_candidates(self.schedule.interval(), is_due);
                    let next = self.schedule.next(replay, now);
                    let resumption = self.refusals.next_end_of_pause(now);
                    let next = next.filter(|_| self.client.is_some());
                    let (window, due) = next.unwrap_or((0, now));
                    tokio::select! {
                        message = inbox.recv() => message.into_iter().for_each(|message| self.handle(message)),
                        () = tokio::time::sleep_until(due.into()), if next.is_some() => {
                            self.deliver(window).await;
                        }
                        () = tokio::time::sleep_until(resumption.unwrap_or(now).into()), if resumption.is_some() => {}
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
        let SpooledWindow { window: profile, pushed_labels, answers } = match self
            .spool
            .read(window)
        {
            Ok(Some(contents)) => contents,
            Ok(None) => return,
            Err(cause) => {
                return self
                    .back_off(&client, FailureClass::Unavailable.because(format!("{cause:#}")));
            }
        };
        let requests = client.destination.kind.requests(profile, &pushed_labels);
        let mut delivery = Delivery::new(requests, &answers);
        delivery.is_probing = self.schedule.is_failing();
        let note = |result, answer: Option<Answer>| {
            self.spool.metrics.count_request(result);
            answer.into_iter().for_each(|answer| self.spool.note_answer(window, answer));
        };
        let attempt =
            delivery.send(&client, self.schedule.timeout(), &mut self.refusals, note).await;
        self.settle(window, &delivery, &attempt);
        self.pace(&client, attempt);
    }

    /// Takes a window out of the spool if nothing of it is left to send.
    fn settle(&mut self, window: u64, delivery: &Delivery, attempt: &Attempt) {
        let oldest = self.spool.oldest();
        self.server_errors.retain(|&failed, _| Some(failed) >= oldest);
        self.unsent.retain(|&tried, _| Some(tried) >= oldest && tried != window);
        let successes_before = self.successes;
        self.successes += u64::from(attempt.answered > 0);
        let mut rejection = delivery.rejection.as_ref();
        if let Some(Failure { class: FailureClass::ServerError, message, .. }) = &attempt.failure
            && self.count_server_error(window, successes_before) >= MAX_SERVER_ERRORS
        {
            rejection = Some(message);
        } else if delivery.open_requests() > 0 {
            self.unsent.insert(window, delivery.open_services());
            return;
        } else if !delivery.is_rejected {
            return self.spool.note_sent(window);
        }
        self.server_errors.remove(&window);
        let detail = rejection.map(|reason| format!(": {reason}")).unwrap_or_default();
        self.spool.discard(window, Dropped::Rejected, &detail);
    }

    /// An error counts against a window only if the collector has taken some of another since the
    /// last, so an outage costs none.
    fn count_server_error(&mut self, window: u64, successes_before: u64) -> u32 {
        let (errors, after_last) =
            self.server_errors.entry(window).or_insert((1, successes_before));
        *errors += u32::from(std::mem::replace(after_last, self.successes) != successes_before);
        *errors
    }

    /// Pauses the services that were refused, or all if the fault may be the collector's.
    fn pace(&mut self, client: &Client, attempt: Attempt) {
        let (destination, now) = (&client.destination, Instant::now());
        self.refusals.forget_old(now);
        self.has_logged_refusal &= !self.refusals.is_empty();
        let takes_others = !attempt.is_collector_away
            && (attempt.answered > 0 || !(attempt.has_new_refusal || self.schedule.is_failing()));
        match attempt.failure {
            None if attempt.answered == 0 => return self.schedule.skip(now),
            None => {}
            Some(failure) if !takes_others => return self.back_off(client, failure),
            Some(Failure { message, retry_after, .. }) => {
                for service in &attempt.refused {
                    self.refusals.pause(service, |pauses| self.schedule.pause(pauses, retry_after));
                }
                if let Some(service) = attempt.refused.first()
                    && !std::mem::replace(&mut self.has_logged_refusal, true)
                {
                    tracing::warn!(
                        "{destination} refuses the service {service:?}, whose samples wait in the spool while others go on: {message}"
                    );
                }
            }
        }
        self.schedule.succeed();
        if self.last_failure.take().is_some() {
            tracing::info!("{destination} answers again");
        }
    }

    fn back_off(&mut self, client: &Client, Failure { class, message, retry_after }: Failure) {
        self.schedule.fail(Instant::now(), retry_after);
        if self.last_failure.replace(class) != Some(class) {
            let destination = &client.destination;
            tracing::warn!("cannot push to {destination}, so windows wait in the spool: {message}");
        }
    }
}
