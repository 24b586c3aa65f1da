//! Checkpoints add up to their window, and change nothing in it.

use super::stream::{PID, Program, WrittenRecord};
use super::{NEW, OLD, dropping, programs, running, waiting};

fn without_stack(program: &Program, time: u64) -> WrittenRecord {
    WrittenRecord { pages: Vec::new(), ..program.sample(PID, time) }
}

#[test]
fn each_checkpoint_has_just_the_samples_since_the_last() {
    let (old, new) = programs();
    let mut stream = running(&old, |_| {});
    stream.exec(1, PID + 1, &new).send(old.sample(PID, 10)).send(new.sample(PID + 1, 11));
    assert_eq!(stream.checkpoint_at(20).samples(), [NEW, OLD]);
    assert_eq!(stream.send(new.sample(PID + 1, 21)).checkpoint_at(30).samples(), [NEW]);
    assert_eq!(stream.checkpoint_at(40).samples(), [""; 0]);
    assert_eq!(stream.send(old.sample(PID, 41)).close_at(50).stats.whole, 4);
    assert_eq!(stream.send(old.sample(PID, 51)).checkpoint_at(60).samples(), [OLD]);
}

#[test]
fn a_stack_that_is_cut_in_a_checkpoint_is_still_repaired_from_a_later_one() {
    let old = Program::new("old");
    let mut stream = running(&old, |_| {});
    let first = stream.send(without_stack(&old, 10)).checkpoint_at(20).stats;
    assert_eq!((first.taken, first.repaired, first.whole), (1, 0, 0));
    let second =
        stream.send(old.sample(PID, 21)).send(without_stack(&old, 22)).checkpoint_at(30).stats;
    assert_eq!((second.taken, second.repaired, second.whole), (2, 1, 1));
    let window = stream.close_at(40).stats;
    assert_eq!((window.taken, window.repaired, window.whole), (3, 2, 1));
}

#[test]
fn a_copy_that_ends_in_go_gets_no_callers_from_another_goroutine() {
    let go = Program::new("old").marked_as_go();
    let mut stream = running(&go, |_| {});
    let window = stream.send(go.sample(PID, 10)).send(without_stack(&go, 11)).close_at(20).stats;
    assert_eq!((window.taken, window.repaired, window.whole), (2, 0, 1));
}

#[test]
fn a_new_rule_repeats_no_sample_and_keeps_its_process_out_of_the_next_checkpoint() {
    let (old, new) = programs();
    let mut stream = running(&old, |_| {});
    stream.exec(1, PID + 1, &new).send(without_stack(&old, 10)).checkpoint_at(20);
    stream.send(without_stack(&old, 21)).send(new.sample(PID + 1, 22)).run_until(25);
    stream.events.processor.set_filter(dropping("new"));
    assert_eq!(stream.checkpoint_at(30).stats.taken, 1);
}

#[test]
fn a_wait_is_split_between_checkpoints_and_whole_in_its_window() {
    let old = Program::new("old");
    let mut stream = waiting(&old);
    stream.events.kernel.listings.push_back(vec![old.off_cpu(PID, 1_000_000, 400_000, 0)]);
    let mut parts = vec![stream.checkpoint_at(1_000_000), stream.checkpoint_at(2_000_000)];
    stream.events.kernel.listings.clear();
    parts.push(stream.send(old.off_cpu(PID, 2_300_000, 400_000, 2_250_000)).close_at(3_000_000));
    for (sample_type, values) in
        [("off_cpu", [600_000, 1_000_000, 1_850_000]), ("waits", [1, 0, 1])]
    {
        let found: Vec<_> = parts.iter().map(|part| part.rows("process", sample_type)).collect();
        assert_eq!(
            found,
            values.map(|value| vec![format!("old _start;old_main;old_work {value}")])
        );
    }
}
