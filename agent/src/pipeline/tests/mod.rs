//! The process table, the event loop and the unwinder together, on written streams.

mod checkpoints;
mod stream;
mod tables;

use rootward_ebpf::record::{CpuSample, Ending, IpSource, Kind, Lost};
use rootward_ebpf::rule::{Base, Rule, Saved};
use rootward_ebpf::walk::{Cursor, Stack};

use self::stream::{PERIOD, PID, Program, STACK, Stream, page};
use super::Filter;
use crate::arch::register;
use crate::clock::{MILLISECOND, SECOND};
use crate::process::{Change, Placement};
use crate::profile::Event;
use crate::sampler::LostSamples;

const OLD: &str = "old _start;old_main;old_work 1";
const NEW: &str = "new _start;new_main;new_work 1";

fn programs() -> (Program, Program) {
    (Program::new("old"), Program::new("new"))
}

fn running(program: &Program, options: impl FnOnce(&mut super::Options)) -> Stream {
    let mut stream = Stream::new(options);
    stream.exec(1, PID, program);
    stream
}

fn dropping(process: &str) -> Filter {
    let rule = toml::from_str(&format!("process = '{process}'")).unwrap();
    Filter { keep: Vec::new(), drop: vec![rule] }
}

#[test]
fn each_sample_meets_the_program_of_its_time_in_whatever_order_they_come() {
    let (old, new) = programs();
    for is_overtaken in [false, true] {
        let mut records = [old.sample(PID, 10), new.sample(PID, 30)];
        records.rotate_left(is_overtaken.into());
        let mut stream = running(&old, |_| {});
        stream.exec(20, PID, &new).send(records[0].clone()).send(records[1].clone());
        assert_eq!(stream.close_at(40).samples(), [NEW, OLD]);
    }
}

#[test]
fn a_late_record_gets_no_frame_of_code_that_came_after_it() {
    let (old, new) = programs();
    let mut stream = running(&old, |_| {});
    stream
        .send(old.sample(PID, 5))
        .change(20, Change::Map { pid: PID, tid: PID, file: new.mapped() });
    stream.send(old.sample(PID, 30)).send(old.sample(PID, 10));
    let rows = ["old [truncated: remapped] 1", "old _start;new_main;new_work 1", OLD];
    assert_eq!(stream.close_at(40).samples(), rows);
}

#[test]
fn a_record_from_after_the_windows_end_holds_back_no_older_one() {
    let old = Program::new("old");
    let mut stream = running(&old, |_| {});
    stream.send(old.sample(PID, 50)).send(old.sample(PID, 30));
    assert_eq!(stream.close_at(40).stats.whole, 2);
}

#[test]
fn a_sample_after_the_exit_is_whole_and_the_process_is_forgotten_later() {
    let old = Program::new("old");
    let mut stream = running(&old, |_| {});
    stream.change(SECOND, Change::MainThreadExit { pid: PID }).run_until(SECOND + 1);
    let window = stream.send(old.sample(PID, SECOND + 2)).close_at(SECOND + 3);
    assert_eq!((window.samples(), window.stats.usage.binaries), (vec![OLD.to_owned()], 1));
    let usage = stream.run_until(3 * SECOND).close_at(3 * SECOND).stats.usage;
    assert_eq!((usage.processes, usage.binaries), (0, 0));
}

#[test]
fn a_pid_that_is_used_again_has_its_new_parents_code() {
    let (old, new) = programs();
    let mut stream = running(&old, |_| {});
    stream.exec(1, PID + 1, &new).change(15, Change::MainThreadExit { pid: PID });
    stream.change(20, Change::Fork { parent: PID + 1, child: PID });
    stream.send(old.sample(PID, 10)).send(new.sample(PID, 30)).run_until(40);
    // The exit was not the new one's.
    assert_eq!(stream.run_until(5 * SECOND).close_at(5 * SECOND).samples(), [NEW, OLD]);
    assert_eq!(stream.close_at(6 * SECOND).stats.usage.processes, 2);
}

#[test]
fn a_missed_exec_makes_us_read_the_process_anew() {
    let (old, new) = programs();
    for is_reported in [true, false] {
        let mut stream = running(&old, |_| {});
        stream.send(old.sample(PID, 10)).run_until(15);
        stream
            .host
            .lock()
            .unwrap()
            .processes
            .insert(PID, ("new", new.mapped(), Placement::default()));
        if is_reported {
            stream.change(20, Change::Lost);
        }
        let window = stream.send(new.sample(PID, 30)).close_at(40);
        assert_eq!(window.samples(), [NEW, OLD]);
        assert_eq!(
            window.stats.incidents.contains_key("reports of mappings were lost"),
            is_reported
        );
    }
}

