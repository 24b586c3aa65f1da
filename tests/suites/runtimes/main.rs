//! The frames of interpreters, in one stack with the native ones.

mod oracle;
mod pretender;
mod python;
mod python_places;
