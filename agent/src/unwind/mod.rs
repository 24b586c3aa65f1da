//! The complete unwinder, for what the kernel's walker hands over.

mod indexes;
mod memory;
mod registers;
mod stack;
mod walker;

pub use indexes::Indexes;
pub use memory::{Copied, Live, Memory};
pub use stack::{Cut, End, Step};
pub use walker::unwind;
