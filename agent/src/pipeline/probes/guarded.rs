//! Uprobes on single processes, which trap at every call and so are held to `--max-overhead`.

use std::thread::{self, JoinHandle};

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::FileKey;
use crate::binary::Binary;
use crate::clock::{self, SECOND};
use crate::limits::memory::MAX_UPROBES;
use crate::sampler::{PerfLink, Uprobe, Uprobes};

/// A burst may use up the share of this long.
const BURST_NANOS: u64 = 2 * SECOND;
/// Attaching holds up every fork on the host, so a target that forks all the time gets only this much.
const ATTACHING_PERCENT: f64 = 10.0;

/// In nanoseconds of CPU time.
struct TokenBucket {
    /// Of one CPU.
    share: f64,
    left: f64,
    as_of: u64,
}

impl TokenBucket {
    fn new(percent: f64, now: u64) -> Self {
        let share = percent / 100.0;
        Self { share, left: share * BURST_NANOS as f64, as_of: now }
    }

    /// If the bucket is used up, the percentage of one CPU that was spent since the last call.
    fn spend(&mut self, nanos: f64, now: u64) -> Option<f64> {
        let passed = now.saturating_sub(std::mem::replace(&mut self.as_of, now)).max(1) as f64;
        self.left = (self.left + self.share * passed - nanos).min(self.share * BURST_NANOS as f64);
        (self.left < 0.0).then_some(100.0 * nanos / passed)
    }
}

/// With the slot of a counted event.
type ProbeSet = (FileKey, Option<usize>);

pub struct GuardedProbes {
    uprobes: Uprobes,
    by_pid: HashMap<u32, HashMap<ProbeSet, Vec<PerfLink>>>,
    links: usize,
    bucket: TokenBucket,
    /// For the time that attaching takes, once the first targets have their probes.
    attaching: Option<TokenBucket>,
    postponed: Vec<u32>,
    nanos_per_hit: Option<f64>,
    hits: u64,
    is_detached: bool,
    removals: Vec<JoinHandle<()>>,
}

impl GuardedProbes {
    pub fn new(uprobes: Uprobes, percent: f64, now: u64) -> Self {
        let (by_pid, removals, postponed) = Default::default();
        Self {
            uprobes,
            by_pid,
            links: 0,
            bucket: TokenBucket::new(percent, now),
            attaching: None,
            postponed,
            nanos_per_hit: None,
            hits: 0,
            is_detached: false,
            removals,
        }
    }

    pub fn is_attached(&self) -> bool {
        self.links > 0
    }

    /// Does nothing for a set that the process has already.
    pub fn attach(
        &mut self,
        pid: u32,
        set: ProbeSet,
        file: &Binary,
        probes: &[Uprobe],
    ) -> Result<()> {
        let is_known = self.by_pid.get(&pid).is_some_and(|sets| sets.contains_key(&set));
        if self.is_detached || is_known || probes.is_empty() {
            return Ok(());
        }
        let start = clock::now();
        if self.attaching.as_mut().is_some_and(|bucket| bucket.spend(0.0, start).is_some()) {
            self.postponed.push(pid);
            return Ok(());
        }
        ensure!(
            self.links + probes.len() <= MAX_UPROBES,
            "there would be over {MAX_UPROBES} uprobes"
        );
        if self.nanos_per_hit.is_none() {
            let (cost, trial) = self.uprobes.cost_of_a_hit()?;
            self.nanos_per_hit = Some(cost.as_nanos() as f64);
            self.remove(Vec::from_iter(trial));
        }
        let path = file.descriptor_path();
        let links = probes
            .iter()
            .filter_map(|probe| self.uprobes.attach(&path, probe, Some(pid)).transpose());
        let links: Vec<_> = links.collect::<Result<_>>()?;
        let end = clock::now();
        self.attaching.iter_mut().for_each(|it| _ = it.spend((end - start) as f64, end));
        self.links += links.len();
        self.by_pid.entry(pid).or_default().insert(set, links);
        Ok(())
    }

    /// The processes that could not be given their probes just now.
    pub fn take_postponed(&mut self) -> Vec<u32> {
        self.attaching.get_or_insert_with(|| TokenBucket::new(ATTACHING_PERCENT, clock::now()));
        std::mem::take(&mut self.postponed)
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        let gone = self.by_pid.extract_if(|&pid, _| !keep(pid));
        let gone: Vec<_> = gone.flat_map(|(_, sets)| sets.into_values().flatten()).collect();
        self.links -= gone.len();
        self.remove(gone);
    }

    /// `hits` is the count since the start. Past the limit, detaches all for good and gives what
    /// they cost of late, as a percentage of one CPU.
    pub fn check(&mut self, hits: u64, now: u64) -> Option<f64> {
        let new = hits.saturating_sub(std::mem::replace(&mut self.hits, hits));
        let cost = self
            .bucket
            .spend(new as f64 * self.nanos_per_hit?, now)
            .filter(|_| !self.is_detached)?;
        self.is_detached = true;
        self.retain(|_| false);
        Some(cost)
    }

    /// The kernel waits for a grace period or two with each, so this is done aside, and several at once.
    pub fn remove(&mut self, mut links: Vec<PerfLink>) {
        const THREADS: usize = 16;
        self.removals.retain(|removal| !removal.is_finished());
        let each = links.len().div_ceil(THREADS.saturating_sub(self.removals.len()).max(1));
        while !links.is_empty() {
            let some: Vec<_> = links.drain(..each.min(links.len())).collect();
            self.removals.extend(thread::Builder::new().name("detach".into()).spawn(|| drop(some)));
        }
    }
}

impl Drop for GuardedProbes {
    fn drop(&mut self) {
        self.retain(|_| false);
        self.removals.drain(..).for_each(|removal| drop(removal.join()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_but_a_lasting_excess_does_not_however_long_the_calm_before() {
        let mut bucket = TokenBucket::new(5.0, 0);
        assert_eq!(bucket.spend(0.0, 1000 * SECOND), None);
        let tenth =
            |tenth: u64| bucket.spend(0.02 * SECOND as f64, 1000 * SECOND + tenth * SECOND / 10);
        let verdicts: Vec<_> = (1..=7).map(tenth).collect();
        assert_eq!(verdicts, [None, None, None, None, None, None, Some(20.0)]);
    }
}
