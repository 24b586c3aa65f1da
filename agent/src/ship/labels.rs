//! The labels that an operator adds, and the choice of those that are pushed.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::kubernetes::PodDirectory;
use crate::limits::shipping::{LABEL_BYTES, PUSHED_LABELS, USER_LABELS};
use crate::profile::label::{
    self, BUILD_ID, CONTAINER_ID, EXE, HOST, PPID, PROCESS, SERVICE_NAME, SYSTEMD_UNIT, Source,
};
use crate::profile::{Label, LabelsId, Profile};

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct LabelName(String);

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && name.starts_with(|first: char| !first.is_ascii_digit())
            && !name.starts_with("__");
        if !is_plain || name.len() > LABEL_BYTES {
            Err("a label's name is letters, digits and `_`, and starts with no digit or `__`"
                .into())
        } else if label::sampled().any(|spec| spec.key == name && spec.is_reserved()) {
            Err(format!("the label `{name}` is set by the sampler: choose another name"))
        } else {
            Ok(Self(name))
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct LabelValue(String);

impl TryFrom<String> for LabelValue {
    type Error = String;

    fn try_from(value: String) -> Result<Self, String> {
        let fits = value.len() <= LABEL_BYTES;
        fits.then_some(Self(value))
            .ok_or(format!("a label's value has at most {LABEL_BYTES} bytes"))
    }
}

/// One of the sampler's labels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PushedLabel(&'static str);

impl std::str::FromStr for PushedLabel {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let keys: Vec<_> = label::sampled().map(|spec| spec.key).collect();
        let known = keys.iter().copied().find(|known| known.eq_ignore_ascii_case(name.trim()));
        known.map(Self).ok_or_else(|| format!("expected some of {}", keys.join(", ")))
    }
}

impl<'de> Deserialize<'de> for PushedLabel {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}

#[derive(Clone, Debug)]
pub struct Labeling {
    fixed: BTreeMap<LabelName, LabelValue>,
    pushed: Vec<String>,
    pods: Option<Arc<PodDirectory>>,
    /// The first of these labels that a sample has is its `service_name`.
    service_from: Vec<String>,
}

impl Labeling {
    /// A fixed label with an empty value is left out, which is how `host` is turned off.
    pub fn new(
        fixed: BTreeMap<LabelName, LabelValue>,
        pushed: Option<&[PushedLabel]>,
    ) -> Result<Self> {
        ensure!(fixed.len() <= USER_LABELS, "at most {USER_LABELS} labels can be added");
        let chosen = label::sampled().filter(|spec| match pushed {
            Some(listed) => listed.contains(&PushedLabel(spec.key)),
            None => spec.is_pushed_by_default,
        });
        let chosen = chosen.filter(|spec| !fixed.contains_key(&LabelName(spec.key.into())));
        let chosen = Vec::from_iter(chosen);
        // Without Kubernetes, those of pods take no room.
        let in_series = chosen.iter().filter(|spec| spec.source != Source::Pod && !spec.is_link());
        check_count(fixed.len() + in_series.count())?;
        let pushed = chosen.iter().map(|spec| spec.pushed_name().into()).collect();
        Ok(Self { fixed, pushed, pods: None, service_from: Vec::new() })
    }

    /// Adds the names of pods, and pushes `pod_labels` too.
    pub fn with_pods(mut self, pods: Arc<PodDirectory>, pod_labels: Vec<String>) -> Result<Self> {
        self.pushed.extend(pod_labels);
        let in_series = self.pushed.iter().filter(|name| !label::is_pushed_link(name));
        check_count(self.fixed.len() + in_series.count())?;
        Ok(Self { pods: Some(pods), ..self })
    }

    pub fn with_service_from(self, keys: Vec<String>) -> Result<Self> {
        let is_ours = |key: &String| {
            label::sampled().any(|it| it.key == key && it.source != Source::Sample && !it.is_number)
        };
        let is_chosen = |key: &String| key.starts_with("label_") && self.pushed.contains(key);
        ensure!(
            keys.iter().all(|key| is_ours(key) || is_chosen(key)),
            "`service_name_from` takes labels of a process or a pod, such as \"workload\", and the `label_…` of `pod_labels`"
        );
        Ok(Self { service_from: keys, ..self })
    }

