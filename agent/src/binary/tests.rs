//! Files that go past a limit.

use std::io::Write;
use std::sync::Arc;

use gimli::Reader;
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};

use super::{DebugFiles, ElfAddress, Fixture, GoTable};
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

/// The names at the inlined call of a tiny Go program, once `old` in its source has become `new`.
fn go_names(old: &str, new: &str) -> Vec<String> {
    let fixture = Fixture::like_go(&[(old, new)]);
    let frames = GoTable::of(&fixture.open())
        .unwrap()
        .frames_at(ElfAddress(fixture.address_of("second") + 4));
    frames.into_iter().map(|frame| frame.function).collect()
}

#[test]
fn gos_table_is_found_without_a_section_of_its_own() {
    let names = go_names(".section .gopclntab", ".section .data.rel.ro");
    assert_eq!(names, ["main.inlined", "main.second"]);
}

#[test]
fn a_go_function_that_is_inlined_into_itself_ends_at_the_limit() {
    let names = go_names("inlined_name - names, 0, 3", "inlined_name - names, 4, 3");
    assert_eq!(names.len(), MAX_INLINE_DEPTH + 1);
}
