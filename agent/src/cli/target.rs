//! The TARGET of `record` and `agent`.
