//! What the end-to-end tests and the benchmarks share. Nothing here links the `rootward` library:
//! it runs the real binary, and reads what that writes with a reader of its own.
//!
//! These helpers panic on failure, with all that they know about it, as assertions do.

mod addresses;
mod agent;
mod api_server;
mod cgroup;
mod command;
mod crafted;
pub mod cut;
mod guest;
mod image;
mod matrix;
mod measurement;
mod paths;
mod pod;
mod profile;
#[path = "../../agent/src/format/pprof/reference.rs"]
pub mod proto;
mod record;
mod running;
mod timed;
mod truth;
mod workload;
pub mod xray;

pub use addresses::Addresses;
pub use agent::{Agent, Deployment, Metrics, spare_address};
pub use api_server::ApiServer;
pub use cgroup::Cgroup;
pub use command::{CommandExt, Finished, wait_until};
pub use crafted::Crafted;
pub use guest::{GUEST_VARIABLE, PREPARE_VARIABLE, in_guest, require_guest};
pub use image::ContainerImage;
pub use matrix::{
    GO_ROOTS_VARIABLE, MATRIX_VARIABLE, interpreters, interpreters_variable,
    java_with_virtual_threads, variants,
};
pub use measurement::{NEAR_MISS, check_measurement};
pub use paths::{
    BINARY_VARIABLE, WORKLOADS_VARIABLE, data, repository, rootward, rootward_path, scratch,
};
pub use pod::Pod;
pub use profile::{Frame, Profile, Sample};
pub use record::{Record, Recorder, Recording};
pub use running::Running;
pub use timed::{Thread, TimedProfile};
pub use truth::Truth;
pub use workload::Workload;
