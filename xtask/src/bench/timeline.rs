//! Benchmark: the page's timeline, and `view` on a history, in Chromium.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rootward_tests::{CommandExt as _, Thread, TimedProfile};
use xshell::cmd;

use super::measure::{measure, median, table};
use crate::setup;
use crate::workspace::{root, shell};

const THREADS: usize = 200;
const STACKS: usize = 20_000;
const SAMPLES_PER_THREAD: i64 = 5000;
const DAYS: usize = 3;
const WINDOW_SECONDS: usize = 10;

pub fn run(rootward: &Path) -> Result<String> {
    setup::browser()?;
    let folder = tempfile::tempdir()?;
    let page = folder.path().join("timed.html");
    let profile = timed_profile(folder.path());
    let writing = measure(Command::new(rootward).arg("merge").arg(profile).arg("-o").arg(&page))?;
    let mut rows = timings("timeline", &page.to_string_lossy())?;
    let state = history(rootward, folder.path())?;
    for _ in 0..3 {
        let server = Command::new(rootward).arg("view").arg(&state).start();
        server.wait_for_output("Ctrl-C");
        rows.extend(timings("history", server.stdout().trim())?);
    }
    let cell = |(name, title): (&str, &str)| {
        let times: Vec<_> =
            rows.iter().filter(|it| it.0 == name).flat_map(|it| it.1.clone()).collect();
        let slowest = times.iter().copied().fold(0.0, f64::max);
        vec![title.into(), format!("{:.0} ms", median(times)), format!("{slowest:.0} ms")]
    };
    let steps = [
        ("drawn", "Opening the page"),
        ("select", "Selecting a time"),
        ("listed", "The same, until the table and the menus follow"),
        ("zoom", "Zooming the timeline"),
        ("charted", "`view`: the chart of the history"),
        ("exact", "`view`: the same, with every window read"),
    ];
    Ok(format!(
        "## The timeline\n\n\
         The profile is made up: a million timed samples of {STACKS} stacks on {THREADS} threads, and a \
         wait after every tenth. Its page has {:.1} MiB, and takes {:.1} s to write. The history has \
         {DAYS} days of {WINDOW_SECONDS} s windows, which are links to one that the agent wrote, and so \
         are in the page cache. Times are until headless Chromium without a GPU has painted.\n\n{}",
        page.metadata()?.len() as f64 / 1048576.0,
        writing.wall_seconds,
        table(&["", "Median", "Slowest"], steps.map(cell)),
    ))
}

fn timings(job: &str, address: &str) -> Result<Vec<(String, Vec<f64>)>> {
    let (shell, script) = (shell()?, root().join("tests/browser/measure.js"));
    let json = cmd!(shell, "node {script} {job} {address}").quiet().read()?;
    Ok(serde_json::from_str::<std::collections::BTreeMap<_, _>>(&json)?.into_iter().collect())
}

/// As in real programs, a few stacks have most of the samples.
fn timed_profile(folder: &Path) -> PathBuf {
    const TICK: i64 = 10_000;
    let mut random = fastrand::Rng::with_seed(1);
    let mut stack = |_| {
        let mut function = 0;
        let frames = (0..random.usize(20..=40)).map(|layer| {
            function = (function * 7 + random.u32(..).trailing_zeros().min(7)) % 128;
            format!("app::layer{layer}::function{function}")
        });
        frames.collect::<Vec<_>>().join(";")
    };
    let stacks: Vec<_> = (0..STACKS).map(&mut stack).collect();
    let names: Vec<_> = (0..THREADS).map(|number| format!("worker-{number}")).collect();
    let thread =
        |at: usize| Thread { process: ("app", 100), thread: (&names[at], 100 + at as i64) };
    let length = SAMPLES_PER_THREAD * TICK * 12 / 10;
    let mut profile =
        TimedProfile::create(folder.join("timed.pb.gz"), 1_800_000_000, length + 2 * TICK);
    for at in 0..THREADS {
        let mut time = random.i64(0..TICK);
        for sample in 1..=SAMPLES_PER_THREAD {
            time += TICK;
            let stack = &stacks[(STACKS as f64).powf(random.f64()) as usize - 1];
            profile.tick((thread(at), stack), time + random.i64(-50..0));
            if sample % 10 == 0 {
                let waker = (thread(random.usize(..THREADS)), &*stacks[0]);
                let labels = &[("wait", "lock"), ("idle", "no")];
                profile.wait((thread(at), &stacks[1]), labels, time..time + 2 * TICK, Some(waker));
                time += 2 * TICK;
            }
        }
    }
    profile.finish()
}

/// One real window of fifty programs, under the name of every window of three days.
fn history(rootward: &Path, folder: &Path) -> Result<PathBuf> {
    let program = rootward_tests::Workload::new("split.c").build();
    let copies: Vec<_> = (0..50).map(|number| folder.join(format!("program-{number}"))).collect();
    copies.iter().try_for_each(|copy| fs::copy(&program, copy).map(drop))?;
    let (taken, interval) = (folder.join("taken"), format!("--interval={WINDOW_SECONDS}s"));
    let mut agent = Command::new(rootward);
    agent.args(["agent", "--listen=off", &interval, "--state-dir"]).arg(&taken);
    let script = r#"for program; do "$program" 0.15; done; sleep 3"#;
    agent.args(["--", "sh", "-c", script, "sh"]).args(copies).succeeds();
    let windows = fs::read_dir(taken.join("history"))?.flatten().map(|entry| entry.path());
    let window = windows.min().context("the agent wrote no window")?;

    let history = folder.join("state/history");
    fs::create_dir_all(&history)?;
    for second in (0..DAYS * 86_400).step_by(WINDOW_SECONDS) {
        let (day, hour, minute) = (1 + second / 86_400, second / 3600 % 24, second / 60 % 60);
        let name = format!("202603{day:02}T{hour:02}{minute:02}{:02}.000Z.pb.gz", second % 60);
        fs::hard_link(&window, history.join(name))?;
    }
    Ok(folder.join("state"))
}
