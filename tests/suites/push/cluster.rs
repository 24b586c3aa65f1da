//! The chart and the agent against a real control plane on loopback: `cargo xtask matrix kubernetes`.
//! There is no kubelet, so the test makes each pod's cgroups, and reports its container.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rootward_tests::{
    Agent, CommandExt, Deployment, Pod, Running, repository, rootward_path, spare_address,
};
use serde_json::{Value, json};

use crate::stand_in::Collector;

const NODE: &str = "node-1";
const ADMIN_TOKEN: &str = "the-administrators-token";

struct Cluster {
    programs: PathBuf,
    folder: PathBuf,
    etcd: String,
    port: u16,
}

impl Cluster {
    /// Its programs read no configuration and no proxy of the developer's.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(self.programs.join(words.next().unwrap()));
        command.args(words).current_dir(&self.folder).env_clear().env("HOME", &self.folder);
        command.env("KUBECONFIG", self.folder.join("kubeconfig"));
        command
    }

    fn start(deployment: &Deployment) -> (Self, [Running; 3]) {
        let programs =
            env::var_os("ROOTWARD_TEST_KUBERNETES").expect("run `cargo xtask matrix kubernetes`");
        let [etcd, peer] = [(); 2].map(|()| format!("http://{}", spare_address()));
        let port = spare_address().port();
        let cluster = Self { programs: programs.into(), folder: deployment.path(""), etcd, port };
        let server = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": "certs/apiserver.crt" });
        let kubeconfig = json!({
            "clusters": [{ "name": "test", "cluster": server }],
            "users": [{ "name": "test", "user": { "token": ADMIN_TOKEN } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
            "current-context": "test",
        });
        deployment.write("kubeconfig", kubeconfig.to_string());
        deployment.write("tokens", format!("{ADMIN_TOKEN},admin,admin,system:masters"));
        Command::new("openssl").args(["genrsa", "-out"]).arg(deployment.path("key")).succeeds();
        let etcd = cluster.command(&format!(
            "etcd --data-dir=etcd --listen-client-urls={0} --advertise-client-urls={0} --listen-peer-urls={peer}
            --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
            cluster.etcd
        )).start();
        let api_server = cluster.start_api_server();
        let controllers = cluster.command(
            "kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
            --controllers=deployment,replicaset,statefulset,daemonset,job,cronjob,serviceaccount",
        ).start();
        (cluster, [controllers, api_server, etcd])
    }

    fn start_api_server(&self) -> Running {
        let Self { etcd, port, .. } = self;
        let server = self.command(&format!(
            "kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={port} --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens
            --authorization-mode=RBAC --allow-privileged --service-account-issuer=https://127.0.0.1:{port}
            --service-account-key-file=key --service-account-signing-key-file=key"
        )).start();
        eventually("the API server", || {
            assert!(server.status().is_none(), "{}", server.stderr());
            self.command("kubectl get --raw /readyz").finish().status.success().then_some(())
        });
        server
    }

    fn run(&self, line: &str) -> String {
        self.command(line).succeeds().stdout
    }

    fn create(&self, object: &Value) {
        fs::write(self.folder.join("object.json"), object.to_string()).unwrap();
        self.run("kubectl create --validate=false -f object.json");
    }

    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.run(&format!("kubectl get -o json {what}"))).unwrap()
    }

    /// Does what the scheduler and the kubelet would for the workload's first pod. Gives its name too.
    fn start_pod(&self, deployment: &Deployment, namespace: &str, workload: &str) -> (Pod, String) {
        let object = eventually(&format!("a pod of {workload}"), || {
            let selector = format!("pods -n {namespace} -l app.kubernetes.io/name={workload}");
            self.get(&selector)["items"].get(0).cloned()
        });
        let [name, uid] = ["name", "uid"].map(|key| object["metadata"][key].as_str().unwrap());
        let (metadata, target) =
            (json!({ "name": name, "namespace": namespace }), json!({ "name": NODE }));
        self.create(&json!({ "apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target }));
        let pod = Pod::with_uid(deployment, uid);
        let id = format!("containerd://{}", pod.container_id);
        let container =
            json!({ "name": object["spec"]["containers"][0]["name"], "containerID": id });
        let patch = json!({ "status": { "containerStatuses": [container] } });
        self.run(&format!(
            "kubectl patch pod {name} -n {namespace} --subresource=status -p {patch}"
        ));
        (pod, name.into())
    }

    fn create_workload(&self, api: &str, kind: &str, name: &str) {
        let labels = json!({ "app.kubernetes.io/name": name });
        let policy = if api == "batch/v1" { "Never" } else { "Always" };
        let pod = json!({ "restartPolicy": policy, "containers": [{ "name": "app", "image": "localhost/app" }] });
        let template = json!({ "metadata": { "labels": labels }, "spec": pod });
        let spec = match kind {
            "CronJob" => {
                json!({ "schedule": "* * * * *", "jobTemplate": { "spec": { "template": template } } })
            }
            _ => json!({ "selector": { "matchLabels": labels }, "template": template }),
        };
        self.create(
            &json!({ "apiVersion": api, "kind": kind, "metadata": { "name": name }, "spec": spec }),
        );
    }

    /// With the chart's configuration, and its account's credentials where a pod has them.
    fn start_agent(&self, deployment: &Deployment) -> Agent {
        let config = self.get("configmap rootward -n profiling");
        deployment.configure(config["data"]["agent.toml"].as_str().unwrap());
        deployment.write("token", self.run("kubectl create token rootward -n profiling"));
        let script = r#"set -e; mount -t tmpfs tmpfs /var/run; account=/var/run/secrets/kubernetes.io/serviceaccount
            mkdir -p $account; cp token $account; cp certs/apiserver.crt $account/ca.crt; exec "$@""#;
        let mut isolated = Command::new("unshare");
        isolated.args(["--mount", "sh", "-c", script, "sh"]).arg(rootward_path());
        let mut agent = deployment.aim(isolated);
        agent.envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("ROOTWARD_KUBERNETES_NODE", NODE)]);
        Agent::start(agent.env("KUBERNETES_SERVICE_PORT", self.port.to_string()))
    }
}

