//! Whatever fails, a closed window arrives or is counted.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, io, thread};

use rootward_tests::{Agent, CommandExt, Deployment, wait_until};

use crate::stand_in::{Behavior, Collector, Row};
use crate::{
    BRISK, KINDS, all_kinds, assert_all_arrived, crowd, drain, pulse, stored_windows, table,
};

const SENT: &str = "rootward_push_windows_sent_total";
const DROPPED: &str = "rootward_push_windows_dropped_total";

fn deploy(pushes: &str) -> Deployment {
    Deployment::new(&format!("{BRISK}{pushes}"))
}

#[test]
fn windows_outlast_an_outage_and_a_restart() {
    let mut collector = Collector::start();
    collector.go_away();
    let deployment = deploy(&all_kinds(&collector.url(), ""));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_spool_windows", 20);
    assert_eq!(agent.stop().stderr.matches("cannot push to parca").count(), 1);
    let agent = deployment.start();
    agent.wait_for("rootward_push_requests_total{result=\"unavailable\"}", 4);
    collector.come_back();
    drain(&agent, load);
    assert_all_arrived(&deployment, &collector, &KINDS);
}

#[test]
fn windows_outlast_every_answer_that_may_pass() {
    let collector = Collector::start();
    let deployment = deploy(&all_kinds(&collector.url(), ""));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    for (status, result) in [(429, "throttled"), (503, "unavailable"), (407, "misconfigured")] {
        collector.set_behavior(Behavior::Answer(status));
        for kind in KINDS {
            let labels = format!("destination=\"{kind}\",result=\"{result}\"");
            agent.wait_for(&format!("rootward_push_requests_total{{{labels}}}"), 1);
        }
    }
    collector.set_behavior(Behavior::Accept);
    drain(&agent, load);
    assert_all_arrived(&deployment, &collector, &KINDS);
}

#[test]
fn a_hung_collector_holds_up_no_other_and_loses_nothing() {
    let (hung, sound) = (Collector::start(), Collector::start());
    hung.set_behavior(Behavior::Hang);
    let deployment = deploy(&(all_kinds(&hung.url(), "") + &table("parca", &sound.url())));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_push_requests_total{result=\"unavailable\"}", 4);
    assert!(sound.windows("parca").len() >= 3 && agent.log().contains("no answer within"));
    hung.set_behavior(Behavior::Accept);
    drain(&agent, load);
    assert_all_arrived(&deployment, &hung, &KINDS);
    assert_all_arrived(&deployment, &sound, &["parca"]);
}

#[test]
fn a_dead_connection_is_not_used_again() {
    let mut collector = Collector::start();
    collector.go_away();
    let deaf = TcpListener::bind(collector.address).unwrap();
    let deployment = deploy(&table("parca", &collector.url()));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    let _dead = deaf.accept().unwrap();
    drop(deaf);
    collector.come_back();
    drain(&agent, load);
    assert_eq!(agent.metrics().get("rootward_push_requests_total{result=\"unavailable\"}"), 1);
    assert_all_arrived(&deployment, &collector, &["parca"]);
}

#[test]
fn requests_go_side_by_side_and_none_that_was_taken_is_repeated_after_a_restart() {
    let mut collector = Collector::start();
    collector.go_away();
    let pushes = table("pyroscope", &collector.url());
    let deployment = Deployment::new(&format!("frequency = 499\ninterval = '10m'\n{pushes}"));
    let agent = deployment.start();
    crowd(&deployment, 40);
    agent.stop();

    collector.set_behavior(Behavior::Gather(32));
    collector.come_back();
    deployment.configure(&format!("{BRISK}{pushes}"));
    let agent = deployment.start();
    agent.wait_for("rootward_push_requests_total{result=\"accepted\"}", 16);
    agent.stop();

    collector.set_behavior(Behavior::Accept);
    deployment.start().wait_for(SENT, 1);
    assert_all_arrived(&deployment, &collector, &["pyroscope"]);
}

/// The CPU samples that arrived of all services but `except`, and those that are stored.
fn arrived_and_stored(deployment: &Deployment, rows: Vec<Row>, except: &str) -> [i64; 2] {
    let rows = rows.iter().filter(|row| row.sample_type == "samples" && row.service() != except);
    let stored =
        deployment.history().map(|window| window.count(|it| it.label("process") != except));
    [rows.map(|row| row.value).sum(), stored.sum()]
}

#[test]
fn a_service_that_is_throttled_for_good_costs_the_others_nothing() {
    let collector = Collector::start();
    collector.set_behavior(Behavior::Refuse("pulse", 429));
    let pushes = all_kinds(&collector.url(), "");
    // The first window has the refused service first, and more others than go in one batch.
    let deployment = Deployment::new(&format!("frequency = 499\ninterval = '10m'\n{pushes}"));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    crowd(&deployment, 40);
    agent.stop();

    deployment.configure(&format!("{BRISK}{pushes}"));
    let agent = deployment.start();
    crowd(&deployment, 20);
    drop(load);
    agent.wait_for_a_new_window();
    for kind in KINDS {
        wait_until(&format!("the other services to reach {kind}"), || {
            let [arrived, stored] = arrived_and_stored(&deployment, collector.rows(kind), "pulse");
            assert!(arrived <= stored, "{kind} got samples twice");
            arrived == stored
        });
    }
    assert!(agent.stop().stderr.contains("refuses the service \"pulse\""));

    collector.set_behavior(Behavior::Accept);
    let agent = deployment.start();
    agent.wait_for("rootward_push_windows_queued_total", 4);
    wait_until("an empty spool", || agent.metrics().get("rootward_spool_windows") == 0);
    assert_all_arrived(&deployment, &collector, &KINDS);
}

