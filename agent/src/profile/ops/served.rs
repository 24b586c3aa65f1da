//! A profile that the agent served over HTTP is a copy of parts of windows in its history. It lists
//! the parts and the windows in comments, so that a sum can count each sample once.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use foldhash::HashSet;

use super::origin::AGENT_WINDOW;
use crate::profile::{Profile, label};

/// Starts the comment that holds a [`WindowKey`]. Stored files have it: it may not change.
const SERVED_WINDOW: &str = "rootward: served window: ";

/// Starts the comment that holds a [`WindowId`]. Likewise.
const PART_OF_WINDOW: &str = "rootward: part of window: ";

/// A window and its checkpoints give its start by two readings of the clocks.
const START_TOLERANCE_NANOS: i64 = 1_000_000;

/// A window's host and start.
type WindowId = (String, i64);

/// A part's start, and the sum of its values, by which a selection from it is told from the whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WindowKey(i64, i64);

impl Profile {
    /// None if it has no samples to count twice.
    pub fn window_key(&self) -> Option<WindowKey> {
        let total = self.values.iter().fold(0, |sum: i64, &value| sum.wrapping_add(value));
        (total != 0).then_some(WindowKey(self.time_nanos, total))
    }

    pub fn note_served(&mut self, WindowKey(start, total): WindowKey) {
        self.add_comment(&format!("{SERVED_WINDOW}{start} {total}"));
    }

    /// Notes that it was cut from the window that began at `start`.
    pub fn note_part_of(&mut self, start: i64) {
        if self.window_key().is_some() {
            self.add_comment(&format!("{PART_OF_WINDOW}{start} {}", self.host()));
        }
    }

    fn windows_cut_from(&self) -> Vec<WindowId> {
        let parse = |text: &str| {
            let (start, host) = text.split_once(' ')?;
            Some((host.to_owned(), start.parse().ok()?))
        };
        self.comments_after(PART_OF_WINDOW).filter_map(parse).collect()
    }

    fn host(&self) -> String {
        let mut hosts = self.samples.iter().filter_map(|it| self.label(it.labels, label::HOST));
        hosts.next().map(|host| self.strings[host.text].to_owned()).unwrap_or_default()
    }

    /// Empty unless the profile is still just their sum.
    fn served_windows(&self) -> Vec<WindowKey> {
        let parse = |text: &str| {
            let (start, total) = text.split_once(' ')?;
            Some(WindowKey(start.parse().ok()?, total.parse().ok()?))
        };
        let keys: Vec<_> = self.comments_after(SERVED_WINDOW).filter_map(parse).collect();
        let total = keys.iter().fold(0, |sum: i64, key| sum.wrapping_add(key.1));
        if self.window_key().is_some_and(|whole| whole.1 == total) { keys } else { Vec::new() }
    }
}

/// The agent's windows that a sum has so far.
#[derive(Default)]
pub struct CountedWindows {
    stored: BTreeSet<WindowId>,
    served: HashSet<WindowKey>,
    /// The windows that those were cut from.
    served_from: BTreeSet<WindowId>,
}

impl CountedWindows {
    /// Whether `profile` should be added. Fails if the sum has only a part of it, so a history is best
    /// given before what was served from it.
    pub fn admit(&mut self, profile: &Profile) -> Result<bool> {
        if !profile.has_comment(AGENT_WINDOW) {
            return Ok(true);
        }
        let (parts, windows) = (profile.served_windows(), profile.windows_cut_from());
        if parts.is_empty() {
            let Some(key) = profile.window_key().filter(|_| windows.is_empty()) else {
                return Ok(true);
            };
            let (id, is_served) =
                ((profile.host(), profile.time_nanos), self.served.contains(&key));
            ensure!(
                is_served || !has(&self.served_from, &id),
                "a part of its time is in a profile before it that the agent served: that would count twice"
            );
            self.stored.insert(id);
            return Ok(!is_served);
        }
        let stored = windows.iter().filter(|id| has(&self.stored, id)).count();
        let served = parts.iter().filter(|key| self.served.contains(key)).count();
        if served == parts.len() || (stored > 0 && stored == windows.len()) {
            return Ok(false);
        }
        ensure!(
            stored + served == 0,
            "the agent served it, and a part of its time is in the profiles before it: that would count twice"
        );
        self.served.extend(parts);
        self.served_from.extend(windows);
        Ok(true)
    }
}

fn has(windows: &BTreeSet<WindowId>, (host, start): &WindowId) -> bool {
    let [first, last] =
        [-1, 1].map(|side| (host.clone(), start.saturating_add(side * START_TOLERANCE_NANOS)));
    windows.range(first..=last).next().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    fn window(second: i64, total: i64) -> Profile {
        let start = second * SECOND;
        let mut profile = Profile { time_nanos: start, values: vec![total], ..Profile::default() };
        profile.add_comment(AGENT_WINDOW);
        profile
    }

    fn served(starts: &[i64], total: i64) -> Profile {
        let mut profile = window(starts[0], total);
        for start in starts {
            profile.note_served(WindowKey(start * SECOND, 10));
            profile.note_part_of(start * SECOND);
        }
        profile
    }

    fn admitted<const N: usize>(profiles: [Profile; N]) -> [Option<bool>; N] {
        let mut counted = CountedWindows::default();
        profiles.map(|profile| counted.admit(&profile).ok())
    }

    #[test]
    fn a_window_counts_once_in_either_order_and_a_partial_overlap_is_refused() {
        assert_eq!(
            admitted([served(&[1, 2], 20), window(2, 10), window(3, 10)]),
            [true, false, true].map(Some)
        );
        assert_eq!(
            admitted([window(1, 10), window(2, 10), served(&[1, 2], 20)]),
            [true, true, false].map(Some)
        );
        assert_eq!(admitted([served(&[1, 2], 20), served(&[2, 3], 20)]), [Some(true), None]);
    }

    #[test]
    fn a_part_is_left_out_after_its_window_which_is_refused_after_the_part() {
        assert_eq!(admitted([window(1, 50), served(&[1], 10)]), [true, false].map(Some));
        assert_eq!(admitted([served(&[1], 10), window(1, 50)]), [Some(true), None]);
        assert_eq!(admitted([window(1, 50), served(&[1, 2], 20)]), [Some(true), None]);
    }

    #[test]
    fn selections_from_one_served_profile_add_up() {
        assert_eq!(admitted([served(&[1, 2], 12), served(&[1, 2], 8)]), [Some(true); 2]);
    }
}
