//! Folded text: one stack a line, root first, as in `main;parse;read 12`.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::read;
pub use write::write;

/// The format has no way to write an empty stack.
const NO_STACK: &str = "[no stack]";

/// Around a gap, which is a frame with a count of zero: not every reader skips comments.
const GAP: (&str, &str) = ("[gap: ", "]");
