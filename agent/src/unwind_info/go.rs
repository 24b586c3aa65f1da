//! Go's frames, from the frame sizes in its `pclntab`.

use std::ops::Range;

use super::{Recovery, Row, UnwindPlan};
use crate::arch::register;
use crate::binary::{GoFunction, GoTable};

enum Role {
    Ordinary,
    Root,
    SwitchesStack,
    /// As before Go 1.21. `rbp` is still its caller's, so that one frame cannot be found.
    SwitchesStackWithoutFrame,
}

fn role(table: &GoTable, function: &GoFunction) -> Role {
    if !function.is_top_frame && !function.writes_sp {
        return Role::Ordinary;
    }
    match table.name(function).as_str() {
        // Go's own tracebacks end here, but above it lies the kernel's signal frame.
        "runtime.sigtramp" => Role::Ordinary,
        // These leave the goroutine for good: it may already be running on another thread.
        "runtime.mcall" | "runtime.morestack" | "runtime.clone" | "gogo" => Role::Root,
        "runtime.asmcgocall" | "runtime.systemstack"
            if table.frame_sizes(function).all(|(_, size)| size == 0) =>
        {
            Role::SwitchesStackWithoutFrame
        }
        _ if function.is_top_frame => Role::Root,
        _ => Role::SwitchesStack,
    }
}

pub fn describe(
    table: &GoTable,
    addresses: Range<u64>,
    visit: &mut dyn FnMut(Range<u64>, UnwindPlan),
) {
    for function in table.functions_in(addresses.clone()) {
        let role = role(table, &function);
        let end = addresses.end.min(function.addresses.end);
        for (span, size) in table.frame_sizes(&function).take_while(|(span, _)| span.start < end) {
            let span = span.start.max(addresses.start)..span.end.min(end);
            if span.is_empty() {
                continue;
            }
            let row = Row::ordinary(register::SP, i64::from(size) + 8);
            // Go saves `rbp` in every frame that it makes, and no other register in any.
            let row = row.with(register::BX, Recovery::Undefined);
            let plan = match role {
                Role::Root => UnwindPlan::Root,
                Role::SwitchesStackWithoutFrame => UnwindPlan::StackSwitch,
                _ if size <= 0 => UnwindPlan::Row(row),
                Role::SwitchesStack => UnwindPlan::StackSwitch,
                Role::Ordinary => UnwindPlan::Row(row.with(register::BP, Recovery::AtCfa(-16))),
            };
            visit(span, plan);
        }
    }
}
