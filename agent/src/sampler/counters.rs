//! Reading what the kernel programs count, and do not send.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, Map, MapData, PerCpuArray};
use rootward_ebpf::record::{Kind, Lost, LostKey, counter};

use super::source::LostSamples;

/// aya has a trait of its own for plain data, which arrays have.
type LostWords = [u64; size_of::<Lost>() / 8];

pub struct Counters {
    lost_by_thread: HashMap<MapData, u64, LostWords>,
    lost_by_kind: PerCpuArray<MapData, LostWords>,
    counters: PerCpuArray<MapData, u64>,
    ticks: PerCpuArray<MapData, [u64; 2]>,
    /// The per-CPU maps only ever count up. This much of them has been taken.
    taken_by_kind: [LostWords; Kind::ALL.len()],
    taken: [u64; counter::COUNT as usize],
}

impl Counters {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let mut take = |name| -> Result<Map> { ebpf.take_map(name).context("a map is missing") };
        Ok(Self {
            lost_by_thread: take("LOST_BY_THREAD")?.try_into()?,
            lost_by_kind: take("LOST_BY_KIND")?.try_into()?,
            counters: take("COUNTERS")?.try_into()?,
            ticks: take("TICKS")?.try_into()?,
            taken_by_kind: Default::default(),
            taken: Default::default(),
        })
    }

    /// The ring must just have been emptied, so that nothing is counted while an entry is taken.
    pub fn take_lost(&mut self) -> Result<Vec<LostSamples>> {
        let mut all = Vec::new();
        for (key, words) in self.lost_by_thread.iter().collect::<Result<Vec<_>, _>>()? {
            self.lost_by_thread.remove(&key)?;
            let LostKey { kind, tid } = bytemuck::cast(key);
            let kind = bytemuck::checked::cast(kind);
            all.push(LostSamples { kind, tid: Some(tid), lost: bytemuck::cast(words) });
        }
        for (kind, taken) in Kind::ALL.into_iter().zip(&mut self.taken_by_kind) {
            let by_cpu = self.lost_by_kind.get(&(kind as u32), 0)?;
            let total: LostWords = std::array::from_fn(|at| by_cpu.iter().map(|cpu| cpu[at]).sum());
            let new: LostWords = std::array::from_fn(|at| total[at] - taken[at]);
            *taken = total;
            all.push(LostSamples { kind, tid: None, lost: bytemuck::cast(new) });
        }
        all.retain(|entry| entry.lost.samples > 0);
        Ok(all)
    }

    /// By CPU, when its timer last ran the program.
    pub fn last_ticks(&self) -> Result<Vec<u64>> {
        Ok(self.ticks.get(&0, 0)?.iter().map(|&[due_at, _]| due_at).collect())
    }

    pub fn uprobe_hits(&self) -> Result<u64> {
        Ok(self.counters.get(&counter::UPROBE_HITS, 0)?.iter().sum())
    }

    /// What one of [`counter`] has gained since the last call.
    pub fn take(&mut self, counter: u32) -> Result<u64> {
        let total = self.counters.get(&counter, 0)?.iter().sum();
        Ok(total - std::mem::replace(&mut self.taken[counter as usize], total))
    }
}
