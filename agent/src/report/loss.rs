//! The words in which every report says what a profile lacks.

use crate::profile::ops::{Gap, Loss, timestamp};
use crate::text::{counted, percent, quantity};

/// One phrase for the lost samples and one for the gaps, if there are any.
pub fn describe_loss(loss: &Loss, whole: i64, unit: &str) -> Vec<String> {
    let lost = (loss.lost != 0).then(|| {
        format!("{} ({}) lost", quantity(loss.lost as f64, unit), percent(loss.lost, whole))
    });
    lost.into_iter().chain(describe_gaps(&loss.gaps)).collect()
}

pub fn describe_gaps(gaps: &[Gap]) -> Option<String> {
    let longest = timestamp(gaps.iter().max_by_key(|gap| gap.nanos())?.from);
    Some(format!(
        "no data for {} in {}{} from {longest:.0}",
        quantity(gaps.iter().map(|gap| gap.nanos() as f64).sum(), "nanoseconds"),
        counted(gaps.len() as u64, "gap"),
        if gaps.len() > 1 { ", the longest" } else { "" },
    ))
}
