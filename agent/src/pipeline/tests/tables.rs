//! What the kernel's walker is given, as processes come and go.

use rootward_ebpf::record::Image;
use rootward_ebpf::rule::Rule;
use rootward_ebpf::tables::TableSizes;

use super::stream::{PID, Program};
use crate::pipeline::unwinder::SampleUnwinder;
use crate::pipeline::{Options, Target};
use crate::process::{Change, LiveMemory, ProcFs, ProcessTable};
use crate::sampler::{Record, UnwindTables};

#[test]
fn a_child_has_its_parents_table_until_it_calls_exec_or_exits() {
    let sizes = TableSizes { process_slots: 64, ranges: 64, block_slots: 64, rows: 4096 };
    let (tables, reader) = UnwindTables::in_memory(64, sizes);
    let mut unwinder = SampleUnwinder::new(&Options::new(Target::Host, 1), Some(tables)).unwrap();
    let mut processes = ProcessTable::new(ProcFs::new(false), true).unwrap();
    let (program, exec) = (Program::new("app"), |pid| Change::Exec { pid, name: "app".into() });
    unwinder.apply(exec(PID), 1, &mut processes);
    unwinder.apply(Change::Map { pid: PID, tid: PID, file: program.mapped() }, 2, &mut processes);
    let sample = program.sample(PID, 3);
    let (exec_count, words) = (sample.header.image.exec_count, sample.words());
    let record = Record::parse(&mut bytemuck::cast_slice(&words)).unwrap();
    let mut gone = std::cell::LazyCell::new(|| None::<LiveMemory>);
    unwinder.unwind_copy(&record, &mut gone, &mut processes, None, None);

    let has_rule = |pid, start_time, exec_count| {
        let found =
            reader.find(pid, Image { start_time, exec_count }, program.address("NAME_work"));
        found.is_some_and(|(_, rule)| rule != Rule::MISS)
    };
    for (child, end) in
        [(PID + 1, exec(PID + 1)), (PID + 2, Change::MainThreadExit { pid: PID + 2 })]
    {
        unwinder.apply(Change::Fork { parent: PID, child }, 10, &mut processes);
        assert!(has_rule(child, 9, exec_count));
        // The kernel sees an exec, or a new holder of the pid, before the agent hears of it.
        assert!(!has_rule(child, 9, exec_count + 1) && !has_rule(child, 11, exec_count));
        unwinder.apply(end, 20, &mut processes);
        assert!(!has_rule(child, 9, exec_count));
    }
}
