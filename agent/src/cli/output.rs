//! The files named by `-o`.
