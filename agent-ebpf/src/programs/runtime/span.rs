//! The program that reads a sample's trace and span. Like a runtime's, it is loaded once a process
//! needs it, and until then the hooks' call of it falls through.

use core::ffi::c_void;

use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::helpers::generated::{bpf_loop, bpf_probe_read_user};
use aya_ebpf::macros::btf_map;
use rootward_ebpf::record::{Ending, Kind};
use rootward_ebpf::runtime::tables::SPAN_READER;
use rootward_ebpf::span::{GoLabels, SpanIds, SpanSource, UserMemory};

use super::{Hook, NO_DESCRIPTION, WALK_REQUEST};
use crate::maps::{self, SCRATCH, fresh, setting};
use crate::sample::Scratch;
use crate::task::Task;
use crate::walker::{GO_ON, STOP};

/// By pid.
#[btf_map]
static SPAN_SOURCES: HashMap<u32, SpanSource, 1> = HashMap::new();

impl Scratch {
    #[inline(always)]
    pub fn read_span(&mut self, task: Task, hook: Hook) {
        if setting!(has_bpf_loop) != 0 {
            hook.call(SPAN_READER, task, self.slot, NO_DESCRIPTION);
        }
    }
}

struct CurrentMemory;

extern "C" fn visit_label(index: u32, (labels, ids): &mut (GoLabels, &mut SpanIds)) -> u64 {
    labels.read(index, &mut CurrentMemory, ids).map_or(STOP, |()| GO_ON)
}

impl UserMemory for CurrentMemory {
    /// Older verifiers would follow every path through every round of a plain loop.
    #[inline(always)]
    fn read_go_labels(&mut self, labels: GoLabels, count: u32, ids: &mut SpanIds) {
        let mut context = (labels, ids);
        // SAFETY: `visit_label` takes a pointer to such a pair.
        unsafe { bpf_loop(count, visit_label as *mut c_void, (&raw mut context).cast(), 0) };
    }

    #[inline(always)]
    fn read<const N: usize>(
        &mut self,
        address: u64,
        into: &mut [u64; N],
        bytes: u64,
    ) -> Option<()> {
        let bytes = fresh(&bytes).min(8 * N as u64) as u32;
        // SAFETY: the helper checks the source, and the size is at most the buffer's.
        (unsafe { bpf_probe_read_user(into.as_mut_ptr().cast(), bytes, address as _) } == 0)
            .then_some(())
    }
}

#[inline(never)]
fn read_requested_span() -> Option<()> {
    let request = fresh(WALK_REQUEST.get(0)?);
    let header = &mut maps::value(&SCRATCH, request.scratch)?.header;
    if request.task != Task::current().address()
        || header.stack.ending != Ending::HandedOver
        || !matches!(header.kind, Kind::Cpu | Kind::OffCpu | Kind::Count)
    {
        return None;
    }
    // SAFETY: the map's memory is never freed.
    let source = unsafe { &*SPAN_SOURCES.get_ptr(header.pid)? };
    let serial = fresh(&source.serial);
    source.read(header.thread_pointer, &mut CurrentMemory, &mut header.span)?;
    // The entry may have been removed meanwhile, and its memory given to another.
    header.span.serial = if fresh(&source.serial) == serial { serial } else { 0 };
    Some(())
}

programs!(read_requested_span =>
    spans_perf_event in "perf_event", spans_raw_tp in "raw_tp/spans", spans_kprobe in "kprobe");
