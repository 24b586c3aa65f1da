//! Files that go past a limit.

use std::io::{Read, Write};
use std::sync::Arc;

use gimli::Reader;
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};

use super::{DebugFiles, ElfAddress, Fixture, GoLines};
use crate::budget::MemoryBudget;
use crate::limits::binaries::*;

fn program() -> Fixture {
    Fixture::from_c("int main(void) { return 0; }", "-g")
}

/// The first byte of a section with these contents.
fn inflate(method: u32, size: u64, packed: &[u8]) -> Option<u8> {
    let binary = program().compress(".debug_str", method, size, packed).open();
    assert!(binary.section(".debug_str").is_none() && binary.stream(".debug_str").is_none());
    let section = binary.section_within(".debug_str", &Arc::new(MemoryBudget::new(1 << 20)))?;
    section.bytes().read_u8().ok()
}

#[test]
fn a_section_is_inflated_only_within_a_budget_and_the_limit() {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&[7; 1 << 20]).unwrap();
    let packed = encoder.finish().unwrap();
    assert_eq!(inflate(ELFCOMPRESS_ZLIB.0, MAX_SECTION_BYTES, &packed), Some(7));
    assert_eq!(inflate(ELFCOMPRESS_ZLIB.0, MAX_SECTION_BYTES + 1, &packed), None);
}

#[test]
fn zstd_with_a_huge_window_or_endless_empty_blocks_is_refused() {
    let inflate = |window: u64, empty_blocks: usize| {
        let header = [0x28, 0xb5, 0x2f, 0xfd, 0, (window.ilog2() as u8 - 10) << 3];
        let last_block = [9, 0, 0, 7];
        let frame = [&header[..], &vec![0; 3 * empty_blocks], &last_block].concat();
        inflate(ELFCOMPRESS_ZSTD.0, 1, &frame)
    };
    assert_eq!(inflate(MAX_ZSTD_WINDOW_BYTES, 1), Some(7));
    assert_eq!(inflate(MAX_ZSTD_WINDOW_BYTES * 2, 1), None);
    assert_eq!(inflate(MAX_ZSTD_WINDOW_BYTES, 1000), None);
}

#[test]
fn huge_tables_are_not_read() {
    assert!(program().stretch(".symtab", MAX_STREAMED_BYTES).open().stream(".symtab").is_some());
    assert!(
        program().stretch(".symtab", MAX_STREAMED_BYTES + 1).open().stream(".symtab").is_none()
    );
    let binary = program().stretch(".shstrtab", MAX_HEADER_BYTES + 1).open();
    assert!(!binary.has_dwarf() && binary.code().next().is_some());
}

#[test]
fn only_the_headers_of_useful_sections_are_kept() {
    let with = |prefix: &str| {
        let sections = (0..1000).map(|number| format!(".section {prefix}{number}\n.byte 0\n"));
        Fixture::from_assembly(&sections.collect::<String>()).open()
    };
    assert!(with(".other").has_section(".symtab"));
    let binary = with(".debug_");
    let kept = (0..1000).filter(|number| binary.has_section(&format!(".debug_{number}")));
    assert!((1..=MAX_KEPT_HEADERS).contains(&kept.count()));
}

#[test]
fn a_huge_debug_file_is_not_read_for_its_checksum() {
    let fixture = Fixture::from_c("int main(void) { return 0; }", "-g -Wl,--build-id=none");
    fixture.shell(&format!(
        "cp app debug; truncate --size=+{MAX_CHECKSUMMED_UNWIND_BYTES} debug
         objcopy --strip-all --add-gnu-debuglink=debug app"
    ));
    let (files, binary) = (DebugFiles::new(&[]).unwrap(), fixture.open());
    assert!(files.find(&binary).is_some() && files.find_quickly(&binary).is_none());
    fixture.shell("truncate --size=1T debug");
    assert!(files.find(&binary).is_none());
}

#[test]
fn mini_debug_info_is_inflated_only_up_to_the_limit() {
    let fixture = program();
    fixture.shell(&format!(
        "cp app mini; truncate --size=+{MAX_MINI_DEBUG_INFO_BYTES} mini; xz -0 mini
         objcopy --add-section .gnu_debugdata=mini.xz app"
    ));
    assert_eq!(
        DebugFiles::mini_debug_info(&fixture.open()).unwrap().len(),
        MAX_MINI_DEBUG_INFO_BYTES
    );
}

/// The frames at the inlined call of a tiny Go program, once `old` in its source has become `new`.
fn go_names(old: &str, new: &str) -> Vec<String> {
    let fixture = Fixture::like_go(&[(old, new)]);
    let (binary, address) = (fixture.open(), ElfAddress(fixture.address_of("second") + 4));
    let frames = GoLines::of(&binary).map(|lines| lines.frames_at(address)).unwrap_or_default();
    frames.into_iter().map(|frame| format!("{}:{}", frame.function, frame.line)).collect()
}

#[test]
fn gos_table_is_found_without_a_section_of_its_own() {
    let names = go_names(".section .gopclntab", ".section .data.rel.ro");
    assert_eq!(names, ["main.inlined:8", "main.second:7"]);
}

#[test]
fn gos_module_data_may_gain_fields_anywhere() {
    for (old, new) in [(".fill 17, 8", ".fill 20, 8, 1"), (".fill 18, 8", ".fill 21, 8")] {
        assert_eq!(go_names(old, new), ["main.inlined:8", "main.second:7"]);
    }
}

#[test]
fn an_unknown_layout_of_gos_costs_lines_or_names_and_gives_no_false_ones() {
    let call = "0, inlined_name - names, 0, 3";
    for (old, new) in [
        (".quad inline_tree", ".quad 0"),
        (call, "0, 0, inlined_name - names, 0, 3"),
        (call, "0, inlined_name - names + 1, 0, 3"),
        // It is inlined into itself.
        (call, "0, inlined_name - names, 4, 3"),
    ] {
        assert_eq!(go_names(old, new), ["main.second:0"], "{new}");
    }
    assert!(go_names(".long \\entry - _start,", ".long 1, \\entry - _start,").is_empty());
}

#[test]
fn program_headers_alone_lead_to_symbols_and_unwind_information() {
    let source = "int one(void) { return 1; } int main(void) { return 0; }";
    let stream = |fixture: &Fixture, name| {
        let mut bytes = Vec::new();
        fixture.open().stream(name).expect(name).read_to_end(&mut bytes).unwrap();
        bytes
    };
    for (flags, section) in [
        ("-rdynamic -Wl,--hash-style=gnu", ".dynsym"),
        ("-rdynamic -Wl,--hash-style=sysv", ".dynsym"),
        ("-shared", ".dynstr"),
        ("-static -Wl,--no-eh-frame-hdr", ".eh_frame"),
    ] {
        let fixture = Fixture::from_c(source, flags);
        let whole = stream(&fixture, section);
        fixture.shell("dd if=/dev/zero of=app bs=1 seek=60 count=4 conv=notrunc status=none");
        let found = stream(&fixture, section);
        // `.eh_frame` ends in an entry of no length.
        assert!(whole.starts_with(&found) && whole.len() - found.len() <= 4, "{flags}");
    }
}