#[test]
fn a_service_that_fails_the_server_is_given_up_alone() {
    let collector = Collector::start();
    collector.set_behavior(Behavior::Refuse("service-0", 500));
    let deployment = deploy(&table("pyroscope", &collector.url()));
    let (agent, load) = (deployment.start(), pulse(&deployment));
    wait_until("a sample of that service", || {
        crowd(&deployment, 1);
        agent.metrics().get("rootward_push_requests_total{result=\"server_error\"}") > 0
    });
    agent.wait_for(&format!("{DROPPED}{{reason=\"rejected\"}}"), 1);
    drop(load);
    agent.wait_for_a_new_window();
    wait_until("the other services", || {
        let rows = collector.rows("pyroscope");
        let [arrived, stored] = arrived_and_stored(&deployment, rows, "service-0");
        arrived == stored
    });
}

#[test]
fn each_dropped_window_is_counted_with_its_reason() {
    for (reason, status, spool) in [
        ("rejected", 400, ""),
        ("expired", 503, "max_age = '1s'"),
        ("spool_full", 503, "max_size = '8 KiB'"),
    ] {
        let collector = Collector::start();
        collector.set_behavior(Behavior::Answer(status));
        let deployment =
            deploy(&format!("{}[spool]\n{spool}", table("pyroscope", &collector.url())));
        let (agent, load) = (deployment.start(), pulse(&deployment));
        let selector = format!("{DROPPED}{{reason=\"{reason}\"}}");
        agent.wait_for(&selector, 2);
        collector.set_behavior(Behavior::Accept);
        drain(&agent, load);
        let accounted =
            collector.windows("pyroscope").len() as u64 + agent.metrics().get(&selector);
        assert_eq!(accounted, stored_windows(&deployment).len() as u64, "{reason}");
        assert!(agent.log().contains(&format!("dropped a window for pyroscope ({reason}")));
    }
}

/// An agent is killed with a checkpoint of some work. Gives the journal's file and its content.
fn kill_in_mid_window(deployment: &Deployment) -> (PathBuf, Vec<u8>) {
    let (agent, _load) = (deployment.start(), pulse(deployment));
    let journal = || {
        Some(deployment.files("journal").pop()?)
            .and_then(|path| Some((path.clone(), fs::read(path).ok()?)))
    };
    wait_until("a checkpoint", || journal().is_some_and(|(_, bytes)| !bytes.is_empty()));
    drop(agent);
    journal().unwrap()
}

#[test]
fn the_next_agent_pushes_a_killed_window_once_wherever_storing_it_was_cut_off() {
    let mut collector = Collector::start();
    collector.go_away();
    let pushes = all_kinds(&collector.url(), "");
    let deployment = Deployment::new(&format!("frequency = 499\ninterval = '30m'\n{pushes}"));
    let (journal, checkpoints) = kill_in_mid_window(&deployment);
    deployment.start().stop();
    let (&start, _) = stored_windows(&deployment).first_key_value().unwrap();

    // As a kill leaves it between two spools, and before the journal is removed.
    let unwritten =
        [deployment.files("history").remove(0), deployment.files("spool/parca").remove(0)];
    for missing in [&unwritten[..], &[]] {
        missing.iter().for_each(|path| fs::remove_file(path).unwrap());
        fs::write(journal.with_extension(format!("{start}.journal")), &checkpoints).unwrap();
        deployment.start().stop();
    }

    collector.come_back();
    deployment.configure(&format!("{BRISK}{pushes}"));
    deployment.start().wait_for(SENT, 4);
    assert_eq!(deployment.history().filter(|window| !window.samples.is_empty()).count(), 1);
    assert_all_arrived(&deployment, &collector, &KINDS);
}

/// A small file system in place of the state folder.
struct Disk(PathBuf);

impl Disk {
    fn mount(deployment: &Deployment) -> Self {
        fs::create_dir(deployment.state()).unwrap();
        let options = ["-t", "tmpfs", "-o", "size=2m,mode=700", "rootward-test"];
        Command::new("mount").args(options).arg(deployment.state()).succeeds();
        Self(deployment.state())
    }

    fn fill(&self) {
        let mut filler = fs::File::options().append(true).create(true).open(self.0.join("filler"));
        let full = io::copy(&mut io::repeat(1), filler.as_mut().unwrap()).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).finish();
    }
}

