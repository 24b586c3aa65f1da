//! One profile less another.

use anyhow::{Result, ensure};

use super::columns::BASE_LABEL;
use super::origin::{AGENT_WINDOW, COMMAND_RUN, DIFFERENCE, END, MERGED_RUNS};
use super::snapshot_origin::{Origin, SNAPSHOT_COMMENT, SNAPSHOT_LABEL};
use super::snapshots::SnapshotsOf;
use super::sum::Sum;
use crate::profile::Profile;

impl Profile {
    /// As pprof's `-diff_base` has it: the samples of `base`, times `factor`, stay apart from ours,
    /// negative and labelled. That keeps the size of both sides.
    pub fn compared_to(self, mut base: Profile, factor: f64) -> Result<Profile> {
        base.negate(factor);
        base.set_label(BASE_LABEL, Some("true"));
        self.plus(base)
    }

    /// What was added since `earlier`, for profiles that count from the start of their process.
    pub fn added_since(self, mut earlier: Profile, stated: Option<SnapshotsOf>) -> Result<Profile> {
        let (from, to) = (earlier.time_nanos, self.time_nanos);
        ensure!(to == 0 || from <= to, "BASE was taken after NEW: give the earlier profile first");
        let [before, after] = [&earlier, &self].map(Origin::all_in);
        let is_in = |origins: &[Origin], one: &Origin| {
            origins.iter().any(|other| one.is_same_process(other) != Some(false))
        };
        ensure!(
            stated == Some(SnapshotsOf::SameProcess) || before.iter().all(|one| is_in(&after, one)),
            "BASE and NEW are of different processes: without --cumulative they are compared"
        );
        let running_totals: Vec<_> = self.running_total_columns().collect();
        earlier.negate(1.0);
        let mut delta = self.plus(earlier)?;
        delta.duration_nanos = if from > 0 && to > 0 { to - from } else { 0 };
        for column in running_totals {
            ensure!(
                delta.total(column) >= 0,
                "NEW has less {} than BASE: the process restarted between them, or they are of two",
                delta.type_of(column).0
            );
        }
        Ok(delta)
    }

    fn plus(self, other: Profile) -> Result<Profile> {
        let (mut sum, duration_nanos) = (Sum::default(), self.duration_nanos);
        for mut part in [self, other] {
            part.times.clear();
            part.set_label(SNAPSHOT_LABEL, None);
            sum.add(&part.pruned())?;
        }
        let mut sum = Profile { duration_nanos, ..sum.finish() };
        for comment in [AGENT_WINDOW, COMMAND_RUN, MERGED_RUNS, END, SNAPSHOT_COMMENT] {
            sum.remove_comments(comment);
        }
        sum.add_comment(DIFFERENCE);
        Ok(sum)
    }

    fn negate(&mut self, factor: f64) {
        // Each rounding error is carried to the next sample, or many counts of one would all vanish.
        let mut errors = vec![0.0; self.sample_types.len()];
        for row in self.values.chunks_mut(errors.len().max(1)) {
            for (value, error) in row.iter_mut().zip(&mut errors) {
                if factor != 1.0 && *value != 0 {
                    let exact = *value as f64 * factor + *error;
                    *value = exact.round_ties_even() as i64;
                    *error = exact - exact.round_ties_even();
                }
                *value = value.saturating_neg();
            }
        }
    }
}
