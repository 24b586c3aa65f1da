//! The frames of interpreters. They lie on the heap, where no copy of the stack reaches, so each
//! runtime has a [`ChainWalker`] that reads them at the moment of the sample. The kernel runs it on
//! a thread that it samples, and the agent runs the same code on one that stays blocked.

pub mod jvm;
pub mod message;
pub mod naming;
pub mod node;
pub mod perl;
pub mod php;
pub mod python;
pub mod ruby;
pub mod tables;
pub mod thread_local;

use bytemuck::{Pod, Zeroable};

use self::message::{ChainEnd, Definition, Entry};
use crate::arch::Registers;

/// The most steps of one walk, which bounds the time that a forged chain can cost.
pub const MAX_STEPS: u32 = 16_384;

/// The offset of a field that a version does not have.
pub const ABSENT: u64 = u64::MAX;

/// Declares `Offsets`, with the fields of a row of the runtime's table.
macro_rules! offsets {
    ($($(#[$comment:meta])* $field:ident,)*) => {
        /// Offsets are in bytes, and named by their structure and then their field.
        #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct Offsets {
            $($(#[$comment])* pub $field: u64,)*
        }

        impl Offsets {
            pub fn by_name(get: impl Fn(&str) -> Option<u64>) -> Self {
                Self { $($field: get(stringify!($field)).unwrap_or($crate::runtime::ABSENT),)* }
            }
        }
    };
}
use offsets;

/// The thread that is walked.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// What the runtime's binary was moved by when it was loaded.
    pub bias: u64,
    /// The `fs` base, which is what `pthread_self` returns.
    pub pointer: u64,
    /// Differs for each program that a pid runs.
    pub process_key: u64,
    /// Starts the hash of each function, so that no process can supply another cgroup's names.
    pub function_seed: u64,
    pub registers: Registers,
}

/// The process's memory, and where the results go.
pub trait Target {
    /// Fills the first `bytes` of `into`, or fails.
    fn read<const N: usize>(&mut self, address: u64, into: &mut [u64; N], bytes: u64) -> bool;

    /// At most [`message::ENTRIES_PER_STEP`] times in one step.
    fn push(&mut self, entry: Entry);

    /// Makes a function known, unless it is. False if that has to wait for another sample.
    fn define(&mut self, definition: &Definition) -> bool;

    /// Sends a part of a definition, known or not. False as for [`Self::define`].
    fn send(&mut self, definition: &Definition) -> bool;

    /// What was remembered under `key`, or 0. It may be forgotten at any time, and always is when
    /// the functions are.
    fn recall(&mut self, key: u64) -> u64;

    fn remember(&mut self, key: u64, value: u64);

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let mut word = [0];
        self.read(address, &mut word, 8).then_some(word[0])
    }

    /// The word at `offset` in a structure that the walk cannot do without.
    #[inline(always)]
    fn word_in(&mut self, structure: u64, offset: u64) -> Result<u64, ChainEnd> {
        self.word(structure.wrapping_add(offset)).ok_or(ChainEnd::NotResident)
    }

    /// The same for its first `bytes`, as far as they fit.
    #[inline(always)]
    fn fill<const N: usize>(
        &mut self,
        structure: u64,
        into: &mut Fields<N>,
        bytes: u64,
    ) -> Result<(), ChainEnd> {
        if self.read(structure, &mut into.0, bytes) { Ok(()) } else { Err(ChainEnd::NotResident) }
    }
}

/// A walk in steps, since a kernel program can loop only by being called again. All its state is in
/// `Self`, which holds any bytes before [`Self::start`]. An error ends the walk, as complete or not.
pub trait ChainWalker: Pod {
    /// Where things are in one build of the runtime.
    type Layout: Pod;

    fn start(
        &mut self,
        layout: &Self::Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd>;

    fn step(
        &mut self,
        layout: &Self::Layout,
        thread: &Thread,
        target: &mut impl Target,
    ) -> Result<(), ChainEnd>;
}

/// Adds a word to a hash.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

/// The start of a structure in the process. `N` is a power of two, so that the verifier sees every
/// offset stay inside.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Fields<const N: usize>(pub [u64; N]);

impl<const N: usize> Fields<N> {
    pub const BYTES: u64 = 8 * N as u64;

    #[inline(always)]
    pub fn word(&self, offset: u64) -> u64 {
        self.0[(offset / 8) as usize % N]
    }

    #[inline(always)]
    pub fn int(&self, offset: u64) -> i32 {
        (self.word(offset) >> (offset % 8 * 8)) as i32
    }

    #[inline(always)]
    pub fn byte(&self, offset: u64) -> u8 {
        self.int(offset) as u8
    }

    /// Adds `bytes` from the aligned `offset` on to a hash, but no more than `MAX`.
    #[inline(always)]
    pub fn hash<const MAX: u64>(&self, mut hash: u64, offset: u64, bytes: u64) -> u64 {
        let words = (bytes / 8).min(MAX / 8);
        for index in 0..words {
            hash = mix(hash, self.word(offset + 8 * index));
        }
        let rest = self.word(offset + 8 * words) & !(u64::MAX << (bytes % 8 * 8));
        mix(mix(hash, rest), bytes)
    }
}

/// Notices a list that runs in a circle, by Brent's method.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CycleCheck {
    seen: u64,
    steps: u64,
}

impl CycleCheck {
    #[inline(always)]
    pub fn visit(&mut self, address: u64) -> Result<(), ChainEnd> {
        if address == self.seen {
            return Err(ChainEnd::Broken);
        }
        self.steps = self.steps.wrapping_add(1);
        if self.steps & self.steps.wrapping_sub(1) == 0 {
            self.seen = address;
        }
        Ok(())
    }
}
