//! Go samples its own heap, into a list of buckets, one for each stack and size. This reads that list.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::arch::USER_ADDRESS_LIMIT;

use super::go_program::GoProgram;
use super::go_stacks::GoStacks;
use crate::budget::TimeBudget;
use crate::limits::memory::MAX_GO_STACK_DEPTH;
use crate::pipeline::memory::{Amount, Owner};
use crate::pipeline::processor::GoSample;

use crate::process::AddressSpace;
use crate::unwind::{LiveMemory, Memory};

/// Go's own default for `runtime.MemProfileRate`.
const DEFAULT_RATE: u64 = 512 << 10;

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
    /// None until the first look at a bucket that is older than our coming.
    allocated: Option<u64>,
    in_use: u64,
}

/// A stretch of the list that there has been no time for.
struct Unread {
    next: u64,
    until: u64,
    is_older: bool,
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
    unread: Option<Unread>,
    buckets: Vec<Bucket>,
    has_collected: bool,
    /// How much they hold.
    pub frames: usize,
}

pub struct Reading {
    /// The buckets that have changed since the last one.
    pub samples: Vec<GoSample>,
    /// Whether some were damaged or swapped out, or had to wait.
    pub lacks_buckets: bool,
}

impl GoHeap {
    pub fn new(
        pid: u32,
        program: Arc<GoProgram>,
        bias: u64,
        may_turn_on: bool,
        is_older: bool,
    ) -> Self {
        Self {
            pid,
            program,
            bias,
            may_turn_on,
            has_turned_on: false,
            is_older,
            head: 0,
            unread: None,
            buckets: Vec::new(),
            has_collected: false,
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

    fn set_rate(&self, rate: u64) -> Option<()> {
        let address = self.bias.wrapping_add(self.program.rate);
        let memory = File::options().write(true).open(format!("/proc/{}/mem", self.pid)).ok()?;
        // Faulting the page in could wait for ever.
        LiveMemory::of_thread(self.pid).ok()?.word(address).ok()?;
        self.runs_the_program().then(|| memory.write_all_at(&rate.to_le_bytes(), address).ok())?
    }

    /// New buckets may take `room` frames.
    pub fn read(
        &mut self,
        space: &AddressSpace,
        room: &mut usize,
        time: &TimeBudget,
    ) -> Option<Reading> {
        let mut memory =
            LiveMemory::of_thread(self.pid).ok().filter(|_| self.runs_the_program())?;
        let place = |address: u64| self.bias.wrapping_add(address);
        let (flag, head) = (place(self.program.is_disabled), place(self.program.buckets));
        let rate = memory.word(place(self.program.rate)).ok()?;
        if rate == 0
            && self.may_turn_on
            && memory.word(flag & !7).ok()?.to_le_bytes()[flag as usize % 8] == 1
        {
            self.has_turned_on |= self.set_rate(DEFAULT_RATE).is_some();
        }
        let head = word_or_zero(head, &mut memory)?;
        let is_listed = self.add_new_buckets(head, &mut memory, space, (room, time)).is_some();
        let counts =
            Vec::from_iter(self.buckets.iter().map(|it| counts(it.counts_at, &mut memory)));
        let lacks_buckets = (!is_listed || counts.contains(&None)) && self.runs_the_program();
        // As in Go's own profile, what is in use is as of the last collection, once there has been one.
        self.has_collected |= counts.iter().flatten().any(|[settled, _]| *settled != [0, 0]);
        let changed = self.buckets.iter_mut().zip(counts).filter_map(|(bucket, counts)| {
            let [settled, later] = counts?;
            let allocated = settled[0].wrapping_add(later[0]);
            let before = bucket.allocated.unwrap_or(allocated);
            let new = allocated.saturating_sub(before);
            bucket.allocated = Some(before + new);
            let [made, freed] = if self.has_collected { settled } else { later };
            let in_use = made.saturating_sub(freed);
            let has_changed = std::mem::replace(&mut bucket.in_use, in_use) != in_use || new > 0;
            let each = stands_for(bucket.size, if rate == 0 { DEFAULT_RATE } else { rate });
            has_changed.then(|| GoSample {
                bucket: bucket.address,
                owner: bucket.owner.clone(),
                allocated: each * new as f64,
                in_use: each * in_use as f64,
            })
        });
        Some(Reading { samples: changed.collect(), lacks_buckets })
    }

    /// Those that there is no time for wait for the next call. Those that there is no room for
    /// are left out for good, and so are all from a damaged one on. None if any waits, or is damaged.
    pub(super) fn add_new_buckets(
        &mut self,
        head: u64,
        memory: &mut impl Memory,
        space: &AddressSpace,
        (room, time): (&mut usize, &TimeBudget),
    ) -> Option<()> {
        if self.unread.is_none() {
            let (until, is_older) =
                (std::mem::replace(&mut self.head, head), std::mem::take(&mut self.is_older));
            self.unread = (head != until).then_some(Unread { next: head, until, is_older });
        }
        let Some(Unread { next: address, until, is_older }) = &mut self.unread else {
            return Some(());
        };
        let mut stacks = GoStacks::new(&self.program.binary, self.bias, time)?;
        while ![0, *until].contains(address) && *room > 0 {
            let Some((returns, size, next)) = read_bucket(*address, memory) else {
                self.unread = None;
                return None;
            };
            let (thread, stack) = (Default::default(), stacks.of(&returns)?);
            self.buckets.push(Bucket {
                address: *address,
                size,
                counts_at: *address + 8 * (STACK + returns.len() as u64),
                owner: Arc::new(Owner { pid: self.pid, thread, stack, space: space.clone() }),
                allocated: (!*is_older).then_some(0),
                in_use: 0,
            });
            let frames = FRAMES_PER_BUCKET + returns.len();
            (*room, *address) = (room.saturating_sub(frames), next);
            self.frames += frames;
        }
        self.unread = None;
        (self.head == head).then_some(())
    }
}

impl Drop for GoHeap {
    fn drop(&mut self) {
        if self.has_turned_on {
            self.set_rate(0);
        }
    }
}

/// Its return addresses, the size of its blocks, and the next one's address.
fn read_bucket(address: u64, memory: &mut impl Memory) -> Option<(Vec<u64>, u64, u64)> {
    (address < USER_ADDRESS_LIMIT).then_some(())?;
    let mut word = |index: u64| memory.word(address + 8 * index).ok();
    let depth =
        word(DEPTH).filter(|&it| it <= MAX_GO_STACK_DEPTH && word(KIND) == Some(KIND_MEMORY))?;
    let returns = (0..depth).map(|at| word(STACK + at)).collect::<Option<_>>()?;
    Some((returns, word(SIZE)?, word(NEXT)?))
}

/// The newest bucket may end on a page that Go has yet to touch.
fn word_or_zero(address: u64, memory: &mut impl Memory) -> Option<u64> {
    let word = memory.word(address).ok();
    word.or_else(|| memory.lacks_page(address - address % PAGE_BYTES).then_some(0))
}

/// A bucket's allocations and frees: as of the last collection, and since.
pub(super) fn counts(address: u64, memory: &mut impl Memory) -> Option<[[u64; 2]; 2]> {
    let mut sums = [[0u64; 2]; 2];
    for cycle in 0..4 {
        for (at, sum) in (0..).zip(&mut sums[usize::from(cycle > 0)]) {
            *sum = sum.wrapping_add(word_or_zero(address + 32 * cycle + 8 * at, memory)?);
        }
    }
    Some(sums)
}

/// One sample of a block of `size` bytes, where they are taken as a Poisson process.
fn stands_for(size: u64, rate: u64) -> Amount {
    let objects =
        if rate > 1 && size > 0 { 1.0 / -(-(size as f64) / rate as f64).exp_m1() } else { 1.0 };
    Amount { bytes: objects * size as f64, objects }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::binary::Fixture;
    use crate::unwind::Truncation;

    /// Only the first page is resident.
    struct OnePage {
        words: [u64; 512],
        is_rest_swapped: bool,
    }

    impl Memory for OnePage {
        fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
            (start == 0).then(|| bytemuck::cast_ref(&self.words)).ok_or(Truncation::NotResident)
        }

        fn lacks_page(&mut self, _: u64) -> bool {
            !self.is_rest_swapped
        }
    }

    #[test]
    fn counts_on_an_untouched_page_are_zero_and_those_in_swap_unknown() {
        let read = |is_rest_swapped| {
            counts(PAGE_BYTES - 64, &mut OnePage { words: [3; 512], is_rest_swapped })
        };
        assert_eq!([false, true].map(read), [Some([[3, 3], [3, 3]]), None]);
    }

    #[test]
    fn buckets_that_there_is_no_time_for_come_later_and_stay_older() {
        let binary = Fixture::like_go(&[]).open();
        let program = Arc::new(GoProgram { binary, buckets: 0, rate: 0, is_disabled: 0 });
        let mut heap = GoHeap::new(1, program, 0, false, true);
        let mut memory = OnePage { words: [0; 512], is_rest_swapped: false };
        for (address, next) in [(256, 0), (512, 256), (768, 512)] {
            memory.words[address / 8..][..7].copy_from_slice(&[
                0,
                next,
                KIND_MEMORY,
                0,
                64,
                1,
                0x1000,
            ]);
        }
        let [ample, spent] = [Duration::MAX, Duration::ZERO].map(TimeBudget::new);
        spent.charge(Duration::from_secs(1), Instant::now());
        let are_all_read = [(512, &spent), (768, &ample), (768, &ample)].map(|(head, time)| {
            heap.add_new_buckets(head, &mut memory, &AddressSpace::default(), (&mut 1000, time))
                .is_some()
        });
        assert_eq!(are_all_read, [false, false, true]);
        let found = heap.buckets.iter().map(|it| (it.address, it.allocated));
        assert_eq!(Vec::from_iter(found), [(512, None), (256, None), (768, Some(0))]);
    }
}
