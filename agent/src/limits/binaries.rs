//! Limits on what a profiled process hands us. Past one, a binary loses names or unwind rules.

use std::time::Duration;

/// One section of an ELF file, after inflating. DWARF's own offsets end here.
pub const MAX_SECTION_BYTES: u64 = 1 << 32;

/// A table that is read whole when a file is opened: headers, section names or notes.
pub const MAX_HEADER_BYTES: u64 = 4 << 20;

/// Functions in unwind information that has no search table, so that we must build one.
pub const MAX_UNINDEXED_FUNCTIONS: usize = 1 << 20;

/// The unwind instructions of one function. The largest in rustc and Chromium take a tenth of it.
pub const MAX_FDE_BYTES: usize = 1 << 20;

/// Operations in one evaluation of a DWARF expression.
pub const MAX_EXPRESSION_STEPS: u32 = 256;

/// A function's or file's name, mangled or not. Longer ones are cut.
pub const MAX_NAME_BYTES: usize = 4096;

/// Functions inlined into each other at one address.
pub const MAX_INLINE_DEPTH: usize = 512;

/// The symbol table that `.gnu_debugdata` holds, after inflating.
pub const MAX_MINI_DEBUG_INFO_BYTES: u64 = 64 << 20;

/// A debug file that has no build id, and so must be read whole for its checksum.
pub const MAX_CHECKSUMMED_BYTES: u64 = 2 << 30;

/// The end of a `perf-PID.map` that is searched for names.
pub const MAX_PERF_MAP_BYTES: u64 = 256 << 20;

/// How often a compressed section is inflated over again, where its reader has to go back.
pub const MAX_INFLATIONS: usize = 16;

/// Reading one binary's DWARF for one window. A gigabyte of it takes a few seconds.
pub const MAX_DWARF_TIME: Duration = Duration::from_secs(60);

/// Naming one binary's frames may take one part in so many of our memory limit, up to the bytes.
pub const NAMING_SHARE_OF_MEMORY: usize = 4;
pub const MAX_NAMING_BYTES: usize = 1 << 30;

/// What a service remembers between windows: names, and the binaries that they belong to.
pub const MAX_KEPT_ANSWER_BYTES: usize = 16 << 20;
pub const MAX_KNOWN_BINARIES: usize = 4096;

/// One download from debuginfod, and all that are kept.
pub const MAX_DOWNLOAD_BYTES: u64 = 2 << 30;
pub const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(30 * 60);
pub const MAX_DOWNLOAD_FOLDER_BYTES: u64 = 4 << 30;
