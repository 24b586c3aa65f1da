//! `--range`, and the cutting of each profile to the time that was asked for.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use crate::profile::Profile;
use crate::text::printable;

/// `FROM..TO`, in nanoseconds from a profile's start. Either may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    pub from: i64,
    pub to: Option<i64>,
}

impl FromStr for TimeRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "expected FROM..TO from the profile's start, such as 1.5s..3s, 2m.. or ..500ms";
        let offset = |text: &str| match text.trim().to_lowercase() {
            text if text.is_empty() => Ok(None),
            text => {
                let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
                let span = seconds.or_else(|| humantime::parse_duration(&text).ok());
                span.and_then(|span| span.as_nanos().try_into().ok()).map(Some).ok_or(FORM)
            }
        };
        let (from, to) =
            text.split_once("..").filter(|(_, to)| !to.starts_with('.')).ok_or(FORM)?;
        let (from, to) = (offset(from)?.unwrap_or(0), offset(to)?);
        if to.is_some_and(|to| to <= from) {
            Err("FROM is not before TO")
        } else {
            Ok(Self { from, to })
        }
    }
}

impl TimeRange {
    /// On the clock on which the profile has this `start`.
    pub fn after(self, start: i64) -> Range<i64> {
        start.saturating_add(self.from)..self.to.map_or(i64::MAX, |to| start.saturating_add(to))
    }
}

/// Cuts profiles, and remembers those that it could not.
pub struct Cutter {
    /// Whether the time counts from each start. A date selects a snapshot, but no offset can.
    is_relative: bool,
    whole: Vec<PathBuf>,
    /// Of profiles that have times for their other sample types.
    whole_types: BTreeSet<String>,
}

impl Cutter {
    pub fn new(is_relative: bool) -> Self {
        Self { is_relative, whole: Vec::new(), whole_types: BTreeSet::new() }
    }

    pub fn cut(&mut self, path: &Path, profile: &mut Profile, range: Range<i64>) {
        let has_no_length = profile.end_nanos() <= profile.time_nanos;
        let columns = profile.cut(range);
        if profile.times.is_empty() && (has_no_length && self.is_relative || !columns.is_empty()) {
            self.whole.push(path.to_owned());
        } else {
            self.whole_types.extend(columns.into_iter().map(|it| profile.type_of(it).0.into()));
        }
    }

    pub fn report(self) {
        let others = match self.whole.len() {
            0 | 1 => String::new(),
            count => format!(", as were {} more", count - 1),
        };
        if let Some(first) = self.whole.first() {
            let first = super::file::name_of(first);
            eprintln!(
                "rootward: {first} has no times for its samples, so it was taken whole{others}"
            );
        }
        for name in self.whole_types {
            eprintln!("rootward: {} has no times, so it was taken whole", printable(&name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_ranges_as_people_type_them() {
        for (typed, from, to) in [
            ("1.5s..3s", 1500, Some(3000)),
            ("1.5..3", 1500, Some(3000)),
            (" 1M 30S .. ", 90_000, None),
            ("..500 ms", 0, Some(500)),
        ] {
            let [from, to] = [Some(from), to].map(|millis| millis.map(|it: i64| it * 1_000_000));
            assert_eq!(typed.parse(), Ok(TimeRange { from: from.unwrap(), to }), "{typed}");
        }
        for typed in ["", "3s", "3s..1s", "1..1", "-1..2", "1...2", "nan..", "1..1e30", "a..b"] {
            assert!(typed.parse::<TimeRange>().is_err(), "{typed}");
        }
    }
}
