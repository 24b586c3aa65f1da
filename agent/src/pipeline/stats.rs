//! What became of every sample of a window.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct SampleStats {
    /// `whole` + `repaired` + all of `truncated` + all of `lost` + `filtered`.
    pub taken: u64,
    pub whole: u64,
    pub repaired: u64,
    /// By reason.
    pub truncated: BTreeMap<&'static str, u64>,
    /// In the profile without a stack, by reason.
    pub lost: BTreeMap<&'static str, u64>,
    /// Left out on request, by a rule or a choice of threads.
    pub filtered: u64,
    /// Samples that the kernel walked to their end, with no copy of the stack.
    pub finished_in_kernel: u64,
    /// The same count, and that of all samples, from the second second of sampling on.
    pub finished_in_kernel_warm: u64,
    pub taken_warm: u64,
    /// Problems that cost no sample, such as a mapped file that was gone, by kind.
    pub incidents: BTreeMap<&'static str, u64>,
    /// What the profile lacks, each with what to do about it.
    pub warnings: Vec<String>,
    /// The processes that the kernel killed for lack of memory.
    pub out_of_memory: Vec<String>,
    pub usage: Usage,
}

/// What the sampler holds as the window closes.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Usage {
    pub processes: u64,
    pub binaries: u64,
    pub rule_blocks: u64,
    /// Kernel memory of the BPF maps, apart from what is mapped into us and so counts as resident.
    pub unmapped_map_bytes: u64,
    /// The ring buffer is mapped twice over, and so is counted twice as resident.
    pub ring_bytes: u64,
}

/// Why a sample has no stack. `docs/troubleshooting.md` gives the cure for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    RingFull,
    WindowFull,
    Malformed,
    Bug,
}

impl Loss {
    pub fn reason(self) -> &'static str {
        match self {
            Self::RingFull => "ring buffer full",
            Self::WindowFull => "window full",
            Self::Malformed => "malformed record",
            Self::Bug => "bug",
        }
    }
}

impl SampleStats {
    pub(super) fn note(&mut self, incident: &'static str, count: u64) {
        if count > 0 {
            *self.incidents.entry(incident).or_default() += count;
        }
    }

    pub(super) fn warn(&mut self, warning: String) {
        const MOST: usize = 8;
        if self.warnings.len() < MOST && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// For samples whose cost is not known, and which therefore have no row.
    pub(super) fn lose(&mut self, why: Loss, count: u64) {
        self.taken += count;
        *self.lost.entry(why.reason()).or_default() += count;
    }

    pub(super) fn count_walk(&mut self, samples: u64, is_finished_in_kernel: bool, is_warm: bool) {
        let finished = samples * u64::from(is_finished_in_kernel);
        self.finished_in_kernel += finished;
        self.finished_in_kernel_warm += finished * u64::from(is_warm);
        self.taken_warm += samples * u64::from(is_warm);
    }
}
