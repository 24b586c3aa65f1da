//! The reader of Go's heap, on one input that is both the program and its memory.

use std::sync::Arc;
use std::time::Duration;

use rootward_ebpf::PAGE_BYTES;

use super::go_heap::{GoHeap, counts};
use super::go_program::GoProgram;
use crate::binary::{Binary, GoTable};
use crate::budget::TimeBudget;
use crate::unwind::{Memory, Truncation};

/// ELF's header has padding here, which holds the address of the first bucket.
const HEAD: u64 = 8;

struct Pages(Vec<u8>);

impl Memory for Pages {
    fn page(&mut self, start: u64) -> Result<&[u8; PAGE_BYTES as usize], Truncation> {
        self.0.get(start as usize..).and_then(<[u8]>::first_chunk).ok_or(Truncation::NotResident)
    }
}

/// Says whether any bucket was read.
pub fn go_heap(binary: Binary, input: &[u8]) -> bool {
    let (binary, mut memory) = (Arc::new(binary), Pages(input.into()));
    memory.0.resize(input.len().next_multiple_of(PAGE_BYTES as usize), 0);
    let program = GoTable::of(&binary).and_then(|table| GoProgram::of(&binary, &table));
    let program = program.unwrap_or(GoProgram { binary, buckets: 0, rate: 0, is_disabled: 0 });
    let mut heap = GoHeap::new(0, Arc::new(program), 0, false, false);
    let (head, time) = (memory.word(HEAD).unwrap_or(0) >> 8, TimeBudget::new(Duration::MAX));
    heap.add_new_buckets(head, &mut memory, &Default::default(), (&mut 4096, &time));
    counts(head, &mut memory);
    heap.frames > 0
}
