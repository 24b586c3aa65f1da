//! The pods of this node, and those that were here lately, by their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use indexmap::IndexMap;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::pod::Pod;
use crate::limits::kubernetes::{CONTAINERS_OF_POD, DELETED_POD_AGE, NAME_BYTES, NAMES_WAIT, PODS};
use crate::profile::label::{CONTAINER, CONTAINER_ID, NAMESPACE, POD, POD_UID, WORKLOAD};
use crate::profile::{Label, LabelsId, Profile};

/// The watch writes to it, and the threads that name windows read it.
#[derive(Debug, Default)]
pub struct PodDirectory {
    state: Mutex<State>,
    changed: Condvar,
    pods: Gauge,
    is_connected: Gauge,
    failures: Counter,
}

#[derive(Debug, Default)]
struct State {
    by_uid: HashMap<String, Entry>,
    /// The pod and container ids of the last window that stayed without a name, as a sandbox's does.
    unnamed: BTreeSet<[String; 2]>,
    is_failing: bool,
}

#[derive(Debug, Default)]
struct Entry {
    labels: Vec<(String, String)>,
    /// Names by id, the newest last.
    containers: IndexMap<String, String>,
    /// When it was deleted, or sampled after that.
    deleted_at: Option<Instant>,
}

impl PodDirectory {
    pub fn register_metrics(&self, registry: &mut Registry) {
        let ours = registry.sub_registry_with_prefix("rootward_kubernetes");
        ours.register("pods", "Pods whose names are known", self.pods.clone());
        ours.register("connected", "Whether the API server is watched", self.is_connected.clone());
        ours.register("failures", "Requests to the API server that failed", self.failures.clone());
    }

    /// `chosen` gives the keys of pod labels by our names for them.
    pub(super) fn update(&self, pod: &Pod, chosen: &BTreeMap<String, String>, is_deleted: bool) {
        let mut state = self.state();
        if state.by_uid.len() >= PODS && !state.by_uid.contains_key(pod.uid()) {
            let deleted = state.by_uid.iter().filter_map(|(uid, it)| Some((it.deleted_at?, uid)));
            let Some(oldest) = deleted.min().map(|(_, uid)| uid.clone()) else { return };
            state.by_uid.remove(&oldest);
        }
        let entry = state.by_uid.entry(short(pod.uid())).or_default();
        let metadata = &pod.metadata;
        let ours =
            [(NAMESPACE, &*metadata.namespace), (POD, &metadata.name), (WORKLOAD, pod.workload())];
        let chosen =
            chosen.iter().filter_map(|(name, key)| Some((&**name, &**metadata.labels.get(key)?)));
        let labels = ours.into_iter().chain(chosen).filter(|(_, value)| !value.is_empty());
        entry.labels = labels.map(|(name, value)| (name.into(), short(value))).collect();
        for (id, name) in pod.containers() {
            entry.containers.shift_remove(id);
            entry.containers.insert(short(id), short(name));
        }
        entry.containers.drain(..entry.containers.len().saturating_sub(CONTAINERS_OF_POD));
        entry.deleted_at = is_deleted.then(Instant::now);
        self.pods.set(state.by_uid.len() as i64);
        self.changed.notify_all();
    }

    /// Before a new list, which brings back those that are still there.
    pub(super) fn mark_all_deleted(&self) {
        for entry in self.state().by_uid.values_mut() {
            entry.deleted_at.get_or_insert_with(Instant::now);
        }
    }

    pub(super) fn note_connected(&self) {
        self.is_connected.set(1);
        self.state().is_failing = false;
    }

    pub fn note_disconnected(&self) {
        self.is_connected.set(0);
    }

    pub(super) fn note_failure(&self) {
        self.note_disconnected();
        self.failures.inc();
        self.state().is_failing = true;
        self.changed.notify_all();
    }

