//! End-to-end tests: waits.
