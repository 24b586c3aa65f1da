//! Many processes and containers, rules that the kernel applies, and kernels with old numbers.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use rootward_tests::{
    Agent, CommandExt, ContainerImage, Deployment, Record, Sample, Truth, Workload, rootward_path,
    wait_until,
};

const BRISK: &str = "frequency = 499\ninterval = '200ms'\n";
const FILTERED: &str = "rootward_samples_total{outcome=\"filtered\"}";

fn samples(deployment: &Deployment) -> Vec<Sample> {
    deployment.history().flat_map(|window| window.samples).collect()
}

#[test]
fn host_a_kernel_is_judged_by_what_it_has_and_not_by_its_number() {
    let old = || {
        let mut command = Command::new("setarch");
        command.arg("--uname-2.6").arg(rootward_path());
        command
    };
    let report = old().arg("check").succeeds().stdout;
    assert!(report.contains("Linux 2.6.") && !report.contains("FAILED"), "{report}");
    let program = Workload::new("deep.c").build();
    let recording = Record::through(old(), 997).command(program, &["20", "0.2"]).run();
    recording.assert_exact(&Truth::main().times("descend", 20).then(["burn"]), 0.2);
}

/// The devices of the files that the agent holds open under this path.
fn devices_of(agent: &Agent, path: &str) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.process.pid())).unwrap();
    let links = descriptors.flatten().map(|entry| entry.path());
    let links = links.filter(|link| fs::read_link(link).is_ok_and(|to| to.ends_with(path)));
    links.filter_map(|link| Some(link.metadata().ok()?.dev())).collect()
}

#[test]
fn host_containers_of_one_image_share_its_binaries_and_none_is_kept_mounted() {
    let program = |name: &str| Workload::new("pulse.c").flags([format!("-Dbeat={name}")]).build();
    let [shop, mail] = ["shop", "mail"].map(|name| ContainerImage::of(&program(name)));
    let deployment = Deployment::new(BRISK);
    let agent = deployment.start();
    let start = |image: &ContainerImage, function: &str| {
        let container = image.command(&deployment.cgroup).start();
        let pid = container.pid().to_string();
        let is_named = |it: &Sample| it.label("pid") == pid && it.is_whole() && it.has(function);
        wait_until("a sample of the container", || samples(&deployment).iter().any(is_named));
        let device = fs::metadata(format!("/proc/{pid}/root/app")).unwrap().dev();
        (container, device)
    };
    let (first, second) = (start(&shop, "shop"), start(&shop, "shop"));
    assert_ne!(first.1, second.1);
    assert_eq!(devices_of(&agent, "app"), [first.1]);
    let other = start(&mail, "mail");
    // A container that is sampled before its exec brings the host's for a moment.
    wait_until("one libc for each image", || devices_of(&agent, "libc.so.6").len() == 2);

    drop(first);
    wait_until("the agent to let go of the first container", || {
        BTreeSet::from_iter(devices_of(&agent, "app")) == [second.1, other.1].into()
    });
    let _third = start(&shop, "shop");
    assert_eq!(devices_of(&agent, "app").len(), 2);
}

#[test]
fn host_the_first_sample_of_a_process_is_finished_in_the_kernel() {
    const PROCESSES: usize = 600;
    let program = Workload::new("turns.c").flags(["-static"]).build();
    let deployment = Deployment::new("frequency = 49\ninterval = '200ms'");
    // Each works for less than a period, and so has at most one sample.
    let arguments = [&PROCESSES.to_string(), "0.015", "0"];
    let parent = deployment.cgroup.command(&program).args(arguments).start();
    let members = || fs::read_to_string(deployment.cgroup.path().join("cgroup.procs")).unwrap();
    wait_until("the processes", || members().lines().count() == PROCESSES);
    let mut children: Vec<i32> = members().lines().map(|pid| pid.parse().unwrap()).collect();
    children.retain(|&pid| pid as u32 != parent.pid());
    let agent = deployment.start();
    let counts = || {
        agent.wait_for_a_new_window();
        let metrics = agent.metrics();
        ["rootward_samples_taken_total", "rootward_samples_finished_in_kernel_total"]
            .map(|name| metrics.get(name))
    };
    let mut before = counts();
    let is_reached = children.chunks(30).any(|round| {
        for &pid in round {
            // SAFETY: this is a bare system call, for a process of ours that waits for it.
            unsafe { libc::kill(pid, libc::SIGUSR1) };
            wait_until("a process to end", || !Path::new(&format!("/proc/{pid}")).exists());
        }
        let [taken, finished] = std::mem::replace(&mut before, counts());
        let (taken, finished) = (before[0] - taken, before[1] - finished);
        taken >= 10 && finished * 10 >= taken * 8
    });
    assert!(is_reached, "taken and finished in the kernel: {before:?}");
    agent.stop();
    let mut working = samples(&deployment);
    working.retain(|sample| sample.has("sort"));
    assert!(!working.is_empty() && working.iter().all(|it| it.is_whole() && it.has("main")));
}

#[test]
fn host_a_dropped_process_sends_nothing_until_the_rules_or_its_name_change() {
    let deployment = Deployment::new(&format!("{BRISK}drop = [{{ process = 'vault' }}]"));
    let agent = deployment.start();
    let start = || {
        let script = "trap 'printf shop > /proc/self/comm' USR1; printf vault > /proc/self/comm
                      echo renamed; while :; do :; done";
        let process = deployment.cgroup.command("sh").args(["-c", script]).start();
        process.wait_for_output("renamed");
        process
    };
    let is_sampled =
        |name: &str| samples(&deployment).iter().any(|sample| sample.label("process") == name);
    let process = start();
    agent.wait_for_more(FILTERED, 50);
    let position = || ring_position(&agent);
    let before = position();
    agent.wait_for_more(FILTERED, 100);
    assert_eq!(position(), before);
    assert!(!is_sampled("vault"));

    process.signal(libc::SIGUSR1);
    wait_until("a sample under the new name", || is_sampled("shop"));
    assert!(position() > before);
    drop(process);
    let _process = start();
    agent.wait_for_more(FILTERED, 50);
    deployment.configure(BRISK);
    assert!(agent.reload());
    wait_until("a sample under the new rules", || is_sampled("vault"));
}

/// The bytes that the kernel has ever put in the agent's ring buffer.
fn ring_position(agent: &Agent) -> u64 {
    use std::os::fd::AsFd;

    use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
    use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
    let pid = agent.process.pid();
    let mut infos = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let is_ring =
        |path| fs::read_to_string(path).is_ok_and(|info| info.contains("map_type:\t27\n"));
    let ring = infos.find(|info| is_ring(info.path())).expect("the agent has no ring buffer");
    let process = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let number = ring.file_name().to_string_lossy().parse().unwrap();
    let ring = pidfd_getfd(process, number, PidfdGetfdFlags::empty()).unwrap();
    // SAFETY: the ring's second page starts with the producer's position, and is unmapped again.
    unsafe {
        let (anywhere, ring) = (std::ptr::null_mut(), ring.as_fd());
        let page = mmap(anywhere, 4096, ProtFlags::READ, MapFlags::SHARED, ring, 4096).unwrap();
        let position = page.cast::<u64>().read_volatile();
        munmap(page, 4096).unwrap();
        position
    }
}
