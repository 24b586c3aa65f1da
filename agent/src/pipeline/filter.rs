//! Which processes are kept: the agent's `[[keep]]` and `[[drop]]` rules.

use std::collections::BTreeMap;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::labels::{LabelSources, ThreadContext, Value};
use crate::process::ProcessInfo;
use crate::profile::label::{self, Source};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub keep: Vec<Rule>,
    pub drop: Vec<Rule>,
}

/// It matches a process if all of its patterns do.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "BTreeMap<Key, Pattern>")]
pub struct Rule(BTreeMap<Key, Pattern>);

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Key(String);

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
struct Pattern(WildMatch);

/// The labels that a rule can look at.
fn keys() -> Vec<&'static str> {
    let usable = label::ALL.iter().filter(|it| it.source == Source::Process && !it.is_number);
    usable.map(|spec| spec.key).collect()
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        match keys().contains(&key.as_str()) {
            true => Ok(Self(key)),
            false => {
                Err(format!("unknown field `{key}`, expected one of `{}`", keys().join("`, `")))
            }
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let pattern = (!text.is_empty()).then(|| Self(WildMatch::new(&text)));
        pattern.ok_or("an empty pattern would match no process")
    }
}

impl TryFrom<BTreeMap<Key, Pattern>> for Rule {
    type Error = String;

    fn try_from(patterns: BTreeMap<Key, Pattern>) -> Result<Self, String> {
        let rule = (!patterns.is_empty()).then_some(Self(patterns));
        rule.ok_or_else(|| format!("a rule needs one of {}", keys().join(", ")))
    }
}

impl Rule {
    fn matches(&self, sources: LabelSources) -> bool {
        // `container_id = "*"` means any container, so a missing label matches no pattern.
        self.0.iter().all(|(Key(key), Pattern(pattern))| {
            matches!(sources.value(key), Value::Text(text) if !text.is_empty() && pattern.matches(&text))
        })
    }
}

impl Filter {
    pub fn uses(&self, key: &str) -> bool {
        self.keep.iter().chain(&self.drop).any(|rule| rule.0.contains_key(&Key(key.into())))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keep.is_empty() && self.drop.is_empty()
    }

    /// The order of rules never matters: `drop` wins, and no `keep` at all keeps everything.
    pub(super) fn admits(&self, process: &ProcessInfo, thread: &ThreadContext) -> bool {
        let sources = LabelSources { process, thread, stack: "" };
        let any = |rules: &[Rule]| rules.iter().any(|rule| rule.matches(sources));
        (self.keep.is_empty() || any(&self.keep)) && !any(&self.drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Placement;

    fn admits(keep: &[&str], drop: &[&str], name: &str, placement: Placement) -> bool {
        let rules = |tables: &[&str]| tables.iter().map(|it| toml::from_str(it).unwrap()).collect();
        let process = ProcessInfo { name: name.into(), placement, ..ProcessInfo::default() };
        Filter { keep: rules(keep), drop: rules(drop) }.admits(&process, &ThreadContext::default())
    }

    #[test]
    fn drop_wins_over_keep() {
        let (keep, drop) = (["process = 'php*'", "process = 'nginx'"], ["process = 'php-cl?'"]);
        let admitted = ["php-fpm", "nginx", "php-cli", "nginx2"]
            .map(|name| admits(&keep, &drop, name, Placement::default()));
        assert_eq!(admitted, [true, true, false, false]);
    }

    #[test]
    fn all_patterns_of_a_rule_must_match() {
        let drop = ["process = 'sh'\nsystemd_unit = 'cron.*'"];
        let in_cron = Placement { systemd_unit: "cron.service".into(), ..Placement::default() };
        assert!(admits(&[], &drop, "sh", Placement::default()));
        assert!(!admits(&[], &drop, "sh", in_cron));
    }

    #[test]
    fn a_star_does_not_match_a_missing_label() {
        let keep = ["container_id = '*'"];
        let contained = Placement { container_id: "4f1c".into(), ..Placement::default() };
        assert!(!admits(&keep, &[], "sshd", Placement::default()));
        assert!(admits(&keep, &[], "sshd", contained));
    }
}
