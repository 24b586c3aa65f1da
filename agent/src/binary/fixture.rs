//! Real files for unit tests, built with the host's tools and then damaged in one chosen place.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use object::LittleEndian as LE;
use object::read::elf::{ElfFile64, FileHeader};
use object::{Object, ObjectSection, ObjectSymbol};

use super::Binary;

/// A folder that holds `app`.
pub struct Fixture(tempfile::TempDir);

impl Fixture {
    /// `script` finds `text` in the file `source`.
    pub fn new(text: &str, script: &str) -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fs::write(fixture.path("source"), text).unwrap();
        fixture.shell(script);
        fixture
    }

    pub fn from_c(text: &str, flags: &str) -> Self {
        Self::new(text, &format!("gcc -O2 {flags} -xc source -o app"))
    }

    /// `text` follows the entry point.
    pub fn from_assembly(text: &str) -> Self {
        let text = format!(".globl _start\n_start: hlt\n{text}\n");
        Self::new(&text, "gcc -nostdlib -static -xassembler source -o app")
    }

    /// A tiny program with Go's tables, with these changes to its source.
    pub fn like_go(changes: &[(&str, &str)]) -> Self {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fuzz/pclntab.S");
        let source =
            changes.iter().fold(fs::read_to_string(path).unwrap(), |source, (old, new)| {
                assert!(source.contains(old), "{old}");
                source.replacen(old, new, 1)
            });
        Self::new(&source, "gcc -nostdlib -static -xassembler-with-cpp source -o app")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn shell(&self, script: &str) -> &Self {
        let status = Command::new("sh").args(["-ec", script]).current_dir(&self.0).status();
        assert!(status.unwrap().success(), "{script}");
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(self.path("app")).unwrap()
    }

    pub fn open(&self) -> Arc<Binary> {
        Arc::new(Binary::open_on_host(&self.path("app")).unwrap())
    }

    pub fn address_of(&self, symbol: &str) -> u64 {
        object::File::parse(&*self.bytes()).unwrap().symbol_by_name(symbol).unwrap().address()
    }

    /// Makes a section run on for `size` bytes, into a hole at the end of the file.
    pub fn stretch(&self, section: &str, size: u64) -> &Self {
        let (file, header) = self.header_of(section);
        file.write_all_at(&size.to_le_bytes(), header + 32).unwrap();
        file.set_len(file.metadata().unwrap().len() + size).unwrap();
        self
    }

    /// Gives a section these compressed contents, which claim to inflate to `size` bytes.
    pub fn compress(&self, section: &str, method: u32, size: u64, packed: &[u8]) -> &Self {
        let (file, header) = self.header_of(section);
        let contents = [bytemuck::cast_slice(&[method.into(), size, 1]), packed].concat();
        let end = file.metadata().unwrap().len();
        file.write_all_at(&contents, end).unwrap();
        let fields = [object::elf::SHF_COMPRESSED.0, 0, end, contents.len() as u64];
        file.write_all_at(bytemuck::cast_slice(&fields), header + 8).unwrap();
        self
    }

    fn header_of(&self, section: &str) -> (File, u64) {
        let bytes = self.bytes();
        let elf = ElfFile64::<LE>::parse(&*bytes).unwrap();
        let index = elf.section_by_name(section).unwrap().index().0 as u64;
        let file = File::options().write(true).open(self.path("app")).unwrap();
        (file, elf.elf_header().e_shoff(LE) + 64 * index)
    }
}
