//! Choosing and grouping samples by their labels.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use wildmatch::WildMatch;

use super::loss::Outcome;
use crate::profile::label::{self, Source};
use crate::profile::{Id, Label, LabelsId, Profile, Sample, StringId};

/// How many labels or values a message lists.
const EXAMPLES: usize = 16;

/// `KEY=VALUE` or `KEY!=VALUE`. The value may hold `*` and `?`; a missing label has the empty value.
#[derive(Clone, Debug)]
pub struct Condition {
    pub key: String,
    pattern: WildMatch,
    excludes: bool,
    /// Whether it has no say on lost samples.
    spares_loss: bool,
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text.split_once('=').unwrap_or_default();
        let (key, excludes) = key.strip_suffix('!').map_or((key, false), |key| (key, true));
        match key.trim() {
            "" => Err("expected KEY=VALUE, such as process=nginx"),
            key => Ok(Self {
                key: key.to_owned(),
                pattern: WildMatch::new(value),
                excludes,
                spares_loss: false,
            }),
        }
    }
}

impl Condition {
    /// For a comparison, in which a lost sample stands for one with any value of `stack`.
    pub fn sparing_loss(self) -> Self {
        Self { spares_loss: self.key == label::STACK, ..self }
    }

    /// Whether the labels of a lost sample tell if it meets the condition.
    fn decides_loss(&self, profile: &Profile, labels: LabelsId) -> bool {
        let has = |key| profile.label(labels, key).is_some();
        !self.spares_loss
            && (has(&self.key)
                || has(label::PROCESS) && process_labels().any(|key| key == self.key))
    }

    fn matches(&self, profile: &Profile, labels: LabelsId) -> bool {
        let mut values = profile.label_values(labels, &self.key).peekable();
        match values.peek() {
            None => self.pattern.matches(""),
            Some(_) => values.any(|value| self.pattern.matches(&value)),
        }
    }
}

impl Outcome {
    /// For an ordinary sample with these labels, and for a lost one.
    fn of(conditions: &[Condition], profile: &Profile, labels: LabelsId) -> [Self; 2] {
        let is_offered = |key: &str| {
            let mut wanted = conditions.iter().filter(|each| !each.excludes && each.key == key);
            wanted.any(|each| each.matches(profile, labels))
        };
        let mut outcomes = [Self::Kept; 2];
        for condition in conditions {
            let holds = match condition.excludes {
                true => !condition.matches(profile, labels),
                false => is_offered(&condition.key),
            };
            match (holds, condition.decides_loss(profile, labels)) {
                (true, true) => {}
                (false, true) => return [Self::Dropped; 2],
                (true, false) => outcomes[1] = Self::Unknown,
                (false, false) => outcomes = [Self::Dropped, Self::Unknown],
            }
        }
        outcomes
    }
}

/// Where a lost sample's process is known, it has all of these that the process has.
pub fn process_labels() -> impl Iterator<Item = &'static str> {
    label::ALL
        .iter()
        .filter(|spec| matches!(spec.source, Source::Process | Source::Pod))
        .map(|spec| spec.key)
}

/// Keeps the samples that have, for every key, one of the values asked for and none of those excluded.
/// Lost samples that lack the label to tell by are kept too, and marked.
pub struct LabelFilter<'a> {
    conditions: &'a [Condition],
    has_matched: bool,
    /// What there was to choose from, in case nothing matches.
    keys: BTreeSet<String>,
    values: BTreeSet<String>,
}

impl<'a> LabelFilter<'a> {
    pub fn new(conditions: &'a [Condition]) -> Self {
        let (keys, values) = Default::default();
        Self { conditions, has_matched: conditions.is_empty(), keys, values }
    }

