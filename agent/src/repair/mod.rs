//! Completing cut stacks from whole ones. No I/O.

pub mod live;
