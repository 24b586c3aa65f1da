//! An ELF file's headers: where its code and sections are, and its build id.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
use object::read::elf::{FileHeader, NoteIterator};
use object::{LittleEndian as LE, Pod, elf, pod};

use super::file_part::FilePart;
use super::headerless::{self, Dynamic};
use super::section_table::SectionTable;
use super::{Root, Section, lookup, reopen_regular};
use crate::budget::MemoryBudget;
use crate::limits::binaries::{
    MAX_HEADER_BYTES, MAX_KEPT_HEADERS, MAX_SECTION_BYTES, MAX_STREAMED_BYTES,
};

type Header = elf::FileHeader64<LE>;

/// An address as the file's symbols and DWARF give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// Shorter ones name no debug file, and longer ones exist in no linker.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        (2..=64).contains(&bytes.len()).then(|| Self(bytes.into()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::new(&hex::decode(text).ok()?)
    }

    pub fn from_notes(notes: &[u8], alignment: u64) -> Option<Self> {
        let notes = NoteIterator::<Header>::new(LE, alignment, notes).ok()?;
        let mut notes = notes.map_while(Result::ok);
        let found = notes.find(|note| {
            note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
        });
        Self::new(found?.desc())
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode(&self.0))
    }
}

/// Loaded code: `size` bytes from `offset` in the file appear at `address`.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

#[derive(Debug)]
pub struct Binary {
    file: Arc<File>,
    len: u64,
    owner: u32,
    path: PathBuf,
    /// Where `path` and the paths inside the file lead. None for a file that only lives in memory.
    root: Mutex<Option<Arc<Root>>>,
    build_id: Option<BuildId>,
    entry: ElfAddress,
    segments: Vec<elf::ProgramHeader64<LE>>,
    sections: SectionTable,
    names_checksum: OnceLock<u32>,
    has_v8: OnceLock<bool>,
}

impl Binary {
    pub fn new(file: File, path: &Path, root: Option<Arc<Root>>) -> Result<Self> {
        Self::at(file, 0, path, root)
    }

    /// An image that begins at `start` in the file. All offsets count from the file's own start.
    pub fn at(file: File, start: u64, path: &Path, root: Option<Arc<Root>>) -> Result<Self> {
        let shifted = |offset: u64| offset.saturating_add(start);
        let status = file.metadata()?;
        let header: Header =
            *read_table(&file, start, 1)?.first().context("it has no ELF header")?;
        ensure!(
            header.is_supported() && header.e_machine(LE) == elf::EM_X86_64,
            "it is not a 64-bit x86 ELF file"
        );
        let mut segments: Vec<elf::ProgramHeader64<LE>> =
            read_table(&file, shifted(header.e_phoff(LE)), header.e_phnum(LE).into())?;
        segments.truncate(MAX_KEPT_HEADERS);
        segments.shrink_to_fit();
        segments.iter_mut().for_each(|it| it.p_offset.set(LE, shifted(it.p_offset.get(LE))));
        // A program runs without section headers, so damage there is no reason to refuse it.
        let mut sections: Vec<elf::SectionHeader64<LE>> =
            read_table(&file, shifted(header.e_shoff(LE)), header.e_shnum(LE).into())
                .unwrap_or_default();
        sections.iter_mut().for_each(|it| it.sh_offset.set(LE, shifted(it.sh_offset.get(LE))));
        let section_names = (sections.get(usize::from(header.e_shstrndx(LE).0)))
            .and_then(|names| {
                read_table(&file, names.sh_offset.get(LE), names.sh_size.get(LE)).ok()
            })
            .unwrap_or_default();
        let mut binary = Self {
            file: Arc::new(file),
            len: status.len(),
            owner: status.uid(),
            path: path.to_owned(),
            root: root.into(),
            build_id: None,
            entry: ElfAddress(header.e_entry(LE)),
            segments,
            sections: SectionTable::new(&sections, &section_names),
            names_checksum: OnceLock::new(),
            has_v8: OnceLock::new(),
        };
        binary.build_id = binary.read_build_id(&sections);
        if binary.sections.is_empty() {
            let found = headerless::sections(&binary);
            binary.sections.extend(found);
        }
        Ok(binary)
    }

    /// A path that a program or a profile names.
    pub fn open(root: &Arc<Root>, path: &Path) -> Result<Self> {
        Self::new(root.open(path)?, path, Some(root.clone()))
    }

