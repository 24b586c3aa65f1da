//! Go samples its own heap, into a list of buckets, one for each stack and size. This reads that list.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use rootward_ebpf::arch::USER_ADDRESS_LIMIT;

use super::go_program::GoProgram;
use crate::binary::{ElfAddress, GoLines};
use crate::pipeline::memory::{Amount, Owner};
use crate::pipeline::processor::GoSample;
use crate::pipeline::unwinder::UserStack;
use crate::process::{AddressSpace, Mapping};
use crate::unwind::{End, Frame, LiveMemory, Memory, Truncation};

/// Go's own default for `runtime.MemProfileRate`.
const DEFAULT_RATE: u64 = 512 << 10;
const MAX_FRAMES: u64 = 1024;
/// What we keep of a bucket, apart from its stack, takes as much memory as this many frames.
const FRAMES_PER_BUCKET: usize = 16;
/// The words of a bucket, before its stack.
const NEXT: u64 = 1;
const KIND: u64 = 2;
const SIZE: u64 = 4;
const DEPTH: u64 = 5;
const STACK: u64 = 6;
const KIND_MEMORY: u64 = 1;

struct Bucket {
    address: u64,
    size: u64,
    /// Four sets of four counts: those as of the last collection, and three of later cycles.
    counts_at: u64,
    owner: Arc<Owner>,
    allocated: u64,
    in_use: u64,
}

pub struct GoHeap {
    pid: u32,
    program: Arc<GoProgram>,
    /// How far from its addresses the program is loaded.
    bias: u64,
    may_turn_on: bool,
    has_turned_on: bool,
    /// What it allocated before our first look does not count.
    is_older: bool,
    /// Buckets are only ever added, at the head of the list.
    head: u64,
    buckets: Vec<Bucket>,
    /// How much they hold.
    pub frames: usize,
}

impl GoHeap {
    /// `code` is a mapping of the program.
    pub fn new(
        pid: u32,
        program: Arc<GoProgram>,
        code: &Mapping,
        may_turn_on: bool,
        is_older: bool,
    ) -> Self {
        let segment = program.binary.code().next();
        let shift = segment.map_or(0, |segment| segment.offset.wrapping_sub(segment.address));
        let bias = code.start.wrapping_sub(code.offset).wrapping_add(shift);
        Self {
            pid,
            program,
            bias,
            may_turn_on,
            has_turned_on: false,
            is_older,
            head: 0,
            buckets: Vec::new(),
            frames: 0,
        }
    }

    pub fn is_of(&self, program: &Arc<GoProgram>) -> bool {
        Arc::ptr_eq(&self.program, program)
    }

    /// Asked after its memory is opened, which stays that of the program that ran then.
    fn runs_the_program(&self) -> bool {
        let files = fs::metadata(format!("/proc/{}/exe", self.pid))
            .ok()
            .zip(self.program.binary.metadata().ok());
        files.is_some_and(|(runs, ours)| (runs.dev(), runs.ino()) == (ours.dev(), ours.ino()))
    }

    fn set_rate(&self, rate: u64) -> bool {
        let memory = File::options().write(true).open(format!("/proc/{}/mem", self.pid));
        let write = |memory: File| {
            memory.write_all_at(&rate.to_le_bytes(), self.bias.wrapping_add(self.program.rate))
        };
        memory.ok().filter(|_| self.runs_the_program()).is_some_and(|memory| write(memory).is_ok())
    }

    /// The buckets that have changed since the last call. New ones may take `room` frames.
    pub fn read(&mut self, space: &AddressSpace, room: &mut usize) -> Option<Vec<GoSample>> {
        let mut memory =
            LiveMemory::of_thread(self.pid).ok().filter(|_| self.runs_the_program())?;
        let place = |address: u64| self.bias.wrapping_add(address);
        let (flag, head) = (place(self.program.is_disabled), place(self.program.buckets));
        let rate = memory.word(place(self.program.rate)).ok()?;
        if rate == 0
            && self.may_turn_on
            && memory.word(flag & !7).ok()?.to_le_bytes()[flag as usize % 8] == 1
        {
            self.has_turned_on |= self.set_rate(DEFAULT_RATE);
        }
        let is_older = std::mem::take(&mut self.is_older);
        let head = memory.word(head).ok()?;
        self.add_new_buckets(head, &mut memory, space, room);
        let mut counts = Vec::with_capacity(self.buckets.len());
        for bucket in &self.buckets {
            let mut sums = [[0u64; 2]; 2];
            for cycle in 0..4 {
                for (at, sum) in (0..).zip(&mut sums[usize::from(cycle > 0)]) {
                    *sum =
                        sum.wrapping_add(memory.word(bucket.counts_at + 32 * cycle + 8 * at).ok()?);
                }
            }
            counts.push(sums);
        }
        // As in Go's own profile, what is in use is as of the last collection, once there has been one.
        let has_collected = counts.iter().any(|[settled, _]| *settled != [0, 0]);
        let changed =
            self.buckets.iter_mut().zip(counts).filter_map(|(bucket, [settled, later])| {
                let allocated = settled[0].wrapping_add(later[0]).max(bucket.allocated);
                let [made, freed] = if has_collected { settled } else { later };
                let in_use = made.saturating_sub(freed);
                let new = if is_older { 0 } else { allocated - bucket.allocated };
                let before = (
                    std::mem::replace(&mut bucket.allocated, allocated),
                    std::mem::replace(&mut bucket.in_use, in_use),
                );
                let each = stands_for(bucket.size, if rate == 0 { DEFAULT_RATE } else { rate });
                let (bucket, owner) = (bucket.address, bucket.owner.clone());
                (before != (allocated, in_use)).then(|| GoSample {
                    bucket,
                    owner,
                    allocated: each * new as f64,
                    in_use: each * in_use as f64,
                })
            });
        Some(changed.collect())
    }

