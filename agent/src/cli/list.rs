//! How a command that lists functions prints them.

use crate::report::Grouping;

const ROWS: usize = 20;
/// So that many groups fit on a screen.
const ROWS_IN_GROUP: usize = 5;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Group by a label, such as process, thread or build_id (repeatable)
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    by: Vec<String>,
    /// The most groups, or 0 for all [default: 20, and all in JSON]
    #[arg(long, value_name = "N", requires = "by")]
    groups: Option<usize>,
    /// The most rows in a list, or 0 for all [default: 20, 5 in a group, and all in JSON]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl ListArgs {
    pub fn rows(&self) -> usize {
        self.most(self.limit, ROWS)
    }

    pub fn grouping(&self) -> Grouping {
        Grouping {
            keys: self.by.clone(),
            max_groups: self.most(self.groups, ROWS),
            max_rows: self.most(self.limit, ROWS_IN_GROUP),
        }
    }

    fn most(&self, asked: Option<usize>, default: usize) -> usize {
        match asked {
            None if !self.json => default,
            None | Some(0) => usize::MAX,
            Some(count) => count,
        }
    }
}
