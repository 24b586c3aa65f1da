//! What was mapped where and when, and where each process belongs.

mod container;
mod mappings;
mod modules;
mod proc;
mod table;

pub use container::Placement;
pub use mappings::{Mapping, Mappings};
pub use modules::{Code, MappedFile, Module};
pub use proc::{descendants, innermost_pid_and_user, live_threads, members_of_cgroup};
pub use table::{Change, Process, ProcessInfo, Processes};
