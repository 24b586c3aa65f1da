//! What a walk has yet to do before its next frame. A kernel program cannot recurse.

use bytemuck::{Pod, Zeroable};

const CAPACITY: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    pub action: u32,
    /// The kind of piece that it sends.
    pub piece: u32,
    pub owner: u64,
    pub address: u64,
    pub number: u64,
}

/// With what a task's `address` and `number` are.
pub mod action {
    /// A place on the stack, and where to stop looking for a return address.
    pub const PROBE: u32 = 0;
    /// The highest address at which the code around `owner` may start.
    pub const FIND_CODE: u32 = 1;
    /// A `Code`, and its kind.
    pub const CODE: u32 = 2;
    /// A `SharedFunctionInfo`, and the id of its script.
    pub const FUNCTION: u32 = 3;
    pub const SCRIPT: u32 = 4;
    /// A place among the literals of optimized code, and how many functions are left there.
    pub const INLINED: u32 = 5;
    /// A string, and for a slice of it the offset and length.
    pub const TEXT: u32 = 6;
    /// A byte array.
    pub const TABLE: u32 = 7;
    /// Bytes, and how many.
    pub const BYTES: u32 = 8;
    /// The two numbers of a piece.
    pub const FINISH: u32 = 9;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tasks {
    count: u64,
    stack: [Task; CAPACITY],
}

impl Tasks {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.count = 0;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Only a string's parts can be many, so only they ask.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.count < CAPACITY as u64 - 2
    }

    /// The last one is done first.
    #[inline(always)]
    pub fn push(&mut self, action: u32, (owner, piece): (u64, u64), address: u64, number: u64) {
        // SAFETY: it is a reference. The verifier must see the index being cut to size.
        let count = unsafe { core::ptr::read_volatile(&self.count) };
        self.stack[count as usize % CAPACITY] =
            Task { action, piece: piece as u32, owner, address, number };
        self.count = count.wrapping_add(1);
    }

    /// The place of the task that is pushed next.
    #[inline(always)]
    pub fn mark(&self) -> u64 {
        self.count
    }

    #[inline(always)]
    pub fn set_address(&mut self, place: u64, address: u64) {
        self.stack[place as usize % CAPACITY].address = address;
    }

    #[inline(always)]
    pub fn pop(&mut self, into: &mut Task) {
        self.count = self.count.wrapping_sub(1);
        *into = self.stack[self.count as usize % CAPACITY];
    }
}
