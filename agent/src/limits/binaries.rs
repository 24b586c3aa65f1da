//! Limits on ELF files, debug information and perf maps.