#[test]
fn after_lost_reports_a_process_that_has_gone_gets_no_outdated_frames() {
    let old = Program::new("old");
    let mut stream = running(&old, |_| {});
    stream.change(5, Change::Lost).send(old.sample(PID, 10));
    assert_eq!(stream.close_at(20).samples(), ["old [truncated: unknown code];[unknown] 1"]);
}

#[test]
fn a_process_that_has_gone_is_in_its_own_container_and_not_its_parents() {
    let old = Program::new("old");
    let container = |id: &str| Placement { container_id: id.into(), ..Placement::default() };
    let mut stream = running(&old, |_| {});
    stream.host.lock().unwrap().processes.insert(PID, ("old", old.mapped(), container("parent")));
    stream.host.lock().unwrap().cgroups.insert(7, container("child"));
    for (child, cgroup_id) in [(PID + 1, 7), (PID + 2, 8)] {
        let mut sample = old.sample(child, 10);
        sample.header.cgroup_id = cgroup_id;
        stream.change(5, Change::Fork { parent: PID, child }).send(sample);
    }
    let rows = [" _start;old_main;old_work 1", "child _start;old_main;old_work 1"];
    assert_eq!(stream.close_at(20).rows("container_id", "samples"), rows);
}

fn waiting(program: &Program) -> Stream {
    let mut stream = running(program, |options| options.events = vec![Event::Wait, Event::Sched]);
    stream.events.kernel.thread_stack = Vec::leak(vec![program.stack()]);
    stream
}

#[test]
fn a_wait_is_split_between_the_windows_that_close_during_it() {
    let old = Program::new("old");
    let mut stream = waiting(&old);
    stream.events.kernel.listings.push_back(vec![old.off_cpu(PID, 1_000_000, 400_000, 0)]);
    let mut windows = vec![stream.close_at(1_000_000), stream.close_at(2_000_000)];
    stream.events.kernel.listings.clear();
    windows.push(stream.send(old.off_cpu(PID, 2_300_000, 400_000, 2_250_000)).close_at(3_000_000));
    let row = |value| vec![format!("old _start;old_main;old_work {value}")];
    for (sample_type, values) in [
        ("off_cpu", [600_000, 1_000_000, 250_000]),
        ("waits", [1, 0, 0]),
        ("sched_delay", [0, 0, 50_000]),
    ] {
        let found: Vec<_> =
            windows.iter().map(|window| window.rows("process", sample_type)).collect();
        assert_eq!(found, values.map(row), "{sample_type}");
    }
    assert_eq!(stream.close_at(4_000_000).stats.taken, 0);
}

#[test]
fn a_thread_that_ran_while_its_stack_was_read_is_not_believed() {
    let old = Program::new("old");
    let mut stream = waiting(&old);
    // It ran on, and so the memory holds another stack than the listed registers belong to.
    stream.events.kernel.thread_stack = Vec::leak(vec![page(&[old.address("_start") + 5])]);
    stream.events.kernel.listings = [vec![old.off_cpu(PID, 990, 980, 0)], Vec::new()].into();
    assert_eq!(stream.close_at(1000).rows("process", "off_cpu"), [""; 0]);
}

#[test]
fn a_malformed_record_is_counted() {
    let old = Program::new("old");
    let mut stream = running(&old, |_| {});
    let (mut cut_short, mut unknown_kind) =
        (old.sample(PID, 10).words(), old.sample(PID, 10).words());
    cut_short.pop();
    unknown_kind[0] = 99;
    stream.events.records.0.extend([cut_short, unknown_kind, vec![0]]);
    let window = stream.send(old.sample(PID, 11)).close_at(20);
    assert_eq!(
        (window.samples(), window.stats.lost["malformed record"]),
        (vec![OLD.to_owned()], 3)
    );
}

#[test]
fn a_panic_costs_one_stack_and_none_of_its_time() {
    let old = Program::new("old");
    let (mut stream, mut tripping) = (running(&old, |_| {}), old.sample(PID, 10));
    tripping.kernel_frames.push(0xbad);
    let window = stream.send(tripping).send(old.sample(PID, 11)).close_at(20);
    assert_eq!(window.samples(), [" [lost: bug] 1", OLD]);
    assert_eq!(window.stats.incidents["a bug in the sampler"], 1);
}

