//! Sending the requests of one window, several at a time.
//!
//! Pyroscope answers only when it next writes to its store, twice a second. One after another, the
//! requests of twenty services would take longer than their window.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::client::Client;
use super::protocol::{Failure, FailureClass};
use super::refusals::{Refusals, Service};
use super::series::Request;
use super::spool_file::{Answer, RequestId};
use crate::limits::shipping::{REQUEST_BYTES, REQUESTS_AT_ONCE};

pub struct Delivery {
    /// The requests without an answer.
    open: BTreeMap<RequestId, Request>,
    /// How many the window was cut into, before any was split by service.
    requests: u32,
    pub is_rejected: bool,
    /// The collector's reason for the last request that it will never take.
    pub rejection: Option<String>,
    /// After a failure, one request finds out whether the others are worth sending.
    pub is_probing: bool,
}

/// How far one call of [`Delivery::send`] came.
#[derive(Default)]
pub struct Attempt {
    pub answered: usize,
    /// Of the failures that may pass, the one with the longest pause.
    pub failure: Option<Failure>,
    /// The services of the requests that were throttled, or met a server error.
    pub refused: BTreeSet<Service>,
    /// Whether a service was refused for the first time in a row.
    pub has_new_refusal: bool,
    /// Whether a failure had nothing to do with what the request held.
    pub is_collector_away: bool,
}

impl Delivery {
    /// Goes on from those of `answers` that belong to these requests.
    pub fn new(requests: Vec<Request>, answers: &[Answer]) -> Self {
        let ids = (0..).map(|index| RequestId { index, part: 0 });
        let mut delivery = Self {
            requests: requests.len() as u32,
            open: ids.zip(requests).collect(),
            is_rejected: false,
            rejection: None,
            is_probing: false,
        };
        for answer in answers {
            if answer.requests == delivery.requests {
                if answer.id.part > 0 {
                    delivery.split(answer.id.index);
                }
                delivery.open.remove(&answer.id);
                delivery.is_rejected |= answer.is_rejected;
            }
        }
        delivery
    }

    pub fn open_requests(&self) -> usize {
        self.open.len()
    }

    /// Those of the requests without an answer.
    pub fn open_services(&self) -> Vec<Service> {
        let services = self.open.values().flat_map(|request| request.services.iter().cloned());
        BTreeSet::from_iter(services).into_iter().collect()
    }

    /// Puts a request for each service in the place of one that they share.
    fn split(&mut self, index: u32) {
        let id = RequestId { index, part: 0 };
        if let Some(by_service) = self.open.get_mut(&id).and_then(|it| it.by_service.take()) {
            self.open.remove(&id);
            self.open.extend((1..).map(|part| RequestId { index, part }).zip(by_service()));
        }
    }

    /// Sends what has no answer yet and is not paused, until the collector is away or answers none of a
    /// batch. `note` hears how each request ended, with its bytes if it was taken, and of each answer
    /// that leaves others open.
    pub async fn send(
        &mut self,
        client: &Arc<Client>,
        timeout: Duration,
        refusals: &mut Refusals,
        mut note: impl FnMut(Result<usize, FailureClass>, Option<Answer>),
    ) -> Attempt {
        let (mut attempt, mut queue) = (Attempt::default(), self.queue(refusals));
        while !queue.is_empty() {
            let (mut under_way, answered_before) = (JoinSet::new(), attempt.answered);
            for id in queue.drain(..self.batch_length(&queue)) {
                let (client, body) = (client.clone(), self.open[&id].body.clone());
                under_way.spawn(async move { (id, client.send(body, timeout).await) });
            }
            while let Some(finished) = under_way.join_next().await {
                let Ok((id, outcome)) = finished else {
                    let crash = FailureClass::Unavailable.because("a request has crashed".into());
                    attempt.fail(crash, &[], refusals);
                    continue;
                };
                let Request { body, services, .. } = &self.open[&id];
                let result = outcome.as_ref().map(|()| body.len()).map_err(|failure| failure.class);
                match outcome {
                    Ok(()) => services.iter().for_each(|service| refusals.remove(service)),
                    Err(Failure { class: FailureClass::Rejected, message, .. }) => {
                        (self.is_rejected, self.rejection) = (true, Some(message));
                    }
                    Err(failure) => {
                        attempt.fail(failure, services, refusals);
                        note(result, None);
                        continue;
                    }
                }
                self.open.remove(&id);
                attempt.answered += 1;
                let answer = Answer { id, is_rejected: result.is_err(), requests: self.requests };
                note(result, (!self.open.is_empty()).then_some(answer));
            }
            self.is_probing = attempt.is_collector_away || attempt.answered == answered_before;
            if self.is_probing {
                break;
            }
            queue
                .retain(|id| !self.open[id].services.iter().any(|it| attempt.refused.contains(it)));
        }
        attempt
    }

