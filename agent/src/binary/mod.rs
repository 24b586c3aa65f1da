//! Opening an ELF file safely, its identity, and finding its debug files.
//!
//! Files are read with `pread` and never mapped, so one that shrinks under us costs an error and
//! not a SIGBUS.

mod allowance;
mod debug_files;
mod elf;
mod go_module;
mod go_table;
mod inflate;
#[cfg(test)]
mod made;
mod reader;
mod root;
mod section;
mod section_table;
#[cfg(test)]
mod tests;

pub use allowance::{Allowance, thread_time};
pub use debug_files::DebugFiles;
pub use elf::{Binary, BuildId, ElfAddress, FileOffset, Segment};
pub use go_table::{GoFunction, GoTable};
#[cfg(test)]
pub use made::Made;
pub use reader::Bytes;
pub use root::{Root, reopen_regular};
pub use section::Section;
