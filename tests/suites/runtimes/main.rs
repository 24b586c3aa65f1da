//! The frames of interpreters, in one stack with the native ones.

mod jvm;
mod node;
mod oracle;
mod pretender;
mod python;
mod python_places;
