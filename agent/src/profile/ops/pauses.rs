//! The times between the parts of a sum. They are no part of its duration.

use std::ops::Range;

use super::loss::Gap;
use crate::profile::Profile;

/// Starts the comment that holds a pause. Stored files have it: it may not change.
pub(super) const PAUSE: &str = "rootward: pause: ";

/// Parts that are nearer differ by the reading of two clocks, or too little to matter.
const SHORTEST_PAUSE_NANOS: i64 = 100_000_000;

impl Profile {
    /// From its start to its end, without its pauses, in order.
    pub fn recorded_spans(&self) -> Vec<Range<i64>> {
        let pauses = Gap::union(self.comments_after(PAUSE).filter_map(Gap::parse).collect());
        let (start, end) = (self.time_nanos, self.end_nanos());
        let starts = [start].into_iter().chain(pauses.iter().map(|pause| pause.to));
        let ends = pauses.iter().map(|pause| pause.from).chain([end]);
        let spans = starts.zip(ends).map(|(from, to)| from.max(start)..to.min(end));
        spans.filter(|span| !span.is_empty()).collect()
    }

    /// The part of its duration that lies in `range`. Where parts overlap, it is spread evenly.
    pub(super) fn duration_in(&self, range: &Range<i64>) -> i64 {
        let spans = self.recorded_spans();
        let length_in = |range: &Range<i64>| -> i128 {
            let part =
                |it: &Range<i64>| it.end.min(range.end).saturating_sub(it.start.max(range.start));
            spans.iter().map(|span| i128::from(part(span).max(0))).sum()
        };
        let whole = length_in(&(i64::MIN..i64::MAX)).max(1);
        (i128::from(self.duration_nanos) * length_in(range) / whole) as i64
    }

    /// `spans` are those of all its parts. Says whether there is a pause between them.
    pub(super) fn set_pauses(&mut self, mut spans: Vec<Range<i64>>) -> bool {
        self.remove_comments(PAUSE);
        spans.sort_unstable_by_key(|span| span.start);
        let (mut from, mut has_pause) = (spans.first().map_or(0, |span| span.start), false);
        for span in spans {
            if span.start.saturating_sub(from) > SHORTEST_PAUSE_NANOS {
                self.add_comment(&format!("{PAUSE}{}", Gap { from, to: span.start }));
                has_pause = true;
            }
            from = from.max(span.end);
        }
        has_pause
    }
}

#[cfg(test)]
mod tests {
    use crate::profile::Profile;
    use crate::profile::ops::Merger;

    const START: i64 = 1_800_000_000_000_000_000;
    const SECOND: i64 = 1_000_000_000;

    fn merged(parts: impl IntoIterator<Item = Profile>) -> Profile {
        let mut merger = Merger::default();
        parts.into_iter().for_each(|part| merger.add(&part).unwrap());
        merger.finish()
    }

    #[test]
    fn a_cut_of_a_sum_lasts_as_long_as_its_parts_there_also_after_a_further_merge() {
        let part = |at: i64| Profile {
            time_nanos: START + at * SECOND,
            duration_nanos: 2 * SECOND,
            ..Profile::default()
        };
        let sum = merged([merged([part(600), part(0)]), part(300)]);
        for (from, to, seconds) in [(0, 10, 2), (1, 301, 2), (10, 20, 0), (299, 900, 4)] {
            let mut cut = sum.clone();
            cut.cut(START + from * SECOND..START + to * SECOND);
            assert_eq!(cut.duration_nanos, seconds * SECOND, "{from}..{to}");
        }
    }
}
