//! The names of the pods on this node.
//!
//! One `watch` of the API server, through a `client`, keeps a `directory` of each `pod`. Windows get
//! their names from it when they close, by the pod and container ids of their cgroups. So sampling never
//! depends on the API server, and a pod is named even if it has gone before we hear of it.

mod client;
mod directory;
mod pod;
mod watch;

pub use client::{Client, Settings};
pub use directory::PodDirectory;
pub use watch::follow;
