//! Every nanosecond of a thread's life is counted once.

use std::fs;

use rootward_tests::{Record, Recording, Workload, assert_within, in_guest, scratch};

use crate::assert_near;

/// Each thread's id, and in seconds its lifetime, CPU time and delay as the kernel has them.
fn crowd(mode: &str) -> (Recording, Vec<(String, [f64; 3])>) {
    let program = Workload::new("crowd.c").build();
    let recording =
        Record::new().args(["--events", "cpu,wait,sched"]).command(program, &[mode, "3"]).run();
    let thread = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        (words[0].to_owned(), [1, 2, 3].map(|at| words[at].parse::<f64>().unwrap() / 1e9))
    };
    let threads: Vec<_> = recording.output.stdout.lines().map(thread).collect();
    assert_eq!(threads.len(), 4);
    (recording, threads)
}

fn total(recording: &Recording, column: &str, tid: &str) -> i64 {
    recording.profile.sum(column, |sample| sample.label("tid") == tid)
}

#[test]
fn cpu_time_waits_and_delay_add_up_to_a_lifetime() {
    let (recording, threads) = crowd("mixed");
    let sampled: i64 = threads.iter().map(|(tid, _)| total(&recording, "cpu", tid)).sum();
    let share = sampled as f64 / 1e9 / threads.iter().map(|(_, times)| times[1]).sum::<f64>();
    assert_within!(share, 0.3..1.3, "the share of the CPU time\n{}", recording.describe());
    for (tid, [lifetime, on_cpu, _]) in threads {
        let parts = ["cpu", "off_cpu", "sched_delay"].map(|column| total(&recording, column, &tid));
        assert!(parts.iter().all(|&nanos| nanos > 0), "{parts:?}");
        assert_near((on_cpu * 1e9) as i64 + parts[1] + parts[2], lifetime, 3.0, &recording);
        // A guest takes too few samples to give CPU time within 3%.
        if !in_guest() {
            // The kernel counts a hypervisor's pause as CPU time, and no timer fires in it.
            assert_within!(parts[0] as f64 / 1e9, on_cpu - 0.02 * lifetime.., "CPU seconds");
            assert_near(parts.iter().sum(), lifetime, 3.0, &recording);
        }
    }
}

#[test]
fn the_delay_is_what_the_kernel_counts() {
    let (recording, threads) = crowd("busy");
    for (tid, [.., delay]) in threads {
        assert_near(total(&recording, "sched_delay", &tid), delay, 5.0, &recording);
    }
}

#[test]
fn host_short_absences_are_sampled_and_still_add_up() {
    let (program, folder) = (Workload::new("ping_pong.c").build(), scratch());
    let figures = folder.path().join("figures");
    let record = Record::new().args(["--events", "wait,sched"]);
    let recording = record.command(program, &["200000", figures.to_str().unwrap()]).run();
    let figures = fs::read_to_string(figures).unwrap();
    let off_cpu: f64 = figures.split_whitespace().nth(1).unwrap().parse().unwrap();
    let [waited, delayed] =
        ["off_cpu", "sched_delay"].map(|column| recording.profile.sum(column, |s| s.has("play")));
    assert_near(waited + delayed, off_cpu / 1e9, 5.0, &recording);
    assert!(recording.counted("taken") < 100_000, "{}", recording.summary);
}
