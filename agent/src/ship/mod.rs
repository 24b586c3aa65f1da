//! Getting windows to collectors.
//!
//! A window is stamped with its `labels` and stored in each destination's `spool`. When its `schedule`
//! allows, a `sender` cuts it into `series` and starts a `delivery`, in which the `client` speaks the
//! collector's `protocol`. Its `refusals` keep one service from holding up the others.
//! `record` and `check` send at `once`, without a spool.

mod client;
mod delivery;
mod destination;
mod labels;
mod metrics;
mod once;
mod protocol;
mod refusals;
mod schedule;
mod sender;
mod series;
mod shipper;
mod spool;
mod spool_file;

pub use client::{Client, clients};
pub use destination::Destination;
pub use labels::{LabelName, LabelValue, Labeling, PushedLabel, add_services, service_of};
pub use metrics::{PushMetrics, add as add_metric};
pub use once::{probe, push};
pub use shipper::Shipper;
pub use spool::SpoolLimits;
pub use spool_file::SpoolFile;
