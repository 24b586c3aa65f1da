//! Bytes to and from the profile model.

pub mod otlp;
