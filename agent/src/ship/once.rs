//! Pushing without a spool, for `record` and `check`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};

use super::client::Client;
use super::delivery::Delivery;
use super::labels::Labeling;
use super::protocol::FailureClass;
use super::refusals::Refusals;
use crate::profile::contract::sample_type::{CPU, SAMPLES};
use crate::profile::label::PROCESS;
use crate::profile::{Profile, Sample};

const TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Between tries. A person is waiting, so they are few.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];

/// The service under which a probe is stored.
const PROBE: &str = "rootward-check";

/// Sends a profile to all destinations at once, and says how each fared.
pub fn push(
    clients: &[Arc<Client>],
    profile: &Profile,
    labeling: &Labeling,
) -> Result<Vec<Result<()>>> {
    send_to_all(clients, profile, labeling, TIMEOUT, &PAUSES)
}

/// Sends a profile of one sample, since collectors check little of an empty request.
pub fn probe(clients: &[Arc<Client>]) -> Result<Vec<Result<()>>> {
    let mut profile = Profile { period: 1, duration_nanos: 1_000_000_000, ..Profile::default() };
    profile.time_nanos = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?;
    profile.sample_types = [SAMPLES, CPU].map(|kind| profile.value_type(kind.0, kind.1)).into();
    let (frame, process) = (profile.named_location(PROBE), profile.text_label(PROCESS, PROBE));
    let (stack, labels) = (profile.stacks.intern(&[frame]), profile.labels.intern(&[process]));
    profile.push_sample(Sample { stack, labels, waker: None }, &[1, 1]);
    send_to_all(clients, &profile, &Labeling::new(BTreeMap::new(), None)?, PROBE_TIMEOUT, &[])
}

fn send_to_all(
    clients: &[Arc<Client>],
    profile: &Profile,
    labeling: &Labeling,
    timeout: Duration,
    pauses: &'static [Duration],
) -> Result<Vec<Result<()>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let labeling = labeling.clone().with_host();
    let start = |client: &Arc<Client>| {
        let mut profile = profile.clone();
        labeling.stamp(&mut profile);
        let names = labeling.pushed_names(&profile);
        let requests = client.destination.kind.requests(profile, &names);
        let delivery = Delivery::new(requests, &[]);
        runtime.spawn(send(client.clone(), delivery, timeout, pauses))
    };
    let tasks: Vec<_> = clients.iter().map(start).collect();
    Ok(tasks.into_iter().map(|task| runtime.block_on(task)?).collect())
}

async fn send(
    client: Arc<Client>,
    mut delivery: Delivery,
    timeout: Duration,
    pauses: &[Duration],
) -> Result<()> {
    let (mut answered, mut taken, mut failures_in_a_row) = (0, 0, 0);
    let mut refusals = Refusals::default();
    let problem = loop {
        let note = |result: Result<_, _>, _| {
            if result.is_ok() {
                (taken, failures_in_a_row) = (taken + 1, 0);
            }
        };
        let attempt = delivery.send(&client, timeout, &mut refusals, note).await;
        answered += attempt.answered;
        let Some(failure) = attempt.failure else {
            break delivery.rejection.take();
        };
        let may_pass = failure.class != FailureClass::Misconfigured;
        let Some(&pause) = pauses.get(failures_in_a_row).filter(|_| may_pass) else {
            break Some(failure.message);
        };
        failures_in_a_row += 1;
        tokio::time::sleep(failure.retry_after.unwrap_or(pause).clamp(pause, timeout)).await;
    };
    let Some(problem) = problem else { return Ok(()) };
    let requests = answered + delivery.open_requests();
    ensure!(taken == 0, "it took {taken} of {requests} requests: {problem}");
    bail!(problem)
}
