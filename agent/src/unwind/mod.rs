//! The complete unwinder, for what the kernel's walker hands over.

mod cache;
mod generated;
mod jvm;
mod memory;
mod registers;
mod stack;
mod walker;

pub use cache::UnwindInfoCache;
pub use jvm::{JvmStack, LiveJvm};
pub use memory::CopiedStack;
pub use memory::{CopiedStacks, Memory, PageCache};
pub use stack::{End, Frame, Guess, Truncation};
pub use walker::{JitEntry, Unwound, Walker};

pub use crate::process::LiveMemory;