    /// Before a closed window is labelled. The kubelet reports a container a second or so after its
    /// start, so this waits a moment for those that are new. It also forgets the pods that are long gone.
    pub fn prepare_for(&self, window: &Profile, interval: Duration) {
        let sets = BTreeSet::from_iter(window.samples.iter().map(|sample| sample.labels));
        let ids = sets.into_iter().map(|labels| ids_of(window, labels));
        let mut ids = BTreeSet::from_iter(ids.filter(|[pod, _]| !pod.is_empty()));
        let is_named = |state: &State, [pod, container]: &[String; 2]| {
            let entry = state.by_uid.get(pod);
            entry.is_some_and(|it| container.is_empty() || it.containers.contains_key(container))
        };
        let is_awaited = |state: &mut State| {
            !state.is_failing
                && ids.iter().any(|id| !is_named(state, id) && !state.unnamed.contains(id))
        };
        let waited =
            self.changed.wait_timeout_while(self.state(), NAMES_WAIT.min(interval / 2), is_awaited);
        let (mut state, now) = (waited.unwrap_or_else(PoisonError::into_inner).0, Instant::now());
        // A pod that is deleted by force runs on until its kubelet has stopped it.
        for [pod, _] in &ids {
            state
                .by_uid
                .get_mut(pod)
                .and_then(|it| it.deleted_at.as_mut())
                .into_iter()
                .for_each(|at| *at = now);
        }
        state
            .by_uid
            .retain(|_, it| it.deleted_at.is_none_or(|at| now < at + interval + DELETED_POD_AGE));
        self.pods.set(state.by_uid.len() as i64);
        ids.retain(|id| !is_named(&state, id));
        state.unnamed = ids;
    }

    /// The names of the pod and the container that samples with these labels are from.
    pub fn labels_for(&self, profile: &mut Profile, labels: LabelsId) -> Vec<Label> {
        let ([pod, container], state) = (ids_of(profile, labels), self.state());
        let Some(entry) = state.by_uid.get(&pod).filter(|_| !pod.is_empty()) else {
            return Vec::new();
        };
        let container = entry.containers.get(&container).map(|name| (CONTAINER, name));
        let names = entry.labels.iter().map(|(key, value)| (&**key, value)).chain(container);
        names.map(|(key, value)| profile.text_label(key, value)).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn ids_of(profile: &Profile, labels: LabelsId) -> [String; 2] {
    [POD_UID, CONTAINER_ID]
        .map(|key| profile.label_values(labels, key).next().unwrap_or_default().into())
}

fn short(text: &str) -> String {
    text[..text.floor_char_boundary(NAME_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn add(directory: &PodDirectory, uid: usize, container: usize, is_deleted: bool) {
        let status = json!({ "name": "app", "containerID": format!("cri-o://{container}") });
        let pod = json!({ "metadata": { "uid": uid.to_string() }, "status": { "containerStatuses": [status] } });
        directory.update(&serde_json::from_value(pod).unwrap(), &BTreeMap::new(), is_deleted);
    }

    #[test]
    fn a_deleted_pod_is_forgotten_after_a_while() {
        let directory = PodDirectory::default();
        (0..3).for_each(|uid| add(&directory, uid, 0, uid > 0));
        *directory.state().by_uid.get_mut("2").unwrap().deleted_at.as_mut().unwrap() -=
            DELETED_POD_AGE;
        directory.prepare_for(&Profile::default(), Duration::ZERO);
        assert!(BTreeSet::from_iter(directory.state().by_uid.keys()).into_iter().eq(["0", "1"]));
    }

    #[test]
    fn pods_and_restarts_without_end_take_bounded_memory() {
        let directory = PodDirectory::default();
        (0..CONTAINERS_OF_POD + 9).for_each(|container| add(&directory, 0, container, false));
        (1..PODS + 9).for_each(|uid| add(&directory, uid, 0, true));
        let state = directory.state();
        assert!(state.by_uid.len() == PODS && state.by_uid.contains_key(&PODS.to_string()));
        let containers = &state.by_uid["0"].containers;
        assert_eq!((containers.len(), &**containers.first().unwrap().0), (CONTAINERS_OF_POD, "9"));
    }
}
