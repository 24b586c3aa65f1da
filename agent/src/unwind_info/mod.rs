//! What a binary says of its frames: for any instruction, how to find the caller.

mod bounds;
mod cfi;
mod go;
mod index;

mod row;
mod rules;
mod scan;
#[cfg(test)]
mod tests;

pub use bounds::FunctionBounds;
pub use index::UnwindInfo;
pub use row::{Cfa, Expression, Recovery, Row, UnwindPlan};
