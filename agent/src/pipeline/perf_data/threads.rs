//! Threads' names, and perf's reports of threads as changes of processes.

use foldhash::{HashMap, HashSet};

use crate::pipeline::labels::thread_name;
use crate::process::Change;

/// A pid and a tid.
type Thread = (u32, u32);

#[derive(Default)]
pub struct Threads {
    names: HashMap<u32, [u8; 16]>,
    known_pids: HashSet<u32>,
}

impl Threads {
    pub fn name(&self, tid: u32) -> [u8; 16] {
        let idle = (tid == 0).then(|| padded(b"swapper"));
        self.names.get(&tid).copied().or(idle).unwrap_or_default()
    }

    /// A process that ran before perf did seems to start when it is first heard of.
    pub fn meet(&mut self, pid: u32, changes: &mut Vec<Change>) {
        if self.known_pids.insert(pid) {
            changes.push(Change::Exec { pid, name: thread_name(&self.name(pid)).into() });
        }
    }

    pub fn rename(
        &mut self,
        (pid, tid): Thread,
        name: &[u8],
        is_exec: bool,
        changes: &mut Vec<Change>,
    ) {
        self.names.insert(tid, padded(name));
        self.meet(pid, changes);
        let name = thread_name(&padded(name)).into();
        if is_exec {
            changes.push(Change::Exec { pid, name });
        } else if pid == tid {
            changes.push(Change::Rename { pid, name });
        }
    }

    pub fn fork(
        &mut self,
        parent: Thread,
        child: Thread,
        was_there: bool,
        changes: &mut Vec<Change>,
    ) {
        self.names.insert(child.1, self.name(parent.1));
        let (pid, parent) = (child.0, parent.0);
        if child.1 != pid || pid == parent {
            return;
        }
        self.meet(parent, changes);
        changes.push(Change::Fork { parent, child: pid });
        self.known_pids.insert(pid);
        if was_there {
            changes.push(Change::Exec { pid, name: String::new() });
        }
    }
}

fn padded(name: &[u8]) -> [u8; 16] {
    std::array::from_fn(|at| name.get(at).copied().filter(|_| at < 15).unwrap_or(0))
}