/// A control plane takes its time, and a CronJob up to a minute.
fn eventually<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(180), "timed out waiting for {what}");
        thread::sleep(Duration::from_secs(1));
    }
}

fn install_chart(cluster: &Cluster, chart: &Path, collector: &Collector) {
    let values = json!({
        "image": { "repository": "localhost/rootward" },
        "push": [{ "kind": "pyroscope", "url": collector.url(), "headers": { "X-Team": "a" } }],
        "samplePodLabels": ["app.kubernetes.io/name"],
        "config": "frequency = 499\ninterval = '1s'\n[labels]\ncluster = 'test'",
        "secretName": "credentials",
        "http": { "tokenKey": "http-token" },
    });
    fs::write(cluster.folder.join("values.json"), values.to_string()).unwrap();
    cluster
        .command("helm install -n profiling --create-namespace -f values.json rootward")
        .arg(chart)
        .succeeds();
}

#[test]
#[ignore = "needs a real control plane"]
fn the_charts_agent_names_each_kind_of_workload_and_outlasts_the_api_server() {
    let (deployment, collector) = (Deployment::new(""), Collector::start());
    let (cluster, [_controllers, api_server, _etcd]) = Cluster::start(&deployment);
    let labels = json!({ "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64" });
    cluster.create(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": NODE, "labels": labels } }));
    cluster.create_workload("batch/v1", "CronJob", "nightly-report");
    cluster.create_workload("apps/v1", "Deployment", "web-shop");
    cluster.create_workload("apps/v1", "StatefulSet", "db");
    install_chart(&cluster, &repository().join("packaging/helm/rootward"), &collector);
    for request in ["get secrets", "delete pods", "list nodes"] {
        let account = "--as system:serviceaccount:profiling:rootward";
        assert_eq!(
            cluster.command(&format!("kubectl auth can-i {request} {account}")).finish().stdout,
            "no\n"
        );
    }

    let agent = cluster.start_agent(&deployment);
    agent.wait_for("rootward_kubernetes_connected", 1);
    let assert_named = |namespace: &str, workload: &str, container: &str| {
        let (pod, name) = cluster.start_pod(&deployment, namespace, workload);
        let load = pod.run();
        eventually(&format!("the service {workload}"), || {
            collector.rows("pyroscope").iter().any(|row| row.service() == workload).then_some(())
        });
        drop(load);
        let keys = ["namespace", "workload", "pod", "container", "label_app_kubernetes_io_name"];
        let names = format!("{namespace} {workload} {name} {container} {workload}");
        assert_eq!(pod.names(&deployment, &keys), [names].into());
    };
    assert_named("default", "web-shop", "app");
    assert_named("profiling", "rootward", "agent");
    assert_named("default", "nightly-report", "app");

    drop(api_server);
    agent.process.wait_for_output("cannot watch pods");
    agent.wait_for_a_new_window();
    let _api_server = cluster.start_api_server();
    eventually("a new watch", || {
        (agent.metrics().get("rootward_kubernetes_connected") == 1).then_some(())
    });
    assert_named("default", "db", "app");
    println!("{}", agent.stop().stderr);
}
