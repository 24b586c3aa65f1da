//! Makes processes, and opens what they map.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use rootward_ebpf::arch::USER_ADDRESS_LIMIT;

use super::change::MappedFile;
use super::jit_dump::JitDump;
use super::mappings::{Mapping, Mappings};
use super::modules::{Code, Modules};
use super::otel_context::ContextWatch;
use super::perf_map::PerfMapWatch;
use super::state::Process;
use super::system::System;
use super::{locate, moved_text};
use crate::binary::{Root, RootIdentity};
use crate::budget::{TimeBudget, thread_time};
use crate::limits::sampling::MAX_MAPPINGS;

/// The kernel does not report unmapping, so after this many mappings we look which are left.
pub const MAPPINGS_BETWEEN_CHECKS: usize = 128;
/// Code that has not been copied into place after so many samples never will be.
const SAMPLES_UNTIL_COPIED: u32 = 256;
const MAX_COVERED: usize = 16;

pub struct Loader {
    pub system: Box<dyn System>,
    pub modules: Modules,
    pub host: Arc<Root>,
    host_identity: RootIdentity,
    /// By namespace too: in the middle of `unshare`, a process has the new root and the old namespace,
    /// which does not keep the root's mounts.
    pub roots: HashMap<(RootIdentity, Option<u64>), Weak<Root>>,
    pub last_serial: u32,
    last_generation: u64,
    context_time: TimeBudget,
    pub incidents: BTreeMap<&'static str, u64>,
}

impl Loader {
    pub fn new(system: Box<dyn System>) -> io::Result<Self> {
        let host = Arc::new(Root::host()?);
        Ok(Self {
            system,
            modules: Modules::new(),
            host_identity: host.identity()?,
            roots: HashMap::default(),
            host,
            last_serial: 0,
            last_generation: 0,
            context_time: TimeBudget::refilling(Duration::from_secs(2), 1000),
            incidents: BTreeMap::new(),
        })
    }

    pub fn note(&mut self, incident: &'static str) {
        *self.incidents.entry(incident).or_default() += 1;
    }

    fn next_generation(&mut self) -> u64 {
        self.last_generation += 1;
        self.last_generation
    }

    pub fn root_of(&mut self, tid: u32) -> Option<Arc<Root>> {
        let root = self.system.root(tid)?;
        let identity = root.identity().ok()?;
        if identity == self.host_identity {
            return Some(self.host.clone());
        }
        let known = self.roots.entry((identity, root.namespace())).or_default();
        let root = known.upgrade().unwrap_or_else(|| Arc::new(root));
        *known = Arc::downgrade(&root);
        Some(root)
    }

    pub fn blank(
        &mut self,
        pid: u32,
        name: String,
        root: Arc<Root>,
        started: SystemTime,
    ) -> Process {
        Process {
            pid,
            generation: self.next_generation(),
            mappings: Mappings::default(),
            remapped_at: 0,
            image: None,
            is_superseded: false,
            perf_map: PerfMapWatch::new(started),
            otel_context: ContextWatch::new(started),
            root,
            name,
            parent: 0,
            command: String::new(),
            executable: None,
            exe: String::new(),
            info: None,
            previous: None,
            unopened: None,
            exiting_since: None,
            unchecked_mappings: 0,
            covered: Vec::new(),
            samples: 0,
            unmapped_stacks: 0,
        }
    }

    pub fn read(&mut self, pid: u32) -> Process {
        let (tid, files) = self.system.executable_mappings(pid).unwrap_or((pid, Vec::new()));
        let root = self.root_of(tid).unwrap_or_else(|| self.host.clone());
        let status = self.system.status(pid);
        let name = status.as_ref().map(|status| status.name.clone()).unwrap_or_default();
        let started = status.as_ref().map_or_else(SystemTime::now, |status| status.started);
        let mut process = self.blank(pid, name, root, started);
        for file in &files {
            self.map(&mut process, tid, file, 0);
        }
        self.find_moved_text(&mut process, tid);
        if let Some(status) = status.filter(|it| it.is_fork && process.perf_map.is_active()) {
            self.inherit_perf_map(&mut process, status.parent);
        }
        let path = self.system.executable(tid);
        let main = files.iter().find(|file| Some(&file.path) == path.as_ref());
        let main = main.and_then(|main| process.mappings.find(main.start));
        let moved = || process.mappings.iter().find(|it| Some(&it.module.path) == path.as_ref());
        if let Some((main, path)) = main.or_else(moved).map(|it| it.module.clone()).zip(path) {
            process.executable = None;
            process.consider_as_executable(&main, &path);
            for mapping in process.mappings.clone().iter() {
                process.consider_as_executable(&mapping.module, &mapping.module.path);
            }
        } else {
            (process.executable, process.exe) = Default::default();
        }
        // We may have missed the exit of its main thread, or of all.
        process.exiting_since = (tid != pid || files.is_empty()).then_some(0);
        process.unchecked_mappings = 0;
        process
    }

