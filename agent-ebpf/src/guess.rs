//! Rules for code that has no unwind information, which the agent has guessed.
//!
//! Each holds at one address. Generated code is replaced without notice, so its bytes there
//! and in its epilogue are part of the key, and a rule is no longer found once they have changed.

use crate::PAGE_BYTES;
use crate::arch::Call;
use crate::record::Image;
use crate::rule::Rule;
use crate::tables::{Range, Tables, WAYS};

pub const GUESS_SLOTS: u32 = 1 << 14;

/// The bytes from an instruction pointer on.
pub type Fingerprint = [u64; 4];

/// The process's code as it is now. An address need not be aligned.
pub trait Code {
    fn words<const N: usize>(&mut self, address: u64) -> Option<[u64; N]>;

    /// The eight bytes before `address`, with zeros for those on a page that cannot be read.
    #[inline(always)]
    fn before(&mut self, address: u64) -> Option<u64> {
        if let Some([bytes]) = self.words(address.wrapping_sub(8)) {
            return Some(bytes);
        }
        let on_page = Some(address % PAGE_BYTES).filter(|bytes| (1..8).contains(bytes))?;
        self.words(address - on_page).map(|[bytes]| bytes << (64 - 8 * on_page))
    }

    #[inline(always)]
    fn call_before(&mut self, address: u64) -> Option<Call> {
        let resuming = |[bytes]: [u64; 1]| Call::resuming(bytes);
        self.before(address)
            .and_then(Call::ending)
            .or_else(|| self.words(address).and_then(resuming))
    }

    #[inline(always)]
    fn follows_call(&mut self, address: u64) -> bool {
        self.call_before(address).is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuessKey(u64);

impl GuessKey {
    /// No process knows `seed`, so none can make up code whose key is that of another's.
    #[inline(always)]
    fn hash<const N: usize>(seed: u64, words: [u64; N]) -> Self {
        let mix = |state: u64, word: u64| {
            let product = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (product ^ product >> 29).wrapping_add(seed)
        };
        Self(mix(words.into_iter().fold(seed, mix), 0))
    }

    /// `is_exact` tells an interrupted instruction from a return address.
    #[inline(always)]
    pub fn in_file(seed: u64, range: &Range, ip: u64, is_exact: bool) -> Self {
        let start = u64::from(range.first_page) * PAGE_BYTES;
        let offset = ip.wrapping_sub(range.start).wrapping_add(start);
        Self::hash(seed, [range.binary.into(), offset << 1 | u64::from(is_exact)])
    }

    #[inline(always)]
    pub fn generated(seed: u64, pid: u32, ip: u64, is_exact: bool, code: Fingerprint) -> Self {
        let [a, b, c, d] = code;
        Self::hash(seed, [pid.into(), ip << 1 | u64::from(is_exact), a, b, c, d])
    }

    /// Any rule under this key says that the process's generated code is V8's.
    #[inline(always)]
    pub fn runs_v8(seed: u64, pid: u32, image: &Image) -> Self {
        Self::hash(seed, [pid.into(), image.start_time, image.exec_count])
    }

    #[inline(always)]
    pub fn with_exit(self, code: Fingerprint) -> Self {
        Self::hash(self.0, code)
    }

    pub fn slot(self) -> u32 {
        self.0 as u32 % GUESS_SLOTS
    }

    /// One word, so that a reader never sees half of it.
    pub fn entry(self, rule: Rule) -> u64 {
        self.0 >> 32 << 32 | u64::from(rule.0)
    }

    pub fn is_in(self, entry: u64) -> bool {
        (self.0 ^ entry) >> 32 == 0
    }

    #[inline(always)]
    pub fn find(self, ip: u64, tables: &impl Tables, code: &mut impl Code) -> Rule {
        let rule = self.look_up(tables);
        let Some(distance) = rule.exit_distance() else { return rule };
        let exit = code.words(ip.wrapping_add_signed(distance));
        exit.map_or(Rule::MISS, |exit| self.with_exit(exit).look_up(tables))
    }

    #[inline(always)]
    pub fn look_up(self, tables: &impl Tables) -> Rule {
        let entries: [u64; WAYS as usize] = tables.guesses(self.slot());
        entries
            .into_iter()
            .find(|&entry| self.is_in(entry))
            .map_or(Rule::MISS, |it| Rule(it as u32))
    }
}
