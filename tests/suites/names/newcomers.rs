//! Code that comes and goes after sampling has begun.

use std::fs;

use rootward_tests::{CommandExt, Deployment, Workload, wait_until};

use crate::shipped::{Shipped, layers, record, with_inlined_frames};

#[test]
fn a_bpf_program_that_is_loaded_later_is_named() {
    let recording = record().command(Workload::new("late_filter.c").build(), &[]).run();
    let named = recording.profile.count(|sample| {
        sample.has("main") && sample.names().iter().any(|name| name.ends_with("_loaded_later"))
    });
    recording.assert_share_of_due(named, 0.5, 0.3);
}

#[test]
fn two_thousand_binaries_leave_no_descriptor_behind() {
    let (shipped, deployment) = (Shipped::new(&layers()), Deployment::new(""));
    for number in 0..2000 {
        fs::copy(shipped.path("app"), shipped.path(&format!("job{number}"))).unwrap();
    }
    let agent = deployment.start();
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", agent.process.pid())).unwrap().count();
    let before = descriptors();
    let script = shipped.script("for job in job*; do ./$job 0; done; mv app last; ./last 0.5");
    deployment.cgroup.command("sh").args(["-c", &script]).succeeds();
    agent.wait_for_a_new_window();
    wait_until("the binaries to be closed", || descriptors() < before + 20);
    agent.stop();
    let (mut samples, truth) =
        (deployment.history().flat_map(|window| window.samples), with_inlined_frames());
    assert!(samples.any(|sample| sample.label("process") == "last" && truth.matches(&sample)));
}
