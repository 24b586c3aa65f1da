//! What Rootward's kernel programs and its agent share: records, settings, unwind rules, the
//! tables that hold them, and the stack walker. Compiled for both sides.
//!
//! This crate is part of `rootward` and has no stable interface of its own.

#![no_std]

pub mod arch;
pub mod guess;
pub mod probe;
pub mod record;
pub mod rule;
pub mod runtime;
pub mod settings;
pub mod span;
pub mod tables;
pub mod walk;

pub const PAGE_BYTES: u64 = 4096;
