//! The fuzzer's way to V8's parsers. Each says whether it made anything of the input.

use url::Url;

use super::maglev::Calls;
use super::positions::{self, Exits};
use super::script::{Characters, LineColumn, Outline};
use super::source_map::SourceMap;
use crate::arch::flow::{self, ReturnAddress};

/// As a map, and as the script that names one.
pub fn source_map(input: &[u8]) -> bool {
    for width in [1, 2] {
        Outline::of(
            input.into(),
            Characters { address: 0, count: input.len() as u32 / width, width },
        );
    }
    let base = Url::parse("file:///app/a.js.map").expect("it is a URL");
    let Some(map) = SourceMap::parse(input, &base) else { return false };
    let places = [0, 1, 2, u32::MAX].map(|line| [0, 9, u32::MAX].map(|it| LineColumn(line, it)));
    let found = places
        .as_flattened()
        .iter()
        .filter_map(|&it| map.name_at(it).or(map.find(it).map(|it| it.0)));
    found.count() > 0
}

/// Its three thirds stand for the tables of one code, and all of it for a builtin.
pub fn tables(input: &[u8]) -> bool {
    let spans = flow::follow(input, ReturnAddress::OnStack(0));
    assert!(spans.is_sorted_by(|one, next| one.0.end <= next.0.start), "{spans:?}");
    let (first, rest) = input.split_at(input.len() / 3);
    let (second, third) = rest.split_at(first.len());
    let (calls, exits) = (Calls::new(first, second, third).unwrap_or_default(), Exits::new(second));
    let offsets = positions::bytecode_offsets(first, second, third);
    let tables = [11, 14].map(|major| positions::source_positions(first, major));
    positions::inlinings(third);
    let found = (-1..512).chain([i32::MAX]).filter(|&offset| {
        calls.frames(offset as u32);
        exits.original(offset);
        offsets.at(offset);
        tables.iter().any(|it| it.at(offset).is_some())
    });
    found.count() > 0
}
