//! From the return addresses in one of Go's buckets to a stack of ours.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::time::Instant;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::binary::{Binary, ElfAddress, GoLines};
use crate::budget::{TimeBudget, thread_time};
use crate::pipeline::unwinder::UserStack;
use crate::unwind::{End, Frame, Truncation};

const ROOTS: [&str; 3] = ["runtime.goexit", "runtime.mstart", "runtime.rt0_go"];
/// Go keeps 32 frames before 1.23, and 128 from then on.
const LEAST_KEPT_FRAMES: usize = 32;

/// What the program's tables say of an address.
#[derive(Clone, Copy)]
struct Calls {
    /// A hash of the outermost function's name.
    function: Option<u64>,
    /// With those that are inlined.
    count: usize,
    is_in_runtime: bool,
    is_root: bool,
}

pub struct GoStacks<'a> {
    table: GoLines<'a>,
    bias: u64,
    time: &'a TimeBudget,
    known: HashMap<u64, Calls>,
}

impl<'a> GoStacks<'a> {
    /// Like [`Self::of`], this gives None while `time` is exhausted.
    pub fn new(binary: &'a Binary, bias: u64, time: &'a TimeBudget) -> Option<Self> {
        let table = timed(time, || GoLines::of(binary))??;
        Some(Self { table, bias, time, known: HashMap::default() })
    }

    /// Go lists an address for each inlined call too, and those come back when frames are named.
    pub fn of(&mut self, returns: &[u64]) -> Option<UserStack> {
        let frame = |address: &u64| Frame { address: address.wrapping_sub(1), sp: 0 };
        let (mut frames, mut callee, mut is_whole) = (Vec::new(), None::<Calls>, false);
        for frame in returns.iter().map(frame) {
            let calls = self.calls_at(frame.address)?;
            let is_repeated =
                callee.is_some_and(|it| it.function == calls.function && calls.count < it.count);
            let is_allocator = frames.is_empty() && calls.is_in_runtime;
            is_whole = calls.is_root;
            if !is_allocator {
                frames.extend((!is_repeated).then_some(frame));
                callee = Some(calls);
            }
        }
        if frames.is_empty() {
            frames.extend(returns.first().map(frame));
        }
        let is_cut = !is_whole && returns.len() >= LEAST_KEPT_FRAMES;
        let end = if is_cut { End::Truncated(Truncation::MaxDepth) } else { End::Root };
        Some(UserStack { frames, end, chain: None })
    }

    fn calls_at(&mut self, address: u64) -> Option<Calls> {
        let unknown = match self.known.entry(address) {
            Entry::Occupied(known) => return Some(*known.get()),
            Entry::Vacant(unknown) => unknown,
        };
        let address = ElfAddress(address.wrapping_sub(self.bias));
        let calls = timed(self.time, || self.table.frames_at(address))?;
        let name = calls.first().map_or("", |inner| &inner.function);
        Some(*unknown.insert(Calls {
            function: calls.last().map(|outer| FixedState::default().hash_one(&outer.function)),
            count: calls.len(),
            is_in_runtime: name.starts_with("runtime.") || name.starts_with("internal/runtime/"),
            is_root: ROOTS.contains(&name),
        }))
    }
}

fn timed<T>(time: &TimeBudget, work: impl FnOnce() -> T) -> Option<T> {
    let (now, start) = (Instant::now(), thread_time());
    let result = (!time.is_exhausted(now)).then(work)?;
    time.charge(thread_time() - start, now);
    Some(result)
}
