//! Written files, for what a real `perf` does not write on demand.

use std::io::Cursor;

use super::event::has;
use super::{Entry, Reader, sample_type, script, tell_apart};
use crate::format::folded;

fn record(kind: u32, misc: u16, words: &[u64]) -> Vec<u8> {
    let head = u64::from(kind) | u64::from(misc) << 32 | (8 + 8 * words.len() as u64) << 48;
    bytemuck::cast_slice(&[&[head], words].concat()).to_vec()
}

fn sample(time: u64) -> Vec<u8> {
    record(9, 2, &[0x1000, 7 << 32 | 7, time])
}

/// As `perf record -o -` writes one for `cpu-clock`.
fn piped(records: &[Vec<u8>]) -> Vec<u8> {
    let attributes = [48 << 32 | 1, 0, 1000, has::IP | has::TID | has::TIME, 0, 0];
    [b"PERFILE2\x10\0\0\0\0\0\0\0".to_vec(), record(64, 0, &attributes), records.concat()].concat()
}

pub fn tiny_recording() -> Vec<u8> {
    piped(&[sample(1)])
}

/// The samples' times, and what was wrong.
fn read(bytes: &[u8]) -> (Vec<u64>, Option<&'static str>, u64) {
    let (mut reader, mut times) = (Reader::of_stream(Cursor::new(bytes.to_vec())).unwrap(), vec![]);
    let visited = reader.each(|_, entry| {
        times.extend(if let Entry::Sample(sample) = entry { Some(sample.time) } else { None });
        Ok(())
    });
    visited.unwrap();
    (times, reader.damage, reader.malformed)
}

#[test]
fn records_are_sorted_across_one_round() {
    let round = || record(68, 0, &[]);
    let records =
        [sample(2), sample(5), round(), sample(1), sample(8), round(), sample(6), round()];
    assert_eq!(read(&piped(&records)), (vec![1, 2, 5, 6, 8], None, 0));
}

#[test]
fn damage_costs_what_follows_it_and_is_told() {
    let whole = piped(&[sample(1), sample(2)]);
    assert_eq!(read(&whole[..whole.len() - 3]), (vec![1], Some("cut short"), 0));
    assert_eq!(read(&piped(&[sample(1), vec![0; 8], sample(2)])), (vec![1], Some("damaged"), 0));
    assert_eq!(read(&piped(&[record(9, 2, &[0x1000]), sample(2)])), (vec![2], None, 1));
}

#[test]
fn compressed_records_may_be_split_anywhere() {
    let plain = [sample(3), sample(1), sample(2)].concat();
    let raw_block =
        |bytes: &[u8]| [&((bytes.len() as u32) << 3).to_le_bytes()[..3], bytes].concat();
    let blocks: Vec<u8> = plain.chunks(20).flat_map(raw_block).collect();
    let packed = [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0], &blocks[..]].concat();
    for piece in [1, 7, 1000] {
        let wrap = |bytes: &[u8]| [&[81, 0, 0, 0, 0, 0, 8 + bytes.len() as u8, 0], bytes].concat();
        let records: Vec<_> = packed.chunks(piece).map(wrap).collect();
        assert_eq!(read(&piped(&records)), (vec![1, 2, 3], None, 0), "{piece}");
    }
}

#[test]
fn a_groups_leader_brings_each_members_total() {
    const ID_AND_GROUP: u64 = 0b1100;
    let fields = has::IP | has::ID | has::READ;
    let event =
        |config, id| record(64, 0, &[48 << 32 | 1, config, 1000, fields, ID_AND_GROUP, 0, id]);
    let records = [event(0, 11), event(2, 12), record(9, 2, &[0x1000, 11, 2, 500, 11, 3, 12])];
    let bytes = [&tiny_recording()[..16], &records.concat()].concat();
    let mut counters = Vec::new();
    let visited = Reader::of_stream(Cursor::new(bytes)).unwrap().each(|_, entry| {
        let Entry::Sample(sample) = entry else { panic!("it has only a sample") };
        counters.extend(sample.counters);
        Ok(())
    });
    visited.unwrap();
    assert_eq!(counters, [(0, 11, 500), (1, 12, 3)]);
}

