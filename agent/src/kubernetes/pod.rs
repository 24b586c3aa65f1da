//! The API server's objects, as far as we read them, and the names that follow from them.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::Deserialize;

/// How long after its time a CronJob's job may still make a pod.
const JOB_AGE_MINUTES: i64 = 31 * 24 * 60;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    uid: String,
    creation_timestamp: Option<String>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    /// On the mirror of a static pod: the id by which the kubelet knows it.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
    last_state: LastState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LastState {
    terminated: Terminated,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: String,
}

impl Pod {
    /// The one in its cgroup's name.
    pub fn uid(&self) -> &str {
        // Any author can write this annotation. A static pod's is a hash, and no other pod's UID.
        let is_hash = |uid: &&String| uid.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.metadata.annotations.mirror.as_ref().filter(is_hash).unwrap_or(&self.metadata.uid)
    }

    /// The id and the name of each container, and of the one that it ran as before a restart.
    pub fn containers(&self) -> impl Iterator<Item = (&str, &str)> {
        let PodStatus { container_statuses, init_container_statuses, ephemeral_container_statuses } =
            &self.status;
        let all = [init_container_statuses, container_statuses, ephemeral_container_statuses];
        let ids = all
            .into_iter()
            .flatten()
            .flat_map(|it| [(&it.last_state.terminated.id, it), (&it.id, it)]);
        ids.filter_map(|(id, container)| Some((id.split_once("://")?.1, &*container.name)))
    }

    /// What the operator made, of which this pod is one instance. Controllers name what they make after
    /// themselves, so this needs no right to read ReplicaSets or Jobs.
    pub fn workload(&self) -> &str {
        let Metadata { name, labels, owner_references: owners, .. } = &self.metadata;
        let Some(owner) = owners.iter().find(|it| it.controller).or(owners.first()) else {
            return name;
        };
        let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
        let is_template_hash =
            |key| labels.get(key).is_some_and(|hash| hash == suffix && !stem.is_empty());
        match &*owner.kind {
            "ReplicaSet"
                if ["pod-template-hash", "rollouts-pod-template-hash"]
                    .into_iter()
                    .any(is_template_hash) =>
            {
                stem
            }
            "Job" if self.was_scheduled_at(suffix) => stem,
            "Node" => name.strip_suffix(&format!("-{}", owner.name)).unwrap_or(name),
            _ => &owner.name,
        }
    }

    /// A CronJob ends a job's name with its time, in minutes since 1970. A date, as in
    /// `backup-20260101`, is no such time.
    fn was_scheduled_at(&self, suffix: &str) -> bool {
        let created = self.metadata.creation_timestamp.as_ref().and_then(|it| it.parse().ok());
        let created = created.unwrap_or_else(Timestamp::now).as_second() / 60;
        suffix
            .parse()
            .is_ok_and(|minute: i64| (created - JOB_AGE_MINUTES..created + 60).contains(&minute))
    }
}

/// A refusal, as an answer or in a watch.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let advice = match self.code {
            401 => ": check the token",
            403 => ": the agent needs the right to list and watch pods",
            _ => "",
        };
        write!(out, "status {}{advice} ({})", self.code, self.message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_workload_is_what_the_operator_made() {
        for (kind, owner, workload) in [
            ("ReplicaSet", "web-shop-7d4b9c6f5", "web-shop"),
            ("ReplicaSet", "made-by-hand", "made-by-hand"),
            ("StatefulSet", "db-2", "db-2"),
            ("DaemonSet", "log-shipper", "log-shipper"),
            ("Job", "report-29453760", "report"),
            ("Job", "backup-20260101", "backup-20260101"),
            ("Job", "migrate-7", "migrate-7"),
            ("Node", "node-1", "etcd"),
        ] {
            let metadata = json!({
                "name": "etcd-node-1",
                "creationTimestamp": "2026-01-01T00:00:02Z",
                "labels": { "pod-template-hash": "7d4b9c6f5" },
                "ownerReferences": [{ "name": "other" }, { "kind": kind, "name": owner, "controller": true }],
            });
            let pod: Pod = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
            assert_eq!(pod.workload(), workload);
        }
    }

    #[test]
    fn a_static_pod_has_the_id_of_its_cgroup_and_no_pod_takes_an_ordinary_ones() {
        for (mirror, uid) in [("b", "b"), ("0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0", "a")] {
            let metadata =
                json!({ "uid": "a", "annotations": { "kubernetes.io/config.mirror": mirror } });
            let pod: Pod = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
            assert_eq!(pod.uid(), uid);
        }
    }
}
