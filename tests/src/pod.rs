//! A pod without a kubelet.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{Cgroup, CommandExt as _, Deployment, Running, Workload, wait_until};

/// The cgroups that a kubelet makes for a pod with one container.
pub struct Pod {
    pub container: Cgroup,
    _pod: Cgroup,
    pub uid: String,
    pub container_id: String,
}

impl Pod {
    pub fn with_uid(deployment: &Deployment, uid: &str) -> Self {
        let container_id = format!("{:064x}", fastrand::u128(..));
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        let pod = deployment.cgroup.child(&slice);
        let container = pod.child(&format!("cri-containerd-{container_id}.scope"));
        Self { container, _pod: pod, uid: uid.into(), container_id }
    }

    pub fn new(deployment: &Deployment) -> Self {
        Self::with_uid(
            deployment,
            &format!("{:08x}-0000-4000-8000-000000000000", fastrand::u32(..)),
        )
    }

    pub fn run(&self) -> Running {
        self.container.command(Workload::new("pulse.c").build()).start()
    }

    /// As the API server has it, if it belongs to the Deployment `workload`.
    pub fn object(&self, workload: &str) -> Value {
        json!({
            "metadata": {
                "name": format!("{workload}-5d8f7-x2x9z"), "namespace": "shop", "uid": self.uid,
                "labels": { "pod-template-hash": "5d8f7", "app.kubernetes.io/version": "1.2", "team": "a" },
                "ownerReferences": [{ "kind": "ReplicaSet", "name": format!("{workload}-5d8f7"), "controller": true }],
            },
            "status": {
                "containerStatuses": [{ "name": "app", "containerID": format!("containerd://{}", self.container_id) }],
            },
        })
    }

    /// The distinct values of `keys` among its stored samples, with spaces between.
    pub fn names(&self, deployment: &Deployment, keys: &[&str]) -> BTreeSet<String> {
        let samples = deployment.history().flat_map(|window| window.samples);
        let ours = samples.filter(|sample| sample.label("pod_uid") == self.uid);
        ours.map(|it| Vec::from_iter(keys.iter().map(|key| it.label(key))).join(" ")).collect()
    }

    #[track_caller]
    pub fn wait_for_workload(&self, deployment: &Deployment, name: &str) {
        let is_named = || self.names(deployment, &["workload"]).contains(name);
        wait_until(&format!("a sample of the workload {name:?}"), is_named);
    }
}
