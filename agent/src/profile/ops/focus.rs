//! Choosing stacks by the functions in them.

use regex::Regex;

use super::frames::Frames;
use super::loss::Outcome;
use crate::profile::Profile;

#[derive(clap::Args, Clone, Default)]
pub struct StackFilter {
    /// Only stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    pub focus: Option<Regex>,
    /// Leave out stacks with a function that matches this regular expression
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
}

impl StackFilter {
    pub fn is_empty(&self) -> bool {
        self.focus.is_none() && self.ignore.is_none()
    }

    /// By stack. A lost sample may have been of any stack, so only its own name decides for it.
    pub fn outcomes(&self, profile: &Profile, frames: &Frames) -> Vec<Outcome> {
        let [focused, ignored] = [&self.focus, &self.ignore].map(|pattern| {
            pattern
                .as_ref()
                .map(|pattern| frames.stacks_with(profile, |name| pattern.is_match(name)))
        });
        let outcome = |(stack, is_lost): (usize, bool)| match [&focused, &ignored]
            .map(|matches| matches.as_ref().map(|matches| matches[stack]))
        {
            [_, Some(true)] => Outcome::Dropped,
            [Some(true), _] | [None, None] => Outcome::Kept,
            _ if is_lost => Outcome::Unknown,
            [Some(false), _] => Outcome::Dropped,
            [None, Some(false)] => Outcome::Kept,
        };
        profile.lost_stacks().into_iter().enumerate().map(outcome).collect()
    }
}
