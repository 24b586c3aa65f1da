//! `cargo xtask soak`: the agent under churn, with a collector that comes and goes.

mod pods;

use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rootward_tests::{
    Agent, ApiServer, CommandExt, Deployment, Metrics, Workload, scratch, wait_until,
};

use crate::sink::Sink;
use crate::{setup, workspace};

const BINARIES: u32 = 2000;
const LIBRARIES: u32 = 50;
const THREADS: &str = "1000";

/// The run is cut into this many steps, each ending with a scrape.
const STEPS: u32 = 60;

/// What must level off, and by how much it may vary all the same.
const LEVELS: [(&str, u64); 6] = [
    ("process_resident_memory_bytes", 4 << 20),
    ("process_open_fds", 200),
    ("rootward_bpf_map_bytes", 1 << 20),
    ("rootward_rule_blocks", 200),
    ("rootward_processes", 200),
    ("rootward_binaries", 200),
];

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
    /// Also run every runtime, in pods that come and go, follow memory, and kill the agent once
    #[arg(long)]
    pods: bool,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(workspace::is_root(), "the soak makes a cgroup and samples it: run it as root");
    setup::debian_packages(&["gcc", "libc6-dev"])?;
    let rootward = workspace::release_binary()?;
    let folder = scratch();
    let programs = distinct_copies(Workload::new("soak.c"), BINARIES, folder.path(), "job")?;
    let library = Workload::new("soak.c").library("soak");
    let libraries = distinct_copies(library, LIBRARIES, folder.path(), "lib")?;

    let sink = Sink::start()?;
    let (deployment, server) = (Deployment::new(""), args.pods.then(ApiServer::start));
    let mut config = format!(
        "frequency = 199\ninterval = '1s'\n\
         push = [{{ kind = 'otlp-http', url = '{}' }}]\n",
        sink.url
    );
    if let Some(server) = &server {
        pods::install()?;
        config += &format!("events = ['cpu', 'memory']\n{}", server.table_for(&deployment));
    }
    deployment.configure(&config);
    let start = || Agent::start(&mut deployment.aim(Command::new(&rootward)));
    let (mut agent, mut killed) = (start(), Killed::default());
    let steady = [
        deployment.cgroup.command(&programs[0]).args(["threads", THREADS]).start(),
        deployment.cgroup.command(&programs[0]).arg("libraries").args(libraries).start(),
    ];
    let is_over = AtomicBool::new(false);
    let (scrapes, processes, pods) = thread::scope(|scope| {
        let churn = scope.spawn(|| churn(&deployment, &programs, &is_over));
        let pods = scope.spawn(|| server.as_ref().map(|it| pods::churn(&deployment, it, &is_over)));
        let watch = scope.spawn(|| {
            if args.pods {
                killed = kill(&agent, &sink);
                agent = start();
            }
            watch(&agent, &sink, Duration::from_secs(60 * args.minutes))
        });
        let scrapes = watch.join();
        is_over.store(true, Relaxed);
        (scrapes.ok().context("the agent has failed"), churn.join().ok(), pods.join().ok())
    });
    let processes = processes.context("the workload has failed")??;
    ensure!(steady.iter().all(|load| load.status().is_none()), "a workload has ended early");
    ensure!(processes >= BINARIES, "only {processes} processes ran: the machine is too busy");
    println!("{processes} short processes ran");
    if let Some(pods) = pods.context("a pod has failed")? {
        println!("{} pods ran", pods?);
    }

    drop(steady);
    agent.wait_for_a_new_window();
    wait_until("an empty spool", || agent.metrics().get("rootward_spool_windows") == 0);
    let last = agent.metrics();
    print!("{}", agent.stop().stderr);
    let names = if args.pods { pods::check_names(&deployment) } else { Ok(()) };
    balance(&deployment, (&killed, &last), &sink, args.pods).and(level_off(&scrapes?)).and(names)
}

/// Copies of a program that differ in their build ids.
fn distinct_copies(
    workload: Workload,
    count: u32,
    folder: &Path,
    stem: &str,
) -> Result<Vec<PathBuf>> {
    const MARK: [u8; 20] = [0xa5; 20];
    let flag = format!("-Wl,--build-id=0x{}", "a5".repeat(MARK.len()));
    let mut bytes = fs::read(workload.flags([flag]).build())?;
    let id = bytes.windows(MARK.len()).position(|it| it == MARK).context("it has no build id")?;
    let copy = |number: u32| {
        let name = format!("{stem}{number:05}");
        bytes[id..id + name.len()].copy_from_slice(name.as_bytes());
        let path = folder.join(name);
        fs::write(&path, &bytes)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        Ok(path)
    };
    (0..count).map(copy).collect()
}

