//! The names of pods, from a stand-in for the API server.

use std::collections::BTreeSet;

use rootward_tests::{Agent, ApiServer, CommandExt, Deployment, Pod, Workload, wait_until};
use serde_json::json;

use crate::stand_in::Collector;
use crate::{BRISK, all_kinds, drain};

const CONNECTED: &str = "rootward_kubernetes_connected";
const PODS: &str = "rootward_kubernetes_pods";

/// `before` is the start of the file, and `more` the rest of its table `[kubernetes]`.
fn deploy(server: &ApiServer, before: &str, more: &str) -> Deployment {
    let deployment = Deployment::new("");
    deployment.configure(&format!("{before}\n{}{more}", server.table_for(&deployment)));
    deployment
}

fn start_connected(deployment: &Deployment) -> Agent {
    let agent = deployment.start();
    agent.wait_for(CONNECTED, 1);
    agent
}

#[test]
fn every_sample_of_a_pod_has_its_names_in_the_history_and_at_each_collector() {
    let (server, collector) = (ApiServer::start(), Collector::start());
    let before =
        format!("{BRISK}service_name_from = ['workload']\n{}", all_kinds(&collector.url(), ""));
    let deployment = deploy(&server, &before, "pod_labels = ['app.kubernetes.io/version']");
    let pod = Pod::new(&deployment);
    server.send("ADDED", pod.object("cart"));
    let (agent, load) = (start_connected(&deployment), pod.run());
    let outside = crate::pulse(&deployment);
    pod.wait_for_workload(&deployment, "cart");
    wait_until("a sample from outside", || {
        collector.rows("parca").iter().any(|it| it.service() == "pulse")
    });
    drop(outside);
    drain(&agent, load);

    let (version, all) = ("label_app_kubernetes_io_version", "shop cart-5d8f7-x2x9z app cart 1.2 ");
    let plain = ["namespace", "pod", "container", "workload", version, "label_team"];
    let otlp = [
        "k8s.namespace.name",
        "k8s.pod.name",
        "k8s.container.name",
        "k8s.workload.name",
        version,
        "label_team",
    ];
    assert_eq!(pod.names(&deployment, &plain), [all.to_owned()].into());
    for (kind, keys) in crate::KINDS.into_iter().zip([plain, plain, otlp, otlp]) {
        let rows = collector.rows(kind).into_iter().filter(|row| row.service() == "cart");
        let names = rows
            .map(|row| keys.map(|key| row.labels.get(key).cloned().unwrap_or_default()).join(" "));
        assert_eq!(BTreeSet::from_iter(names), [all.to_owned()].into(), "{kind}");
    }
    assert_eq!(
        (server.requests(), collector.complaints()),
        (["list", "watch"].map(String::from).into(), [].into())
    );
}

#[test]
fn a_pod_that_has_gone_before_the_server_tells_of_it_is_named() {
    let server = ApiServer::start();
    let deployment = deploy(&server, "frequency = 499\ninterval = '10m'", "");
    let (agent, pod) = (start_connected(&deployment), Pod::new(&deployment));
    pod.container.command(Workload::new("split.c").build()).arg("0.2").succeeds();
    ["ADDED", "DELETED"].into_iter().for_each(|kind| server.send(kind, pod.object("job")));
    agent.wait_for(PODS, 1);
    agent.stop();
    // `service_name` is worked out as ever, when a window is pushed.
    let names = pod.names(&deployment, &["workload", "container", "service_name"]);
    assert_eq!(names, ["job app ".to_owned()].into());
}

#[test]
fn processes_that_end_before_the_agent_looks_have_their_pods_names() {
    let server = ApiServer::start();
    let deployment = deploy(&server, "frequency = 499\ninterval = '10m'", "");
    let (agent, program) = (start_connected(&deployment), Workload::new("split.c").build());
    // As on a full node, the tree is too large to be read again for each.
    let _others = Vec::from_iter((0..500).map(|at| deployment.cgroup.child(&at.to_string())));
    let pods = [(); 20].map(|()| {
        let pod = Pod::new(&deployment);
        server.send("ADDED", pod.object("job"));
        agent.process.signal(libc::SIGSTOP);
        pod.container.command(&program).arg("0.01").succeeds();
        agent.process.signal(libc::SIGCONT);
        pod
    });
    agent.wait_for(PODS, pods.len() as u64);
    agent.stop();
    let window = deployment.history().next().unwrap();
    assert!(window.count(|_| true) > 0);
    assert_eq!(window.count(|sample| sample.label("workload") != "job"), 0);
}

