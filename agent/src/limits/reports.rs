//! Limits on what reports read.
