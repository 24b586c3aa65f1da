//! The INPUT of the commands that read profiles.
