//! Follows forks, execs, mappings and exits, so that each sample meets the program that ran then.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use rootward_ebpf::record::Image;

use super::change::Change;
use super::loader::{Loader, MAPPINGS_BETWEEN_CHECKS};
use super::state::{AddressSpace, Process, ProcessInfo};
use super::system::System;
use crate::clock::{self, MILLISECOND};

/// Samples may still be queued, or yet to be taken, for a while after an exit or exec is reported.
const LINGER_NANOS: u64 = 500 * MILLISECOND;

pub struct ProcessTable {
    by_pid: HashMap<u32, Process>,
    loader: Loader,
    /// Whether a process that we have not met may be a target, as it may in a cgroup or on the host.
    follows_unknown_pids: bool,
    /// A child of ours that is a target from its exec on.
    awaited: Option<u32>,
    idle_task: Arc<ProcessInfo>,
}

impl ProcessTable {
    pub fn new(system: impl System + 'static, follows_unknown_pids: bool) -> io::Result<Self> {
        let loader = Loader::new(Box::new(system))?;
        let idle_task = Arc::new(ProcessInfo { name: "swapper".into(), ..ProcessInfo::default() });
        Ok(Self {
            by_pid: HashMap::default(),
            loader,
            follows_unknown_pids,
            awaited: None,
            idle_task,
        })
    }

    pub fn await_exec(&mut self, pid: u32) {
        self.awaited = Some(pid);
    }

    pub fn is_awaited(&self, pid: u32) -> bool {
        self.awaited == Some(pid)
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Process> {
        self.by_pid.values()
    }

    pub fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub fn open_binaries(&self) -> usize {
        self.loader.modules.len()
    }

    pub fn last_serial(&self) -> u32 {
        self.loader.last_serial
    }

    pub fn take_incidents(&mut self) -> BTreeMap<&'static str, u64> {
        std::mem::take(&mut self.loader.incidents)
    }

    pub fn stack_start(&self, pid: u32) -> Option<u64> {
        self.loader.system.stack_start(pid)
    }

    /// Opens the files of a process that is known to be a target.
    pub fn add_target(&mut self, pid: u32) {
        self.target_at(pid, u64::MAX, None);
    }

    /// The program that a target ran at `time`, read from `/proc` if need be. With an `image`, one
    /// that we know as another program is read anew: we missed its exec.
    pub fn target_at(&mut self, pid: u32, time: u64, image: Option<Image>) -> &mut Process {
        find_target(&mut self.by_pid, &mut self.loader, pid, time, image)
    }

    /// As [`Loader::look_again`].
    pub fn look_again(&mut self, pid: u32, time: u64) {
        let process = find_target(&mut self.by_pid, &mut self.loader, pid, time, None);
        self.loader.look_again(process, time);
    }

    pub fn look_for_otel_context(&mut self, pid: u32, time: u64) {
        let process = find_target(&mut self.by_pid, &mut self.loader, pid, time, None);
        self.loader.look_for_otel_context(process, time);
    }

    /// As [`Loader::look_for_moved_code`].
    pub fn look_for_moved_code(&mut self, pid: u32, time: u64) {
        let process = find_target(&mut self.by_pid, &mut self.loader, pid, time, None);
        self.loader.look_for_moved_code(process);
    }

    pub fn address_space_at(&mut self, pid: u32, time: u64) -> AddressSpace {
        let process = find_target(&mut self.by_pid, &mut self.loader, pid, time, None);
        let perf_maps = process.perf_map.at(time, || self.loader.system.identity(pid));
        AddressSpace {
            generation: process.generation,
            mappings: process.mappings.clone(),
            perf_maps,
        }
    }

    /// What a CPU runs when it has nothing to do.
    pub fn idle_task(&self) -> Arc<ProcessInfo> {
        self.idle_task.clone()
    }

    /// `cgroup_id` is that of the thread `tid` at `time`, or 0.
    pub fn info_at(
        &mut self,
        (pid, tid): (u32, u32),
        time: u64,
        cgroup_id: u64,
    ) -> Arc<ProcessInfo> {
        let process = find_target(&mut self.by_pid, &mut self.loader, pid, time, None);
        // Other threads may be in cgroups of their own.
        let has_moved =
            |info: &ProcessInfo| tid == pid && ![0, info.cgroup_id].contains(&cgroup_id);
        if let Some(info) = process.info.as_ref().filter(|info| !has_moved(info)) {
            return info.clone();
        }
        let system = &mut self.loader.system;
        let placement = (!process.is_superseded).then(|| system.placement(pid)).flatten();
        let placement = placement.or_else(|| system.placement_of_cgroup(cgroup_id));
        if !process.is_superseded {
            process.complete_from(&**system);
        }
        let info = process.describe(cgroup_id, placement.unwrap_or_default());
        process.info.insert(Arc::new(info)).clone()
    }

