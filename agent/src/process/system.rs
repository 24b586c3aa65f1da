//! What the process table asks of `/proc`. Each answer is None once the process has gone.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::change::MappedFile;
use super::container::Placement;
use super::memory::Page;
use super::modules::Module;
use crate::binary::Root;

pub trait System: Send {
    /// With a thread through which they can be reached: the main thread has none once it has exited.
    fn executable_mappings(&self, pid: u32) -> Option<(u32, Vec<MappedFile>)>;
    /// The mappings of files that are not executable.
    fn data_mappings(&self, _tid: u32) -> Vec<MappedFile> {
        Vec::new()
    }
    /// Where the process has mapped OpenTelemetry's process context.
    fn otel_context(&self, _pid: u32) -> Option<u64> {
        None
    }
    /// None also if it is not resident.
    fn page(&self, _tid: u32, _start: u64) -> Option<Page> {
        None
    }
    /// A recording that is read afterwards has found its files by itself.
    fn recorded_module(&self, _file: &MappedFile) -> Option<Arc<Module>> {
        None
    }
    fn status(&self, pid: u32) -> Option<Status>;
    /// The top of the main thread's stack.
    fn stack_start(&self, _pid: u32) -> Option<u64> {
        None
    }
    fn executable(&self, tid: u32) -> Option<PathBuf>;
    /// Arguments hold secrets, so there are none unless the user asked for them.
    fn command_line(&self, _pid: u32) -> Option<String> {
        None
    }
    fn root(&self, tid: u32) -> Option<Root>;
    fn identity(&self, pid: u32) -> Option<Identity>;
    fn placement(&self, pid: u32) -> Option<Placement>;
    fn placement_of_cgroup(&mut self, cgroup_id: u64) -> Option<Placement>;
}

pub struct Status {
    pub name: String,
    pub parent: u32,
    pub started: SystemTime,
    /// It was forked, and has not called exec since.
    pub is_fork: bool,
    pub has_exited: bool,
}

/// Who a process takes itself for.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// In its own pid namespace.
    pub pid: u32,
    pub user: u32,
}
