//! The walker's tables for unusual frames: long rules, guessed rules, and other stacks.

use std::sync::atomic::Ordering::{Relaxed, Release};

use rootward_ebpf::guess::GuessKey;
use rootward_ebpf::rule::{LongRule, Rule};
use rootward_ebpf::tables::{OTHER_STACK_SLOTS, OtherStack, WAYS};

use super::shared::Shared;

pub struct ExtraTables {
    long_rules: Shared,
    written_long_rules: usize,
    guesses: Shared,
    other_stacks: Shared,
    pub seed: u64,
}

impl ExtraTables {
    pub(super) fn new([long_rules, guesses, other_stacks]: [Shared; 3], seed: u64) -> Self {
        Self { long_rules, written_long_rules: 0, guesses, other_stacks, seed }
    }

    /// `all` only grows, and must be written before any rule that refers to it.
    pub fn write_long_rules<'a>(&mut self, all: impl ExactSizeIterator<Item = &'a LongRule>) {
        let written = std::mem::replace(&mut self.written_long_rules, all.len());
        let places = self.long_rules.halves().chunks(size_of::<LongRule>() / 4);
        for (place, rule) in places.zip(all).skip(written) {
            let halves: [u32; size_of::<LongRule>() / 4] = bytemuck::cast(*rule);
            place.iter().zip(halves).for_each(|(place, half)| place.store(half, Release));
        }
    }

    pub fn insert_guess(&mut self, key: GuessKey, rule: Rule) {
        let ways = &self.guesses.words()[(key.slot() * WAYS) as usize..][..WAYS as usize];
        let own_or_free =
            ways.iter().find(|way| key.is_in(way.load(Relaxed)) || way.load(Relaxed) == 0);
        own_or_free
            .unwrap_or_else(|| &ways[fastrand::usize(..ways.len())])
            .store(key.entry(rule), Release);
    }

    /// No walker may be using the tables.
    pub fn clear_rules(&mut self) {
        self.written_long_rules = 0;
        self.guesses.words().iter().for_each(|entry| entry.store(0, Release));
    }

    pub fn set_other_stack(&mut self, tid: u32, stack: OtherStack) {
        self.other_stacks.words()[(tid % OTHER_STACK_SLOTS) as usize]
            .store(stack.entry(tid), Release);
    }
}
