//! The words in which every report says what a profile lacks.

use crate::profile::Profile;
use crate::profile::contract::{OUT_OF_MEMORY_COMMENT, WARNING_COMMENT};
use crate::profile::ops::{Gap, Loss, timestamp};
use crate::text::{counted, percent, quantity};

/// What the recording had to say of itself.
pub fn warnings(profile: &Profile) -> Vec<String> {
    const MOST: usize = 10;
    let killed = profile.comments_after(OUT_OF_MEMORY_COMMENT).map(describe_kill);
    killed.chain(profile.comments_after(WARNING_COMMENT).map(String::from)).take(MOST).collect()
}

pub fn describe_kill(process: &str) -> String {
    format!("the kernel killed {process} for lack of memory")
}

/// One phrase for the lost samples and one for the gaps, if there are any.
pub fn describe_loss(loss: &Loss, whole: i64, unit: &str) -> Vec<String> {
    let lost = describe_lost(loss.lost as f64, whole as f64, unit);
    lost.into_iter().chain(describe_gaps(&loss.gaps)).collect()
}

pub fn describe_lost(lost: f64, whole: f64, unit: &str) -> Option<String> {
    let share = percent(lost as i64, whole as i64);
    (lost != 0.0).then(|| format!("{} ({share}) lost", quantity(lost, unit)))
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