#[test]
fn a_full_disk_costs_the_history_but_no_push() {
    let mut collector = Collector::start();
    collector.go_away();
    let deployment = deploy(&table("pyroscope", &collector.url()));
    let disk = Disk::mount(&deployment);
    let (agent, load) = (deployment.start(), pulse(&deployment));
    agent.wait_for("rootward_spool_windows", 2);
    disk.fill();
    agent.wait_for("rootward_windows_lost_total{reason=\"disk\"}", 4);
    fs::remove_file(disk.0.join("filler")).unwrap();
    agent.process.wait_for_output("can be written again");
    collector.come_back();
    drain(&agent, load);

    let metrics = agent.metrics();
    let pushed: i64 = collector.windows("pyroscope").values().sum();
    assert_eq!(pushed as u64, metrics.get("rootward_samples_taken_total"));
    assert!(agent.stop().stderr.contains("No space left on device"));
    assert_eq!(deployment.files("history").len(), deployment.history().count());
}

#[test]
fn a_disk_that_turns_read_only_costs_no_push_and_stops_the_next_start() {
    let collector = Collector::start();
    let deployment = deploy(&table("pyroscope", &collector.url()));
    // A file system with an open file cannot be remounted, but a folder in it can be covered.
    let agent = deployment.start();
    let read_only = |path: PathBuf| {
        fs::create_dir_all(&path).unwrap();
        Command::new("mount").args(["--bind", "-o", "ro"]).args([&path, &path]).succeeds();
        Disk(path)
    };
    let covers = ["history", "spool"].map(|name| read_only(deployment.state().join(name)));
    let load = pulse(&deployment);
    agent.wait_for(SENT, 3);
    drain(&agent, load);
    let pushed: i64 = collector.windows("pyroscope").values().sum();
    assert_eq!(pushed as u64, agent.metrics().get("rootward_samples_taken_total"));
    agent.wait_for("rootward_windows_lost_total{reason=\"disk\"}", 3);
    assert!(agent.stop().stderr.to_lowercase().contains("read-only file"));

    drop(covers);
    let _cover = read_only(deployment.state());
    assert!(deployment.command().fails(1).contains("Read-only file system"));
}

/// Each BPF program, map and link that a process holds, as the call that would find it and its id.
fn kernel_objects(pid: u32) -> Vec<(libc::c_long, u32)> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let text: String = descriptors.flat_map(|it| fs::read_to_string(it.path())).collect();
    let object = |line: &str| {
        let (key, id) = line.split_once(":\t")?;
        let calls = [("prog_id", 13), ("map_id", 14), ("link_id", 30)];
        Some((calls.into_iter().find(|call| call.0 == key)?.1, id.parse().ok()?))
    };
    text.lines().filter_map(object).collect()
}

fn is_loaded(&(get_fd_by_id, id): &(libc::c_long, u32)) -> bool {
    let attributes = [id, 0, 0];
    // SAFETY: the call reads just the attributes, and a descriptor that it gives is ours to close.
    unsafe {
        let found =
            libc::syscall(libc::SYS_bpf, get_fd_by_id, &attributes, size_of_val(&attributes));
        found >= 0 && libc::close(found as i32) == 0
    }
}

#[test]
fn a_hundred_kills_lose_no_stored_window_and_leave_nothing_behind() {
    let collector = Collector::start();
    let pushes = table("pyroscope", &collector.url());
    let deployment = Deployment::new(&format!("frequency = 499\ninterval = '100ms'\n{pushes}"));
    let (load, mut random) = (pulse(&deployment), fastrand::Rng::with_seed(1));
    let (mut objects, mut had_an_open_window) = (Vec::new(), false);
    for round in 0..100 {
        let process = deployment.command().start();
        // Every third is cut down while it starts.
        let is_sampling = round % 3 != 0;
        if is_sampling {
            process.wait_for_output(Agent::READY);
            let log = process.stderr();
            assert!(!had_an_open_window || log.contains(" lost"), "round {round}: {log}");
        }
        thread::sleep(Duration::from_micros(
            random.u64(..if is_sampling { 300_000 } else { 80_000 }),
        ));
        objects.extend(kernel_objects(process.pid()));
        assert!(!is_sampling || objects.last().is_some_and(is_loaded));
        process.signal(libc::SIGKILL);
        assert_eq!(process.wait().status.code(), None, "{}", process.stderr());
        had_an_open_window = is_sampling;
    }
    wait_until("the kernel to unload everything", || !objects.iter().any(is_loaded));

    let agent = deployment.start();
    drain(&agent, load);
    assert_eq!(agent.metrics().get(DROPPED), 0);
    agent.stop();
    let (stored, pushed) = (stored_windows(&deployment), collector.windows("pyroscope"));
    assert!(stored.len() >= 10, "only {} windows", stored.len());
    for (start, samples) in stored {
        // A kill between a request and its answer has the window sent again.
        assert!(pushed.get(&start).is_some_and(|pushed| pushed % samples == 0), "{start}");
    }
    assert_eq!(deployment.files("history").len(), deployment.history().count());
    assert_eq!(deployment.files("spool/pyroscope"), [] as [PathBuf; 0]);
}
