//! What one process holds.

use std::sync::{Arc, LazyLock};

use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::probe::{BYTES_PER_TOUCH, Block, Release, Touch};
use rootward_ebpf::record::Image;

use super::history::{Amount, Changes, Holder};
use super::live_samples::LiveSamples;
use super::owner::Owner;
use crate::process::ProcessInfo;
use crate::profile::Event;
use crate::sampler::{Kernel, online_cpus};

pub struct ProcessMemory {
    /// None until a record has told it.
    pub image: Option<Image>,
    pub info: Option<Arc<ProcessInfo>>,
    /// Whether it, or what it was forked from, ran before we came.
    pub is_older: bool,
    pub has_own_points: bool,
    is_fork: bool,
    /// It is kept a little longer, since its other threads may yet send records.
    pub exited_at: Option<u64>,
    pages: LiveSamples,
    /// From USDT points.
    blocks: LiveSamples,
    /// From uprobes, which a forked child has only after a while.
    probed_blocks: LiveSamples,
    /// By the address of the runtime's bucket.
    pub go_heap: LiveSamples,
    /// `RssAnon`, as last heard.
    resident: f64,
    /// What the history has of the part of that which no sample stands for.
    unknown: f64,
    /// The most that this part has been since the pages were last checked.
    most_unknown: f64,
    heap_end: u64,
}

impl ProcessMemory {
    pub fn new(time: u64) -> Self {
        let [pages, blocks, probed_blocks, go_heap] = [time; 4].map(LiveSamples::new);
        Self {
            image: None,
            info: None,
            is_older: false,
            has_own_points: false,
            is_fork: false,
            exited_at: None,
            pages,
            blocks,
            probed_blocks,
            go_heap,
            resident: 0.0,
            unknown: 0.0,
            most_unknown: 0.0,
            heap_end: 0,
        }
    }

    pub fn fork(&self, time: u64) -> Self {
        let (pages, blocks) = (self.pages.fork(time), self.blocks.fork(time));
        let Self { is_older, has_own_points, heap_end, .. } = *self;
        let mut child = Self {
            pages,
            blocks,
            is_older,
            has_own_points,
            heap_end,
            is_fork: true,
            ..Self::new(time)
        };
        child.set_resident(self.resident as u64, time);
        child
    }

    /// For a child that has exited, and stays in a recording. Each would count its parent's memory again.
    pub fn forget_inherited(&mut self, pid: u32, time: u64) {
        if self.is_fork {
            self.pages.keep_only_those_of(pid, time);
            self.blocks.keep_only_those_of(pid, time);
            self.set_resident(self.pages.bytes() as u64, time);
        }
    }

    pub fn set_resident(&mut self, bytes: u64, time: u64) {
        self.resident = bytes as f64;
        let unknown = (self.resident - self.pages.bytes()).max(0.0);
        self.most_unknown = self.most_unknown.max(unknown);
        self.pages.history.add(Holder::Unknown, time, Amount::of_bytes(unknown - self.unknown));
        self.unknown = unknown;
    }

    /// For when `/proc` can no longer tell: each CPU may hold back a batch of pages from the count in records.
    pub fn allow_for_lag(&mut self) {
        static LAG: LazyLock<u64> = LazyLock::new(|| {
            let cpus = u64::from(online_cpus());
            cpus * (2 * cpus).max(64) * PAGE_BYTES
        });
        self.resident = self.pages.bytes().clamp(self.resident, self.resident + *LAG as f64);
    }

    pub fn touch(&mut self, touch: &Touch, owner: &Arc<Owner>, time: u64) {
        let (pages, samples) =
            (touch.bytes / PAGE_BYTES, touch.stands_for.div_ceil(BYTES_PER_TOUCH));
        // Many, since a part of the range may be given back on its own.
        let samples = samples.min(pages).clamp(1, 16_384);
        let (amount, offset) = (touch.stands_for as f64 / samples as f64, fastrand::f64());
        for sample in 0..samples {
            let page = ((sample as f64 + offset) / samples as f64 * pages as f64) as u64;
            self.pages.insert(
                touch.start + page * PAGE_BYTES,
                owner,
                Amount::of_bytes(amount),
                time,
            );
        }
        if touch.is_in_heap != 0 {
            self.heap_end = self.heap_end.max(touch.start + touch.bytes);
        }
        self.set_resident(u64::from(touch.resident_pages) * PAGE_BYTES, time);
    }

