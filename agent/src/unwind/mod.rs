//! The complete unwinder, for what the kernel's walker hands over.

mod cache;
mod generated;
mod memory;
mod registers;
mod stack;
mod walker;

pub use cache::UnwindInfoCache;
pub use memory::CopiedStack;
pub use memory::{CopiedStacks, Memory};
pub use stack::{End, Frame, Guess, Truncation};
pub use walker::{Unwound, Walker};

pub use crate::process::LiveMemory;
