//! A hash map of the kernel's, by pid, that only the agent writes.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, MapData};

pub struct PidMap<V>(HashMap<MapData, u32, Plain<V>>);

/// aya has a trait of its own for plain data.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<V>(V);

// SAFETY: bytemuck's trait promises no less.
unsafe impl<V: bytemuck::Pod> aya::Pod for Plain<V> {}

impl<V: bytemuck::Pod> PidMap<V> {
    pub(super) fn take(ebpf: &mut Ebpf, name: &str) -> Result<Self> {
        Ok(Self(ebpf.take_map(name).context("a map is missing")?.try_into()?))
    }

    /// False if it is full.
    #[must_use]
    pub fn insert(&mut self, pid: u32, value: V) -> bool {
        self.0.insert(pid, Plain(value), 0).is_ok()
    }

    pub fn remove(&mut self, pid: u32) {
        let _ = self.0.remove(&pid);
    }
}
