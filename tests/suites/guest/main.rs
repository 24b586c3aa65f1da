//! End-to-end tests: guest.
