//! Limits on reading an interpreter's frames. Those that the kernel applies are in
//! `rootward_ebpf::runtime`.

use std::time::Duration;

/// The functions that are remembered, in each of two generations. The kernel sends others again.
pub const MAX_FUNCTION_BYTES: usize = 6 << 20;

/// An interpreter's symbol table, and the names in it. A larger one is passed over, since it is read
/// on the sampling thread. CPython's takes 1 MiB, and Node's up to 12.
pub const MAX_SYMBOL_TABLE_BYTES: u64 = 16 << 20;

/// Interpreters' binaries are searched on the sampling thread, for this long at once, and beyond that
/// for a tenth of the time. Meanwhile, new ones get native frames. Any process can make up more.
pub const MAX_DETECTION_TIME: Duration = Duration::from_secs(5);
pub const DETECTION_TIME_SHARE: u32 = 10;

/// The mappings of interpreters that are tried in one process. A real one has a few.
pub const MAX_RUNTIME_MAPPINGS: usize = 16;

/// In the search for what has no symbol: the code that is read of an interpreter's loop, of any
/// other function, and the callees of that.
pub const MAX_LOOP_BYTES: u64 = 512 << 10;
pub const MAX_SEARCHED_FUNCTION_BYTES: u64 = 16 << 10;
pub const MAX_CALLEES: usize = 64;

/// Versions that incidents name. Each is a series of a metric, and any file can claim a new one.
pub const MAX_UNKNOWN_VERSIONS: usize = 16;

/// The names and lines that are remembered of all JVMs. Beyond it, the largest one's are read again.
pub const MAX_JVM_NAME_BYTES: usize = 24 << 20;

/// Rows of each table in which a JVM describes itself. It has some 900 fields and 300 stubs.
pub const MAX_JVM_TABLE_ROWS: u64 = 4096;

/// The parts of a JVM's interpreter, of which there are some 270.
pub const MAX_JVM_CODELETS: usize = 512;

/// What is read of one that starts a method.
pub const MAX_JVM_CODELET_BYTES: u64 = 4096;

/// The methods that run at one address. The JVM's own limit is 15, but for method handles.
pub const MAX_INLINED_METHODS: usize = 256;

/// The Java frames of one stack, with those that are inlined.
pub const MAX_JVM_FRAMES: usize = 1 << 16;

/// The reads of a JVM's memory that name one sample, or describe the JVM. A frame that is new takes
/// some 50, and the tables 10,000.
pub const MAX_JVM_READS: u32 = 1 << 18;

/// JVMs are read on the sampling thread, for this long at once, and beyond that for half of the
/// time. Meanwhile, frames get only the names that are remembered.
pub const MAX_JVM_TIME: Duration = Duration::from_secs(5);
pub const JVM_TIME_SHARE: u32 = 2;

/// The mappings of a JVM's class archives and library that are read from their files. It has some 10.
pub const MAX_DATA_MAPPINGS: usize = 32;

/// V8's scripts, functions and code, in each of two generations.
pub const MAX_V8_BYTES: usize = 16 << 20;

/// The builtins whose code is followed for its frames, and how much of each. V8 has some 2,400, of
/// up to 60 KiB.
pub const MAX_V8_BUILTINS: usize = 8192;
pub const MAX_V8_BUILTIN_BYTES: u64 = 128 << 10;

/// One table of a script, a function or code. The walker sends no larger one.
pub const MAX_V8_TABLE_BYTES: usize = 256 << 10;

/// The functions at one address. V8 inlines a few levels deep, so a table that says more is forged.
pub const MAX_INLINED_FUNCTIONS: usize = 64;

/// In Maglev's record of one call, which has a few for each variable of those functions.
pub const MAX_TRANSLATION_OPERATIONS: usize = 4096;

/// Definitions that have come in part. A thread sends only a few at a time, and the oldest goes.
pub const MAX_UNFINISHED_DEFINITIONS: usize = 256;

/// A larger script has no lines, and a larger source map is not applied. TypeScript's compiler is a
/// script of 9 MiB.
pub const MAX_SCRIPT_BYTES: u64 = 32 << 20;

/// The lines of a script, and the segments of its source map, that are kept.
pub const MAX_SCRIPT_POSITIONS: usize = 1 << 20;

/// The original files of one source map. A large bundle has some thousands.
pub const MAX_SOURCE_MAP_FILES: usize = 1 << 16;

/// Scripts and source maps are read on the sampling thread, for this long at once, and beyond that
/// for a tenth of the time. Those that come later have no lines.
pub const MAX_SCRIPT_TIME: Duration = Duration::from_secs(2);
pub const SCRIPT_TIME_SHARE: u32 = 10;

/// Of an interpreter's relocations, or of its constants, in the search for one. It is done once, on
/// the sampling thread. PHP's constants take up to 20 MiB.
pub const MAX_SEARCHED_BYTES: u64 = 32 << 20;
