//! Tables, flame graphs, and source and assembly views.

mod annotation;
mod brief;
mod comparison;
mod listing;
mod lookup;
mod loss;
mod machine_code;
pub mod page;
mod provenance;
mod source;
mod summary;
pub mod svg;
mod top;

pub use annotation::{Annotation, Request};
pub use comparison::write_comparison;
pub use loss::describe_loss;
pub use source::SourceMap;
pub use summary::{Query, Summary};
pub use text::{percent, printable, quantity};
pub use top::top_functions;

use crate::text;
