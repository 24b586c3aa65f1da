//! The processor's part in the memory events: following samples until their memory is given back,
//! and putting what is left in each window.

use std::sync::Arc;

use foldhash::HashSet;
use rootward_ebpf::PAGE_BYTES;
use rootward_ebpf::probe::Exit;
use rootward_ebpf::record::Header;

use super::SampleProcessor;
use crate::clock::SECOND;
use crate::pipeline::labels::ThreadContext;
use crate::pipeline::memory::{Amount, Holder, Owner, ProcessMemory};
use crate::pipeline::options::Options;
use crate::pipeline::runtimes::RuntimeFrames;
use crate::pipeline::unwinder::UserStack;
use crate::pipeline::weight::{Weight, When};
use crate::pipeline::window::{Context, RawWindow, StackRepairer, WindowBuilder};
use crate::process::{ProcessInfo, ProcessTable};
use crate::profile::Event;
use crate::profile::contract::memory_frame;
use crate::profile::event::Values;
use crate::sampler::{Kernel, Payload, Record};

/// One of Go's buckets that has changed.
pub struct GoSample {
    pub bucket: u64,
    pub owner: Arc<Owner>,
    /// Since the last time.
    pub allocated: Amount,
    pub in_use: Amount,
}

impl SampleProcessor {
    pub fn processes(&mut self) -> &mut ProcessTable {
        &mut self.processes
    }

    /// The processes that have started or mapped code since the last call, if probes must follow them.
    pub fn take_changed(&mut self) -> HashSet<u32> {
        self.changed.replace(HashSet::default()).unwrap_or_default()
    }

    /// Notes what the targets hold as we come.
    pub fn begin_gauges(&mut self, kernel: &impl Kernel) {
        if !self.options.has(Event::Memory) {
            return;
        }
        for pid in kernel.targets().into_iter().filter(|&pid| !self.processes.is_awaited(pid)) {
            let Some(resident) = kernel.anonymous_bytes(pid) else { continue };
            let mut process = ProcessMemory::new(self.opened_at);
            process.is_older = true;
            process.set_resident(resident, self.opened_at);
            self.memory.processes.insert(pid, process);
        }
    }

    /// None if it has exited.
    fn memory_of(&mut self, header: &Header) -> Option<&mut ProcessMemory> {
        let new = || ProcessMemory::new(header.time);
        let process = self.memory.processes.entry(header.pid).or_insert_with(new);
        // We have missed an exec, or an exit.
        if process.image.is_some_and(|image| image != header.image) {
            *process = new();
        }
        process.image = Some(header.image);
        process.exited_at.is_none().then_some(process)
    }

    /// Returns whether that is all there is to do with the record.
    pub(super) fn retire(&mut self, record: &Record) -> bool {
        let (header, time) = (record.header, record.header.time);
        let is_stale =
            |probed: u32| probed != 0 && self.memory.probed_until.is_some_and(|end| time > end);
        match record.payload {
            Payload::Alloc(block) if block.is_preloaded != 0 => {
                return self.memory.processes.get(&header.pid).is_some_and(|it| it.has_own_points);
            }
            Payload::Alloc(block) => return is_stale(block.is_probed),
            Payload::Free(block) if is_stale(block.is_probed) => {}
            Payload::Release(_) | Payload::Free(_) | Payload::Exit(_)
                if self.processes.is_awaited(header.pid) => {}
            Payload::Release(release) => {
                self.memory_of(header).into_iter().for_each(|it| it.release(&release, time))
            }
            Payload::Free(block) => {
                self.memory_of(header).into_iter().for_each(|it| it.free(&block, time))
            }
            Payload::Exit(exit) => drop(self.survives(|this| this.exit(header, exit))),
            _ => return false,
        }
        true
    }

    /// Keeps a sample of new memory, with its stack as the window is to have it.
    pub(super) fn hold(&mut self, record: &Record, stack: &mut UserStack) {
        let header = record.header;
        let is_followed = match record.payload {
            Payload::Touch(_) => true,
            Payload::Alloc(block) => {
                self.leave_allocator(header, block.is_probed != 0, stack);
                self.stats().note("a block's free cannot be seen", (block.address == 0).into());
                block.address != 0
            }
            _ => false,
        };
        let Some(Context { process: info, mut thread }) =
            is_followed.then(|| self.context(record, &Weight::default()))
        else {
            return;
        };
        RuntimeFrames::label(&mut thread, Some(stack), header);
        if !self.options.filter.admits(&info, &thread) {
            return;
        }
        let space = self.processes.address_space_at(header.pid, header.time);
        let owner = self.memory.owners.intern(Owner {
            pid: header.pid,
            thread,
            stack: stack.clone(),
            space,
        });
        let Some(process) = self.memory_of(header) else { return };
        process.info = Some(info);
        match record.payload {
            Payload::Touch(touch) => process.touch(&touch, &owner, header.time),
            Payload::Alloc(block) => process.allocate(&block, &owner, header.time),
            _ => {}
        }
        let is_thinned = self.memory.keep_within_limit();
        self.stats().note("samples of memory were thinned out", is_thinned.into());
    }

