//! What became of every sample of a window.

use std::collections::BTreeMap;

/// `taken` equals `whole` + `repaired` + all of `truncated` + all of `lost` + `filtered`.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct SampleStats {
    pub taken: u64,
    pub whole: u64,
    pub repaired: u64,
    /// By reason.
    pub truncated: BTreeMap<&'static str, u64>,
    /// Taken but not in the profile, by reason.
    pub lost: BTreeMap<&'static str, u64>,
    /// Left out on request, by a rule or a thread pattern.
    pub filtered: u64,
    /// Samples that the kernel walked to their end, with no copy of the stack.
    pub finished_in_kernel: u64,
    /// The same count, and that of all samples, from the second second of sampling on.
    pub finished_in_kernel_warm: u64,
    pub taken_warm: u64,
    /// Troubles that cost no sample, such as a mapped file that was gone, by kind.
    pub incidents: BTreeMap<&'static str, u64>,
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
