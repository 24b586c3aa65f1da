use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::{decode, encode, encode_gzipped, reference as proto};
use crate::format::{allocations, folded};
use crate::limits::profiles::MAX_TABLE_ROWS;
use crate::profile::ops::Merger;
use crate::profile::{Sample, Waker};

const STRINGS: i64 = 12;
const MAPPINGS: u64 = 2;
const FUNCTIONS: u64 = 5;
/// Enough for ids of two bytes.
const LOCATIONS: u64 = 140;
const COLUMNS: usize = 2;

/// Of every size that a varint has, and of both signs.
fn number() -> impl Strategy<Value = i64> + Clone {
    (any::<i64>(), 0..64_u32).prop_map(|(bits, shift)| bits >> shift)
}

fn value_type() -> impl Strategy<Value = proto::ValueType> {
    (0..STRINGS, 0..STRINGS).prop_map(|(r#type, unit)| proto::ValueType { r#type, unit })
}

prop_compose! {
    fn sample()(
        location_id in vec(1..=LOCATIONS, 0..200),
        value in vec(number(), COLUMNS),
        labels in vec((0..STRINGS, 0..STRINGS, number(), 0..STRINGS), 0..4),
    ) -> proto::Sample {
        let label = |(key, str, num, num_unit)| proto::Label { key, str, num, num_unit };
        proto::Sample { location_id, value, label: labels.into_iter().map(label).collect() }
    }
}

prop_compose! {
    fn mapping()(
        [start, limit, offset] in [number(), number(), number()],
        (filename, build_id) in (0..STRINGS, 0..STRINGS),
        [has_functions, has_filenames, has_line_numbers, has_inline_frames] in any::<[bool; 4]>(),
    ) -> proto::Mapping {
        proto::Mapping {
            id: 0, memory_start: start as u64, memory_limit: limit as u64, file_offset: offset as u64,
            filename, build_id, has_functions, has_filenames, has_line_numbers, has_inline_frames,
        }
    }
}

prop_compose! {
    fn location()(
        mapping_id in 0..=MAPPINGS,
        address in number(),
        lines in vec((1..=FUNCTIONS, number(), number()), 0..3),
        is_folded in any::<bool>(),
    ) -> proto::Location {
        let line = |(function_id, line, column)| proto::Line { function_id, line, column };
        let line = lines.into_iter().map(line).collect();
        proto::Location { id: 0, mapping_id, address: address as u64, line, is_folded }
    }
}

prop_compose! {
    fn function()(
        (name, system_name, filename) in (0..STRINGS, 0..STRINGS, 0..STRINGS),
        start_line in number(),
    ) -> proto::Function {
        proto::Function { id: 0, name, system_name, filename, start_line }
    }
}

prop_compose! {
    /// In the form that we write: ids from 1 in order, and no string twice.
    fn message()(
        sample_type in vec(value_type(), COLUMNS),
        sample in vec(sample(), 0..8),
        mut mapping in vec(mapping(), MAPPINGS as usize),
        mut location in vec(location(), LOCATIONS as usize),
        mut function in vec(function(), FUNCTIONS as usize),
        texts in vec(vec(any::<char>(), 0..80), STRINGS as usize - 1),
        (drop_frames, keep_frames, default_sample_type, doc_url) in
            (0..STRINGS, 0..STRINGS, 0..STRINGS, 0..STRINGS),
        [time_nanos, duration_nanos, period] in [number(), number(), number()],
        period_type in prop::option::of(value_type()),
        comment in vec(0..STRINGS, 0..3),
    ) -> proto::Profile {
        mapping.iter_mut().zip(1..).for_each(|(row, id)| row.id = id);
        location.iter_mut().zip(1..).for_each(|(row, id)| row.id = id);
        function.iter_mut().zip(1..).for_each(|(row, id)| row.id = id);
        let texts = texts.iter().enumerate().map(|(n, text)| format!("{n} {}", String::from_iter(text)));
        let string_table = [String::new()].into_iter().chain(texts).collect();
        proto::Profile {
            sample_type, sample, mapping, location, function, string_table, drop_frames, keep_frames,
            time_nanos, duration_nanos, period_type, period, comment, default_sample_type, doc_url,
        }
    }
}

/// The same profile with sparse ids, unpacked numbers, unknown fields and its tables last to first.
fn written_oddly(message: &proto::Profile) -> Vec<u8> {
    let sparse = |id: &mut u64| *id = if id.is_multiple_of(2) { *id << 40 } else { *id * 3 };
    let mut rest = message.clone();
    rest.mapping.iter_mut().for_each(|mapping| sparse(&mut mapping.id));
    rest.function.iter_mut().for_each(|function| sparse(&mut function.id));
    for location in &mut rest.location {
        sparse(&mut location.id);
        sparse(&mut location.mapping_id);
        location.line.iter_mut().for_each(|line| sparse(&mut line.function_id));
    }
    let unknown = |out: &mut Vec<u8>| {
        prost::encoding::fixed64::encode(16, &1, out);
        prost::encoding::fixed32::encode(17, &1, out);
        prost::encoding::string::encode(1000, &"new".into(), out);
    };
    let mut samples = Vec::new();
    for mut sample in std::mem::take(&mut rest.sample) {
        let mut body = Vec::new();
        prost::encoding::message::encode_repeated(3, &sample.label, &mut body);
        prost::encoding::int64::encode_repeated(2, &sample.value, &mut body);
        unknown(&mut body);
        sample.location_id.iter_mut().for_each(sparse);
        let (loose, packed) = sample.location_id.split_at(sample.location_id.len() / 2);
        prost::encoding::uint64::encode_repeated(1, loose, &mut body);
        prost::encoding::uint64::encode_packed(1, packed, &mut body);
        prost::encoding::bytes::encode(2, &body, &mut samples);
        unknown(&mut samples);
    }
    let mut out = Vec::new();
    prost::encoding::int64::encode_repeated(13, &std::mem::take(&mut rest.comment), &mut out);
    prost::encoding::string::encode_repeated(6, &std::mem::take(&mut rest.string_table), &mut out);
    prost::encoding::message::encode_repeated(5, &std::mem::take(&mut rest.function), &mut out);
    out.extend(samples);
    out.extend(rest.encode_to_vec());
    out
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn prost_reads_from_our_bytes_what_we_read_from_its(message in message()) {
        let profile = decode(&message.encode_to_vec()).unwrap();
        prop_assert_eq!(&proto::Profile::decode(&*encode(&profile)).unwrap(), &message);
        prop_assert_eq!(encode(&decode(&encode_gzipped(&profile)).unwrap()), encode(&profile));
    }

    #[test]
    fn any_valid_layout_gives_the_same_profile(message in message()) {
        let profile = decode(&written_oddly(&message)).unwrap();
        prop_assert_eq!(proto::Profile::decode(&*encode(&profile)).unwrap(), message);
    }
}

fn small() -> proto::Profile {
    proto::Profile::decode(&*encode(&folded::read(b"main;work 3").unwrap())).unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", decode(bytes).unwrap_err())
}

#[test]
fn each_fault_is_named() {
    type Damage = fn(&mut proto::Profile);
    let faults: [(Damage, &str); 13] = [
        (|p| p.string_table[0] = "x".into(), "first string is not empty"),
        (|p| p.function[1].name = 99, "function 2 of 2: it names string 99"),
        (|p| p.comment = vec![-1], "a comment: it names string -1"),
        (|p| p.sample[0].location_id[0] = 7, "sample 1 of 1: it names location 7"),
        (|p| p.location[0].line[0].function_id = 0, "it names function 0"),
        (|p| p.location[1].id = 1, "two locations have the id 1"),
        (|p| p.function[0].id = 0, "a function has no id"),
        (|p| p.sample[0].value.clear(), "0 values for 1 sample types"),
        (|p| p.sample_type.clear(), "no sample type"),
        (|p| p.sample_type = vec![Default::default(); 1025], "the limit is 1024"),
        (|p| p.sample[0].label = vec![Default::default(); 1025], "more labels than the limit"),
        (|p| p.sample[0].location_id = vec![1; (1 << 20) + 1], "deeper than the limit"),
        (|p| p.location[0].line = vec![p.location[0].line[0].clone(); 1025], "more inlined frames"),
    ];
    for (damage, cause) in faults {
        let mut message = small();
        damage(&mut message);
        let refusal = refusal(&message.encode_to_vec());
        assert!(refusal.contains(cause), "{refusal}");
    }
    let dated = proto::Profile { time_nanos: 1, ..small() }.encode_to_vec();
    assert!(refusal(&dated.repeat(2)).contains("several profiles"));
}

#[test]
fn too_many_rows_are_refused_before_room_is_made_for_them() {
    let mut bytes = small().encode_to_vec();
    bytes.extend([2 << 3 | 2, 0].repeat(MAX_TABLE_ROWS));
    let (refusal, allocated) = allocations::count(|| refusal(&bytes));
    assert!(refusal.contains("33554433 samples, and the limit is 33554432"), "{refusal}");
    assert!(allocated.bytes < 1 << 16, "{allocated:?}");
}

#[test]
fn a_length_that_lies_reserves_nothing() {
    let mut bytes = small().encode_to_vec();
    encode_key(2, WireType::LengthDelimited, &mut bytes);
    encode_varint(1 << 40, &mut bytes);
    let (refusal, allocated) = allocations::count(|| refusal(&bytes));
    assert!(refusal.contains("cut short"), "{refusal}");
    assert!(allocated.bytes < 1 << 16, "{allocated:?}");
}

#[test]
fn a_string_that_is_not_utf_8_is_kept_legible() {
    let mut bytes = small().encode_to_vec();
    let at = bytes.windows(4).position(|word| word == b"work").unwrap();
    bytes[at + 1] = 0xff;
    assert!(decode(&bytes).unwrap().strings.find("w\u{fffd}rk").is_some());
}

#[test]
fn allocations_do_not_grow_with_the_profile() {
    let counts = [10, 10_000].map(|rows| {
        let text: String = (0..rows).map(|row| format!("main;f{row};g{} 1\n", row % 7)).collect();
        let profile = folded::read(text.as_bytes()).unwrap();
        let (bytes, encoding) = allocations::count(|| encode(&profile));
        (encoding.calls, allocations::count(|| decode(&bytes).unwrap()).1.calls)
    });
    assert_eq!((counts[0].0, counts[1].0), (3, 3));
    assert!(counts[1].1 <= counts[0].1 + 4, "{counts:?}");
}

/// So many are interned on another thread.
#[test]
fn very_many_samples_and_their_wakers_keep_their_stacks_when_read_and_merged() {
    let mut profile = folded::read(b"main 1\n").unwrap();
    let frames: Vec<_> = (0..300).map(|n| profile.named_location(&format!("f{n}"))).collect();
    let labels = [0, 1].map(|tid| {
        let label = profile.number_label("tid", tid + 1);
        profile.labels.intern(&[label])
    });
    for row in 0..70_000 {
        let mut stack = |n: usize| profile.stacks.intern(&[frames[n % 300], frames[n / 300]]);
        let waker = (row % 7 == 0).then(|| Waker { stack: stack(row + 9), labels: labels[0] });
        let sample = Sample { stack: stack(row / 2), labels: labels[row % 2], waker };
        profile.push_sample(sample, &[row as i64 + 1]);
    }
    let bytes = encode(&profile);
    let read = decode(&bytes).unwrap();
    assert!(encode(&read) == bytes);

    let mut merger = Merger::default();
    [&read, &profile].into_iter().for_each(|part| merger.add(part).unwrap());
    let mut doubled = profile.select(0..profile.samples.len());
    doubled.values.iter_mut().for_each(|value| *value *= 2);
    assert!(encode(&merger.finish()) == encode(&doubled));
}