#[test]
fn sampling_goes_on_while_the_server_is_away_and_what_was_missed_is_made_up_for() {
    let server = ApiServer::start();
    let deployment = deploy(&server, BRISK, "");
    let [old, new, later] = [(); 3].map(|()| Pod::new(&deployment));
    server.send("ADDED", old.object("old"));
    let agent = start_connected(&deployment);

    server.refuse_with(Some(503));
    agent.wait_for("rootward_kubernetes_failures_total", 1);
    server.send("ADDED", new.object("new"));
    let _loads = [old.run(), new.run()];
    old.wait_for_workload(&deployment, "old");
    new.wait_for_workload(&deployment, "");
    assert_eq!(agent.metrics().get(CONNECTED), 0);
    server.refuse_with(None);
    new.wait_for_workload(&deployment, "new");
    assert_eq!(server.requests().iter().filter(|it| *it == "list").count(), 1);

    // A reload takes a new token, and forgets no name meanwhile.
    deployment.write("token", "expired-secret");
    assert!(agent.reload());
    agent.process.wait_for_output("status 401: check the token");
    deployment.write("token", ApiServer::TOKEN);
    agent.wait_for(CONNECTED, 1);

    server.compact_after(later.object("later"));
    let _load = later.run();
    later.wait_for_workload(&deployment, "later");
    assert_eq!(old.names(&deployment, &["workload"]).len(), 1);
    let log = agent.stop().stderr;
    assert_eq!(log.matches("cannot watch pods").count(), 2);
    assert!(log.contains("Bearer [hidden]") && !log.contains("expired-secret"), "{log}");
}

#[test]
fn an_event_that_cannot_be_read_is_passed_by_a_new_list() {
    let server = ApiServer::start();
    let deployment = deploy(&server, BRISK, "");
    let (agent, pod) = (start_connected(&deployment), Pod::new(&deployment));
    server.send("DELETED", json!({ "metadata": { "labels": "a secret" } }));
    server.send("ADDED", pod.object("cart"));
    agent.wait_for(PODS, 1);
    let log = agent.stop().stderr;
    assert!(log.contains("not that of an API server") && !log.contains("secret"), "{log}");
}

#[test]
fn only_the_configuration_makes_it_ask_a_server() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let deployment = Deployment::new(BRISK);
    let port = listener.local_addr().unwrap().port().to_string();
    let mut in_pod = deployment.command();
    in_pod.envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", &port)]);
    let (agent, pod) = (Agent::start(&mut in_pod), Pod::new(&deployment));
    let _load = pod.run();
    pod.wait_for_workload(&deployment, "");
    agent.stop();
    assert!(listener.accept().is_err());
}

#[test]
fn wrong_settings_are_named() {
    let url = format!("url = 'http://{}'", rootward_tests::spare_address());
    for (table, message) in [
        (url.clone(), "give the node's name"),
        ("node = 'a'".into(), "outside a pod, give the API server's `url`"),
        (format!("node = 'a,b'\n{url}"), "a node's name is"),
        ("node = 'a'\nurl = '127.0.0.1'".into(), "must start with https://"),
        (format!("node = 'a'\n{url}\ntoken_file = 'gone'"), "cannot read gone"),
        (format!("node = 'a'\n{url}\npod_labels = ['a.b', 'a/b']"), "would be called label_a_b"),
        (
            format!(
                "node = 'a'\n{url}\npod_labels = {:?}",
                Vec::from_iter(('a'..='n').map(String::from))
            ),
            "at most 27",
        ),
    ] {
        let deployment = Deployment::new(&format!("[kubernetes]\n{table}"));
        let error = deployment.command().arg("--check-config").fails(2);
        assert!(error.contains(message), "{error}");
    }
}
