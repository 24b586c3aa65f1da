//! Repair of the stacks that the sampler cut.
