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
mod reader;
mod root;
mod section;

pub use allowance::Allowance;
pub use debug_files::DebugFiles;
pub use elf::{Binary, BuildId, ElfAddress, FileOffset, Segment};
pub use go_table::{GoFunction, GoTable};
pub use reader::Bytes;
pub use root::{Root, reopen_regular};
pub use section::Section;