    pub fn apply(&mut self, profile: &mut Profile) {
        if self.conditions.is_empty() {
            return;
        }
        let outcome = |(id, _)| Outcome::of(self.conditions, profile, id);
        let outcomes: Vec<_> = profile.labels.iter().map(outcome).collect();
        let is_lost = profile.lost_stacks();
        let outcome = |sample: Sample| {
            outcomes[sample.labels.index()][usize::from(is_lost[sample.stack.index()])]
        };
        profile.retain_samples(|sample, _| outcome(sample) != Outcome::Dropped);
        let is_unknown = |&row: &usize| outcome(profile.samples[row]) == Outcome::Unknown;
        let unknown: Vec<_> = (0..profile.samples.len()).filter(is_unknown).collect();
        self.has_matched |= unknown.len() < profile.samples.len();
        profile.mark_unattributed(unknown);
        if !self.has_matched {
            self.note_choices(profile);
        }
    }

    /// Fails if no sample of any profile was kept.
    pub fn finish(self) -> Result<()> {
        let list = |texts: BTreeSet<String>| Vec::from_iter(texts).join(", ");
        match (self.has_matched, self.keys.is_empty(), self.values.is_empty()) {
            (true, ..) => Ok(()),
            (_, true, _) => bail!("no sample matches --where: the samples have no labels"),
            (_, _, true) => bail!("no sample matches --where: the labels are {}", list(self.keys)),
            _ => bail!("no sample matches --where: there are {}", list(self.values)),
        }
    }

    fn note_choices(&mut self, profile: &Profile) {
        for label in profile.labels.iter().flat_map(|(_, labels)| labels) {
            let key = &profile.strings[label.key];
            if self.keys.len() < EXAMPLES {
                self.keys.insert(key.escape_debug().to_string());
            }
            if self.values.len() < EXAMPLES && self.conditions.iter().any(|each| each.key == key) {
                let pair = format!("{key}={}", profile.label_text(label));
                self.values.insert(pair.escape_debug().to_string());
            }
        }
    }
}

/// Fails, and says what there is, if one of `asked` is not among the labels of `profiles`.
pub fn check_labels_exist(asked: &[String], profiles: &[&Profile]) -> Result<()> {
    let keys: BTreeSet<_> = profiles.iter().flat_map(|profile| profile.label_keys()).collect();
    let known: Vec<_> = keys.iter().map(|key| key.escape_debug().to_string()).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    for key in asked {
        ensure!(keys.contains(key.as_str()), "no label {key:?}: the profile has {known}");
    }
    Ok(())
}

impl Profile {
    pub(super) fn has_label(&self, key: &str) -> bool {
        self.strings.find(key).is_some()
            && self.labels.iter().any(|(labels, _)| self.label(labels, key).is_some())
    }

    /// Gives every sample this value of a label, or takes the label away.
    pub fn set_label(&mut self, key: &str, text: Option<&str>) {
        let new = text.map(|text| self.text_label(key, text));
        let (key, old) = (self.strings.find(key), std::mem::take(&mut self.labels));
        let relabel = |(_, labels): (_, &[Label])| {
            let others = labels.iter().copied().filter(|label| Some(label.key) != key);
            self.labels.intern(&others.chain(new).collect::<Vec<_>>())
        };
        let ids: Vec<_> = old.iter().map(relabel).collect();
        for labels in self.samples.iter_mut().flat_map(Sample::labels_mut) {
            *labels = ids[labels.index()];
        }
    }

    pub fn label_text(&self, label: &Label) -> Cow<'_, str> {
        match label.text == StringId::default() {
            true => label.number.to_string().into(),
            false => self.strings[label.text].into(),
        }
    }

    /// pprof lets a sample have several values for one key.
    pub fn label_values(&self, labels: LabelsId, key: &str) -> impl Iterator<Item = Cow<'_, str>> {
        let has_key = move |label: &&Label| self.strings.bytes(label.key) == key.as_bytes();
        self.labels[labels].iter().filter(has_key).map(|label| self.label_text(label))
    }

    fn label_keys(&self) -> BTreeSet<&str> {
        let labels = self.labels.iter().flat_map(|(_, labels)| labels);
        labels.map(|label| &self.strings[label.key]).collect()
    }
}
