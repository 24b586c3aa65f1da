//! The agent on a host that is full of containers, and under the samples of a large host.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use rootward_tests::{Agent, Cgroup, CommandExt, ContainerImage, Deployment, Workload, wait_until};

use super::agent::peak_memory;
use super::measure::table;
use crate::sink::Sink;
use crate::{setup, workspace};

const CONTAINERS: usize = 500;
const CONTAINERS_PER_IMAGE: usize = 25;
const PROCESSES_PER_CONTAINER: usize = 4;
const TURN_SECONDS: f64 = 0.005;
const LARGE_HOST_CPUS: usize = 256;
/// Divides the number of containers and of windows, for a quick look.
const DIVISOR_VARIABLE: &str = "ROOTWARD_BENCH_DIVISOR";

pub fn run(rootward: &Path) -> Result<String> {
    ensure!(workspace::is_root(), "this makes cgroups and mounts: run it as root");
    setup::debian_packages(&["gcc"])?;
    // Each container takes descriptors for its output.
    Command::new("prlimit")
        .args(["--nofile=4096:", "--pid", &std::process::id().to_string()])
        .succeeds();
    let divisor = env::var(DIVISOR_VARIABLE).map_or(Ok(1), |text| text.parse::<usize>())?.max(1);
    let (containers, cores) =
        (CONTAINERS.div_ceil(divisor), thread::available_parallelism()?.get());
    let processes = containers * PROCESSES_PER_CONTAINER;

    let build = |number| Workload::new("turns.c").flags([format!("-DIMAGE={number}")]).build();
    let images = 0..containers.div_ceil(CONTAINERS_PER_IMAGE);
    let images: Vec<_> = images.map(|number| ContainerImage::of(&build(number))).collect();
    let deployment = Deployment::new("");
    let pods: Vec<_> = (0..containers).map(|number| pod(&deployment.cgroup, number)).collect();
    // They keep the cores nearly busy. Any more, and all of them would queue.
    let idle = (1.15 * TURN_SECONDS * processes as f64 / cores as f64).to_string();
    let arguments = [PROCESSES_PER_CONTAINER.to_string(), TURN_SECONDS.to_string(), idle];
    let start = |((container, _), image): (&(Cgroup, Cgroup), &ContainerImage)| {
        image.command(container).args(&arguments).start()
    };
    let _load: Vec<_> = pods.iter().zip(images.iter().cycle()).map(start).collect();
    wait_until("all processes", || {
        let members = |(container, _): &(Cgroup, _)| {
            fs::read_to_string(container.path().join("cgroup.procs"))
        };
        pods.iter().flat_map(members).map(|list| list.lines().count()).sum::<usize>() == processes
    });

    let large = (19 * LARGE_HOST_CPUS).div_ceil(cores);
    let rows = [
        measure(rootward, &deployment, "this host's, at 19 Hz", 19, 5usize.div_ceil(divisor))?,
        measure(rootward, &deployment, "as of 256 CPUs", large, 3usize.div_ceil(divisor))?,
    ];
    let header = [
        "Samples",
        "A second",
        "With their pod and container",
        "Whole",
        "Finished in the kernel",
        "Lost",
        "Binaries open",
        "CPU, of one core",
        "Peak memory with maps",
    ];
    Ok(format!(
        "## A host full of containers\n\n\
         {containers} containers of {} images, each with a cgroup and a mount of overlayfs of its own. Their {processes}\n\
         processes take turns on the CPUs, 5 ms at a time. The agent pushes to loopback in windows of 10 s, and\n\
         is measured from 25 s after its start. The second row raises the frequency to {large} Hz, so its tables\n\
         and buffers are still those of this host.\n\n{}",
        images.len(),
        table(&header, rows)
    ))
}

/// A container's cgroup, and that of its pod, in the order in which they are to be removed.
fn pod(top: &Cgroup, number: usize) -> (Cgroup, Cgroup) {
    let pod = top.child(&format!("kubepods-pod{number:08x}_0000_4000_8000_000000000000.slice"));
    (pod.child(&format!("cri-containerd-{number:064x}.scope")), pod)
}

fn measure(
    rootward: &Path,
    deployment: &Deployment,
    name: &str,
    frequency: usize,
    windows: usize,
) -> Result<Vec<String>> {
    let sink = Sink::start()?;
    let push = format!("push = [{{ kind = 'pyroscope', url = '{}' }}]", sink.url);
    deployment.configure(&format!("frequency = {frequency}\n{push}"));
    let agent = Agent::start(&mut deployment.aim(Command::new(rootward)));
    thread::sleep(Duration::from_secs(25));
    let (start, before) = (Instant::now(), agent.metrics());
    thread::sleep(Duration::from_secs(10 * windows as u64));
    let (seconds, after) = (start.elapsed().as_secs_f64(), agent.metrics());
    let memory = peak_memory(&agent, &after)?;
    agent.stop();

    let (mut placed, mut stored) = (0, 0);
    for window in deployment.history() {
        placed += window
            .count(|it| !it.label("pod_uid").is_empty() && !it.label("container_id").is_empty());
        stored += window.count(|_| true);
    }
    fs::remove_dir_all(deployment.state())?;
    let growth = |name| after.exact(name) - before.exact(name);
    let taken = growth("rootward_samples_taken_total");
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    Ok(vec![
        name.into(),
        format!("{:.0}", taken / growth("rootward_windows_total") / 10.0),
        percent(placed as f64 / stored as f64),
        percent(growth("rootward_samples_total{outcome=\"whole\"}") / taken),
        percent(growth("rootward_samples_finished_in_kernel_total") / taken),
        after.get("rootward_samples_total{outcome=\"lost\"}").to_string(),
        after.get("rootward_binaries").to_string(),
        percent(growth("process_cpu_seconds_total") / seconds),
        format!("{:.0} MiB", memory / f64::from(1 << 20)),
    ])
}