    /// What may be sent now. The services that were refused come last, the latest at the end.
    fn queue(&mut self, refusals: &Refusals) -> Vec<RequestId> {
        let shared = self.open.iter().filter(|(_, it)| refusals.latest(&it.services).is_some());
        for index in Vec::from_iter(shared.map(|(id, _)| id.index)) {
            self.split(index);
        }
        let now = Instant::now();
        let due = self.open.iter().filter(|(_, it)| !refusals.are_paused(&it.services, now));
        let mut queue = Vec::from_iter(due.map(|(&id, _)| id));
        queue.sort_by_key(|id| refusals.latest(&self.open[id].services));
        queue
    }

    /// Together they weigh no more than one request may, so that they fit in Pyroscope's burst.
    fn batch_length(&self, queue: &[RequestId]) -> usize {
        let most = if self.is_probing { 1 } else { REQUESTS_AT_ONCE };
        let mut weight = 0;
        let fitting = queue.iter().take(most).take_while(|&id| {
            weight += self.open[id].weight;
            weight <= REQUEST_BYTES
        });
        fitting.count().max(1)
    }
}

impl Attempt {
    fn fail(&mut self, failure: Failure, services: &[Service], refusals: &mut Refusals) {
        if matches!(failure.class, FailureClass::Throttled | FailureClass::ServerError) {
            for service in services {
                self.has_new_refusal |= refusals.latest(std::slice::from_ref(service)).is_none();
                refusals.add(service, Instant::now());
                self.refused.insert(service.clone());
            }
        } else {
            self.is_collector_away = true;
        }
        self.failure =
            self.failure.take().into_iter().chain([failure]).max_by_key(|it| it.retry_after);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(weight: usize, services: &[&str]) -> Request {
        let services = services.iter().map(|&name| name.into()).collect();
        Request { weight, services, ..Request::plain(Vec::new()) }
    }

    fn shared(services: &'static [&str]) -> Request {
        let by_service = || services.iter().map(|name| request(1, &[name])).collect();
        Request { by_service: Some(Box::new(by_service)), ..request(1, services) }
    }

    #[test]
    fn a_batch_is_bounded_in_number_and_in_weight() {
        let length = |weights: &[usize], is_probing| {
            let requests = weights.iter().map(|&weight| request(weight, &[])).collect();
            let mut delivery = Delivery { is_probing, ..Delivery::new(requests, &[]) };
            let queue = delivery.queue(&Refusals::default());
            delivery.batch_length(&queue)
        };
        let half = REQUEST_BYTES / 2;
        assert_eq!(length(&[1; 100], false), 32);
        assert_eq!(length(&[half, half, 1], false), 2);
        assert_eq!(length(&[3 * half, 1], false), 1);
        assert_eq!(length(&[1, 1], true), 1);
    }

    #[test]
    fn a_refused_service_goes_alone_and_last_and_not_during_its_pause() {
        let mut delivery = Delivery::new(vec![shared(&["a", "b"]), shared(&["c", "d"])], &[]);
        let mut order = |refusals: &Refusals| {
            let queue = delivery.queue(refusals);
            Vec::from_iter(queue.iter().map(|id| delivery.open[id].services.concat()))
        };
        let mut refusals = Refusals::default();
        assert_eq!(order(&refusals), ["ab", "cd"]);
        refusals.add(&"a".into(), Instant::now());
        assert_eq!(order(&refusals), ["b", "cd", "a"]);
        refusals.pause(&"a".into(), |_| Duration::from_secs(3600));
        assert_eq!(order(&refusals), ["b", "cd"]);
    }

    #[test]
    fn only_answers_to_the_same_requests_count() {
        let open = |requests| {
            let answer =
                Answer { id: RequestId { index: 1, part: 2 }, is_rejected: false, requests };
            Delivery::new(vec![shared(&["a", "b"]), shared(&["c", "d"])], &[answer]).open_services()
        };
        assert_eq!([open(2).concat(), open(3).concat()], ["abc", "abcd"]);
    }
}
