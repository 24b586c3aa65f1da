//! The comments by which a profile says how it was taken. Stored files hold them: none may change.

use jiff::{SignedDuration, Timestamp};

use crate::profile::Profile;

/// The profile covers a stretch of time, so its cost means something only per second.
pub const AGENT_WINDOW: &str = "rootward: agent window";
/// The profile covers a command from start to exit.
pub const COMMAND_RUN: &str = "rootward: command run";
/// Followed by the number of runs that were merged into the profile.
pub(super) const MERGED_RUNS: &str = "rootward: merged runs: ";
/// Followed by the end of a merge, in nanoseconds since the epoch, where its parts do not lie end to end.
pub(super) const END: &str = "rootward: end: ";
/// The profile is one less another.
pub(super) const DIFFERENCE: &str = "rootward: difference";

pub fn timestamp(nanos: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(nanos)
}

impl Profile {
    pub fn end_nanos(&self) -> i64 {
        let stored = self.comments_after(END).find_map(|nanos| nanos.parse().ok());
        stored.unwrap_or(self.time_nanos.saturating_add(self.duration_nanos))
    }

    pub fn has_comment(&self, text: &str) -> bool {
        self.comments.iter().any(|&comment| &self.strings[comment] == text)
    }

    pub fn add_comment(&mut self, text: &str) {
        let comment = self.strings.intern(text);
        self.comments.push(comment);
    }

    /// The rest of each comment that starts with `prefix`.
    pub fn comments_after(&self, prefix: &str) -> impl Iterator<Item = &str> {
        self.comments.iter().filter_map(move |&comment| self.strings[comment].strip_prefix(prefix))
    }

    pub(super) fn remove_comments(&mut self, prefix: &str) {
        self.comments.retain(|&comment| !self.strings[comment].starts_with(prefix));
    }

    /// How many runs of a command the profile adds up.
    pub fn runs(&self) -> u32 {
        self.comments_after(MERGED_RUNS).find_map(|count| count.parse().ok()).unwrap_or(1).max(1)
    }
}
