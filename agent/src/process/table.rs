//! Follows forks, execs, mappings and exits, so that each sample meets the program that ran then.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use rootward_ebpf::record::Image;

use super::modules::Modules;
use super::{Code, MappedFile, Mapping, Mappings, Module, Placement, proc};
use crate::binary::Root;
use crate::limits::sampling::MAX_MAPPINGS;

/// Samples may still be queued, or yet to be taken, for a while after a thread's exit is reported.
const LINGER_NANOS: u64 = 500_000_000;
/// The kernel does not report unmapping, so after this many mappings we look which are left.
const MAPPINGS_BETWEEN_CHECKS: usize = 128;

/// What the kernel reports of processes.
#[derive(Debug)]
pub enum Change {
    Fork {
        parent: u32,
        child: u32,
    },
    Exec {
        pid: u32,
        name: String,
    },
    Rename {
        pid: u32,
        name: String,
    },
    Map {
        pid: u32,
        tid: u32,
        file: MappedFile,
    },
    MainThreadExit {
        pid: u32,
    },
    /// Some reports were dropped.
    Lost,
}

/// What samples are labelled with.
#[derive(Debug)]
pub struct ProcessInfo {
    pub pid: u32,
    pub name: String,
    pub executable: Option<Arc<Module>>,
    pub placement: Placement,
}

impl ProcessInfo {
    /// That of the executable, or empty.
    pub fn build_id(&self) -> String {
        let id = self.executable.as_ref().and_then(|module| module.build_id());
        id.map(ToString::to_string).unwrap_or_default()
    }
}

/// One program in one process: an exec makes a new one.
pub struct Process {
    pub pid: u32,
    /// Changes whenever an address may have changed its meaning, and is never used again.
    pub generation: u64,
    pub mappings: Mappings,
    pub root: Arc<Root>,
    /// As the kernel told it with the first sample.
    pub image: Option<Image>,
    name: String,
    parent: u32,
    executable: Option<Arc<Module>>,
    info: Option<Arc<ProcessInfo>>,
    /// The mappings of a process that may be none of ours, which are opened only if it proves to be.
    unopened: Option<Vec<MappedFile>>,
    exiting_since: Option<u64>,
    unchecked_mappings: usize,
}

impl Process {
    pub fn info(&mut self) -> &Arc<ProcessInfo> {
        self.info.get_or_insert_with(|| {
            let file =
                self.executable.as_ref().and_then(|module| module.path.file_name()?.to_str());
            // The kernel keeps only 15 bytes of a name.
            let full_name =
                file.filter(|file| self.name.len() == 15 && file.starts_with(&self.name));
            let placement = proc::placement(self.pid).or_else(|| proc::placement(self.parent));
            Arc::new(ProcessInfo {
                pid: self.pid,
                name: full_name.unwrap_or(&self.name).to_owned(),
                executable: self.executable.clone(),
                placement: placement.unwrap_or_default(),
            })
        })
    }
}

pub struct Processes {
    by_pid: HashMap<u32, Process>,
    opener: Opener,
    /// Whether a process that we have not met may be a target, as it may in a cgroup or on the host.
    follows_strangers: bool,
    /// A child of ours that is a target from its exec on.
    awaited: Option<u32>,
}

/// Makes processes and their mappings.
struct Opener {
    modules: Modules,
    host: Arc<Root>,
    roots: HashMap<(u64, u64), Weak<Root>>,
    last_serial: u32,
    last_generation: u64,
    incidents: BTreeMap<&'static str, u64>,
}

impl Processes {
    pub fn new(follows_strangers: bool) -> io::Result<Self> {
        let host = Arc::new(Root::host()?);
        let opener = Opener {
            modules: Modules::new(),
            roots: HashMap::from_iter([(host.identity()?, Arc::downgrade(&host))]),
            host,
            last_serial: 0,
            last_generation: 0,
            incidents: BTreeMap::new(),
        };
        Ok(Self { by_pid: HashMap::default(), opener, follows_strangers, awaited: None })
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

    pub fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub fn open_binaries(&self) -> usize {
        self.opener.modules.len()
    }

    pub fn last_serial(&self) -> u32 {
        self.opener.last_serial
    }

    pub fn take_incidents(&mut self) -> BTreeMap<&'static str, u64> {
        std::mem::take(&mut self.opener.incidents)
    }

    /// A process that is known to be a target, read from `/proc` if need be. With an `image`, one
    /// that we know as another program is read anew: we missed its exec.
    pub fn target(&mut self, pid: u32, image: Option<Image>) -> &mut Process {
        let is_other = |process: &Process| process.image.zip(image).is_some_and(|(a, b)| a != b);
        let process = match self.by_pid.entry(pid) {
            Entry::Occupied(known) if !is_other(known.get()) => known.into_mut(),
            entry => entry.insert_entry(self.opener.read(pid)).into_mut(),
        };
        process.image = process.image.or(image);
        for file in process.unopened.take().unwrap_or_default() {
            self.opener.map(process, pid, &file, 0);
        }
        process
    }

