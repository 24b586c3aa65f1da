//! Java's frames: how often they are whole, whether async-profiler agrees, and what they cost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rootward_tests::{CommandExt, Profile, Sample, scratch};
use xshell::cmd;

use super::agent;
use super::measure::table;
use super::profilers::{FREQUENCY, own_cost, read_rootward};
use crate::setup;
use crate::workspace::{is_root, shell};

const ARTIFACTS: [&str; 3] = [
    "tools.profiler:async-profiler:4.6",
    "org.eclipse.jetty:jetty-runner:9.4.57.v20241219",
    "org.apache.commons:commons-lang3:3.17.0:jar:sources",
];
const COMPARED: usize = 10;

/// Each stack's Java methods, from the root, with its samples.
struct Stacks(Vec<(Vec<String>, f64)>);

pub fn run(rootward: &Path) -> Result<String> {
    ensure!(is_root(), "profilers need root");
    let jars = install()?;
    let rows = [
        compare(rootward, &jars, "javac on Commons Lang", &javac(&jars))?,
        compare(rootward, &jars, "Jetty under wrk", &jetty(&jars, 15))?,
    ];
    let header = [
        "Program",
        "Whole",
        "Finished in the kernel, once warm",
        "Rootward's CPU time",
        "Largest difference from async-profiler",
        "The same, in its run",
    ];
    let cost = agent::measure(rootward, "Jetty under wrk", 19, &jetty(&jars, 100))?;
    Ok(format!(
        "## Java

The machine's JDK at {FREQUENCY} Hz, from its first instruction. The difference is that in the total share of the
{COMPARED} methods with the most self time, among the samples that have a Java frame. async-profiler has a second run, which
Rootward watches too. It makes the JVM record inlined methods between safepoints, as `-XX:+DebugNonSafepoints` does.

{}
With a Jetty server under load for each core, the agent at 19 Hz takes {} of a core and {}.
",
        table(&header, rows),
        cost[1],
        cost[2]
    ))
}

pub fn install() -> Result<PathBuf> {
    setup::program_or_package("javac", "default-jdk-headless")?;
    setup::program_or_package("mvn", "maven")?;
    setup::program_or_package("wrk", "wrk")?;
    setup::program_or_package("ss", "iproute2")?;
    setup::cached("java-packages", |folder| {
        let shell = shell()?;
        shell.change_dir(shell.create_dir(folder)?);
        for artifact in ARTIFACTS {
            let copy = cmd!(shell, "mvn --quiet dependency:copy -Dartifact={artifact}");
            copy.args(["-Dmdep.stripVersion", "-DoutputDirectory=."]).run()?;
        }
        cmd!(shell, "jar xf async-profiler.jar linux-x64").run()?;
        Ok(cmd!(shell, "jar xf commons-lang3-sources.jar org").run()?)
    })
}

/// A script, like the next, that takes the JVM's flags from `AGENT`.
pub fn javac(jars: &Path) -> String {
    format!(
        "java $AGENT com.sun.tools.javac.Main -nowarn -encoding UTF-8 -d . $(find {}/org -name '*.java')",
        jars.display()
    )
}

/// It lists a folder for each request.
fn jetty(jars: &Path, seconds: u32) -> String {
    let jars = jars.display();
    format!(
        "java $AGENT -jar {jars}/jetty-runner.jar --host 127.0.0.1 --port 0 {jars}/org &
         for try in $(seq 100); do port=$(ss -Hltnp | grep -oP \":\\K\\d+(?= .*pid=$!,)\") && break; sleep 1; done
         test -n \"$port\" && wrk -d{seconds} -t1 -c4 http://127.0.0.1:$port/apache/commons/lang3/text/
         status=$?; kill $!; wait; exit $status"
    )
}

/// The flag that loads it.
pub fn async_profiler(jars: &Path) -> String {
    let library = jars.join("linux-x64/libasyncProfiler.so");
    format!(
        "-agentpath:{}=start,event=cpu,interval=1ms,collapsed,dot,ann,file=peer",
        library.display()
    )
}

fn compare(rootward: &Path, jars: &Path, name: &str, script: &str) -> Result<Vec<String>> {
    let folder = scratch();
    let record = |agent: &str| {
        let mut record = Command::new(rootward);
        record.current_dir(&folder).env_remove("DEBUGINFOD_URLS").env("AGENT", agent);
        record.args(["record", "-F", FREQUENCY, "-o", "out.pb.gz"]);
        own_cost(&record.args(["--summary-json", "summary.json", "--", "sh", "-c", script]).start())
    };
    let mut outcome = record("")?;
    read_rootward(folder.path(), &mut outcome)?;
    let profile = Profile::read(folder.path().join("out.pb.gz"));
    let is_jvm = |it: &Sample| it.label("runtime") == "jvm";
    let whole =
        profile.count(|it| is_jvm(it) && it.is_whole()) as f64 / profile.count(is_jvm) as f64;

    record(&async_profiler(jars))?;
    let theirs = Stacks::of_peer(&fs::read_to_string(folder.path().join("peer"))?);
    let difference = |profile: &Profile| -> Result<String> {
        let ours = Stacks::of(profile);
        let differences = theirs.costliest().map(|it| (ours.share(it) - theirs.share(it), it));
        let (share, method) =
            differences.max_by(|a, b| a.0.abs().total_cmp(&b.0.abs())).context("no Java frames")?;
        Ok(format!("{:+.1}, for `{method}`", 100.0 * share))
    };
    Ok(vec![
        name.into(),
        format!("{:.1}%", 100.0 * whole),
        format!("{:.1}%", outcome.warm_in_kernel_percent),
        format!("{:.2} s", outcome.cpu_seconds),
        difference(&profile)?,
        difference(&Profile::read(folder.path().join("out.pb.gz")))?,
    ])
}

impl Stacks {
    fn of(profile: &Profile) -> Self {
        let stack = |sample: &Sample| {
            let methods =
                sample.frames.iter().filter(|it| it.binary == "[jvm]" && !it.file.is_empty());
            (
                methods.map(|it| it.name.clone()).collect(),
                sample.values[profile.column("samples")] as f64,
            )
        };
        Self::new(profile.samples.iter().map(stack))
    }

    /// A Java frame's name ends with its tier, as in `_[j]`.
    fn of_peer(folded: &str) -> Self {
        let method = |frame: &str| {
            let (name, tier) = frame.rsplit_once("_[")?;
            (tier != "k]").then(|| name.to_owned())
        };
        Self::new(folded.lines().filter_map(|line| {
            let (stack, count) = line.rsplit_once(' ')?;
            Some((stack.split(';').filter_map(method).collect(), count.parse().ok()?))
        }))
    }

    fn new(stacks: impl Iterator<Item = (Vec<String>, f64)>) -> Self {
        Self(stacks.filter(|(methods, _)| !methods.is_empty()).collect())
    }

    fn costliest(&self) -> impl Iterator<Item = &str> {
        let mut costs = BTreeMap::<&str, f64>::new();
        for (methods, count) in &self.0 {
            *costs.entry(&methods[methods.len() - 1]).or_default() += count;
        }
        let by_cost: BTreeSet<_> =
            costs.into_iter().map(|(name, cost)| (cost as u64, name)).collect();
        by_cost.into_iter().rev().take(COMPARED).map(|(_, name)| name)
    }

    fn share(&self, method: &str) -> f64 {
        let under = self.0.iter().filter(|(methods, _)| methods.iter().any(|it| it == method));
        under.map(|(_, count)| count).sum::<f64>()
            / self.0.iter().map(|(_, count)| count).sum::<f64>()
    }
}
