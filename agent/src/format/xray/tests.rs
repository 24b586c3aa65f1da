use super::{Anomalies, read};
use crate::format::{allocations, folded};

const ENTER: u8 = 0;
const EXIT: u8 = 1;
const TAIL: u8 = 2;

/// Records are a thread, a kind, a function and a time, at two ticks a nanosecond.
fn log(records: impl IntoIterator<Item = (u32, u8, u32, u64)>) -> Vec<u8> {
    let mut bytes = vec![3, 0, 0, 0, 3, 0, 0, 0];
    bytes.extend(2_000_000_000_u64.to_le_bytes());
    bytes.resize(32, 0);
    for (tid, kind, function, nanos) in records {
        bytes.extend([0, 0, 0, kind]);
        bytes.extend(function.to_le_bytes());
        bytes.extend((2 * nanos).to_le_bytes());
        bytes.extend([tid, 77, 0, 0].map(u32::to_le_bytes).as_flattened());
    }
    bytes
}

/// The calls and the times, as folded text.
fn totals(log: &[u8]) -> ([String; 2], Anomalies) {
    let (profile, anomalies) = read(log, None).unwrap();
    let column = |column| {
        let mut out = Vec::new();
        folded::write(&profile, column, &mut out).unwrap();
        String::from_utf8(out).unwrap().replace("function#", "").trim().replace('\n', ", ")
    };
    ([0, 1].map(column), anomalies)
}

#[test]
fn threads_keep_their_own_stacks_and_a_tail_call_replaces_its_caller() {
    let log = log([
        (1, ENTER, 1, 100),
        (1, ENTER, 2, 110),
        (2, ENTER, 3, 5),
        (1, TAIL, 2, 130),
        (1, ENTER, 3, 131),
        (2, EXIT, 3, 12),
        (1, EXIT, 3, 161),
        (1, EXIT, 1, 200),
    ]);
    let (columns, anomalies) = totals(&log);
    assert_eq!(columns, ["1 1, 1;2 1, 1;3 1, 3 1", "1 50, 1;2 20, 1;3 30, 3 7"]);
    assert_eq!(anomalies, Anomalies::default());
}

#[test]
fn lost_entries_lost_exits_and_a_cut_off_end_are_counted() {
    let mut log = log([
        (1, EXIT, 9, 0),
        (1, ENTER, 1, 0),
        (1, ENTER, 2, 1),
        (1, ENTER, 3, 3),
        (1, EXIT, 2, 7),
        (1, ENTER, 2, 6),
        (1, ENTER, 3, 15),
        (1, EXIT, 3, 99),
    ]);
    log.truncate(log.len() - 12);
    let (columns, anomalies) = totals(&log);
    assert_eq!(columns, ["1 1, 1;2 2, 1;2;3 2", "1 1, 1;2 10, 1;2;3 4"]);
    let expected = Anomalies {
        unfinished: 3,
        unwound: 1,
        exits_without_entry: 1,
        stray_bytes: 20,
        ..Anomalies::default()
    };
    assert_eq!(anomalies, expected);
}

#[test]
fn calls_past_the_depth_limit_keep_their_count_and_time() {
    let entries = (0..5000).map(|time| (1, ENTER, 1, time));
    let log = log(entries.chain((5000..10_000).map(|time| (1, EXIT, 1, time))));
    let (profile, anomalies) = read(&*log, None).unwrap();
    let total = |column| profile.column_rows(column).map(|(_, value)| value).sum::<i64>();
    assert_eq!((total(0), total(1), profile.samples.len()), (5000, 9999, 4096));
    assert_eq!(anomalies, Anomalies { too_deep: 904, ..Anomalies::default() });
}

#[test]
fn memory_does_not_grow_with_the_log() {
    let allocated = [20_000, 200_000].map(|records| {
        let log = log((0..records).map(|time| (1, (time % 2) as u8, 1, time)));
        allocations::count(|| read(&*log, None).unwrap()).1.bytes
    });
    assert_eq!(allocated[0], allocated[1]);
}

#[test]
fn each_fault_is_named() {
    let endless = log((0..=1 << 20).map(|_| (1, ENTER, 1, 0)));
    let deep = (0..4095).map(|_| (1, ENTER, 1, 0));
    let bushy = log(deep.chain((2..40_000).flat_map(|id| [(1, ENTER, id, 0), (1, EXIT, id, 0)])));
    for (bytes, cause) in [
        (&b"main 1\n"[..], "not an XRay log"),
        (&log([])[..20], "cut short in its header"),
        (&log([]), "holds no call"),
        (&log([(1, ENTER, 1, 0), (1, 9, 1, 0)]), "the record at byte 64"),
        (&[4, 0, 0, 0], "version 4"),
        (&bushy, "134217728 frames"),
        (&endless, "more open calls than the limit"),
    ] {
        let refusal = read(bytes, None).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
