//! Samples that another profiler took. They come in order of time, with the changes among them.

use super::SampleProcessor;
use crate::pipeline::stats::Loss;
use crate::pipeline::unwinder::UserStack;
use crate::pipeline::weight::Weight;
use crate::pipeline::window::{Context, RawWindow};
use crate::process::Change;
use crate::sampler::Record;
use crate::unwind::{CopiedStack, Memory};

impl SampleProcessor {
    /// The times that the process table compares. With these, each sample meets the processes as
    /// they are, and all that a perf map holds.
    const CHANGE_TIME: u64 = 1;
    pub const SAMPLE_TIME: u64 = 1 << 62;

    pub fn apply_recorded(&mut self, change: Change) {
        let started = if let Change::Exec { pid, .. } = change { Some(pid) } else { None };
        self.apply(change, Self::CHANGE_TIME);
        started.into_iter().for_each(|pid| self.processes.add_target(pid));
    }

    pub fn unwind_recorded(&mut self, record: &Record, memory: &mut impl Memory) -> UserStack {
        let generated_code = &mut CopiedStack::default();
        self.unwinder.unwind(record, (memory, generated_code), &mut self.processes, None, None)
    }

    /// Gives the size of the window, in frames.
    pub fn add_recorded(
        &mut self,
        record: &Record,
        stack: UserStack,
        weight: Weight,
        kernel_function: impl Fn(u64) -> Option<String>,
    ) -> usize {
        let (header, context) = (record.header, self.context(record, &weight));
        let mut sample = self.window.begin_sample(context, weight);
        self.window.add_kernel_frames(&mut sample, record, kernel_function);
        let space = self.processes.address_space_at(header.pid, header.time);
        self.repairer.add(&mut self.window, sample, stack, space, header.tid);
        self.window.size() + self.repairer.size()
    }

    pub fn add_recorded_loss(&mut self, weight: Weight) {
        self.window.add_lost(Loss::RingFull, Context::default(), weight);
    }

    pub fn close_recorded(mut self, duration: u64) -> RawWindow {
        self.repairer.complete(&mut self.window);
        RawWindow::new(self.window, 0..duration, &self.options)
    }
}