    /// Adds `host`, unless the operator has set it.
    pub fn with_host(mut self) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        self.fixed.entry(LabelName(HOST.into())).or_insert(LabelValue(host));
        self
    }

    /// The names of the labels of `profile` that may leave the host.
    pub fn pushed_names(&self, profile: &Profile) -> Vec<String> {
        // If a label is empty, or newer than the profile, the sampler's value may still be there.
        let is_stamped = |name: &str, value: &str| {
            let has_value = |labels| profile.label_values(labels, name).eq([value]);
            label::sampled().all(|spec| spec.key != name)
                || profile.samples.iter().all(|sample| has_value(sample.labels))
        };
        let fixed = self.fixed.iter().map(|(name, value)| (name.0.as_str(), value.0.as_str()));
        let fixed = fixed.filter(|(name, value)| !value.is_empty() && is_stamped(name, value));
        let fixed = fixed.map(|(name, _)| name);
        self.pushed.iter().map(String::as_str).chain(fixed).map(str::to_owned).collect()
    }

    /// Gives samples the names of their pods, a chosen `service_name`, and the fixed labels. Of two
    /// with one key, the later holds.
    pub fn stamp(&self, profile: &mut Profile) {
        if let Some(pods) = &self.pods {
            add_labels(profile, |profile, labels| pods.labels_for(profile, labels));
        }
        if !self.service_from.is_empty() {
            add_labels(profile, |profile, labels| {
                let text = |key: &String| match &**key {
                    PROCESS => process_of(profile, labels),
                    key => text_of(profile, labels, key),
                };
                let name = self.service_from.iter().map(text).find(|name| !name.is_empty());
                name.map(|name| profile.text_label(SERVICE_NAME, &name)).into_iter().collect()
            });
        }
        let fixed = self.fixed.iter().filter(|(_, value)| !value.0.is_empty());
        let fixed: Vec<_> =
            fixed.map(|(name, value)| profile.text_label(&name.0, &value.0)).collect();
        if !fixed.is_empty() {
            add_labels(profile, |_, _| fixed.clone());
        }
    }
}

fn check_count(labels: usize) -> Result<()> {
    ensure!(
        labels <= PUSHED_LABELS,
        "at most {PUSHED_LABELS} labels can be pushed, the sampler's and yours together"
    );
    Ok(())
}

/// A new label takes the place of an old one with its key.
fn add_labels(profile: &mut Profile, new: impl Fn(&mut Profile, LabelsId) -> Vec<Label>) {
    relabel(profile, |profile, labels| {
        let new = new(profile, labels);
        let is_kept = |old: &&Label| new.iter().all(|new| new.key != old.key);
        profile.labels[labels].iter().filter(is_kept).chain(&new).copied().collect()
    });
}

/// Leaves each sample the labels called `names`, as text, and a `service_name`.
pub(super) fn keep_only(profile: &mut Profile, names: &[String], is_otlp: bool) {
    relabel(profile, |profile, labels| {
        let text = |name: &str| text_of(profile, labels, name);
        let mut kept: BTreeMap<_, _> = names
            .iter()
            .map(|name| (if is_otlp { name } else { key_of(name) }, text(key_of(name))))
            .collect();
        let process = process_of(profile, labels);
        kept.entry(PROCESS).and_modify(|name| name.clone_from(&process));
        kept.insert(SERVICE_NAME, service_of(profile, labels));
        // Receivers go by this attribute, so it comes with `process`, and kernel threads have it too.
        if is_otlp && kept.contains_key(PROCESS) {
            let exe = Some(text(EXE)).filter(|exe| !exe.is_empty() && !kept.contains_key(EXE));
            kept.insert("process.executable.name", exe.unwrap_or_else(|| process.clone()));
        }
        kept.retain(|_, value| !value.is_empty());
        let fitting = |value: &str| value.floor_char_boundary(LABEL_BYTES);
        kept.iter()
            .map(|(name, value)| profile.text_label(name, &value[..fitting(value)]))
            .collect()
    });
}

fn text_of(profile: &Profile, labels: LabelsId, key: &str) -> String {
    profile.label_values(labels, key).next().unwrap_or_default().into()
}

fn process_of(profile: &Profile, labels: LabelsId) -> String {
    let mut process = text_of(profile, labels, PROCESS);
    // Kernel threads have no executable, and names without end, such as `kworker/3:1-events`.
    // An operator's label may be called `exe`, so the parent, kthreadd, tells them too.
    let has = |key| profile.label(labels, key).is_some();
    let is_kernels = || !has(BUILD_ID) && (!has(EXE) || text_of(profile, labels, PPID) == "2");
    if let Some(slash @ 1..) = process.find('/').filter(|_| is_kernels()) {
        process.truncate(slash);
    }
    process
}

/// The `service_name` under which such samples are pushed.
pub fn service_of(profile: &Profile, labels: LabelsId) -> String {
    let [given, unit, container] =
        [SERVICE_NAME, SYSTEMD_UNIT, CONTAINER_ID].map(|key| text_of(profile, labels, key));
    if !given.is_empty() {
        return given;
    }
    service_name(&process_of(profile, labels), &unit, !container.is_empty()).into()
}

/// Gives every sample its `service_name`.
pub fn add_services(profile: &mut Profile) {
    add_labels(profile, |profile, labels| {
        vec![profile.text_label(SERVICE_NAME, &service_of(profile, labels))]
    });
}

