//! A script's lines. V8 counts in characters, and mostly has no table of lines, so this makes one
//! from the source.

use std::io::Read;
use std::path::Path;

use super::source_map::SourceMap;
use crate::binary::{ElfAddress, Root};
use crate::limits::runtimes::{MAX_SCRIPT_BYTES, MAX_SCRIPT_POSITIONS};
use crate::runtime::namer::Sample;

/// A script's source in its process.
#[derive(Clone, Copy)]
pub struct Characters {
    pub address: u64,
    pub count: u32,
    /// In bytes.
    pub width: u32,
}

/// All that is kept of a source.
pub struct Outline {
    line_starts: Box<[u32]>,
    map_address: Option<String>,
}

impl Outline {
    pub fn of(bytes: Vec<u8>, characters: Characters) -> Option<Self> {
        let source = match characters.width {
            1 => Source(bytes),
            _ => Source(
                bytes
                    .chunks_exact(2)
                    .map(bytemuck::pod_read_unaligned)
                    .map(Source::narrow)
                    .collect(),
            ),
        };
        (source.0.len() == characters.count as usize).then(|| source.outline())
    }

    /// Of a source that the walker did not send. The process has the true one. Once it has gone, a
    /// file of the same length must do.
    pub fn read(
        characters: Characters,
        path: &str,
        bias: u64,
        sample: &mut Sample,
    ) -> Option<Self> {
        let in_process =
            in_process(characters, bias, sample).and_then(|it| Self::of(it, characters));
        in_process.or_else(|| Some(in_file(characters, path, sample.process.root())?.outline()))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.line_starts) + self.map_address.as_ref().map_or(0, String::len)
    }
}

/// Both count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineColumn(pub u32, pub u32);

#[derive(Default)]
pub struct Lines {
    /// Empty if the source is not to be had.
    starts: Box<[u32]>,
    pub map: Option<SourceMap>,
}

impl Lines {
    pub fn new(outline: &Outline, path: &str, root: &Root) -> Self {
        let map = SourceMap::of(outline.map_address.as_deref(), Path::new(path), root);
        Self { starts: outline.line_starts.clone(), map }
    }

    pub fn find(&self, offset: u32) -> Option<LineColumn> {
        let line = self.starts.partition_point(|&start| start <= offset).checked_sub(1)?;
        (line + 1 < MAX_SCRIPT_POSITIONS)
            .then(|| LineColumn(line as u32, offset - self.starts[line]))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.starts) + self.map.as_ref().map_or(0, SourceMap::bytes)
    }
}

/// A byte for each UTF-16 unit. All that matters of it is ASCII.
struct Source(Vec<u8>);

impl Source {
    fn narrow(unit: u16) -> u8 {
        match unit {
            0x2028 | 0x2029 => b'\n',
            _ => unit.try_into().unwrap_or(u8::MAX),
        }
    }

    fn outline(&self) -> Outline {
        Outline { line_starts: self.line_starts(), map_address: self.map_address() }
    }

    fn line_starts(&self) -> Box<[u32]> {
        let ends = memchr::memchr2_iter(b'\n', b'\r', &self.0);
        let ends = ends.filter(|&at| !self.0[at..].starts_with(b"\r\n"));
        [0].into_iter().chain(ends.map(|at| at as u32 + 1)).take(MAX_SCRIPT_POSITIONS).collect()
    }

    /// From the comment that ends it.
    fn map_address(&self) -> Option<String> {
        const START: &[u8] = b"//# sourceMappingURL=";
        let is_end = |line: &&[u8]| line.starts_with(b"//") || line.len() < 8;
        let mut last_lines = self.0.rsplit(|&byte| byte == b'\n').take(4).take_while(is_end);
        let address = last_lines.find_map(|line| line.strip_prefix(START))?;
        String::from_utf8(address.trim_ascii().to_vec()).ok()
    }
}

fn in_process(
    Characters { address, count, width }: Characters,
    bias: u64,
    sample: &mut Sample,
) -> Option<Vec<u8>> {
    let bytes = u64::from(count) * u64::from(width);
    let mut source =
        vec![0; Some(bytes).filter(|it| (1..=MAX_SCRIPT_BYTES).contains(it))? as usize];
    // Node's own scripts lie in its binary, on pages that it has mostly never touched.
    let binary = sample.module.binary()?;
    if binary.read(ElfAddress(address.wrapping_sub(bias)), &mut source).len() == source.len() {
        return Some(source);
    }
    // Its length precedes a string on the heap, unless the memory has been used again.
    let is_read = sample.memory.fill(address, &mut source);
    (is_read && sample.memory.word(address.wrapping_sub(8)).ok()? >> 32 == u64::from(count))
        .then_some(source)
}

fn in_file(characters: Characters, path: &str, root: &Root) -> Option<Source> {
    let text = String::from_utf8(read_file(Path::new(path), root)?).ok()?;
    let source: Vec<u8> = match text.is_ascii() {
        true => text.into_bytes(),
        false => text.encode_utf16().map(Source::narrow).collect(),
    };
    (source.len() == characters.count as usize).then_some(Source(source))
}

pub fn read_file(path: &Path, root: &Root) -> Option<Vec<u8>> {
    let file = root.open_in_shared_folder(Some(path).filter(|it| it.is_absolute())?).ok()?;
    let length = Some(file.metadata().ok()?.len()).filter(|&it| it <= MAX_SCRIPT_BYTES)?;
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes).ok().map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_end_as_in_javascript() {
        let source = Source("a\nb\r\nc\rd\u{2028}😀e".encode_utf16().map(Source::narrow).collect());
        let lines = Lines { starts: source.line_starts(), map: None };
        let found = [0, 2, 4, 5, 7, 11].map(|offset| lines.find(offset).map(|it| (it.0, it.1)));
        assert_eq!(found, [(0, 0), (1, 0), (1, 2), (2, 0), (3, 0), (4, 2)].map(Some));
    }

    #[test]
    fn only_a_comment_at_the_end_names_a_source_map() {
        let address = |source: &str| Source(source.into()).map_address();
        assert_eq!(address("f()\n//# sourceMappingURL=a.map\r\n").as_deref(), Some("a.map"));
        assert_eq!(address("//# sourceMappingURL=a.map\nfunction f() {}\n"), None);
    }
}
