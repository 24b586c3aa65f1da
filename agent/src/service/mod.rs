//! `rootward agent`: the pipeline, cut into windows for ever, with what a service needs around it.
//!
//! The main thread keeps time and handles signals and requests (`agent`). A second names and stores
//! closed windows (`writer`), so that neither a large binary nor a slow disk delays a cut. A third
//! keeps a `journal` of the open window (`checkpointer`). A fourth does all networking: it serves
//! `http`, and runs the senders that push.

mod access;
mod agent;
mod checkpointer;
pub mod config;
mod control;
mod history;
mod http;
mod journal;
mod metrics;
mod out_of_memory;
mod pending;
mod schedule;
mod state;
mod systemd;
mod target;
mod window_totals;
mod writer;

pub use access::random_token;
pub use agent::run;
pub use state::{Status, unstored_windows};
pub use systemd::is_supervising;
#[cfg(test)]
pub use window_totals::ProcessTotals;
pub use window_totals::{TotalType, WindowTotals};
