//! Names of generated code, from the `/tmp/perf-PID.map` that a JIT compiler appends to, or
//! from its dump.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

use super::jit_dump::JitNames;
use crate::budget::MemoryBudget;
use crate::limits::binaries::{MAX_NAME_BYTES, MAX_PERF_MAP_BYTES};
use crate::process::{MapVersion, PerfMapFile, PerfMaps};

/// A name that may be any of several lists so many of them.
const MAX_LISTED: usize = 3;

/// For each address, as it was at that version of the process's own map. Where it cannot be known
/// which of several names held, the name says so.
pub fn find(
    maps: &PerfMaps,
    wanted: &[(u64, MapVersion)],
    memory: &MemoryBudget,
) -> Vec<Option<Rc<str>>> {
    let mut addresses: Vec<u64> = wanted.iter().map(|&(address, _)| address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let mut own = Entries::read(&maps.own, &addresses, memory);
    let read =
        |(map, version): &(_, MapVersion)| (Entries::read(map, &addresses, memory), *version);
    let mut inherited: Vec<_> = maps.inherited.iter().map(read).collect();
    let dumps =
        maps.dumps.iter().map(|(dump, until)| JitNames::read(dump, *until, &addresses, memory));
    let dumps: Vec<_> = dumps.collect();
    let name = |&(address, version): &(u64, MapVersion)| {
        let at = addresses.binary_search(&address).ok()?;
        let mut candidates = Candidates::default();
        for dump in &dumps {
            let (names, is_settled) = dump.at(at, &version);
            if is_settled {
                candidates = Candidates::default();
            }
            candidates.add_names(names);
            candidates.is_incomplete |= dump.is_incomplete;
        }
        if !candidates.names.is_empty() {
            return candidates.name();
        }
        candidates = Candidates::default();
        for (entries, version) in &mut inherited {
            entries.narrow(at, *version, &mut candidates);
        }
        own.narrow(at, version, &mut candidates);
        candidates.name()
    };
    wanted.iter().map(name).collect()
}

/// The names that an address may have had.
#[derive(Default)]
struct Candidates {
    /// One more than are listed, at most.
    names: Vec<Rc<str>>,
    /// Whether it may also have had a name that we no longer have.
    is_incomplete: bool,
}

impl Candidates {
    fn add(&mut self, entries: &[Entry]) {
        self.add_names(entries.iter().map(|entry| &entry.name));
    }

    fn add_names<'a>(&mut self, names: impl Iterator<Item = &'a Rc<str>>) {
        for name in names {
            if self.names.len() > MAX_LISTED {
                break;
            } else if !self.names.contains(name) {
                self.names.push(name.clone());
            }
        }
    }

    fn name(self) -> Option<Rc<str>> {
        match (&self.names[..], self.is_incomplete) {
            ([], _) => None,
            ([only], false) => Some(only.clone()),
            (names, is_incomplete) => {
                let listed = names[..names.len().min(MAX_LISTED)].join(" or ");
                let more =
                    if is_incomplete || names.len() > MAX_LISTED { " or another" } else { "" };
                Some(format!("[jit: {listed}{more}]").into())
            }
        }
    }
}

#[derive(Clone)]
struct Entry {
    /// Where its line ends in the file.
    end: u64,
    name: Rc<str>,
}

/// The lines of one map that cover the wanted addresses.
#[derive(Default)]
struct Entries {
    file: Option<File>,
    /// For each address, in the order of the file. Of a run with one name, only the ends are kept.
    by_address: Vec<Vec<Entry>>,
    /// The part of the file that was read, which ends at `u64::MAX` if the file's end was reached.
    read: Range<u64>,
    /// For each version: where its lines begin, and whether the file still is the one that it saw.
    checked: foldhash::HashMap<MapVersion, (u64, bool)>,
}

impl Entries {
    fn read(map: &PerfMapFile, addresses: &[u64], memory: &MemoryBudget) -> Self {
        let Ok(file) = map.open() else { return Self::default() };
        let mut entries = Self { by_address: vec![Vec::new(); addresses.len()], ..Self::default() };
        // What was read before an error holds.
        let _ = entries.scan(&file, addresses, memory);
        Self { file: Some(file), ..entries }
    }

