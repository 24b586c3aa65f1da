//! Node's frames: how often they are whole, and how they agree with V8's own profiler.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rootward_tests::{CommandExt, Profile, scratch};
use serde_json::Value;
use xshell::cmd;

use super::measure::table;
use super::profilers::{FREQUENCY, own_cost, read_rootward};
use crate::setup;
use crate::workspace::{is_root, root, shell};

const PACKAGES: [&str; 3] = ["express@5.1.0", "rxjs@7.8.2", "typescript@5.9.3"];
const COMPARED_FUNCTIONS: usize = 10;

/// For each named function, the percentage of the samples in JavaScript that have it.
type Shares = BTreeMap<String, f64>;

pub fn run(rootward: &Path) -> Result<String> {
    ensure!(is_root(), "profilers need root");
    setup::program_or_package("npm", "npm")?;
    let packages = setup::cached("node-packages", |folder| {
        let shell = shell()?;
        let install = cmd!(shell, "npm install --silent --ignore-scripts --prefix {folder}");
        Ok(install.args(PACKAGES).run()?)
    })?;
    let modules = packages.join("node_modules");
    let path = |path: PathBuf| path.display().to_string();
    let (tsc, rxjs) =
        (path(modules.join("typescript/bin/tsc")), path(modules.join("rxjs/src/index.ts")));
    let compile = [&tsc, "--outDir", "out", "--target", "es2020", "--module", "commonjs", &rxjs];
    let web = path(root().join("tests/workloads/node/web.js"));
    let rows = [
        measure(rootward, &modules, "`tsc` on RxJS", &compile)?,
        measure(rootward, &modules, "Express under load", &[&web, "5"])?,
    ];
    let header = [
        "Program",
        "Whole",
        "Finished in the kernel once warm",
        "Largest difference from `--cpu-prof`",
        "Rootward's CPU time",
        "Its memory",
    ];
    let shell = shell()?;
    Ok(format!(
        "## Node

Node {} at {FREQUENCY} Hz, from its first instruction. The difference is among the total shares of the
{COMPARED_FUNCTIONS} costliest named functions, in a second run that both profilers watch. Collections are left out of it,
since V8's profiler gives them no callers.

{}",
        cmd!(shell, "node --version").read()?,
        table(&header, rows)
    ))
}

fn measure(rootward: &Path, modules: &Path, name: &str, words: &[&str]) -> Result<Vec<String>> {
    let folder = scratch();
    let folder = folder.path();
    let record = |flags: &[&str]| {
        let mut command = Command::new(rootward);
        command.current_dir(folder).env_remove("DEBUGINFOD_URLS").env("NODE_PATH", modules);
        command.args(["record", "-F", FREQUENCY, "-o", "out.pb.gz"]);
        command.args(["--summary-json", "summary.json", "--", "node"]).args(flags).args(words);
        own_cost(&command.start())
    };
    let json =
        |name| -> Result<Value> { Ok(serde_json::from_slice(&fs::read(folder.join(name))?)?) };
    let mut outcome = record(&[])?;
    read_rootward(folder, &mut outcome)?;
    let summary = json("summary.json")?;
    let count = |key: &str| summary[key].as_f64().unwrap_or(0.0);
    record(&["--cpu-prof", "--cpu-prof-name=v8.json"])?;
    let ours = our_shares(&Profile::read(folder.join("out.pb.gz")));
    let theirs = their_shares(&json("v8.json")?).context("V8's profile is malformed")?;
    let mut costliest: Vec<_> = theirs.iter().collect();
    costliest.sort_by(|a, b| b.1.total_cmp(a.1));
    let differences = costliest.into_iter().take(COMPARED_FUNCTIONS);
    let differences =
        differences.map(|(name, share)| (ours.get(name).unwrap_or(&0.0) - share, name));
    let (points, function) =
        differences.max_by(|a, b| a.0.abs().total_cmp(&b.0.abs())).context("no function ran")?;
    Ok(vec![
        name.into(),
        format!("{:.1}%", 100.0 * count("whole") / count("taken")),
        format!("{:.1}%", outcome.warm_in_kernel_percent),
        format!("{points:+.1}, for `{function}`"),
        format!("{:.2} s", outcome.cpu_seconds),
        format!("{:.0} MiB", outcome.peak_mib),
    ])
}

fn shares<'a>(stacks: impl Iterator<Item = (BTreeSet<&'a str>, f64)>) -> Shares {
    let (mut shares, mut total) = (Shares::new(), 0.0);
    for (names, count) in stacks.filter(|(names, _)| !names.is_empty()) {
        total += count;
        for name in names.into_iter().filter(|it| !it.is_empty() && !it.starts_with('(')) {
            *shares.entry(name.into()).or_default() += count;
        }
    }
    shares.into_iter().map(|(name, count)| (name, 100.0 * count / total)).collect()
}

/// Of the one thread that V8's profiler watches, which is the first.
fn our_shares(profile: &Profile) -> Shares {
    let tid = |it: &rootward_tests::Sample| it.label("tid").parse::<u32>().ok();
    let first = profile.samples.iter().filter_map(tid).min();
    let samples = profile.samples.iter().filter(|sample| {
        tid(sample) == first && !sample.names().iter().any(|it| it.contains("Heap::CollectGarbage"))
    });
    shares(samples.map(|sample| {
        let frames = sample.frames.iter().filter(|it| it.binary == "[node]");
        (frames.map(|it| &*it.name).collect(), sample.values[profile.column("samples")] as f64)
    }))
}

fn their_shares(profile: &Value) -> Option<Shares> {
    let (mut nodes, mut parents) = (BTreeMap::new(), BTreeMap::new());
    for node in profile["nodes"].as_array()? {
        let id = node["id"].as_u64()?;
        nodes.insert(id, &node["callFrame"]);
        let children = node["children"].as_array().into_iter().flatten();
        parents.extend(children.filter_map(Value::as_u64).map(|child| (child, id)));
    }
    Some(shares(profile["samples"].as_array()?.iter().map(|leaf| {
        let stack = std::iter::successors(leaf.as_u64(), |id| parents.get(id).copied());
        let in_scripts = stack.filter_map(|id| nodes.get(&id)).filter(|it| it["url"] != "");
        (in_scripts.filter_map(|it| it["functionName"].as_str()).collect(), 1.0)
    })))
}
