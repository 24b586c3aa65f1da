//! Completing cut stacks from whole ones. No I/O.

mod donors;
mod ends;
mod limit;
pub mod live;
mod stored;
#[cfg(test)]
mod tests;
mod votes;

pub use stored::{Repairs, repair};
