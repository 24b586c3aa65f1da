//! Source maps, of version 3: from a place in a script to one in what it was made from.

use std::fmt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rootward_ebpf::runtime::message::MAX_TEXT_BYTES;
use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use url::Url;

use super::script::{LineColumn, read_file};
use super::text::{path_in, shown};
use crate::binary::Root;
use crate::limits::runtimes::{MAX_SCRIPT_POSITIONS, MAX_SOURCE_MAP_FILES};

pub struct SourceMap {
    files: Vec<Option<Box<str>>>,
    names: Vec<Option<Box<str>>>,
    /// Sorted.
    segments: Box<[Segment]>,
}

struct Segment {
    start: LineColumn,
    file: u32,
    line: u32,
    name: u32,
}

/// For a segment's file or name.
const NONE: u32 = u32::MAX;

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    source_root: Option<String>,
    sources: Texts<MAX_SOURCE_MAP_FILES>,
    #[serde(default)]
    names: Texts<MAX_SCRIPT_POSITIONS>,
    mappings: String,
}

/// A list that is refused as soon as it is too long: an empty text takes far more memory than JSON.
#[derive(Default)]
struct Texts<const MAX: usize>(Vec<Option<String>>);

impl<'de, const MAX: usize> Deserialize<'de> for Texts<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, const MAX: usize> Visitor<'de> for Texts<MAX> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "at most {MAX} texts")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(text) = list.next_element()? {
            if self.0.len() == MAX {
                return Err(Error::invalid_length(MAX + 1, &self));
            }
            self.0.push(text);
        }
        Ok(self)
    }
}

impl SourceMap {
    /// The one at `address`, which may be a `data:` URL, or else `SCRIPT.map`. Nothing is downloaded.
    pub fn of(address: Option<&str>, script: &Path, root: &Root) -> Option<Self> {
        let script = Url::from_file_path(script).ok()?;
        if let Some(data) = address.and_then(|it| it.strip_prefix("data:")) {
            let json = BASE64_STANDARD.decode(data.split_once(";base64,")?.1).ok()?;
            return Self::parse(&json, &script);
        }
        let named = address.and_then(|it| script.join(it).ok()).filter(|it| it.scheme() == "file");
        let url = named.or_else(|| Url::parse(&format!("{script}.map")).ok())?;
        Self::parse(&read_file(&url.to_file_path().ok()?, root)?, &url)
    }

    pub fn parse(json: &[u8], base: &Url) -> Option<Self> {
        let Document { source_root, sources, names, mappings } =
            serde_json::from_slice(json).ok()?;
        let folder = source_root.filter(|it| !it.is_empty());
        let folder = folder.map(|it| format!("{}/", it.trim_end_matches('/'))).unwrap_or_default();
        // Both are copied for each file.
        if folder.len().max(base.as_str().len()) as u64 > 3 * MAX_TEXT_BYTES {
            return None;
        }
        let file = |source: Option<String>| {
            let url = base.join(&format!("{folder}{}", source?)).ok()?;
            shown(path_in(url.into()))
        };
        Some(Self {
            files: sources.0.into_iter().map(file).collect(),
            names: names.0.into_iter().map(|it| shown(it?)).collect(),
            segments: segments(&mappings)?,
        })
    }

    /// The file, and the line from 1.
    pub fn find(&self, place: LineColumn) -> Option<(&str, u32)> {
        // A place before its line's first segment is in the indentation, or in a helper.
        let after = self.segments.partition_point(|it| it.start <= place);
        let mut near = self.segments[after.saturating_sub(1)..].iter().take(2);
        let segment = near.find(|it| it.start.0 == place.0)?;
        Some((self.files.get(segment.file as usize)?.as_deref()?, segment.line.saturating_add(1)))
    }

    /// What the identifier that starts exactly there was called.
    pub fn name_at(&self, place: LineColumn) -> Option<&str> {
        let found = self.segments.binary_search_by_key(&place, |it| it.start).ok()?;
        self.names.get(self.segments[found].name as usize)?.as_deref()
    }

