//! Judging counts, shares and times, which chance or a busy machine can move.

use std::fmt::{Arguments, Debug};
use std::ops::{Bound, RangeBounds};

/// In the message of a test that is worth another try.
pub const NEAR_MISS: &str = ", which noise could explain";

/// A machine whose host is busy costs samples, but not nearly all.
const LEAST_SHARE_TO_RETRY: f64 = 0.05;
const MOST_TIMES_TO_RETRY: f64 = 2.0;

/// Asserts that a measurement lies in a range of `f64`. Assert first that no stack is wrong: a test
/// that fails here is tried again.
#[macro_export]
macro_rules! assert_within {
    ($found:expr, $expected:expr, $($context:tt)+) => {
        $crate::check_measurement($found as f64, $expected, format_args!($($context)+))
    };
}

#[doc(hidden)]
#[track_caller]
pub fn check_measurement(found: f64, expected: impl RangeBounds<f64> + Debug, context: Arguments) {
    let cause = if is_near(found, &expected) { NEAR_MISS } else { "" };
    assert!(expected.contains(&found), "{found} is not in {expected:?}{cause}: {context}");
}

pub(crate) fn is_near(found: f64, expected: &impl RangeBounds<f64>) -> bool {
    let scaled = |bound: Bound<&f64>, factor: f64| bound.map(|end| end * factor);
    let least = scaled(expected.start_bound(), LEAST_SHARE_TO_RETRY);
    (least, scaled(expected.end_bound(), MOST_TIMES_TO_RETRY)).contains(&found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_measurement_that_is_far_off_or_must_be_zero_is_not_tried_again() {
        let near = [0.0, 3.0, 900.0, 1500.0, 2500.0].map(|it| is_near(it, &(970.0..=1030.0)));
        assert_eq!(near, [false, false, true, true, false]);
        assert!(!is_near(0.01, &(0.0..=0.0)) && !is_near(f64::NAN, &(0.5..)));
    }

    #[test]
    #[should_panic = "900 is not in 970.0.., which noise could explain: samples"]
    fn a_near_miss_fails_and_says_so() {
        assert_within!(900, 970.0.., "samples");
    }
}