    /// Those that there is no room for, and all after a damaged one, are left out for good.
    fn add_new_buckets(
        &mut self,
        head: u64,
        memory: &mut LiveMemory,
        space: &AddressSpace,
        room: &mut usize,
    ) {
        let known = std::mem::replace(&mut self.head, head);
        let Some(table) = (head != known).then(|| GoLines::of(&self.program.binary)).flatten()
        else {
            return;
        };
        let mut address = head;
        while ![0, known].contains(&address)
            && *room > 0
            && let Some((bucket, frames, next)) = self.read_bucket(address, memory, &table, space)
        {
            *room = room.saturating_sub(frames);
            self.frames += frames;
            self.buckets.push(bucket);
            address = next;
        }
    }

    /// With the frames that it counts for, and the next one's address.
    fn read_bucket(
        &self,
        address: u64,
        memory: &mut LiveMemory,
        table: &GoLines,
        space: &AddressSpace,
    ) -> Option<(Bucket, usize, u64)> {
        (address < USER_ADDRESS_LIMIT).then_some(())?;
        let mut word = |index: u64| memory.word(address + 8 * index).ok();
        let depth =
            word(DEPTH).filter(|&depth| depth <= MAX_FRAMES && word(KIND) == Some(KIND_MEMORY))?;
        let returns: Vec<_> = (0..depth).map(|at| word(STACK + at)).collect::<Option<_>>()?;
        let (thread, stack) = (Default::default(), self.stack(&returns, table));
        let owner = Arc::new(Owner { pid: self.pid, thread, stack, space: space.clone() });
        let counts_at = address + 8 * (STACK + depth);
        let bucket =
            Bucket { address, size: word(SIZE)?, counts_at, owner, allocated: 0, in_use: 0 };
        Some((bucket, FRAMES_PER_BUCKET + returns.len(), word(NEXT)?))
    }

    /// Go lists an address for each inlined call too, and those come back when frames are named.
    fn stack(&self, returns: &[u64], table: &GoLines) -> UserStack {
        let (mut frames, mut callee, mut is_whole) = (Vec::new(), None, false);
        for address in returns.iter().map(|address| address.wrapping_sub(1)) {
            let calls = table.frames_at(ElfAddress(address.wrapping_sub(self.bias)));
            let function = calls.last().map(|outer| outer.function.clone());
            let is_repeated = callee
                .as_ref()
                .is_some_and(|(outer, depth)| *outer == function && calls.len() < *depth);
            let name = calls.first().map_or("", |inner| &inner.function);
            let is_allocator = frames.is_empty()
                && (name.starts_with("runtime.") || name.starts_with("internal/runtime/"));
            is_whole = ["runtime.goexit", "runtime.mstart", "runtime.rt0_go"].contains(&name);
            if !is_allocator {
                frames.extend((!is_repeated).then_some(Frame { address, sp: 0 }));
                callee = Some((function, calls.len()));
            }
        }
        if frames.is_empty() {
            frames.extend(
                returns.first().map(|address| Frame { address: address.wrapping_sub(1), sp: 0 }),
            );
        }
        // Go keeps 32 frames before 1.23, and 128 from then on.
        let is_cut = !is_whole && returns.len() >= 32;
        UserStack {
            chain: None,
            frames,
            end: if is_cut { End::Truncated(Truncation::MaxDepth) } else { End::Root },
        }
    }
}

impl Drop for GoHeap {
    fn drop(&mut self) {
        if self.has_turned_on {
            self.set_rate(0);
        }
    }
}

/// One sample of a block of `size` bytes, where they are taken as a Poisson process.
fn stands_for(size: u64, rate: u64) -> Amount {
    let objects =
        if rate > 1 && size > 0 { 1.0 / -(-(size as f64) / rate as f64).exp_m1() } else { 1.0 };
    Amount { bytes: objects * size as f64, objects }
}
