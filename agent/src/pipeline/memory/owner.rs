//! The stacks that hold memory, each kept once.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;

use crate::pipeline::labels::ThreadContext;
use crate::pipeline::unwinder::UserStack;
use crate::process::AddressSpace;
use crate::unwind::Frame;

/// All that it takes to put a sample's stack in a later window.
pub struct Owner {
    /// A forked child holds memory of its parent's threads.
    pub pid: u32,
    pub thread: ThreadContext,
    pub stack: UserStack,
    pub space: AddressSpace,
}

impl Owner {
    #[cfg(test)]
    pub fn for_test(pid: u32) -> Arc<Self> {
        let stack = UserStack { frames: Vec::new(), end: crate::unwind::End::Root, chain: None };
        Arc::new(Self { pid, thread: Default::default(), stack, space: Default::default() })
    }

    fn key(&self) -> impl Hash + Eq + '_ {
        let perf_map = self.space.perf_maps.as_ref().map(|(_, version)| version);
        (self.pid, &self.thread, &self.stack, self.space.generation, perf_map)
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of::<Frame>() * self.stack.frame_count()
    }
}

impl Hash for Owner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Owner {}

#[derive(Default)]
pub struct Owners {
    all: HashSet<Arc<Owner>>,
    bytes: usize,
}

impl Owners {
    pub fn intern(&mut self, mut owner: Owner) -> Arc<Owner> {
        self.all.get(&owner).cloned().unwrap_or_else(|| {
            owner.stack.frames.shrink_to_fit();
            self.bytes += owner.bytes();
            let owner = Arc::new(owner);
            self.all.insert(owner.clone());
            owner
        })
    }

    pub fn forget_unused(&mut self) {
        let unused = self.all.extract_if(|owner| Arc::strong_count(owner) == 1);
        self.bytes -= unused.map(|owner| owner.bytes()).sum::<usize>();
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

pub fn distinct_bytes<'a>(owners: impl Iterator<Item = &'a Arc<Owner>>) -> usize {
    let mut seen = HashSet::default();
    owners.filter(|owner| seen.insert(Arc::as_ptr(owner))).map(|owner| owner.bytes()).sum()
}
