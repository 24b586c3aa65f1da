//! The headers of the sections that are ever read. A file may list 65,000, and thousands of files
//! are open at once, so the others are not kept.

use std::ffi::CStr;

use object::LittleEndian as LE;
use object::elf::{self, SectionHeader64};

use crate::limits::binaries::MAX_KEPT_HEADERS;

/// How their names start.
const READ: &[&str] = &[
    ".PyRuntime",
    ".data.rel.ro.gopclntab",
    ".debug_",
    ".dyn",
    ".eh_frame",
    ".gnu_debug",
    ".go",
    ".init_array",
    ".iplt",
    ".noptrdata",
    ".note.stapsdt",
    ".plt",
    ".rela.dyn",
    ".rela.iplt",
    ".rela.plt",
    ".rodata",
    ".stapsdt.base",
    ".strtab",
    ".symtab",
    ".text",
    "xray_instr_map",
];
const MAX_NAME_BYTES: usize = 32;

#[derive(Debug)]
pub struct SectionTable {
    headers: Vec<(Box<str>, SectionHeader64<LE>)>,
    /// The lowest address of an instruction, and never zero.
    pub code_start: u64,
}

impl SectionTable {
    pub fn new(all: &[SectionHeader64<LE>], names: &[u8]) -> Self {
        let named = all.iter().filter_map(|header| {
            let name = names.get(header.sh_name.get(LE) as usize..)?;
            let name = CStr::from_bytes_until_nul(&name[..name.len().min(MAX_NAME_BYTES)]).ok()?;
            Some((name.to_str().ok().filter(|name| is_read(name))?.into(), *header))
        });
        let code = all.iter().filter(|it| it.sh_flags.get(LE).0 & elf::SHF_EXECINSTR.0 != 0);
        let code_start = code.map(|section| section.sh_addr.get(LE)).min().unwrap_or(0).max(1);
        Self { headers: named.take(MAX_KEPT_HEADERS).collect(), code_start }
    }

    pub fn is_empty(&self) -> bool {
        self.headers.is_empty()
    }

    pub fn extend(&mut self, more: Vec<(&str, SectionHeader64<LE>)>) {
        self.headers.extend(more.into_iter().map(|(name, header)| (name.into(), header)));
    }

    pub fn find(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        debug_assert!(is_read(name), "{name} is not among the sections that are kept");
        self.headers.iter().find(|(known, _)| **known == *name).map(|(_, header)| header)
    }
}

fn is_read(name: &str) -> bool {
    // Some linkers leave each function in a section of its own.
    READ.iter().any(|start| name.starts_with(start)) && !name.starts_with(".text.")
}
