//! Counts a thread's allocations, for tests and benchmarks.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The system's allocator, counted. It is the global one of any binary that includes this file.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Clone, Copy, Debug)]
pub struct Allocations {
    /// Growing a block counts as a call.
    pub calls: usize,
    pub bytes: usize,
}

thread_local! {
    static SO_FAR: Cell<Allocations> = const { Cell::new(Allocations { calls: 0, bytes: 0 }) };
}

/// What `work` returns, and what it allocates on this thread.
pub fn count<T>(work: impl FnOnce() -> T) -> (T, Allocations) {
    let before = SO_FAR.get();
    let result = work();
    let after = SO_FAR.get();
    (result, Allocations { calls: after.calls - before.calls, bytes: after.bytes - before.bytes })
}

fn note(size: usize) {
    let Allocations { calls, bytes } = SO_FAR.get();
    SO_FAR.set(Allocations { calls: calls + 1, bytes: bytes + size });
}

// SAFETY: every call goes unchanged to the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: as in `alloc`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note(size.saturating_sub(layout.size()));
        // SAFETY: as in `alloc`, and the block came from `System`.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(block, layout) }
    }
}
