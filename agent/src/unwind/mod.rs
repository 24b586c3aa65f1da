//! From registers and stack bytes to frames.