    /// Makes the call of the allocator the leaf.
    fn leave_allocator(&mut self, header: &Header, has_returned: bool, stack: &mut UserStack) {
        let Some(leaf) = stack.frames.first_mut() else { return };
        if has_returned {
            leaf.address = leaf.address.wrapping_sub(1);
            return;
        }
        let process = self.processes.target_at(header.pid, header.time, None);
        let module = |address| process.mappings.find(address).map(|mapping| mapping.module.id);
        let allocator = module(leaf.address);
        // In an executable, nothing tells where the allocator's frames end.
        if allocator != process.executable().map(|module| module.id) {
            let callers = stack.frames.iter().position(|frame| module(frame.address) != allocator);
            stack.frames.drain(..callers.unwrap_or(0));
        }
    }

    fn exit(&mut self, header: &Header, exit: Exit) {
        let (pid, time, has_pages) = (header.pid, header.time, self.options.has(Event::Memory));
        let Some(process) = self.memory_of(header) else { return };
        if has_pages && exit.resident_pages != 0 {
            process.set_resident(u64::from(exit.resident_pages) * PAGE_BYTES, time);
        }
        process.allow_for_lag();
        self.end_process(pid, time, exit.is_out_of_memory != 0);
    }

    fn end_process(&mut self, pid: u32, time: u64, is_killed: bool) {
        let mut gone = ProcessMemory::new(time);
        gone.exited_at = Some(time);
        gone.image = self.memory.processes.get(&pid).and_then(|process| process.image);
        let Some(mut process) = self.memory.processes.insert(pid, gone) else { return };
        if !is_killed && !self.options.keeps_exited {
            return;
        }
        let Some(info) = self.admitted_info(pid, &mut process, time) else { return };
        let killed = format!("{} (pid {pid})", info.name);
        if self.options.keeps_exited {
            if !is_killed {
                process.forget_inherited(pid, time);
            }
            self.stats().out_of_memory.extend(is_killed.then_some(killed));
            return self.add_gauges(&info, &mut process, time);
        }
        let mut window = WindowBuilder::new(self.options.max_window_times);
        let mut repairer = StackRepairer::new(&self.options);
        add_gauges((&mut window, &mut repairer), &self.options, &info, &mut process, time);
        repairer.complete(&mut window);
        window.stats.out_of_memory.push(killed);
        self.out_of_memory.push((pid, RawWindow::new(window, self.opened_at..time, &self.options)));
    }

    fn admitted_info(
        &mut self,
        pid: u32,
        process: &mut ProcessMemory,
        time: u64,
    ) -> Option<Arc<ProcessInfo>> {
        let known = process.info.take().filter(|_| self.processes.get(pid).is_none());
        let info = process
            .info
            .insert(known.unwrap_or_else(|| self.processes.info_at((pid, pid), time, 0)));
        self.options.filter.admits(info, &ThreadContext::default()).then(|| info.clone())
    }

    fn add_gauges(&mut self, info: &Arc<ProcessInfo>, process: &mut ProcessMemory, end: u64) {
        add_gauges((&mut self.window, &mut self.repairer), &self.options, info, process, end);
    }

    /// Forgets the processes that have gone, those too whose exit was not reported.
    pub fn sweep_gauges(&mut self, now: u64, kernel: &impl Kernel) {
        self.memory
            .processes
            .retain(|_, it| it.exited_at.is_none_or(|exit| now < exit + 2 * SECOND));
        let is_gone = |(&pid, process): (&u32, &ProcessMemory)| {
            let is_forgotten = process.exited_at.is_none() && self.processes.get(pid).is_none();
            (is_forgotten && kernel.anonymous_bytes(pid).is_none()).then_some(pid)
        };
        for pid in Vec::from_iter(self.memory.processes.iter().filter_map(is_gone)) {
            self.end_process(pid, now, false);
        }
        self.memory.owners.forget_unused();
    }