#[test]
fn a_dropped_process_takes_no_room_in_the_window() {
    let (old, new) = programs();
    let mut stream = running(&old, |options| {
        (options.max_window_frames, options.filter) = (1000, dropping("old"))
    });
    for thread in 0..100 {
        let mut sample = old.sample(PID, 10);
        sample.header.tid += thread;
        stream.send(sample);
    }
    let window = stream.exec(1, PID + 1000, &new).send(new.sample(PID + 1000, 20)).close_at(30);
    assert_eq!((window.samples(), window.stats.filtered), (vec![NEW.to_owned()], 100));
}

#[test]
fn a_new_rule_holds_for_all_of_the_open_window() {
    let (old, new) = programs();
    let mut stream = running(&old, |_| {});
    stream
        .exec(1, PID + 1, &new)
        .send(old.sample(PID, 10))
        .send(new.sample(PID + 1, 10))
        .run_until(15);
    stream.events.processor.set_filter(dropping("old"));
    let window = stream.send(old.sample(PID, 20)).close_at(30);
    assert_eq!((window.samples(), window.stats.filtered), (vec![NEW.to_owned()], 2));
}

#[test]
fn a_full_window_keeps_the_time_of_what_it_has_no_room_for() {
    let old = Program::new("old");
    let mut stream = running(&old, |options| options.max_window_frames = 1000);
    for thread in 0..100 {
        let mut sample = old.sample(PID, 10);
        sample.header.tid += thread;
        stream.send(sample);
    }
    let window = stream.close_at(20);
    let rows = window.rows("stack", "cpu");
    let value = |row: &String| row.rsplit(' ').next().unwrap().parse::<i64>().unwrap();
    assert_eq!(rows.iter().map(value).sum::<i64>(), 100 * PERIOD);
    assert!(rows.len() < 25 && rows[0].starts_with("lost [lost: window full] "), "{rows:?}");
}

#[test]
fn what_the_ring_lost_keeps_its_time_and_its_process_unless_a_rule_drops_that() {
    let (old, new) = programs();
    let mut stream = running(&old, |options| options.filter = dropping("new"));
    let lost = |pid: u32, periods| {
        let lost = Lost {
            samples: periods,
            amounts: [periods, 0, 0, 0],
            pid: pid.into(),
            ..Lost::default()
        };
        LostSamples { kind: Kind::Cpu, tid: Some(pid).filter(|&pid| pid != 0), lost }
    };
    stream.exec(1, PID + 1, &new).events.kernel.lost =
        vec![lost(PID, 5), lost(PID + 1, 7), lost(0, 2), lost(PID + 2, 1)];
    let window = stream.close_at(20);
    let rows = [" [lost: ring buffer full] 3000000", "old [lost: ring buffer full] 5000000"];
    assert_eq!(
        (window.rows("process", "cpu"), window.stats.filtered),
        (rows.map(String::from).into(), 7)
    );
}

#[test]
fn a_late_tick_stands_for_every_period_since_the_last() {
    let old = Program::new("old");
    let (mut stream, mut sample) = (running(&old, |_| {}), old.sample(PID, 5 * MILLISECOND));
    *sample.header.payload_mut() = CpuSample { periods: 4 };
    let window = stream.send(sample).close_at(SECOND);
    assert_eq!(window.rows("process", "cpu"), ["old _start;old_main;old_work 4000000"]);
}

#[test]
fn an_interrupt_on_an_idle_cpu_has_a_root_of_its_own() {
    let mut sample = Program::new("old").sample(0, 10);
    sample.header.stack.ending = Ending::Interrupt;
    assert_eq!(Stream::new(|_| {}).send(sample).close_at(20).samples(), ["swapper [interrupt] 1"]);
}

#[test]
fn the_bottom_of_a_fiber_is_a_root_only_if_the_kernel_got_there_by_unwind_information() {
    struct Planted(u64);
    impl Stack for Planted {
        fn word(&mut self, _: u64) -> Option<u64> {
            Some(self.0)
        }
    }
    let old = Program::new("old");
    let by_cfi = Rule::frame(Base::Sp, 8, Saved::UNCHANGED, Saved::UNCHANGED).unwrap();
    for (rule, stack) in [(by_cfi, "whole"), (Rule::STACK_SWITCH, "truncated")] {
        let mut sample = old.sample(PID, 10);
        sample.header.stack.registers[register::BP] = STACK;
        let mut cursor = Cursor::at_leaf(&sample.header.stack);
        cursor.step(rule, &mut Planted(old.address("fiber_exit"))).unwrap();
        cursor.hand_over(&mut sample.header.stack);
        assert_ne!(sample.header.stack.ip_source, IpSource::Interrupted);
        sample.pages = vec![page(&[])];
        let rows = running(&old, |_| {}).send(sample).close_at(20).rows("stack", "samples");
        assert!(rows[0].starts_with(stack), "{rows:?}");
    }
}