    pub fn bytes(&self) -> usize {
        let texts = self.files.iter().chain(&self.names);
        size_of_val(&*self.segments)
            + texts.map(|it| 32 + it.as_deref().map_or(0, str::len)).sum::<usize>()
    }
}

/// Each has up to five numbers, as differences from the last: its column, and then the file, line,
/// column and name of the original.
fn segments(mappings: &str) -> Option<Box<[Segment]>> {
    let (mut segments, mut fields) = (Vec::new(), [0u32; 5]);
    for (line, text) in mappings.split(';').enumerate() {
        fields[0] = 0;
        for text in text.split(',').filter(|it| !it.is_empty()) {
            let count =
                add_numbers(text, &mut fields).filter(|_| segments.len() < MAX_SCRIPT_POSITIONS)?;
            let field = |index: usize| if index < count { fields[index] } else { NONE };
            let start = LineColumn(line as u32, fields[0]);
            segments.push(Segment { start, file: field(1), line: field(2), name: field(4) });
        }
    }
    segments.sort_by_key(|it| it.start);
    Some(segments.into())
}

/// Five bits in each base 64 digit, the lowest first, and the very lowest is the sign.
fn add_numbers(text: &str, fields: &mut [u32; 5]) -> Option<usize> {
    let (mut count, mut number, mut shift) = (0, 0u32, 0);
    for letter in text.bytes() {
        let digit = match letter {
            b'A'..=b'Z' => letter - b'A',
            b'a'..=b'z' => letter - b'a' + 26,
            b'0'..=b'9' => letter - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            _ => return None,
        };
        number |= u32::from(digit % 32).checked_shl(shift)?;
        shift += 5;
        if digit < 32 {
            let field = fields.get_mut(count)?;
            *field = if number & 1 == 0 {
                field.checked_add(number / 2)
            } else {
                field.checked_sub(number / 2)
            }?;
            (count, number, shift) = (count + 1, 0, 0);
        }
    }
    (shift == 0).then_some(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(mappings: &str) -> Option<SourceMap> {
        let json = serde_json::json!({
            "sourceRoot": "../src", "sources": ["a b.ts", "c.ts"], "names": ["long"], "mappings": mappings
        });
        SourceMap::parse(
            json.to_string().as_bytes(),
            &Url::parse("file:///app/out/a.js.map").unwrap(),
        )
    }

    #[test]
    fn places_and_names_are_those_of_the_originals() {
        let map = parse("AAAA,SAgBAA;;ICDA,E").unwrap();
        assert_eq!(map.find(LineColumn(0, 8)), Some(("/app/src/a b.ts", 1)));
        assert_eq!(map.find(LineColumn(0, 30)), Some(("/app/src/a b.ts", 17)));
        assert_eq!(map.find(LineColumn(1, 0)), None);
        assert_eq!(map.find(LineColumn(2, 0)), Some(("/app/src/c.ts", 16)));
        assert_eq!(map.find(LineColumn(2, 6)), None);
        assert_eq!([9, 10].map(|column| map.name_at(LineColumn(0, column))), [Some("long"), None]);
    }

    #[test]
    fn a_map_that_would_take_far_more_memory_than_its_file_is_refused() {
        let is_read = |folder: usize, files: usize| {
            let json = serde_json::json!({
                "sourceRoot": "a".repeat(folder), "sources": vec![(); files], "mappings": ""
            });
            SourceMap::parse(json.to_string().as_bytes(), &Url::parse("file:///a").unwrap())
                .is_some()
        };
        assert!(is_read(500, MAX_SOURCE_MAP_FILES));
        assert!(!is_read(500, MAX_SOURCE_MAP_FILES + 1) && !is_read(2000, 1));
    }

    #[test]
    fn a_malformed_map_is_refused() {
        for mappings in ["A!", "g", "AAAAAA", "D", "gggggggggA"] {
            assert!(parse(mappings).is_none(), "{mappings}");
        }
    }
}