fn key_of(pushed_name: &str) -> &str {
    label::find_pushed(pushed_name).map_or(pushed_name, |spec| spec.key)
}

/// The systemd service without its instance, else the process. A container's unit is its runtime's,
/// and `user@` holds all that a user runs, so neither says what the program is.
fn service_name<'a>(process: &'a str, unit: &'a str, in_container: bool) -> &'a str {
    let service = unit.strip_suffix(".service").and_then(|name| name.split('@').next());
    let service = service.filter(|&name| !in_container && name != "user");
    service.into_iter().chain([process]).find(|name| !name.is_empty()).unwrap_or("unknown_service")
}

/// Replaces each distinct set of labels.
pub(super) fn relabel(
    profile: &mut Profile,
    mut replace: impl FnMut(&mut Profile, LabelsId) -> Vec<Label>,
) {
    let mut replaced = foldhash::HashMap::default();
    for row in 0..profile.samples.len() {
        let old = profile.samples[row].labels;
        profile.samples[row].labels = *replaced.entry(old).or_insert_with(|| {
            let labels = replace(profile, old);
            profile.labels.intern(&labels)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_called_after_its_unit_unless_that_says_nothing() {
        for (process, unit, in_container, name) in [
            ("postmaster", "postgresql@15-main.service", false, "postgresql"),
            ("php-fpm8", "php.service", false, "php"),
            ("vim", "session-4.scope", false, "vim"),
            ("firefox", "user@1000.service", false, "firefox"),
            ("redis", "containerd.service", true, "redis"),
            ("", ".service", false, "unknown_service"),
        ] {
            assert_eq!(service_name(process, unit, in_container), name);
        }
    }

    fn labelled(labels: &[(&str, &str)]) -> Profile {
        let mut profile = crate::format::folded::read(b"main 1").unwrap();
        relabel(&mut profile, |profile, _| {
            labels.iter().map(|(key, text)| profile.text_label(key, text)).collect()
        });
        profile
    }

    fn fixing(keys: &[&str], value: &str) -> Labeling {
        let fixed = keys.iter().map(|&key| (LabelName(key.into()), LabelValue(value.into())));
        Labeling::new(fixed.collect(), None).unwrap()
    }

    /// The labels that are pushed by `labeling`, of a sample that `earlier` has stamped.
    fn pushed(earlier: &Labeling, labeling: &Labeling, is_otlp: bool) -> String {
        let mut profile =
            labelled(&[(PROCESS, "MainThread"), (EXE, "node"), (label::COMMAND, "secret")]);
        earlier.stamp(&mut profile);
        let names = labeling.pushed_names(&profile);
        keep_only(&mut profile, &names, is_otlp);
        let text =
            |it: &Label| format!("{}={}", &profile.strings[it.key], &profile.strings[it.text]);
        let labels = profile.labels[profile.samples[0].labels].iter().map(text);
        labels.filter(|it| !it.ends_with("=MainThread")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn an_empty_or_a_new_label_does_not_push_the_value_that_it_replaces() {
        let [empty, set] = ["", "mine"].map(|value| fixing(&["exe", "command"], value));
        assert_eq!(pushed(&empty, &empty, false), "");
        assert_eq!(pushed(&fixing(&[], ""), &set, false), "");
    }

    #[test]
    fn only_a_kernel_thread_loses_the_end_of_its_name() {
        let name = |labels: &[_]| {
            let profile = labelled(labels);
            process_of(&profile, profile.samples[0].labels)
        };
        assert_eq!(name(&[(PROCESS, "kworker/3:1")]), "kworker");
        assert_eq!(name(&[(PROCESS, "kworker/3:1"), (EXE, "mine"), (PPID, "2")]), "kworker");
        assert_eq!(name(&[(PROCESS, "io/worker"), (EXE, "app"), (PPID, "1")]), "io/worker");
    }

    #[test]
    fn an_operators_label_takes_the_place_of_a_new_one_of_ours() {
        let sent = |fixed: &[&str], is_otlp| {
            pushed(&fixing(fixed, "mine"), &fixing(fixed, "mine"), is_otlp)
        };
        assert_eq!(sent(&[], false), "exe=node");
        assert_eq!(sent(&[], true), "process.executable.name=node");
        for is_otlp in [false, true] {
            assert_eq!(sent(&["exe", "command"], is_otlp), "command=mine exe=mine");
        }
        assert!(LabelName::try_from("ppid".to_owned()).is_ok());
    }

    #[test]
    fn names_that_a_collector_would_refuse_are_refused_here() {
        for name in ["", "1a", "a.b", "a-b", "__name__", "é", "pid"] {
            assert!(LabelName::try_from(name.to_owned()).is_err(), "{name}");
        }
    }
}
