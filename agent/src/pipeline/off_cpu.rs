//! Threads that are off the CPU when a window closes, and so have sent no record.

use foldhash::HashMap;
use rootward_ebpf::record::{Header, OffCpu};
use rootward_ebpf::span::SpanIds;

use super::unwinder::UserStack;
use crate::sampler::{Payload, Record};

pub struct OffCpuThread {
    header: Header,
    off_cpu: OffCpu,
    kernel_frames: Vec<u64>,
    /// None if there was no room for it.
    pub stack: Option<UserStack>,
}

impl OffCpuThread {
    pub fn record(&self) -> Record<'_> {
        let Self { header, off_cpu, kernel_frames, .. } = self;
        let payload = Payload::OffCpu(*off_cpu);
        Record { header, payload, kernel_frames, user_frames: &[], pages: &[] }
    }
}

#[derive(Default)]
pub struct OffCpuThreads(HashMap<u32, OffCpuThread>);

impl OffCpuThreads {
    pub fn iter(&self) -> impl Iterator<Item = &OffCpuThread> {
        self.0.values()
    }

    /// Makes these the threads, and returns whether any stack had to be read. One that was read
    /// for the last window still holds.
    pub fn replace<'a>(
        &mut self,
        listed: impl Iterator<Item = Record<'a>>,
        max_frames: usize,
        mut read_stack: impl FnMut(&Record) -> (UserStack, SpanIds),
    ) -> bool {
        let (mut before, mut held_frames, mut has_read) = (std::mem::take(&mut self.0), 0, false);
        for (record, off_cpu) in with_times(listed) {
            let mut header = *record.header;
            let known = before.remove(&header.tid);
            let known = known.filter(|known| known.off_cpu.out_at == off_cpu.out_at);
            let read =
                known.and_then(|known| Some((known.stack?, known.header.span))).or_else(|| {
                    has_read |= held_frames < max_frames;
                    (held_frames < max_frames).then(|| read_stack(&record))
                });
            let (stack, span) = read.unzip();
            header.span = span.unwrap_or_default();
            held_frames += stack.as_ref().map_or(0, UserStack::frame_count);
            let kernel_frames = record.kernel_frames.to_vec();
            self.0.insert(header.tid, OffCpuThread { header, off_cpu, kernel_frames, stack });
        }
        has_read
    }

    /// Keeps those that a later listing shows not to have run. The stacks of the others may have
    /// changed while they were read.
    pub fn confirm<'a>(&mut self, listed: impl Iterator<Item = Record<'a>>) {
        let later: HashMap<u32, OffCpu> =
            with_times(listed).map(|(record, off_cpu)| (record.header.tid, off_cpu)).collect();
        self.0.retain(|tid, thread| {
            let same = later.get(tid).filter(|later| later.out_at == thread.off_cpu.out_at);
            same.map(|later| thread.off_cpu = *later).is_some()
        });
    }

    /// The thread's own record tells of its time off the CPU until `time`.
    pub fn resumed(&mut self, tid: u32, time: u64) {
        // It may have left again, and been listed, since it sent that.
        if self.0.get(&tid).is_some_and(|listed| listed.off_cpu.out_at <= time) {
            self.0.remove(&tid);
        }
    }
}

fn with_times<'a>(
    listed: impl Iterator<Item = Record<'a>>,
) -> impl Iterator<Item = (Record<'a>, OffCpu)> {
    listed.filter_map(|record| match record.payload {
        Payload::OffCpu(off_cpu) => Some((record, off_cpu)),
        _ => None,
    })
}
