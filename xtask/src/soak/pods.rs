//! Pods that come and go during the soak, each with a program in one of the runtimes.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rootward_tests::{ApiServer, Deployment, Pod};

use crate::setup;

const PODS_A_MINUTE: u32 = 50;

/// By the value of the label `runtime`, which also names the pod's workload.
const PROGRAMS: [(&str, &[&str]); 6] = [
    ("python", &["/usr/bin/python3", "-c", "sum(i * i for i in range(10**6))"]),
    ("jvm", &["javap", "java.lang.Object"]),
    ("node", &["node", "-e", "for (let i = 0; i < 3e5; i++) JSON.stringify({ i })"]),
    ("ruby", &["ruby", "--disable-gems", "-e", "500_000.times { |i| i.to_s }"]),
    ("php", &["php", "-n", "-r", "for ($i = 0; $i < 3e5; $i++) md5(\"$i\");"]),
    ("perl", &["perl", "-e", "sub f { $_[0] * 2 } f($_) for 1 .. 5e5"]),
];

pub fn install() -> Result<()> {
    setup::debian_packages(&["python3", "ruby", "php8.2-cli", "perl"])?;
    setup::program_or_package("node", "nodejs")?;
    setup::program_or_package("javap", "default-jdk-headless")
}

/// Gives how many ran.
pub fn churn(deployment: &Deployment, server: &ApiServer, is_over: &AtomicBool) -> Result<u32> {
    let (start, mut count) = (Instant::now(), 0);
    for (runtime, command) in PROGRAMS.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
        let pod = Pod::new(deployment);
        server.send("ADDED", pod.object(runtime));
        let mut program = pod.container.command(command[0]);
        let status = program.args(&command[1..]).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "{} has failed", command[0]);
        count += 1;
        let next = count * Duration::from_secs(60) / PODS_A_MINUTE;
        thread::sleep(next.saturating_sub(start.elapsed()));
        server.send("DELETED", pod.object(runtime));
    }
    Ok(count)
}

/// Every sample of a pod has its names, and each runtime's frames were read.
pub fn check_names(deployment: &Deployment) -> Result<()> {
    let (mut unnamed, mut by_workload) = (0, BTreeMap::<String, [i64; 2]>::new());
    for window in deployment.history() {
        unnamed += window.count(|it| !it.label("pod_uid").is_empty() && it.label("pod").is_empty());
        for (runtime, _) in PROGRAMS {
            let [all, with_frames] = by_workload.entry(runtime.into()).or_default();
            *all += window.count(|it| it.label("workload") == runtime);
            *with_frames += window
                .count(|it| it.label("workload") == runtime && it.label("runtime") == runtime);
        }
    }
    println!("samples of pods, and those with their runtime's frames: {by_workload:?}");
    ensure!(unnamed == 0, "{unnamed} samples of pods have no pod's name");
    ensure!(by_workload.values().all(|counts| counts[1] > 0), "a runtime's frames were never read");
    Ok(())
}