    /// For a process that moved its code before we came. The file's other segments are still there.
    fn find_moved_text(&mut self, process: &mut Process, tid: u32) {
        let generated = process.mappings.iter().filter(|it| moved_text::may_be_copy(&it.module));
        let generated: Vec<_> = generated.map(|it| it.start..it.end).collect();
        let data = if generated.is_empty() { Vec::new() } else { self.system.data_mappings(tid) };
        for addresses in generated {
            let after = data.partition_point(|it| it.start < addresses.start);
            let neighbours = data.iter().take(after + 1).skip(after.saturating_sub(1));
            let gap = |it: &MappedFile| {
                it.start.abs_diff(addresses.end).min(it.end.abs_diff(addresses.start))
            };
            for neighbour in neighbours.filter(|it| gap(it) <= moved_text::MAX_GAP_BYTES) {
                let Ok(module) = self.modules.open(neighbour, tid, &process.root) else { continue };
                let Some(binary) = module.binary() else { continue };
                for (start, end, offset) in moved_text::code_beside(binary, neighbour) {
                    let code = Mapping {
                        start,
                        end,
                        offset,
                        module: module.clone(),
                        serial: 0,
                        replaced_at: 0,
                        is_shared: false,
                    };
                    let is_here = start < addresses.end && addresses.start < end;
                    process.covered.extend(is_here.then(|| code.part(addresses.clone())));
                }
            }
        }
        self.restore_moved_text(process, tid, 0);
        process.covered.clear();
    }

    fn restore_moved_text(&mut self, process: &mut Process, tid: u32, time: u64) {
        for code in std::mem::take(&mut process.covered) {
            if moved_text::is_in_place(&code, tid, &*self.system) {
                self.insert(process, code, time);
            } else if process.samples < SAMPLES_UNTIL_COPIED {
                process.covered.push(code);
            }
        }
    }

    /// For what a process does without a report: copying code, and making a perf map. This is called
    /// for each sample, and looks ever more seldom.
    pub fn look_again(&mut self, process: &mut Process, time: u64) {
        self.look_for_otel_context(process, time);
        process.samples = process.samples.wrapping_add(1);
        if process.is_superseded || !is_due(process.samples) {
            return;
        }
        self.restore_moved_text(process, process.pid, time);
        if process.samples > 1 && !process.perf_map.is_active() && self.probe_perf_map(process) {
            self.activate_perf_map(process);
        }
    }

    pub fn look_for_otel_context(&self, process: &mut Process, time: u64) {
        if process.is_superseded || !process.otel_context.is_look_due(time) {
            return;
        }
        let (now, start) = (Instant::now(), thread_time());
        if self.context_time.is_exhausted(now) {
            return process.otel_context.put_off(time);
        }
        if process.otel_context.look(process.pid, &*self.system) {
            process.info = None;
        }
        self.context_time.charge(thread_time() - start, now);
    }

    /// For a stack that ended in no mapping: the kernel does not report code that `mremap` moves.
    pub fn look_for_moved_code(&mut self, process: &mut Process) {
        process.unmapped_stacks = process.unmapped_stacks.wrapping_add(1);
        let is_due = !process.is_superseded && is_due(process.unmapped_stacks);
        let Some((tid, files)) =
            is_due.then(|| self.system.executable_mappings(process.pid)).flatten()
        else {
            return;
        };
        for file in files
            .iter()
            .filter(|file| file.start < USER_ADDRESS_LIMIT && !JitDump::is_name(&file.path))
        {
            let is_new =
                [file.start, file.end - 1].iter().any(|&at| process.mappings.find(at).is_none());
            if is_new && process.mappings.len() < MAX_MAPPINGS {
                self.map(process, tid, file, 0);
                process.unmapped_stacks = 0;
            }
        }
    }

    pub fn probe_perf_map(&self, process: &mut Process) -> bool {
        // Asking is slow, and a pid namespace seldom comes without a root of its own.
        let own_pid = match Arc::ptr_eq(&process.root, &self.host) {
            true => None,
            false => self.system.identity(process.pid).map(|identity| identity.pid),
        };
        process.perf_map.probe(&process.root, own_pid.unwrap_or(process.pid))
    }

