//! Delivering windows to collectors: the spool, retries and each protocol.
