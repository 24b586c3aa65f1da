//! perf's events, and the sample types that they become.

use super::fields::Fields;
use crate::profile::contract::sample_type::{CPU, SAMPLES};

/// The bits of `sample_type`.
pub mod has {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// What we need of a `perf_event_attr`.
#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    /// For samples that do not have their own.
    pub period: u64,
    pub(super) fields: u64,
    pub(super) read_format: u64,
    pub(super) branch_format: u64,
    pub(super) registers: u64,
    /// Whether records other than samples end in a time and an id.
    pub(super) has_trailer: bool,
}

impl Event {
    pub(super) fn parse(attributes: &[u8]) -> Option<Self> {
        let words: Vec<u64> = Fields(attributes).iter().take(11).collect();
        let &[kind, config, period, fields, read_format, flags] = words.first_chunk()?;
        let later = |index: usize| words.get(index).copied().unwrap_or(0);
        // A file that was cut has lost perf's own names.
        let name = match (kind as u32, config) {
            (0, 0) => "cycles".into(),
            (0, 1) => "instructions".into(),
            (1, 0) => "cpu-clock".into(),
            (1, 1) => "task-clock".into(),
            (1, 2) => "page-faults".into(),
            (1, 3) => "context-switches".into(),
            (kind, _) => format!("event-{kind}-{config}"),
        };
        let is_frequency = flags >> 10 & 1 == 1;
        Some(Self {
            name,
            period: if is_frequency { 1 } else { period },
            fields,
            read_format,
            branch_format: later(9),
            registers: later(10),
            has_trailer: flags >> 18 & 1 == 1,
        })
    }

    pub(super) fn has(&self, field: u64) -> bool {
        self.fields & field != 0
    }

    /// How many of these fields it has.
    pub(super) fn count(&self, fields: u64) -> usize {
        (self.fields & fields).count_ones() as usize
    }

    /// Whether its samples come with a copy of the stack, as from `--call-graph dwarf`.
    pub fn has_stack_copies(&self) -> bool {
        self.has(has::REGS_USER) && self.has(has::STACK_USER)
    }

    pub fn has_times(&self) -> bool {
        self.has(has::TIME)
    }
}

/// The name and unit for an event such as `cycles:ppp`, `cpu-clock/period=9/` or `sched:sched_switch`.
pub fn sample_type(event: &str) -> (String, &'static str) {
    let are_modifiers = |text: &str| text.chars().all(|letter| "ukhIGHpPSDWebR".contains(letter));
    let unmodified = event.rsplit_once([':', '/']).filter(|(_, last)| are_modifiers(last));
    let parts = unmodified.map_or(event, |(name, _)| name).split(['/', ',']);
    let is_setting = |part: &&str| {
        let keys = ["period=", "freq=", "call-graph=", "stack-size=", "max-stack="];
        part.is_empty() || keys.iter().any(|key| part.starts_with(key))
    };
    let name = parts.filter(|part| !is_setting(part)).collect::<Vec<_>>().join("_");
    match name.as_str() {
        "cpu-clock" | "task-clock" => (CPU.0.into(), CPU.1),
        "" => ("events".into(), SAMPLES.1),
        _ => (name.replace(|letter: char| !letter.is_alphanumeric(), "_"), SAMPLES.1),
    }
}

/// Numbers those that would have one name, such as `cycles:u` and `cycles:k`.
pub fn tell_apart(types: &mut [(String, &'static str)]) {
    for position in 0..types.len() {
        let (earlier, (name, _)) = (&types[..position], &types[position]);
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let is_free = |new: &String| new != SAMPLES.0 && earlier.iter().all(|(old, _)| old != new);
        let free = std::iter::once(name.clone()).chain(numbered).find(is_free);
        types[position].0 = free.expect("there is no end of numbers");
    }
}

/// The one that is shown first, and whose samples are counted in `samples`.
pub fn main_event(types: &[(String, &'static str)]) -> usize {
    types.iter().position(|(name, _)| name == CPU.0 || name.ends_with("cycles")).unwrap_or(0)
}