    pub fn release(&mut self, release: &Release, time: u64) {
        let (range, before) =
            (release.start..release.start.saturating_add(release.bytes), self.pages.bytes());
        if release.is_break != 0 {
            self.pages.remove(release.start..self.heap_end, time);
            self.heap_end = self.heap_end.min(release.start);
        } else if release.moved_to != 0 {
            self.pages.move_to(range, release.moved_to, time);
        } else {
            self.pages.remove(range, time);
        }
        // The count is from early in the call. If it falls further, another record says so.
        let counted = (u64::from(release.resident_pages) * PAGE_BYTES) as f64;
        let expected = self.resident - (before - self.pages.bytes());
        let is_early = release.bytes != 0 || release.is_break != 0;
        self.set_resident(if is_early { counted.min(expected) } else { counted } as u64, time);
    }

    fn blocks_like(&mut self, block: &Block) -> &mut LiveSamples {
        if block.is_probed != 0 { &mut self.probed_blocks } else { &mut self.blocks }
    }

    pub fn allocate(&mut self, block: &Block, owner: &Arc<Owner>, time: u64) {
        let bytes = block.stands_for as f64;
        let amount = Amount { bytes, objects: bytes / block.size.max(1) as f64 };
        self.blocks_like(block).insert(block.address, owner, amount, time);
    }

    pub fn free(&mut self, block: &Block, time: u64) {
        self.blocks_like(block).remove(block.address..block.address.saturating_add(1), time);
    }

    /// For when their frees are no longer seen.
    pub fn forget_probed_blocks(&mut self, time: u64) {
        self.probed_blocks = LiveSamples::new(time);
    }

    /// Swapping and `MADV_FREE` take pages away with no report, and a report may be lost. The sign of
    /// it is that the samples gain on the kernel's count, and only then are they all looked up.
    pub fn check_pages(&mut self, pid: u32, kernel: &impl Kernel, time: u64) {
        let Some(resident) = kernel.anonymous_bytes(pid) else { return };
        let noise = self.pages.bytes() / 50.0 + 8.0 * BYTES_PER_TOUCH as f64;
        if resident as f64 - self.pages.bytes() < self.most_unknown - noise {
            for address in kernel.absent_pages(pid, self.pages.addresses()) {
                self.pages.remove(address..address + 1, time);
            }
            self.most_unknown = 0.0;
        }
        self.set_resident(resident, time);
    }

    pub fn close_window(&mut self, end: u64) -> [(Event, Changes); 4] {
        [
            (Event::Memory, self.pages.close_window(end, Some(self.resident))),
            (Event::Alloc, self.blocks.close_window(end, None)),
            (Event::Alloc, self.probed_blocks.close_window(end, None)),
            (Event::Alloc, self.go_heap.close_window(end, None)),
        ]
    }

    pub(super) fn thin(&mut self, least: f32) {
        for live in [&mut self.pages, &mut self.blocks, &mut self.probed_blocks] {
            live.thin(least);
        }
    }

    /// What the samples that can be thinned stand for.
    pub(super) fn sampled_bytes(&self) -> f64 {
        self.pages.bytes() + self.blocks.bytes() + self.probed_blocks.bytes()
    }

    pub(super) fn own_samples(&self) -> usize {
        self.pages.own_samples() + self.blocks.own_samples() + self.probed_blocks.own_samples()
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = &Arc<Owner>> {
        self.pages.owners().chain(self.blocks.owners()).chain(self.probed_blocks.owners())
    }
}