    pub fn apply(&mut self, change: Change, time: u64) {
        match change {
            Change::Fork { parent, child } => self.fork(parent, child),
            Change::Exec { pid, name } => self.exec(pid, name),
            Change::Rename { pid, name } => {
                let Some(process) = self.by_pid.get_mut(&pid) else { return };
                (process.name, process.info) = (name, None);
            }
            Change::Map { pid, tid, file } => {
                let Some(process) = self.by_pid.get_mut(&pid) else { return };
                match &mut process.unopened {
                    Some(files) if files.len() < MAPPINGS_BETWEEN_CHECKS => files.push(file),
                    Some(_) => drop(self.by_pid.remove(&pid)),
                    None => self.opener.map(process, tid, &file, time),
                }
            }
            Change::MainThreadExit { pid } => {
                self.by_pid.entry(pid).and_modify(|process| process.exiting_since = Some(time));
            }
            Change::Lost => {
                self.opener.note("reports of mappings were lost");
                self.by_pid.clear();
                self.awaited = None;
            }
        }
    }

    fn fork(&mut self, parent: u32, pid: u32) {
        let Some(from) = self.by_pid.get(&parent) else {
            self.by_pid.remove(&pid);
            return;
        };
        let child = Process {
            mappings: from.mappings.clone(),
            executable: from.executable.clone(),
            unopened: from.unopened.clone(),
            parent,
            ..self.opener.blank(pid, from.name.clone(), from.root.clone())
        };
        self.by_pid.insert(pid, child);
    }

    fn exec(&mut self, pid: u32, name: String) {
        let old = self.by_pid.remove(&pid);
        let is_awaited = self.awaited.take_if(|awaited| *awaited == pid).is_some();
        if old.is_none() && !self.follows_strangers && !is_awaited {
            return;
        }
        let inherited = old.as_ref().map_or(&self.opener.host, |old| &old.root).clone();
        let root = self.opener.root_of(pid).unwrap_or(inherited);
        let is_target = is_awaited || old.as_ref().is_some_and(|old| old.unopened.is_none());
        let process = Process {
            parent: old.map_or(0, |old| old.parent),
            unopened: (!is_target).then(Vec::new),
            ..self.opener.blank(pid, name, root)
        };
        self.by_pid.insert(pid, process);
    }

    /// Forgets what is gone, and returns the ids of the modules that were closed. Every sample up
    /// to `now` must have been seen.
    pub fn sweep(&mut self, now: u64) -> Vec<u64> {
        self.by_pid.retain(|&pid, process| {
            let is_due = process.exiting_since.is_some_and(|since| since + LINGER_NANOS < now);
            !(is_due && proc::has_exited(pid))
        });
        for process in self.by_pid.values_mut() {
            if process.unchecked_mappings >= MAPPINGS_BETWEEN_CHECKS {
                let before = process.mappings.len();
                drop_unmapped(process);
                if process.mappings.len() < before {
                    process.generation = self.opener.next_generation();
                }
            }
        }
        self.opener.roots.retain(|_, root| root.strong_count() > 0);
        self.opener.modules.close_unused()
    }
}

fn drop_unmapped(process: &mut Process) {
    let Some((_, live)) = proc::executable_mappings(process.pid) else { return };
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
}

impl Opener {
    fn note(&mut self, incident: &'static str) {
        *self.incidents.entry(incident).or_default() += 1;
    }

    fn next_generation(&mut self) -> u64 {
        self.last_generation += 1;
        self.last_generation
    }

    fn root_of(&mut self, tid: u32) -> Option<Arc<Root>> {
        let root = Root::of_thread(tid).ok()?;
        let known = self.roots.entry(root.identity().ok()?).or_default();
        let root = known.upgrade().unwrap_or_else(|| Arc::new(root));
        *known = Arc::downgrade(&root);
        Some(root)
    }

    fn blank(&mut self, pid: u32, name: String, root: Arc<Root>) -> Process {
        Process {
            pid,
            generation: self.next_generation(),
            mappings: Mappings::default(),
            root,
            image: None,
            name,
            parent: 0,
            executable: None,
            info: None,
            unopened: None,
            exiting_since: None,
            unchecked_mappings: 0,
        }
    }

    fn read(&mut self, pid: u32) -> Process {
        let (tid, files) = proc::executable_mappings(pid).unwrap_or((pid, Vec::new()));
        let root = self.root_of(tid).unwrap_or_else(|| self.host.clone());
        let mut process = self.blank(pid, proc::name(pid).unwrap_or_default(), root);
        for file in &files {
            self.map(&mut process, tid, file, 0);
        }
        let path = proc::executable(tid);
        let main = files.iter().find(|file| Some(&file.path) == path.as_ref());
        process.executable =
            main.and_then(|main| Some(process.mappings.find(main.start)?.module.clone()));
        // We may have missed the exit of its main thread, or of all.
        process.exiting_since = (tid != pid || files.is_empty()).then_some(0);
        process.unchecked_mappings = 0;
        process
    }

    fn map(&mut self, process: &mut Process, tid: u32, file: &MappedFile, time: u64) {
        if process.mappings.len() >= MAX_MAPPINGS {
            self.note("too many mappings");
            process.unchecked_mappings = MAPPINGS_BETWEEN_CHECKS;
            return;
        }
        let module =
            self.modules.find(file, tid, &process.root).unwrap_or_else(|(stand_in, why)| {
                self.note(why);
                stand_in
            });
        // The kernel maps a program before its loader.
        if process.executable.is_none() && file.inode != 0 {
            (process.executable, process.info) = (Some(module.clone()), None);
        }
        let offset = if matches!(module.code, Code::Generated) { file.start } else { file.offset };
        self.last_serial = self.last_serial.wrapping_add(1);
        let (start, end, serial) = (file.start, file.end, self.last_serial);
        let mapping = Mapping { start, end, offset, module, serial, replaced_at: 0 };
        let replaces = process.mappings.insert(mapping, time);
        process.unchecked_mappings += 1;
        if replaces {
            process.generation = self.next_generation();
        }
    }
}
