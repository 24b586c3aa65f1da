//! The one pipeline, from samples to a symbolized window.

mod books;
mod options;

pub use books::Books;
pub use options::{Event, Options, Target, Tuning};
