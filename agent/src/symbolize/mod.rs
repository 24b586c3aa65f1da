//! Addresses to inlined frames: DWARF, symbol tables, Go, the kernel and JIT code.
