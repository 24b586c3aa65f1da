//! What can be computed from profiles: selections, sums, costs and comparisons.

mod columns;
pub mod compare;
mod copy;
mod costs;
mod delta;
mod frames;
mod labels;
mod loss;
mod merge;
mod origin;
mod paths;
mod served;
mod source_lines;
mod stable_name;

pub use costs::{Cost, Keys};
pub use frames::{Frames, NameId, Neighbour};
pub use labels::{Condition, LabelFilter};
pub use loss::{Gap, Loss, is_lost_frame, timestamp};
pub use merge::Merger;
pub use origin::{AGENT_WINDOW, COMMAND_RUN};
pub use paths::Paths;
pub use served::CountedWindows;
pub use source_lines::{SourceLine, SourceLines};