    fn scan(
        &mut self,
        mut file: &File,
        addresses: &[u64],
        memory: &MemoryBudget,
    ) -> io::Result<()> {
        let start = file.metadata()?.len().saturating_sub(MAX_PERF_MAP_BYTES);
        file.seek(SeekFrom::Start(start))?;
        let mut map = BufReader::with_capacity(64 << 10, file.take(MAX_PERF_MAP_BYTES));
        let mut end = start + if start > 0 { map.skip_until(b'\n')? as u64 } else { 0 };
        self.read = end..end;
        // Lines that each cover every address would cost their product.
        let (mut line, mut steps_left) = (Vec::new(), MAX_PERF_MAP_BYTES as usize / 4);
        loop {
            line.clear();
            end += map.by_ref().take(MAX_NAME_BYTES as u64).read_until(b'\n', &mut line)? as u64;
            if line.len() == MAX_NAME_BYTES && !line.ends_with(b"\n") {
                end += map.skip_until(b'\n')? as u64;
            } else if !line.ends_with(b"\n") {
                // The last line may be half written.
                self.read.end = u64::MAX;
                return Ok(());
            }
            if let Some((start, size, name)) = parse(&line) {
                let first = addresses.partition_point(|&address| address < start);
                let count = addresses[first..].partition_point(|&address| address - start < size);
                steps_left = steps_left.checked_sub(count).ok_or(io::ErrorKind::TimedOut)?;
                self.add(first..first + count, name, end, memory)
                    .ok_or(io::ErrorKind::OutOfMemory)?;
            }
            self.read.end = end;
        }
    }

    fn add(
        &mut self,
        covered: Range<usize>,
        name: &[u8],
        end: u64,
        memory: &MemoryBudget,
    ) -> Option<()> {
        if covered.is_empty() {
            return Some(());
        }
        memory.take(name.len() + covered.len() * size_of::<Entry>())?;
        let name: Rc<str> = String::from_utf8_lossy(name).into();
        for entries in &mut self.by_address[covered] {
            if matches!(&entries[..], [.., one, other] if one.name == name && other.name == name) {
                entries.pop();
            }
            entries.push(Entry { end, name: name.clone() });
        }
        Some(())
    }

    /// `candidates` come from earlier maps, which a line that had surely been written overrides.
    fn narrow(&mut self, address: usize, version: MapVersion, candidates: &mut Candidates) {
        let Some(file) = &self.file else { return };
        let (first, is_same_file) = *self.checked.entry(version).or_insert_with(|| {
            let first = if version.stale.is_in(file) { version.stale.len } else { 0 };
            (first, version.written.is_in(file))
        });
        let entries = &self.by_address[address];
        let until = |offset: u64| entries.partition_point(|entry| entry.end <= offset.max(first));
        let (first, written, perhaps) =
            (until(0), until(version.written.len), until(version.perhaps_written));
        if !is_same_file {
            candidates.is_incomplete |= version.written != version.stale;
            return candidates.add(&entries[first..]);
        }
        if written > first {
            *candidates = Candidates::default();
        }
        candidates.add(&entries[written.saturating_sub(1).max(first)..perhaps.max(written)]);
        candidates.is_incomplete |= self.read.end < version.perhaps_written;
        // Some compilers write a line late, or the whole map only when they are asked to.
        if candidates.names.is_empty() {
            candidates.is_incomplete |= self.read.start > 0 || self.read.end < u64::MAX;
            candidates.add(&entries[first..]);
        }
    }
}

/// `START SIZE NAME`, in hexadecimal with or without `0x`.
fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut rest = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let mut number = || {
        let digits;
        (digits, rest) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = rest.trim_ascii_start();
        let digits = digits.strip_prefix(b"0x").or(digits.strip_prefix(b"0X")).unwrap_or(digits);
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    Some((number()?, number()?, rest))
}

#[cfg(test)]
mod tests;
