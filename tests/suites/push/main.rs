//! End-to-end tests: push.