/// Runs the programs in turn, up to 100 a second, and gives how many ran.
fn churn(deployment: &Deployment, programs: &[PathBuf], is_over: &AtomicBool) -> Result<u32> {
    let (start, mut count) = (Instant::now(), 0);
    for program in programs.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
        ensure!(deployment.cgroup.command(program).status()?.success(), "a workload has failed");
        count += 1;
        thread::sleep((count * Duration::from_millis(10)).saturating_sub(start.elapsed()));
    }
    Ok(count)
}

/// What an agent had done when it was killed.
#[derive(Default)]
struct Killed {
    /// In nanoseconds since 1970.
    at: i64,
    closed_windows: u64,
    sent_windows: u64,
}

/// Kills the agent while its collector is down, so that it leaves windows in the spool.
fn kill(agent: &Agent, sink: &Sink) -> Killed {
    agent.wait_for("rootward_push_windows_sent_total", 10);
    sink.is_down.store(true, Relaxed);
    agent.wait_for("rootward_spool_windows", 10);
    let metrics = agent.metrics();
    agent.wait_for_a_new_window();
    agent.process.signal(libc::SIGKILL);
    wait_until("the agent's end", || agent.process.status().is_some());
    Killed {
        at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64,
        closed_windows: metrics.get("rootward_windows_total"),
        sent_windows: metrics.get("rootward_push_windows_sent_total"),
    }
}

fn watch(agent: &Agent, sink: &Sink, duration: Duration) -> Vec<Metrics> {
    let step = duration / STEPS;
    println!("{}", LEVELS.map(|(name, _)| name).join(" "));
    let scrape = |number| {
        sink.is_down.store(number % 12 == 4, Relaxed);
        // For a minute, in a run of thirty.
        if number == STEPS / 6 {
            agent.process.signal(libc::SIGSTOP);
            thread::sleep(step);
        }
        thread::sleep(step);
        agent.process.signal(libc::SIGCONT);
        let metrics = agent.metrics();
        if number % 4 == 0 {
            println!("{:?}", LEVELS.map(|(name, _)| metrics.get(name)));
        }
        metrics
    };
    (1..=STEPS).map(scrape).collect()
}

/// The last third of the run may need a tenth more than the middle one. Medians are compared, since
/// a peak only shows that the agent once fell behind.
fn level_off(scrapes: &[Metrics]) -> Result<()> {
    let mut growing = Vec::new();
    for (name, slack) in LEVELS {
        let median = |third: &[Metrics]| {
            let mut levels: Vec<_> = third.iter().map(|it| it.get(name)).collect();
            *levels.select_nth_unstable(third.len() / 2).1
        };
        let levels: Vec<_> = scrapes.chunks(STEPS as usize / 3).map(median).collect();
        println!("{name}: {levels:?} in the thirds of the run");
        growing.extend((levels[2] > levels[1] + levels[1] / 10 + slack).then_some(name));
    }
    ensure!(growing.is_empty(), "these did not level off: {}", growing.join(", "));
    Ok(())
}

fn balance(
    deployment: &Deployment,
    (killed, metrics): (&Killed, &Metrics),
    sink: &Sink,
    has_memory: bool,
) -> Result<()> {
    let (mut written, mut windows, mut earlier) = (0, 0, 0);
    for window in deployment.history() {
        match window.raw.time_nanos < killed.at {
            true => earlier += 1,
            false => written += window.count(|_| true) as u64,
        }
        windows += u64::from(!window.samples.is_empty());
    }
    ensure!(earlier >= killed.closed_windows, "the kill has cost windows that were closed");
    let taken = metrics.get("rootward_samples_taken_total");
    let lost = metrics.get("rootward_samples_total{outcome=\"lost\"}");
    let whole = metrics.get("rootward_samples_total{outcome=\"whole\"}");
    println!("samples: {taken} taken, {written} written ({whole} whole), {lost} counted as lost");
    // A profile has no count of the samples of memory.
    let adds_up = match has_memory {
        true => taken == metrics.get("rootward_samples_total") && taken > written + lost,
        false => taken == written + lost,
    };
    ensure!(written > 0 && adds_up, "the samples do not add up:\n{}", metrics.text);

    let sent = killed.sent_windows + metrics.get("rootward_push_windows_sent_total");
    let requests =
        |result| metrics.get(&format!("rootward_push_requests_total{{result=\"{result}\"}}"));
    let (accepted, failed) = (requests("accepted"), requests("unavailable"));
    println!(
        "windows: {windows} stored, {sent} sent in {accepted} requests; {failed} requests failed"
    );
    ensure!(sent == windows, "not every window was sent:\n{}", metrics.text);
    ensure!(sink.requests.load(Relaxed) >= accepted, "the collector got fewer requests");
    Ok(())
}
