//! Decoding, encoding and repair, timed in process.

fn main() {}
