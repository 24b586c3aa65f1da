//! Limits on what a profiled process hands us. Past one, a binary loses names or unwind rules.

use std::time::Duration;

/// One section of an ELF file, after inflating. DWARF's own offsets end here.
pub const MAX_SECTION_BYTES: u64 = 1 << 32;

/// A table that is read whole when a file is opened: headers, section names or notes.
pub const MAX_HEADER_BYTES: u64 = 4 << 20;

/// Of those headers, the ones that stay in memory: so many segments, and so many sections.
pub const MAX_KEPT_HEADERS: usize = 96;

/// A table that is read from end to end, such as that of symbols. This holds eleven million.
pub const MAX_STREAMED_BYTES: u64 = 256 << 20;

/// How far back zstd may refer, which is memory outside any budget. Level 19 needs this much.
pub const MAX_ZSTD_WINDOW_BYTES: u64 = 8 << 20;

/// Entries in unwind information that has no search table, so that we must build one.
pub const MAX_UNINDEXED_FUNCTIONS: usize = 1 << 20;

/// Such tables and inflated `.debug_frame` sections, of all open binaries together.
pub const MAX_HELD_UNWIND_BYTES: usize = 128 << 20;

/// The sampling thread's time on one binary, beyond what real ones need: so much at once, and then
/// one part in so many.
pub const MAX_UNWIND_OVERTIME: Duration = Duration::from_secs(5);
pub const UNWIND_OVERTIME_SHARE: u32 = 4;

/// Its time on rules for the neighbours of pages that missed, while samples wait in the ring. At 1 kHz
/// on each CPU, their copies can fill that in an eighth of a second.
pub const MAX_PREFETCH_TIME: Duration = Duration::from_millis(40);
pub const PREFETCH_TIME_SHARE: u32 = 4;

/// The unwind instructions that functions share. Compilers write under 64 bytes.
pub const MAX_CIE_BYTES: usize = 256;

/// The unwind instructions of one function.
pub const MAX_FDE_BYTES: usize = 1 << 20;

/// A DWARF expression in unwind information, and the operations in one evaluation of it.
pub const MAX_EXPRESSION_BYTES: usize = 128;
pub const MAX_EXPRESSION_STEPS: u32 = 256;

/// A function's or file's name, mangled or not. Longer ones are cut.
pub const MAX_NAME_BYTES: usize = 4096;

/// Functions inlined into each other at one address.
pub const MAX_INLINE_DEPTH: usize = 512;

/// The symbol table that `.gnu_debugdata` holds, after inflating.
pub const MAX_MINI_DEBUG_INFO_BYTES: u64 = 64 << 20;

/// A debug file that has no build id, and so must be read whole for its checksum. Samples wait
/// while that is done for its unwind information.
pub const MAX_CHECKSUMMED_BYTES: u64 = 2 << 30;
pub const MAX_CHECKSUMMED_UNWIND_BYTES: u64 = 128 << 20;

/// The end of a `perf-PID.map` that is searched for names.
pub const MAX_PERF_MAP_BYTES: u64 = 256 << 20;

/// The records of a `jit-PID.dump` that are searched for names.
pub const MAX_JIT_RECORDS: usize = 8 << 20;

/// The unwind records of all such dumps whose place is kept.
pub const MAX_JIT_UNWIND_RECORDS: usize = 256 << 10;

/// How far before its code the header of an ELF image inside another file is looked for.
pub const MAX_BYTES_BEFORE_EMBEDDED_CODE: usize = 256 << 20;
/// The sampling thread's time on all such searches: so much at once, and then one part in so many.
pub const MAX_EMBEDDED_SEARCH_TIME: Duration = Duration::from_secs(1);
pub const EMBEDDED_SEARCH_TIME_SHARE: u32 = 100;

/// How often a compressed section is inflated over again, where its reader has to go back.
pub const MAX_INFLATIONS: usize = 16;

/// CPU time for reading one binary's DWARF or Go tables for one window.
pub const MAX_DWARF_TIME: Duration = Duration::from_secs(60);

/// After this much CPU time on one window, a service reads no further file for it.
pub const MAX_WINDOW_NAMING_TIME: Duration = Duration::from_secs(60);

/// Naming one binary's frames may take one part in so many of our memory limit, up to the bytes.
pub const NAMING_SHARE_OF_MEMORY: usize = 4;
pub const MAX_NAMING_BYTES: usize = 1 << 30;

/// The names from one symbol table or perf map may take one part in so many of that.
pub const SYMBOLS_SHARE_OF_NAMING: usize = 4;

/// What a service remembers between windows: names, and the binaries that they belong to.
pub const MAX_SYMBOL_CACHE_BYTES: usize = 16 << 20;
pub const MAX_KNOWN_BINARIES: usize = 4096;

/// One download from debuginfod, and all that are kept.
pub const MAX_DOWNLOAD_BYTES: u64 = 2 << 30;
pub const MAX_DOWNLOAD_TIME: Duration = Duration::from_secs(30 * 60);
pub const MAX_DOWNLOAD_FOLDER_BYTES: u64 = 4 << 30;

/// The functions of a Go program among which those of its runtime are looked for. They come first.
pub const MAX_GO_RUNTIME_FUNCTIONS: usize = 8192;

/// What a service names ahead in a compressed debug file: enough for the C library's hot functions.
pub const READ_AHEAD_ADDRESSES: usize = 8192;
pub const READ_AHEAD_FUNCTION_BYTES: u64 = 16 << 10;
