//! Opening an ELF file safely, its identity, and finding its debug files.
//!
//! Files are read with `pread` and never mapped, so one that shrinks under us costs an error and
//! not a SIGBUS.

mod debug_files;
mod elf;
mod file_id;
mod file_part;
#[cfg(test)]
mod fixture;
mod go_lines;
mod go_module;
mod go_table;
mod headerless;
mod inflate;
pub mod lookup;
mod probe_points;
mod reader;
mod root;
mod section;
mod section_table;
#[cfg(test)]
mod tests;

pub use debug_files::DebugFiles;
pub use elf::{Binary, BuildId, ElfAddress, FileOffset, Segment};
pub use file_id::{FileId, build_id_hash, version_of};
#[cfg(test)]
pub use fixture::Fixture;
pub use go_lines::GoLines;
pub use go_table::{GoFunction, GoTable};
pub use probe_points::{SymbolKind, UsdtPoint};
pub use reader::Bytes;
pub use root::{Root, RootIdentity, RootLocation, reopen_regular};
pub use section::Section;
