//! Limits on reading an interpreter's frames. Those that the kernel applies are in
//! `rootward_ebpf::runtime`.

/// The functions that are remembered, in each of two generations. The kernel sends others again.
pub const MAX_FUNCTION_BYTES: usize = 6 << 20;

/// An interpreter's symbol table, and the names in it. A larger one is passed over, since it is read
/// on the sampling thread. CPython's takes 1 MiB.
pub const MAX_SYMBOL_TABLE_BYTES: u64 = 8 << 20;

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
