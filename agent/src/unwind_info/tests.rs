//! Unwind information that is unusual, or goes past a limit.

use std::time::Instant;

use super::{UnwindInfo, UnwindPlan};
use crate::binary::{DebugFiles, ElfAddress, Fixture};
use crate::limits::binaries::*;

fn index(fixture: &Fixture) -> UnwindInfo {
    UnwindInfo::new(fixture.open(), &DebugFiles::new(&[]).unwrap())
}

fn is_stated(fixture: &Fixture) -> bool {
    matches!(
        index(fixture).describe(ElfAddress(fixture.address_of("f")), true),
        Some(UnwindPlan::Row(_))
    )
}

/// A `.debug_frame` for `f`. Both of its entries end in the given instructions.
fn described(in_cie: &str, in_fde: &str) -> Fixture {
    Fixture::from_assembly(&format!(
        "f: nop; nop; nop; hlt
         .section .debug_frame
         .long 2f - 1f; 1: .long -1; .byte 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1; {in_cie}
         2: .long 4f - 3f; 3: .long 0; .quad f, 4; {in_fde}
         4:"
    ))
}

fn nops(count: usize) -> String {
    format!(".skip {count}")
}

#[test]
fn a_long_entry_is_refused() {
    assert!(is_stated(&described(&nops(MAX_CIE_BYTES - 20), &nops(MAX_FDE_BYTES / 2))));
    assert!(!is_stated(&described(&nops(MAX_CIE_BYTES), "")));
    assert!(!is_stated(&described("", &nops(MAX_FDE_BYTES))));
}

#[test]
fn a_long_expression_is_refused() {
    let cfa =
        |length| described("", &format!(".byte 0x0f; .uleb128 {length}; .skip {length}, 0x96"));
    assert!(is_stated(&cfa(MAX_EXPRESSION_BYTES)));
    assert!(!is_stated(&cfa(MAX_EXPRESSION_BYTES + 1)));
}

#[test]
fn a_huge_section_without_a_search_table_is_refused() {
    let size = 64 * MAX_UNINDEXED_FUNCTIONS as u64 + 1;
    assert!(!is_stated(described("", "").stretch(".debug_frame", size)));
}

#[test]
fn where_entries_overlap_the_kernel_gets_the_rule_that_we_would_use() {
    let inner = ".long 6f - 5f; 5: .long 0; .quad f + 2, 2; .byte 0x0e, 32; 6:";
    let fixture = described("", "");
    fixture.shell(&format!(
        "echo '{inner}' >> source; gcc -nostdlib -static -xassembler source -o app"
    ));
    let (mut index, f) = (index(&fixture), fixture.address_of("f"));
    assert_ne!(index.describe(ElfAddress(f), true), index.describe(ElfAddress(f + 2), true));
    let apart = [
        index.rules(f..f + 2, &mut Default::default()),
        index.rules(f + 2..f + 4, &mut Default::default()),
    ]
    .map(Option::unwrap)
    .concat();
    assert_eq!(index.rules(f..f + 4, &mut Default::default()), Some(apart));
}

#[test]
fn gos_stack_switch_is_left_by_frame_pointer_with_or_without_a_frame() {
    let describe = |sizes| {
        let fixture = Fixture::like_go(&[
            ("main.second", "runtime.systemstack"),
            ("second_name, 0,", "second_name, 2,"),
            ("2, 4, 48, 5, 47, 1, 0", sizes),
        ]);
        [0, 4].map(|at| {
            index(&fixture).describe(ElfAddress(fixture.address_of("second") + at), true).unwrap()
        })
    };
    let framed = describe("2, 4, 48, 6, 0");
    assert!(matches!(framed, [UnwindPlan::Row(_), UnwindPlan::StackSwitch]), "{framed:?}");
    assert_eq!(describe("2, 10, 0"), [UnwindPlan::StackSwitch, UnwindPlan::StackSwitch]);
}

#[test]
fn a_binary_that_took_too_long_is_left_unread() {
    let fixture = described("", "");
    let (mut index, f) = (index(&fixture), fixture.address_of("f"));
    assert!(matches!(index.describe(ElfAddress(f), true), Some(UnwindPlan::Row(_))));
    index.time.charge(MAX_UNWIND_OVERTIME * 100, Instant::now());
    assert_eq!(index.describe(ElfAddress(f), true), None);
    assert_eq!(index.rules(f..f + 4, &mut Default::default()), None);
}
