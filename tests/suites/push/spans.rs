//! Traces and spans go as OTLP's links and as labels of Pyroscope's samples, and never make a series.

use std::collections::BTreeSet;

use rootward_tests::{CommandExt, Deployment, Workload, wait_until};

use crate::stand_in::Collector;
use crate::{BRISK, KINDS, all_kinds, assert_all_arrived, drain};

#[test]
fn spans_reach_the_collectors_that_make_no_series_of_them() {
    let program = Workload::new("spans.c").with_source("thread_context.c").flags(["-rdynamic"]);
    let collector = Collector::start();
    let deployment = Deployment::new(&format!("{BRISK}{}", all_kinds(&collector.url(), "")));
    let (agent, mut server) = (deployment.start(), deployment.cgroup.command(program.build()));
    let server = server.arg("0.1").env("FOR_EVER", "1").start();
    let found = |kind: &str| {
        let rows = collector.rows(kind).into_iter().filter(|row| row.stack.contains("request_a"));
        let keys = ["trace_id", "span_id", "service_name", "service.name"];
        let values = rows
            .map(|row| Vec::from_iter(keys.iter().filter_map(|&it| row.labels.get(it).cloned())));
        BTreeSet::from_iter(values.map(|values| values.join(" ")))
    };
    let linked = format!("{} {} checkout", "a".repeat(32), "0a".repeat(8));
    wait_until("a span", || found("pyroscope").contains(&linked));
    drain(&agent, server);
    assert_all_arrived(&deployment, &collector, &KINDS);
    assert!(found("otlp-grpc").contains(&linked) && found("otlp-http").contains(&linked));
    let in_parca = found("parca");
    assert!(
        in_parca.contains("checkout") && in_parca.iter().all(|it| !it.contains(' ')),
        "{in_parca:?}"
    );
}
