//! The threads that stay off the CPU, and those that end another's wait.

use rootward_ebpf::record::Wakeup;

use super::{SampleProcessor, is_of_target, live};
use crate::pipeline::stats::Loss;
use crate::pipeline::weight::Weight;
use crate::pipeline::window::{Context, Waker};
use crate::sampler::{Kernel, Payload, Record};

impl SampleProcessor {
    /// Unwinds the threads that the kernel lists as off the CPU. Returns whether any was new.
    pub fn watch_off_cpu<'a>(
        &mut self,
        listed: impl Iterator<Item = Record<'a>>,
        kernel: &impl Kernel,
    ) -> bool {
        let listed: Vec<_> = listed
            .filter(|it| is_of_target(it.header, &self.processes))
            .filter(|it| !self.dropped.contains(it.header.pid))
            .collect();
        let mut has_read = false;
        self.survives(|this| {
            let Self { off_cpu, options, unwinder, processes, runtimes, traces, .. } = this;
            has_read = off_cpu.replace(listed.into_iter(), options.max_window_frames, |record| {
                let [mut memory, code] = [(); 2].map(|()| live(record.header, kernel));
                let mut stack =
                    runtimes.unwind(record.header, processes, code, |code, processes, jvm, jit| {
                        unwinder.unwind(record, (&mut memory, code), processes, jvm, jit)
                    });
                runtimes.read_chain(&mut stack, record.header, processes, &mut memory);
                processes.get(record.header.pid).into_iter().for_each(|it| traces.look_at(it));
                (stack, traces.read_ids(record.header, &mut memory))
            });
        });
        has_read
    }

    pub fn confirm_off_cpu<'a>(&mut self, listed: impl Iterator<Item = Record<'a>>) {
        self.off_cpu.confirm(listed);
    }

    /// Gives the window the time until `end` of the threads that are off the CPU.
    pub(super) fn add_off_cpu(&mut self, end: u64, kernel: &impl Kernel) {
        let off_cpu = std::mem::take(&mut self.off_cpu);
        for thread in off_cpu.iter() {
            let record = thread.record();
            if let Some(weight) = self.weigh(&record, end)
                && !self.survives(|this| this.add(&record, thread.stack.clone(), weight, kernel))
            {
                self.window.add_lost(Loss::Bug, Context::default(), weight);
            }
        }
        self.off_cpu = off_cpu;
        self.checkpoint_at = end;
    }

    pub(super) fn hold_waker(&mut self, record: &Record, wakeup: Wakeup, kernel: &impl Kernel) {
        if is_of_target(record.header, &self.processes) {
            self.survives(|this| {
                let stack = this.unwind_sent(record, kernel);
                this.wakers.insert(record, wakeup, stack);
            });
        }
    }

    /// Puts the thread that ended the record's wait in the window, if one of the target did.
    pub(super) fn add_waker(&mut self, woken: &Record, kernel: &impl Kernel) -> Option<Waker> {
        let Payload::OffCpu(wait) = woken.payload else { return None };
        let Some(mut thread) = self.wakers.take(woken.header.tid, &wait) else {
            self.stats().note("a waker was lost", wait.has_waker.into());
            return None;
        };
        thread.stack.truncate(self.options.max_depth as usize);
        let (record, weight) = (thread.record(), Weight::default());
        let context = Some(self.context(&record, &weight));
        let context = context.filter(|it| self.options.filter.admits(&it.process, &it.thread))?;
        let mut sample = self.window.begin_sample(context, weight);
        self.window
            .add_kernel_frames(&mut sample, &record, |address| kernel.function_name(address));
        let space = self.processes.address_space_at(record.header.pid, record.header.time);
        Some(self.window.add_waker(sample, &thread.stack, &space))
    }
}
