//! The long-running agent: configuration, windows, HTTP and systemd.