    /// A path that the user gave us, which is opened with our own rights.
    pub fn open_on_host(path: &Path) -> Result<Self> {
        let open = || {
            let (host, path) = (Root::host()?, std::path::absolute(path)?);
            Self::new(reopen_regular(&host.locate(&path)?)?, &path, Some(Arc::new(host)))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn in_memory(name: &str, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let mut file = rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?.into();
        fill(&mut file)?;
        Self::new(file, name.as_ref(), None)
    }

    /// Every 64-bit process of a host has the same one, so ours serves for all.
    pub fn vdso() -> Result<Self> {
        let maps = procfs::process::Process::myself()?.maps()?;
        let found = maps.iter().find(|map| map.pathname == procfs::process::MMapPath::Vdso);
        let (start, end) = found.context("this process has no vDSO")?.address;
        // SAFETY: the kernel keeps the vDSO mapped and readable for the life of the process.
        let image =
            unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
        Self::in_memory("[vdso]", |file| file.write_all(image))
    }

    fn read_build_id(&self, sections: &[elf::SectionHeader64<LE>]) -> Option<BuildId> {
        let in_sections = (sections.iter())
            .filter(|section| section.sh_type.get(LE) == elf::SHT_NOTE)
            .map(|note| (note.sh_offset, note.sh_size, note.sh_addralign));
        let in_segments = (self.segments.iter())
            .filter(|segment| segment.p_type.get(LE) == elf::PT_NOTE)
            .map(|note| (note.p_offset, note.p_filesz, note.p_align));
        in_sections.take(16).chain(in_segments.take(16)).find_map(|(offset, size, alignment)| {
            let notes = read_table(&self.file, offset.get(LE), size.get(LE).min(4096)).ok()?;
            BuildId::from_notes(&notes, alignment.get(LE))
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn root(&self) -> Option<Arc<Root>> {
        self.root.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Makes all readers use `same`, which is this very file through another mount.
    pub fn move_to(&self, same: &File, root: &Arc<Root>) {
        // SAFETY: both descriptors are open, and ours stays so. It is only ever read by position.
        if unsafe { libc::dup3(same.as_raw_fd(), self.file.as_raw_fd(), libc::O_CLOEXEC) } >= 0 {
            *self.root.lock().unwrap_or_else(PoisonError::into_inner) = Some(root.clone());
        }
    }

    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.as_ref()
    }

    pub fn entry(&self) -> ElfAddress {
        self.entry
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.file.metadata()
    }

    pub fn owner(&self) -> u32 {
        self.owner
    }

    pub fn contents(&self) -> impl Read + use<> {
        FilePart { file: self.file.clone(), range: 0..self.len }
    }

    fn loaded(&self) -> impl Iterator<Item = (Segment, bool)> {
        self.segments.iter().filter(|header| header.p_type.get(LE) == elf::PT_LOAD).map(|header| {
            let (offset, address) = (header.p_offset.get(LE), header.p_vaddr.get(LE));
            let is_code = header.p_flags.get(LE).0 & elf::PF_X.0 != 0;
            // A debug file keeps only the size in memory.
            let size = if is_code { header.p_memsz } else { header.p_filesz }.get(LE);
            (Segment { offset, address, size: size.min(!address).min(!offset) }, is_code)
        })
    }

    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        self.loaded().map(|(segment, _)| segment)
    }

    pub fn code(&self) -> impl Iterator<Item = Segment> {
        self.loaded().filter_map(|(segment, is_code)| is_code.then_some(segment))
    }

    pub(super) fn data(&self) -> impl Iterator<Item = Segment> {
        self.loaded().filter_map(|(segment, is_code)| (!is_code).then_some(segment))
    }

    pub(super) fn segment_address(&self, kind: elf::ProgramType) -> Option<ElfAddress> {
        let header = self.segments.iter().find(|header| header.p_type.get(LE) == kind)?;
        Some(ElfAddress(header.p_vaddr.get(LE)))
    }

    /// How far below the thread pointer its thread-local variables start, if it is the executable.
    pub fn static_tls_bytes(&self) -> Option<u64> {
        let header = self.segments.iter().find(|header| header.p_type.get(LE) == elf::PT_TLS)?;
        let start = header.p_vaddr.get(LE);
        let end = start.checked_add(header.p_memsz.get(LE))?;
        Some(end.checked_next_multiple_of(header.p_align.get(LE).max(1))? - start)
    }

    /// Whether this is a dynamic loader that was run with `other` as its argument.
    pub fn loads(&self, other: &Self) -> bool {
        let has_interpreter = |file: &Self| file.segment_address(elf::PT_INTERP).is_some();
        // The C library has an interpreter too.
        !has_interpreter(self)
            && has_interpreter(other)
            && Dynamic::of(other).get(elf::DT_SONAME).is_none()
    }

    /// The address of the first segment.
    pub fn base(&self) -> u64 {
        self.loaded().next().map_or(0, |(segment, _)| segment.address)
    }

    /// The lowest address of an instruction. A segment of code may start with the file's headers.
    pub fn code_start(&self) -> u64 {
        self.sections.code_start
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.code().any(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<ElfAddress> {
        let segment = self.code().find(|code| offset.wrapping_sub(code.offset) < code.size)?;
        Some(ElfAddress(segment.address + (offset - segment.offset)))
    }

    /// The part of the file that is loaded from `address` to the end of its segment.
    pub(super) fn loaded_from(&self, ElfAddress(address): ElfAddress) -> Option<Range<u64>> {
        let (segment, _) = self.loaded().find(|(s, _)| address.wrapping_sub(s.address) < s.size)?;
        Some(segment.offset + (address - segment.address)..segment.offset + segment.size)
    }

    pub fn offset_of(&self, address: ElfAddress) -> Option<FileOffset> {
        Some(FileOffset(self.loaded_from(address)?.start))
    }

    /// A path that leads the kernel to this very file, for as long as we hold it.
    pub fn descriptor_path(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }

    /// Reads as much of what is loaded at `address` as there is, and returns that.
    pub fn read<'b>(&self, address: ElfAddress, buffer: &'b mut [u8]) -> &'b [u8] {
        let count = self.stream_at(address).and_then(|mut part| part.read(buffer).ok());
        &buffer[..count.unwrap_or(0)]
    }

    pub(super) fn stream_at(&self, address: ElfAddress) -> Option<impl Read + use<>> {
        self.loaded_from(address).map(|range| FilePart { file: self.file.clone(), range })
    }

    /// What is loaded from `address` on, for tables that are found without section headers.
    pub fn section_at(&self, address: ElfAddress) -> Option<Section> {
        let range = self.loaded_from(address)?;
        Some(Section::plain(self.part(range.start, range.end - range.start)?, address))
    }

    pub fn eh_frame_hdr(&self) -> Option<Section> {
        let header = self.segments.iter().find(|s| s.p_type.get(LE) == elf::PT_GNU_EH_FRAME)?;
        let part = self.part(header.p_offset.get(LE), header.p_filesz.get(LE))?;
        Some(Section::plain(part, ElfAddress(header.p_vaddr.get(LE))))
    }

    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        let header = self.sections.find(name)?;
        let start = header.sh_addr.get(LE);
        Some(start..start.checked_add(header.sh_size.get(LE))?)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.sections.find(name).is_some_and(|header| header.sh_type.get(LE) != elf::SHT_NOBITS)
    }

    pub fn is_go(&self) -> bool {
        self.has_section(".go.buildinfo") || self.has_section(".gopclntab")
    }

    pub fn has_dwarf(&self) -> bool {
        self.has_section(".debug_info")
    }

    pub fn has_v8(&self) -> bool {
        let exports = || lookup::Dynamic::of(self).is_some_and(|it| it.may_export("v8dbg_SmiTag"));
        *self.has_v8.get_or_init(exports)
    }

    /// None if it is compressed: a few bytes could inflate to gigabytes.
    pub fn section(&self, name: &str) -> Option<Section> {
        let (part, address) = self.stored(name, false)?;
        Some(Section::plain(part, address))
    }

    /// A section that may be compressed. Reads fail once its pages would exceed `budget`.
    pub fn section_within(&self, name: &str, budget: &Arc<MemoryBudget>) -> Option<Section> {
        Some(self.section(name).or_else(|| self.compressed_section(name))?.within(budget))
    }

    fn compressed_section(&self, name: &str) -> Option<Section> {
        let (mut part, _) = self.stored(name, true)?;
        let mut prefix = [0; size_of::<elf::CompressionHeader64<LE>>()];
        part.read_exact(&mut prefix).ok()?;
        let (compression, _) = pod::from_bytes::<elf::CompressionHeader64<LE>>(&prefix).ok()?;
        let len = Some(compression.ch_size.get(LE)).filter(|&len| len <= MAX_SECTION_BYTES)?;
        Section::compressed(part, compression.ch_type.get(LE).0, len as usize)
    }

    /// Of the names in its symbol table, which linkers leave out of the build id.
    pub fn names_checksum(&self) -> u32 {
        *self.names_checksum.get_or_init(|| {
            let Some(names) = self.stream(".strtab") else { return 0 };
            let mut names = flate2::CrcReader::new(names);
            io::copy(&mut names, &mut io::sink()).map_or(0, |_| names.crc().sum())
        })
    }

    /// An uncompressed section as a stream, for tables that are read once from end to end.
    pub fn stream(&self, name: &str) -> Option<impl Read + use<>> {
        let (part, _) = self.stored(name, false)?;
        (part.len() <= MAX_STREAMED_BYTES).then_some(part)
    }

    fn stored(&self, name: &str, is_compressed: bool) -> Option<(FilePart, ElfAddress)> {
        let header = self.sections.find(name).filter(|_| self.has_section(name))?;
        let part = self.part(header.sh_offset.get(LE), header.sh_size.get(LE))?;
        (is_compressed == (header.sh_flags.get(LE).0 & elf::SHF_COMPRESSED.0 != 0))
            .then(|| (part, ElfAddress(header.sh_addr.get(LE))))
    }

    fn part(&self, offset: u64, size: u64) -> Option<FilePart> {
        let end = offset.checked_add(size).filter(|&end| end <= self.len)?;
        (size <= MAX_SECTION_BYTES)
            .then(|| FilePart { file: self.file.clone(), range: offset..end })
    }
}

fn read_table<T: Pod>(file: &File, offset: u64, count: u64) -> Result<Vec<T>> {
    let size = count.saturating_mul(size_of::<T>() as u64);
    ensure!(size <= MAX_HEADER_BYTES, "its headers are over {MAX_HEADER_BYTES} bytes");
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset).context("it is not a whole ELF file")?;
    Ok(pod::slice_from_all_bytes(&bytes).ok().context("its headers are damaged")?.to_vec())
}
