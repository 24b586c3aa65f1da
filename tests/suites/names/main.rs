//! Names and whole stacks for binaries as they ship: stripped, split, damaged, replaced, contained.

mod afterwards;
mod agreement;
mod containers;
mod damage;
mod debug_files;
mod debuginfod;
mod go;
mod jit;
mod newcomers;
mod relocated;
mod shipped;
mod toolchains;
