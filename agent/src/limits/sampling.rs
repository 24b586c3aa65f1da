//! Limits on what profiled processes can make the sampler hold or do.
