//! A profile that the agent served over HTTP is a copy of windows in its history. It lists them in
//! comments, so that a sum can count each once.

use anyhow::{Result, ensure};
use foldhash::HashSet;

use super::origin::AGENT_WINDOW;
use crate::profile::Profile;

/// Starts the comment that holds a [`WindowKey`]. Stored files have it: it may not change.
const SERVED_WINDOW: &str = "rootward: served window: ";

/// A window's start, and the sum of its values, by which a selection from it is told from the whole.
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
    stored: HashSet<WindowKey>,
    served: HashSet<WindowKey>,
}

impl CountedWindows {
    /// Whether `profile` should be added. Fails if the sum has only a part of it.
    pub fn admit(&mut self, profile: &Profile) -> Result<bool> {
        if !profile.has_comment(AGENT_WINDOW) {
            return Ok(true);
        }
        let served = profile.served_windows();
        if served.is_empty() {
            let key = profile.window_key();
            self.stored.extend(key);
            return Ok(key.is_none_or(|key| !self.served.contains(&key)));
        }
        let is_counted = |key: &&WindowKey| self.stored.contains(key) || self.served.contains(key);
        let counted = served.iter().filter(is_counted).count();
        ensure!(
            counted == 0 || counted == served.len(),
            "the agent served it, and a part of its time is in the profiles before it: that would count twice"
        );
        self.served.extend(served);
        Ok(counted == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(start: i64, total: i64) -> Profile {
        let mut profile = Profile { time_nanos: start, values: vec![total], ..Profile::default() };
        profile.add_comment(AGENT_WINDOW);
        profile
    }

    fn served(starts: &[i64], total: i64) -> Profile {
        let mut profile = window(starts[0], total);
        starts.iter().for_each(|&start| profile.note_served(WindowKey(start, 10)));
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
    fn selections_from_one_served_profile_add_up() {
        assert_eq!(admitted([served(&[1, 2], 12), served(&[1, 2], 8)]), [Some(true); 2]);
    }
}