#[test]
fn events_become_sample_types() {
    let events = "cpu-clock:ppp cycles:u cycles:k cpu_core/cycles/P page-faults/period=9/ sched:sched_switch";
    let mut types: Vec<_> = events.split(' ').map(sample_type).collect();
    tell_apart(&mut types);
    let names: Vec<_> = types.iter().map(|(name, _)| &**name).collect();
    assert_eq!(
        names.join(" "),
        "cpu cycles cycles_2 cpu_core_cycles page_faults sched_sched_switch"
    );
}

fn fold(text: &str, sample_type: &str) -> String {
    assert!(script::is_script(text.as_bytes()), "{text}");
    let (profile, mut out) = (script::read(text.as_bytes()).unwrap(), Vec::new());
    folded::write(&profile, profile.column(sample_type).unwrap(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn the_text_is_read_with_any_choice_of_fields_and_as_editors_save_it() {
    let frames = "\t 13ab f(void (*)(int))+0x5b (inlined)\n  a.cc:3\n\
                  \t 13ab [unknown] (/opt/a (1)/libx.so (deleted))\n\tff10 main (/bin/app)\n\n";
    for heading in [
        "pool 2 thread 7  3923/3934 [001] 6767.938942:    9 cycles:P: ",
        "app  3934 6767.938942001: 9 cycles:",
        "app  3934 9 cycles:",
        "app  3934 U     6767.938942: 9 cycles:",
        "# a comment\nx 0 0.000000: PERF_RECORD_COMM: perf-exec:1/1\n:-1 -1 1.5: 9 cycles:",
    ] {
        let text = format!("{heading}\n{frames}").repeat(2);
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for text in [text.replace('\n', "\r"), text.replace('\n', "\n\n"), text, saved] {
            assert_eq!(fold(&text, "cycles"), "main;[libx.so];f(void (*)(int)) 18\n", "{text}");
        }
    }
    let flat = "      app  42  6.163294:     250000 cpu-clock:ppp:  ffff823c erase+0x1c ([kernel.kallsyms])\n";
    assert_eq!(fold(flat, "cpu"), "erase 250000\n");
    for before in ["     250000     ", " cpu-clock:      7f00 data+0x8 (/a)     "] {
        let flat = format!("      app  42  6.163294:{before} 55de075c5a9e erase+0x1c (/bin/app)\n");
        assert_eq!(fold(&flat, "samples"), "erase 1\n", "{flat}");
    }
    let trace =
        "app 42 [001] 6.7: sched:sched_switch: prev_comm=app ==> next_pid=7\n\tff10 wait (/a)\n";
    assert_eq!(fold(trace, "sched_sched_switch"), "wait 1\n");
    assert!(!script::is_script(b"main;worker 2 std::run: 5\nmain 3\n"));
}

#[test]
fn the_text_names_a_process_after_its_main_thread_from_the_start() {
    let threads = ["worker 10/11", "app 10/10", "worker 10/11", "next 10/10", "alone 20/21"];
    let text = threads.map(|thread| format!("{thread} 1.5: 9 cycles:\n\tff10 f (/a)\n")).concat();
    let profile = script::read(text.as_bytes()).unwrap();
    let names = profile.samples.iter().flat_map(|it| profile.label_values(it.labels, "process"));
    assert_eq!(Vec::from_iter(names), ["app", "app", "app", "next", "alone"]);
}

#[test]
fn the_text_may_be_saved_as_utf_16() {
    let text = "\u{feff}app 42 1.5: 9 cycles:\r\n\tff10 f (/a)\r\n";
    let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(crate::format::decode(&bytes).unwrap().total(1), 9);
}
