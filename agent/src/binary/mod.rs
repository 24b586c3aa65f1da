//! Opening an ELF file safely, its identity, and finding its debug files.
