//! The one pipeline, from samples to a symbolized window.

mod absence;
mod collector;
mod finish;
mod handle;
mod intake;
mod options;
mod places;
mod stats;
mod supply;
mod tally;
mod targets;

use crate::profile::Event;
pub use finish::{RawWindow, ThreadNow, Window};
pub use handle::{Pipeline, trial};
pub use options::{Options, Target, Tuning};
pub use stats::SampleStats;

pub use crate::sampler::UnsupportedHost;
