//! What can be computed from profiles: selections, sums, costs and comparisons.

mod aggregation;
mod columns;
pub mod compare;
mod copy;
mod costs;
mod cut;
mod delta;
mod focus;
mod frames;
mod groups;
mod labels;
mod loss;
mod merge;
mod origin;
mod paths;
mod prune;
mod served;
mod snapshot_origin;
mod snapshots;
mod source_lines;
mod stable_name;
mod sum;
mod wall;

pub use aggregation::is_foreign_snapshot_type;
pub use costs::{Cost, Keys};
pub use focus::StackFilter;
pub use frames::{Frames, NameId, Neighbour};
pub use groups::{costs_by_group, label_title};
pub use labels::{Condition, LabelFilter, check_labels_exist, process_labels};
pub use loss::{Gap, Loss, Outcome, is_lost_frame};
pub use merge::Merger;
pub use origin::{AGENT_WINDOW, COMMAND_RUN, timestamp};
pub use paths::Paths;
pub use served::CountedWindows;
pub use snapshots::SnapshotsOf;
pub use source_lines::{SourceLine, SourceLines};
