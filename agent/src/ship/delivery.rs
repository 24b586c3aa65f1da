//! Sending the requests of one window, several at a time.
//!
//! Pyroscope answers only when it next writes to its store, twice a second. One after another, the
//! requests of twenty services would take longer than their window.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::client::Client;
use super::protocol::{Failure, FailureClass};
use super::series::Request;
use super::spool_file::Progress;
use crate::limits::shipping::REQUEST_BYTES;

pub struct Delivery {
    requests: Vec<Request>,
    pub progress: Progress,
    /// The collector's reason for the last request that it will never take.
    pub rejection: Option<String>,
    /// After a failure, one request finds out whether the others are worth sending.
    pub is_probing: bool,
}

impl Delivery {
    /// Goes on from `progress`, if that belongs to these requests.
    pub fn new(requests: Vec<Request>, mut progress: Progress) -> Self {
        if progress.requests as usize != requests.len() {
            progress = Progress { requests: requests.len() as u32, ..Progress::default() };
        }
        Self { requests, progress, rejection: None, is_probing: false }
    }

    /// Sends what has no answer yet, until a failure that may pass. A rejection does not stop the
    /// rest. `note` hears how each request ended, with its bytes if it was taken.
    pub async fn send(
        &mut self,
        client: &Arc<Client>,
        timeout: Duration,
        mut note: impl FnMut(Result<usize, FailureClass>, Progress),
    ) -> Result<(), Failure> {
        while !self.progress.is_complete() {
            let mut under_way = JoinSet::new();
            for index in self.next_batch() {
                let (client, body) = (client.clone(), self.requests[index as usize].body.clone());
                under_way.spawn(async move { (index, client.send(body, timeout).await) });
            }
            let mut failures = Vec::new();
            while let Some(finished) = under_way.join_next().await {
                let (index, outcome) = finished
                    .map_err(|cause| FailureClass::Unavailable.because(cause.to_string()))?;
                let bytes = self.requests[index as usize].body.len();
                let result = outcome.as_ref().map(|()| bytes).map_err(|failure| failure.class);
                match outcome {
                    Ok(()) => self.progress.answer(index),
                    Err(Failure { class: FailureClass::Rejected, message, .. }) => {
                        self.progress.answer(index);
                        (self.progress.is_rejected, self.rejection) = (true, Some(message));
                    }
                    Err(failure) => failures.push(failure),
                }
                note(result, self.progress);
            }
            self.is_probing = !failures.is_empty();
            failures.into_iter().max_by_key(|failure| failure.retry_after).map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Together they weigh no more than one request may, so that they fit in Pyroscope's burst.
    fn next_batch(&self) -> Vec<u32> {
        let (mut batch, mut weight) = (Vec::new(), 0);
        for index in self.progress.open() {
            weight += self.requests[index as usize].weight;
            if !batch.is_empty() && (self.is_probing || weight > REQUEST_BYTES) {
                break;
            }
            batch.push(index);
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivery(weights: &[usize]) -> Delivery {
        let requests = weights.iter().map(|&weight| Request { body: Default::default(), weight });
        Delivery::new(requests.collect(), Progress::default())
    }

    #[test]
    fn a_batch_is_bounded_in_number_and_in_weight() {
        let half = REQUEST_BYTES / 2;
        assert_eq!(delivery(&[1; 100]).next_batch(), Vec::from_iter(0..32));
        assert_eq!(delivery(&[half, half, 1]).next_batch(), [0, 1]);
        assert_eq!(delivery(&[3 * half, 1]).next_batch(), [0]);
        assert_eq!(Delivery { is_probing: true, ..delivery(&[1, 1]) }.next_batch(), [0]);
    }
}
