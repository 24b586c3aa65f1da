//! End-to-end tests: names.
