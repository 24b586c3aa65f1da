//! Limits on reading an interpreter's frames. Those that the kernel applies are in
//! `rootward_ebpf::runtime`.

/// The functions that are remembered, in each of two generations. The kernel sends others again.
pub const MAX_FUNCTION_BYTES: usize = 6 << 20;

/// An interpreter's symbol table, and the names in it. A larger one is passed over, since it is read
/// on the sampling thread. CPython's takes 1 MiB.
pub const MAX_SYMBOL_TABLE_BYTES: u64 = 8 << 20;

/// Versions that incidents name. Each is a series of a metric, and any file can claim a new one.
pub const MAX_UNKNOWN_VERSIONS: usize = 16;
