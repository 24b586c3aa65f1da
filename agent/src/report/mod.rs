//! Tables, flame graphs, and source and assembly views.

mod annotation;
mod builds;
mod chart;
mod comparison;
mod groups;
mod listing;
mod lookup;
mod loss;
mod machine_code;
pub mod page;
mod provenance;
mod short_name;
mod source;
mod summary;
pub mod svg;
mod top;
mod waits;

pub use annotation::{Annotation, Request};
pub use builds::Builds;
pub use chart::{Axis, Detail};
pub use comparison::ComparisonReport;
pub use groups::Grouping;
pub use loss::{describe_kill, describe_loss, warnings};
pub use short_name::short_name;
pub use source::SourceMap;
pub use summary::{Query, Summary};

pub use top::top_functions;
