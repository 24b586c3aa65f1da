//! The one pipeline, from samples to a symbolized window.

mod absence;
mod books;
mod caller;
mod collector;
mod finish;
mod handle;
mod intake;
mod options;
mod places;
mod supply;
mod tally;
mod targets;

pub use books::Books;
pub use caller::Caller;
pub use finish::{RawWindow, ThreadNow, Window};
pub use handle::{Pipeline, trial};
pub use options::{Event, Options, Target, Tuning};

pub use crate::sampler::Unfit;
