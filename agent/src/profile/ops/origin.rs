//! The comments by which a profile says how it was taken. Stored files hold them: none may change.

use crate::profile::Profile;

/// The profile covers a stretch of time, so its cost means something only per second.
pub const AGENT_WINDOW: &str = "rootward: agent window";
/// The profile covers a command from start to exit.
pub const COMMAND_RUN: &str = "rootward: command run";
/// Followed by the number of runs that were merged into the profile.
pub(super) const MERGED_RUNS: &str = "rootward: merged runs: ";

impl Profile {
    pub fn has_comment(&self, text: &str) -> bool {
        self.comments.iter().any(|&comment| &self.strings[comment] == text)
    }

    pub fn add_comment(&mut self, text: &str) {
        let comment = self.strings.intern(text);
        self.comments.push(comment);
    }

    /// How many runs of a command the profile adds up.
    pub fn runs(&self) -> u32 {
        let count = |&comment| self.strings[comment].strip_prefix(MERGED_RUNS)?.parse().ok();
        self.comments.iter().find_map(count).unwrap_or(1).max(1)
    }
}
