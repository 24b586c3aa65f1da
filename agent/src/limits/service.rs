//! Limits on configuration and on the HTTP server.
