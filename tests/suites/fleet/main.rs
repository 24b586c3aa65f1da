//! What a fleet needs of the sampler: large hosts, backported kernels, and the ids of traces.

mod hosts;
mod traces;
