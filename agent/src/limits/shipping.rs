//! Limits on the spool and on what collectors send and accept.
