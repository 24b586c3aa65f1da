//! What `cargo xtask vm` runs on other kernels. A test that changes or samples the whole machine runs only there.

use rootward_tests::{
    Agent, CommandExt, Deployment, Profile, Workload, require_guest, rootward, spare_address,
};
use rustix::time::{ClockId, clock_gettime, clock_settime};

use crate::{assert_near, count};

const DAY: i64 = 24 * 3600;

fn step_clock(seconds: i64) {
    let mut time = clock_gettime(ClockId::Realtime);
    time.tv_sec += seconds;
    clock_settime(ClockId::Realtime, time).unwrap();
}

#[test]
#[ignore = "steps the clock"]
fn a_clock_that_steps_moves_the_windows_and_expires_none() {
    let pulse = Workload::new("pulse.c").build();
    require_guest();
    let push = format!("push = [{{ kind = 'parca', url = 'http://{}' }}]", spare_address());
    let deployment = Deployment::new(&format!("frequency = 99\ninterval = '500ms'\n{push}"));
    let (agent, _load) = (deployment.start(), deployment.cgroup.command(pulse).start());
    let today = clock_gettime(ClockId::Realtime).tv_sec;
    for days in [10, -20, 10] {
        agent.wait_for_a_new_window();
        step_clock(days * DAY);
    }
    agent.wait_for_a_new_window();
    let metrics = agent.metrics();
    agent.stop();

    assert_eq!(metrics.get("rootward_push_windows_dropped_total"), 0);
    let windows: Vec<_> = deployment.history().map(|window| window.raw).collect();
    assert!(windows.len() as u64 >= metrics.get("rootward_windows_total"));
    assert!(windows.iter().all(|window| (1..60_000_000_000).contains(&window.duration_nanos)));
    let day = |start: i64| (start / 1_000_000_000 - today + DAY / 2).div_euclid(DAY);
    let mut days: Vec<_> = windows.iter().map(|window| day(window.time_nanos)).collect();
    days.dedup();
    assert_eq!(days, [-10, 0, 10]);
}

#[test]
#[ignore = "samples the whole host"]
fn without_a_target_the_whole_host_is_profiled() {
    let split = Workload::new("split.c").build();
    require_guest();
    let deployment = Deployment::new("");
    let mut command = rootward();
    let agent =
        Agent::start(command.args(["agent", "-F", "99", "--state-dir"]).arg(deployment.state()));
    assert_eq!(agent.address.to_string(), "127.0.0.1:7411");
    std::process::Command::new(split).arg("1").succeeds();
    agent.stop();
    assert!(count(&deployment, |sample| sample.has("half") && sample.is_whole()) > 0);
}

#[test]
fn a_long_sleep_gives_each_window_just_its_own_part() {
    let blocked = Workload::new("blocked.c").build();
    let deployment = Deployment::new("interval = '1s'\nevents = ['wait']");
    let agent = deployment.start();
    deployment.cgroup.command(blocked).arg("long_sleep").succeeds();
    agent.stop();
    let slept = |window: &Profile| {
        window.sum("off_cpu", |sample| sample.has("long_sleep") && sample.label("wait") == "sleep")
    };
    let parts: Vec<_> =
        deployment.history().map(|it| (slept(&it), it.raw.duration_nanos)).collect();
    assert!(parts.iter().all(|(slept, window)| slept <= window), "{parts:?}");
    assert!(parts.iter().filter(|(slept, _)| *slept > 0).count() >= 5, "{parts:?}");
    assert_near(parts.iter().map(|(slept, _)| slept).sum(), 5e9, 0.03);
}
