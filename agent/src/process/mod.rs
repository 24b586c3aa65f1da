//! What was mapped where and when; threads; containers.
