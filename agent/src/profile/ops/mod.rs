//! Profiles made from profiles: subsets, merges and differences.