    fn activate_perf_map(&self, process: &mut Process) {
        let identity = (process.pid, self.system.identity(process.pid));
        process.perf_map.activate(&process.root, identity, Vec::new());
    }

    /// For a process that was forked before we came. An orphan's parent is another program.
    fn inherit_perf_map(&mut self, process: &mut Process, parent: u32) {
        let Some(status) = self.system.status(parent) else { return };
        if self.system.executable(parent) == self.system.executable(process.pid) {
            let mut watch = PerfMapWatch::new(status.started);
            watch.activate(&process.root, (parent, self.system.identity(parent)), Vec::new());
            let identity = (process.pid, self.system.identity(process.pid));
            process.perf_map.activate(&process.root, identity, watch.for_child(None));
        }
    }

    pub fn map(&mut self, process: &mut Process, tid: u32, file: &MappedFile, time: u64) {
        if process.mappings.len() >= MAX_MAPPINGS {
            self.note("too many mappings");
            process.unchecked_mappings = MAPPINGS_BETWEEN_CHECKS;
            return;
        }
        if JitDump::is_name(&file.path) {
            let located = locate::mapped_file(file, tid, &process.root);
            return located.into_iter().for_each(|(located, _)| process.perf_map.add_dump(located));
        }
        let recorded = self.system.recorded_module(file).map(Ok);
        let found = recorded.unwrap_or_else(|| self.modules.find(file, tid, &process.root));
        let module = found.unwrap_or_else(|(placeholder, why)| {
            self.note(why);
            placeholder
        });
        if file.inode != 0 {
            process.consider_as_executable(&module, &file.path);
        }
        let is_generated = matches!(module.code, Code::Generated);
        let offset = if is_generated { file.start } else { file.offset };
        let is_shared = is_generated && super::modules::is_shared_memory(&file.path);
        let new = Mapping {
            start: file.start,
            end: file.end,
            offset,
            module,
            serial: 0,
            replaced_at: 0,
            is_shared,
        };
        if !moved_text::may_be_copy(&new.module) {
            return self.insert(process, new, time);
        }
        for part in self.without_moved_text(process, tid, file) {
            if is_generated && !process.perf_map.is_active() {
                self.activate_perf_map(process);
            }
            self.insert(process, new.part(part), time);
        }
    }

    /// The parts of a new mapping that do not just hold what was there before.
    fn without_moved_text(
        &self,
        process: &mut Process,
        tid: u32,
        new: &MappedFile,
    ) -> Vec<Range<u64>> {
        let (mut parts, mut end) = (Vec::new(), new.end);
        let covered = moved_text::covered(&process.mappings, new).into_iter();
        for old in covered.filter(|old| old.module.path != new.path_on_disk()).take(MAX_COVERED) {
            if moved_text::is_in_place(&old, tid, &*self.system) {
                parts.push(old.end..std::mem::replace(&mut end, old.start));
            } else if process.covered.len() < MAX_COVERED {
                process.covered.push(old);
                process.samples = 0;
            }
        }
        parts.push(new.start..end);
        parts.retain(|part| !part.is_empty());
        parts
    }

    fn insert(&mut self, process: &mut Process, mapping: Mapping, time: u64) {
        self.last_serial = self.last_serial.wrapping_add(1);
        process.unchecked_mappings += 1;
        if process.mappings.insert(Mapping { serial: self.last_serial, ..mapping }, time) {
            (process.generation, process.remapped_at) = (self.next_generation(), time);
        }
    }

    pub fn drop_unmapped(&mut self, process: &mut Process) {
        let Some((_, live)) = self.system.executable_mappings(process.pid) else { return };
        // The newest may have been unmapped with samples of theirs still queued.
        let mut serials: Vec<u32> = process.mappings.iter().map(|mapping| mapping.serial).collect();
        serials.sort_unstable();
        let spared = &serials[serials.len().saturating_sub(MAPPINGS_BETWEEN_CHECKS / 2)..];
        process.mappings.retain(|mapping| {
            let next = live.partition_point(|live| live.end <= mapping.start);
            live.get(next).is_some_and(|live| live.start < mapping.end)
                || spared.contains(&mapping.serial)
        });
        process.unchecked_mappings = 0;
        if process.mappings.len() < serials.len() {
            process.generation = self.next_generation();
        }
    }
}

/// Ever more seldom as `count` grows.
fn is_due(count: u32) -> bool {
    count.is_power_of_two() || count.is_multiple_of(1024)
}
