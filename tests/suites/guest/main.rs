//! Tests that sample the whole machine or change its kernel's settings. `cargo xtask vm` runs them.

use std::fs;
use std::process::Command;

use rootward_tests::{CommandExt, Record, Truth, Workload, assert_within, require_guest, rootward};

fn deep(depth: usize) -> Truth {
    Truth::main().times("descend", depth).then(["burn"])
}

/// Holds a kernel setting at a value until it is dropped.
struct Setting(&'static str, String);

impl Setting {
    fn new(path: &'static str, value: &str) -> Self {
        require_guest();
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self(path, before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(self.0, &self.1).unwrap();
    }
}

#[test]
fn the_verifier_needs_under_a_quarter_of_its_limit() {
    require_guest();
    let printed = rootward().args(["check", "-v"]).succeeds().stdout;
    println!("{printed}");
    let lines = printed.lines().filter_map(|line| line.strip_suffix(" instructions verified"));
    let counts: Vec<u32> =
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(counts.len() >= 8 && counts.iter().all(|&count| count < 250_000), "{counts:?}");
}

#[test]
fn the_whole_host_with_old_and_new_processes_and_kernel_threads() {
    let program = Workload::new("deep.c").build();
    require_guest();
    let old = Command::new(&program).args(["5", "100"]).start();
    let recorder = Record::at(499).args(["-a"]).start().sampling();
    Command::new(&program).args(["9", "0.5"]).succeeds();
    // Each of these makes work for the kernel's own threads.
    Command::new("sh").args(["-c", "for n in $(seq 40); do unshare -n true; done"]).succeeds();
    let recording = recorder.stop();
    recording.assert_never_wrong(&[&deep(5), &deep(9)]);
    let (profile, pid) = (&recording.profile, old.pid().to_string());
    assert!(
        profile.count(|s| deep(5).matches(s) && s.label("pid") == pid) > 0,
        "{}",
        recording.describe()
    );
    assert!(profile.count(|sample| deep(9).matches(sample)) > 0, "{}", recording.describe());
    let workers: Vec<_> = profile.samples.iter().filter(|sample| sample.has("kthread")).collect();
    assert!(!workers.is_empty(), "{}", recording.describe());
    assert!(workers.iter().all(|sample| sample.is_whole() && sample.user_names().is_empty()));
    assert_eq!(profile.count(|it| it.label("pid") == "0" && !it.has("[interrupt]")), 0);
}

#[test]
fn a_cpu_that_comes_online_later_or_again_is_sampled() {
    const ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";
    let program = Workload::new("deep.c").build();
    let offline = Setting::new(ONLINE, "0");
    let recorder = Record::new().args(["-a"]).start().sampling();
    let burn = |depth| Command::new("taskset").arg("2").arg(&program).args([depth, "3"]).succeeds();
    drop(offline);
    burn("5");
    drop(Setting::new(ONLINE, "0"));
    burn("9");
    let recording = recorder.stop();
    recording.assert_each_exact(&[&deep(5), &deep(9)], 2.0);
}

#[test]
fn hidden_kernel_addresses_cost_only_the_kernels_names() {
    let program = Workload::new("system.c").build();
    let _hidden = Setting::new("/proc/sys/kernel/kptr_restrict", "2");
    let recording = Record::new().command(program, &["in_syscall", "1"]).run();
    recording.assert_exact(&Truth::main().then(["in_syscall"]), 1.0);
    let frames = recording.profile.samples.iter().flat_map(|sample| &sample.frames);
    let names: Vec<_> = frames.filter(|frame| frame.is_kernel()).map(|frame| &frame.name).collect();
    assert!(!names.is_empty() && names.iter().all(|name| *name == "[kernel]"), "{names:?}");
}

#[test]
fn a_program_that_overlayfs_has_copied_up_is_named() {
    let program = Workload::new("deep.c").build();
    require_guest();
    let script = format!(
        "insmod /lib/modules/$(uname -r)/overlay.ko*; mkdir /tmp/layers; mount -t tmpfs none /tmp/layers; cd /tmp/layers; \
         mkdir lower upper work root; cp {} lower/app; \
         mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work root; chmod 700 root/app",
        program.display()
    );
    Command::new("sh").args(["-ec", &script]).succeeds();
    Record::new().command("/tmp/layers/root/app", &["5", "1"]).run().assert_exact(&deep(5), 1.0);
}

#[test]
fn time_in_which_the_kernel_throttles_the_timer_still_counts() {
    let program = Workload::new("deep.c").build();
    let _slow = Setting::new("/proc/sys/kernel/perf_event_max_sample_rate", "250");
    let recording = Record::at(997).command(program, &["5", "2"]).run();
    let share = recording.profile.count(|it| deep(5).matches(it)) as f64 / recording.due(2.0);
    assert_within!(share, 0.8..1.2, "the share of the time\n{}", recording.describe());
}

#[test]
fn an_interrupt_on_an_idle_cpu_is_sampled_and_idling_is_not() {
    require_guest();
    let recorder = Record::at(499).args(["-a"]).start().sampling();
    // Each of these ends with a timer's interrupt, and leaves work to a softirq.
    Command::new("sh").args(["-c", "for n in $(seq 300); do usleep 3000; done"]).succeeds();
    let recording = recorder.stop();
    let idle = recording.profile.count(|sample| sample.label("process") == "swapper");
    let rooted = recording.profile.count(|sample| sample.names().first() == Some(&"[interrupt]"));
    assert_eq!(rooted, idle, "{}", recording.describe());
    assert_within!(idle, 1.0..recording.counted("taken") as f64 / 2.0, "{}", recording.describe());
}
