//! The frames of interpreters, in one stack with the native ones.

mod jvm;
mod language;
mod node;
mod oracle;
mod perl;
mod php;
mod pretender;
mod python;
mod python_places;
mod ruby;
