//! The flags that name collectors and labels.
