//! Completing cut stacks from whole ones. No I/O.

mod callers;
mod donors;
mod ends;
mod limit;
pub mod live;
mod root_parts;
mod stored;
#[cfg(test)]
mod tests;

pub use stored::{Repairs, repair};