    pub fn apply(&mut self, change: Change, time: u64) {
        match change {
            Change::Fork { parent, child } => self.fork(parent, child, time),
            Change::Exec { pid, name } => self.exec(pid, name, time),
            Change::Rename { pid, name } => {
                let Some(process) = self.by_pid.get_mut(&pid) else { return };
                (process.name, process.info) = (name, None);
            }
            Change::Map { pid, tid, file } => {
                let Some(process) = self.by_pid.get_mut(&pid) else { return };
                match &mut process.unopened {
                    Some(files) if files.len() < MAPPINGS_BETWEEN_CHECKS => files.push(file),
                    Some(_) => drop(self.by_pid.remove(&pid)),
                    None => self.loader.map(process, tid, &file, time),
                }
            }
            Change::MainThreadExit { pid } => {
                self.by_pid.entry(pid).and_modify(|process| process.exiting_since = Some(time));
            }
            Change::Lost => {
                self.loader.note("reports of mappings were lost");
                self.by_pid.clear();
                self.awaited = None;
            }
        }
    }

    fn fork(&mut self, parent: u32, pid: u32, time: u64) {
        let Some(from) = self.by_pid.get_mut(&parent) else {
            self.by_pid.remove(&pid);
            return;
        };
        let mut child = Process {
            mappings: from.mappings.clone(),
            parent,
            command: from.command.clone(),
            executable: from.executable.clone(),
            exe: from.exe.clone(),
            unopened: from.unopened.clone(),
            covered: from.covered.clone(),
            ..self.loader.blank(pid, from.name.clone(), from.root.clone(), clock::to_date(time))
        };
        child.perf_map.inherit_dumps(&from.perf_map, time);
        if from.perf_map.is_active() {
            let identity = (pid, self.loader.system.identity(pid));
            child.perf_map.activate(&child.root, identity, from.perf_map.for_child(Some(time)));
        }
        self.replace(child, time);
    }

    fn exec(&mut self, pid: u32, name: String, time: u64) {
        let old = self.by_pid.get(&pid);
        let is_awaited = self.awaited.take_if(|awaited| *awaited == pid).is_some();
        if old.is_none() && !self.follows_unknown_pids && !is_awaited {
            return;
        }
        let inherited = old.map_or(&self.loader.host, |old| &old.root).clone();
        let root = self.loader.root_of(pid).unwrap_or(inherited);
        let is_target = is_awaited || old.is_some_and(|old| old.unopened.is_none());
        let mut process = Process {
            parent: old.map_or(0, |old| old.parent),
            unopened: (!is_target).then(Vec::new),
            ..self.loader.blank(pid, name, root, clock::to_date(time))
        };
        self.loader.probe_perf_map(&mut process);
        self.replace(process, time);
    }

    fn replace(&mut self, mut process: Process, time: u64) {
        process.previous = self
            .by_pid
            .remove(&process.pid)
            .map(|old| (Box::new(Process { previous: None, is_superseded: true, ..old }), time));
        self.by_pid.insert(process.pid, process);
    }

    /// Forgets what is gone, and returns the ids of the modules that were closed. Every sample up
    /// to about `now` must have been seen.
    pub fn sweep(&mut self, now: u64) -> Vec<u64> {
        let (system, is_old) = (&*self.loader.system, |time: u64| time + LINGER_NANOS < now);
        self.by_pid.retain(|&pid, process| {
            process.previous.take_if(|(_, until)| is_old(*until));
            let has_exited = || system.status(pid).is_none_or(|status| status.has_exited);
            !(process.exiting_since.is_some_and(is_old) && has_exited())
        });
        for process in self.by_pid.values_mut() {
            if process.unchecked_mappings >= MAPPINGS_BETWEEN_CHECKS {
                self.loader.drop_unmapped(process);
            }
        }
        let closed = self.loader.modules.close_unused();
        self.loader.modules.leave_unused_mounts(&self.by_pid);
        self.loader.roots.retain(|_, root| root.strong_count() > 0);
        closed
    }
}

fn find_target<'a>(
    by_pid: &'a mut HashMap<u32, Process>,
    loader: &mut Loader,
    pid: u32,
    time: u64,
    image: Option<Image>,
) -> &'a mut Process {
    let is_other = |process: &Process| process.image.zip(image).is_some_and(|(a, b)| a != b);
    let is_late = |process: &Process| process.previous.as_ref().is_some_and(|old| time < old.1);
    let process = match by_pid.entry(pid) {
        Entry::Occupied(known) if is_late(known.get()) => {
            &mut *known.into_mut().previous.as_mut().expect("it was just seen").0
        }
        Entry::Occupied(known) if !is_other(known.get()) => known.into_mut(),
        entry => entry.insert_entry(loader.read(pid)).into_mut(),
    };
    process.image = process.image.or(image);
    for file in process.unopened.take().unwrap_or_default() {
        loader.map(process, pid, &file, 0);
    }
    process
}
