//! What is particular to x86-64. The part that the kernel programs share is `rootward_ebpf::arch`.

pub mod syscall;

pub use rootward_ebpf::arch::{offset_in_signal_frame, register};
