//! Unwind plans for V8's builtins, which its binary holds without any CFI.

use std::ops::Range;
use std::sync::Arc;

use super::{Recovery, Row, UnwindPlan};
use crate::arch::flow::{self, ReturnAddress};
use crate::arch::register;
use crate::binary::lookup::Symbols;
use crate::binary::{Binary, ElfAddress};
use crate::limits::runtimes::{MAX_V8_BUILTIN_BYTES, MAX_V8_BUILTINS};

/// Builtins with one of these in their names rewrite the stack, or are entered without a call.
const IRREGULAR: [&str; 7] = [
    "Deoptimiz",
    "ContinueTo",
    "EnterAt",
    "OnStackReplacement",
    "RestartFrame",
    "Wasm",
    "MaglevFunctionEntry",
];

pub struct Builtins {
    binary: Arc<Binary>,
    /// Sorted, and apart.
    entries: Box<[(Range<u64>, ReturnAddress)]>,
}

impl Builtins {
    /// A stripped binary has none.
    pub fn of(binary: &Arc<Binary>) -> Option<Self> {
        let symbols = binary.has_v8().then(|| Symbols::of(binary))?;
        let mut all: Vec<_> = symbols.starting_with("Builtins_").take(MAX_V8_BUILTINS).collect();
        all.sort_by_key(|it| it.addresses.start);
        let entries = all.iter().enumerate().filter_map(|(at, builtin)| {
            // Not every version gives their sizes.
            let Range { start, end } = builtin.addresses;
            let next = all.get(at + 1).map_or(end, |next| next.addresses.start);
            let end = if end > start { end.min(next) } else { next };
            Some((start..end.min(start.saturating_add(MAX_V8_BUILTIN_BYTES)), entry(builtin.name)?))
        });
        Some(Self { binary: binary.clone(), entries: entries.collect() })
    }

    pub fn describe(&self, addresses: Range<u64>, visit: &mut dyn FnMut(Range<u64>, UnwindPlan)) {
        let first = self.entries.partition_point(|(it, _)| it.end <= addresses.start);
        let within = self.entries[first..].iter().take_while(|(it, _)| it.start < addresses.end);
        for &(Range { start, end }, entry) in within {
            let mut code = vec![0; (end - start) as usize];
            for (span, place) in flow::follow(self.binary.read(ElfAddress(start), &mut code), entry)
            {
                let span = addresses.start.max(start + span.start as u64)
                    ..addresses.end.min(start + span.end as u64);
                if !span.is_empty() {
                    visit(span, UnwindPlan::Row(row(place)));
                }
            }
        }
    }
}

fn entry(name: &str) -> Option<ReturnAddress> {
    match name {
        // It makes the frame of the baseline code that calls it, and so takes that code's place.
        "BaselineOutOfLinePrologue" => Some(ReturnAddress::OnStack(8)),
        "BaselineLeaveFrame" => Some(ReturnAddress::AboveFrame),
        "BaselineOutOfLinePrologueDeopt" => None,
        _ if IRREGULAR.iter().any(|part| name.contains(part)) => None,
        _ => Some(ReturnAddress::OnStack(0)),
    }
}

fn row(place: ReturnAddress) -> Row {
    match place {
        ReturnAddress::AboveFrame => Row::by_frame_pointer(),
        ReturnAddress::OnStack(depth) => Row::ordinary(register::SP, i64::from(depth) + 8),
        // The caller's stack pointer is in flux. It needs only `rbp`, and to lie above.
        ReturnAddress::InRegister(number) => {
            Row { registers: Default::default(), ..Row::ordinary(register::SP, 8) }
                .with(register::IP, Recovery::InRegister(number))
        }
    }
}
