//! The complete unwinder, for what the kernel's walker hands over.

mod cache;
mod memory;
mod registers;
mod stack;
mod walker;

pub use cache::UnwindInfoCache;
pub use memory::{CopiedStack, LiveMemory, Memory};
pub use stack::{End, Frame, Truncation};
pub use walker::unwind;