    /// Gives the closing window what each process holds now.
    pub(super) fn close_gauges(&mut self, end: u64, kernel: &impl Kernel) {
        let has_pages = self.options.has(Event::Memory);
        for pid in if has_pages { kernel.targets() } else { Vec::new() } {
            if !self.memory.processes.contains_key(&pid) && kernel.anonymous_bytes(pid).is_some() {
                self.memory.processes.insert(pid, ProcessMemory::new(end));
            }
        }
        let mut processes = std::mem::take(&mut self.memory.processes);
        for (&pid, process) in processes.iter_mut().filter(|(_, it)| it.exited_at.is_none()) {
            self.survives(|this| {
                if has_pages {
                    process.check_pages(pid, kernel, end);
                }
                match this.admitted_info(pid, process, end) {
                    Some(info) => this.add_gauges(&info, process, end),
                    None => drop(process.close_window(end)),
                }
                if this.memory.probed_until.is_some() {
                    process.forget_probed_blocks(end);
                }
            });
        }
        self.memory.processes = processes;
    }

    /// For a process whose allocator reports the same blocks itself.
    pub fn ignore_preloaded_library(&mut self, pid: u32) {
        let new = || ProcessMemory::new(self.checkpoint_at);
        self.memory.processes.entry(pid).or_insert_with(new).has_own_points = true;
    }

    /// From now on, uprobes on allocators miss calls.
    pub fn stop_probed_blocks(&mut self, now: u64) {
        self.memory.probed_until.get_or_insert(now);
    }

    /// The allocations were made between `since` and `now`.
    pub fn add_go_samples(&mut self, pid: u32, samples: Vec<GoSample>, (since, now): (u64, u64)) {
        let info = self.processes.info_at((pid, pid), now, 0);
        let process = self.memory.processes.entry(pid).or_insert_with(|| ProcessMemory::new(now));
        if process.exited_at.is_some()
            || !self.options.filter.admits(&info, &ThreadContext::default())
        {
            return;
        }
        let mut repairer = without_repair(&self.options);
        for GoSample { bucket, owner, allocated, in_use } in samples {
            process.go_heap.insert(bucket, &owner, in_use, now);
            if !allocated.is_nothing() {
                let weight = Weight::allocated(1, allocated.objects, allocated.bytes)
                    .at(When::Between(since, now));
                self.window.stats.taken += 1;
                add_owner((&mut self.window, &mut repairer), &info, &owner, weight);
            }
        }
    }
}

type Destination<'a> = (&'a mut WindowBuilder, &'a mut StackRepairer);

/// Go's stacks have no thread and no stack pointers, by which repair tells frames apart.
fn without_repair(options: &Options) -> StackRepairer {
    StackRepairer::new(&Options { repair: false, ..options.clone() })
}

fn add_gauges(
    (window, repairer): Destination,
    options: &Options,
    info: &Arc<ProcessInfo>,
    process: &mut ProcessMemory,
    end: u64,
) {
    let unknown =
        if process.is_older { memory_frame::BEFORE_PROFILING } else { memory_frame::UNATTRIBUTED };
    let mut plain = without_repair(options);
    for (event, changes) in process.close_window(end).into_iter().filter(|(it, _)| options.has(*it))
    {
        for (holder, changes) in changes {
            for (time, Amount { bytes, objects }) in changes {
                let values = match event {
                    Event::Memory => Values::default().with(event, &[0.0, bytes]),
                    _ => Values::default().with(event, &[0.0, 0.0, objects, bytes]),
                };
                let weight = Weight { samples: 0, values, when: When::Between(time, time) };
                let context = || Context { process: info.clone(), ..Context::default() };
                match &holder {
                    Holder::Stack(owner) if owner.thread.tid == 0 => {
                        add_owner((window, &mut plain), info, owner, weight)
                    }
                    Holder::Stack(owner) => add_owner((window, repairer), info, owner, weight),
                    Holder::Unknown => window.add_note(unknown, context(), weight),
                    Holder::Freed => window.add_note(memory_frame::FREED, context(), weight),
                }
            }
        }
    }
}

fn add_owner(
    (window, repairer): Destination,
    info: &Arc<ProcessInfo>,
    owner: &Owner,
    weight: Weight,
) {
    let thread = if owner.pid == info.pid { owner.thread } else { ThreadContext::default() };
    let context = Context { process: info.clone(), thread };
    if owner.stack.frames.is_empty() && owner.stack.end == crate::unwind::End::Root {
        return window.add_note("[exec]", context, weight);
    }
    let sample = window.begin_sample(context, weight);
    repairer.add(window, sample, owner.stack.clone(), owner.space.clone(), owner.thread.tid);
}
