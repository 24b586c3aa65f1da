//! The limits on input that several parts share. Each lies above real use, and input past it is
//! refused or counted at once. `docs/limits.md` lists them for users.

pub mod binaries;
pub mod kubernetes;
pub mod memory;
pub mod profiles;
pub mod reports;
pub mod runtimes;
pub mod sampling;
pub mod service;
pub mod shipping;
