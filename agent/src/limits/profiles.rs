//! Limits on profiles and logs that users hand us.
