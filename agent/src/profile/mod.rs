//! The profile model: interned strings, locations and stacks, and what can be computed from them.
//! No I/O.

mod bulk;
pub mod contract;
pub mod counted;
pub mod event;
mod frame_kind;
pub mod label;
mod model;
pub mod ops;
mod table;
mod times;

pub use bulk::Interner;
pub use event::Event;
pub use frame_kind::FrameKind;
pub use model::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType, Waker};
pub use table::{
    FunctionId, Id, LabelsId, LinesId, LocationId, MappingId, Slices, StackId, StringId, Strings,
};
pub use times::Timed;
